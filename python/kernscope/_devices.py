"""Devices: what is fixed about them, their state now, and their settings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Literal

from . import _native
from ._bench import Precision


@dataclass(frozen=True)
class Status:
    """An NVIDIA GPU's state at one moment."""

    clock_hz: int | None
    memory_clock_hz: int | None
    power_watts: float | None
    power_limit_watts: float | None
    memory_used_bytes: int | None
    memory_free_bytes: int | None
    persistence: bool | None
    throttle_reasons: list[str] | None


@dataclass(frozen=True)
class Device:
    """What an API does not tell is None. An SM is OpenCL's compute unit, and a block its group."""

    api: Literal["cuda", "opencl", "hip", "level-zero"]
    index: int
    name: str
    is_gpu: bool
    uuid: str | None
    driver: str
    sm_version: int | None
    sm_count: int | None
    clock_hz: int | None
    max_blocks_per_sm: int | None
    max_threads_per_sm: int | None
    max_threads_per_block: int | None
    registers_per_sm: int | None
    registers_per_block: int | None
    shared_bytes_per_sm: int | None
    shared_bytes_per_block: int | None
    max_shared_bytes_per_block: int | None
    memory_bytes: int | None
    memory_clock_hz: int | None
    memory_bus_bits: int | None
    peak_bytes_per_second: int | None
    l2_bytes: int | None
    ecc: bool | None
    counters: Literal["supported", "not-permitted", "unsupported"] | None
    peak_flops: dict[Precision, int] = field(hash=False)
    _inner: _native.Device = field(repr=False, compare=False)

    def status(self) -> Status:
        return Status(**self._inner.status())

    def is_active(self) -> bool:
        """Whether this thread's CUDA context is on it."""
        return self._inner.is_active()

    def set_active(self) -> None:
        self._inner.set_active()

    def context(self) -> int:
        """The address of its primary CUcontext, which is created if need be."""
        return self._inner.context()

    def ptx_version(self, function: int) -> int:
        """Of the CUfunction at this address: 900 for compute_90."""
        return self._inner.ptx_version(function)

    @contextmanager
    def persistence(self, on: bool = True) -> Iterator[None]:
        """Sets persistence mode within a `with`. It takes root."""
        with closing(self._inner.set_persistence(on)):
            yield

    @contextmanager
    def locked_clocks(self, lock: Literal["none", "base", "maximum"] = "base") -> Iterator[None]:
        """Locks the SM clock within a `with`. It takes root."""
        with closing(self._inner.lock_clocks(lock)):
            yield


def devices() -> list[Device]:
    """The devices of CUDA, OpenCL, HIP and Level Zero. It creates no context."""
    return [Device(**inner.facts(), _inner=inner) for inner in _native.devices()]
