"""A stopwatch for a context's kernels."""

from __future__ import annotations

from dataclasses import dataclass

from . import _native
from ._bench import Source, Timing
from ._handles import Queue, queue_address


@dataclass(frozen=True)
class Reading:
    time: float
    """In seconds: the sum of the kernels' durations, or their cycles at the nominal clock."""
    cycles: int | None
    kernels: int | None
    source: Source | None
    notice: str | None
    """Why events stood in for the device's records."""


class KernelTimer:
    """Adds up what one context does between each start and stop, or within a `with`.

    Starting, stopping and reading wait for the device. With no timing, it does nothing.
    """

    def __init__(
        self,
        timing: Timing | None = "kernel-duration",
        *,
        device: int | None = None,
        queue: Queue | None = None,
    ) -> None:
        self._inner = _native.Timer(timing, device, queue_address(queue))

    def start(self) -> None:
        self._inner.start()

    def stop(self) -> None:
        self._inner.stop()

    def read(self) -> Reading:
        """Once records were lost, it raises until the timer is reset."""
        return Reading(**self._inner.read())

    def reset(self) -> None:
        self._inner.reset()

    def __enter__(self) -> KernelTimer:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
