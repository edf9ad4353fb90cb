"""Profiles a part of the running program."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
from typing import Any

from . import _native
from ._handles import Queue, queue_address
from ._run import Run


@functools.cache
def _scratch(pid: int) -> str:
    """A folder that lasts as long as that process, since tables are read from it late."""
    folder = tempfile.mkdtemp(prefix="kernscope-")
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == pid else None)
    return folder


class Profile(Run):
    """Records within its `with`, and is a `Run` afterwards."""

    def __init__(
        self, output: str | os.PathLike[str] | None, device: int | None, queue: Queue | None
    ) -> None:
        self._wanted = output, device, queue
        self._running: _native.Profile | None = None

    def __enter__(self) -> Profile:
        output, device, queue = self._wanted
        directory = tempfile.mkdtemp(dir=_scratch(os.getpid())) if output is None else output
        self._running = _native.Profile(directory, device, queue_address(queue))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        running, self._running = self._running, None
        try:
            directory, part = running.stop() if running else (self.directory, None)
        except _native.Error:
            # After a device fault, the program's own exception says more.
            if error is None:
                raise
            return
        if part is None:
            super().__init__(directory)
        else:
            super().__init__(directory, start=f"{part[0]}ns", end=f"{part[1]}ns", pid=os.getpid())

    def __getattr__(self, name: str) -> Any:
        if name in ("_opened", "_source", "directory"):
            raise _native.Error("a profile has results only once its `with` has ended")
        raise AttributeError(name)


def profile(
    output: str | os.PathLike[str] | None = None,
    *,
    device: int | None = None,
    queue: Queue | None = None,
) -> Profile:
    """Records the device work and ranges of a `with` block.

    `output` keeps the run in that folder, for the commands. OpenCL needs its `queue`.

    >>> with kernscope.profile() as p:
    ...     model(batch)
    >>> print(p)
    """
    return Profile(output, device, queue)
