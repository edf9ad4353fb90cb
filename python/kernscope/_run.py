"""A recorded run, as a printed table, a report and Arrow tables."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _native
from ._table import Source, Table

Moment = float | str | None


def _table(name: str, about: str) -> Any:
    return property(lambda run: Table(run._source, run._opened, name), doc=about)


class Run:
    """A run directory as it was when this was made. No event is read until something needs it.

    `start` and `end` are seconds since the run began, or text such as "300ms" or "50%".
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        start: Moment = None,
        end: Moment = None,
        pid: int | None = None,
        rank: int | Iterable[int] | None = None,
        device: int | None = None,
    ) -> None:
        self.directory = Path(directory).absolute()
        ranks = () if rank is None else tuple(rank) if isinstance(rank, Iterable) else (rank,)
        start, end = (None if it is None else str(it) for it in (start, end))
        self._source = Source(self.directory, start, end, pid, ranks, device)
        self._opened = _native.Run(*self._source)

    kernels: Table = _table("kernels", "Each kernel's execution, with its launch and its range.")
    transfers: Table = _table("transfers", "Each copy, memset and migration.")
    calls: Table = _table("calls", "Each recorded call on the host.")
    ranges: Table = _table("ranges", "Each range and mark.")
    memory: Table = _table("memory", "Each allocation and release of device memory.")
    counters: Table = _table("counters", "Each sample of a device's counters.")
    metrics: Table = _table("metrics", "Each value that exact mode measured.")
    summary: Table = _table("summary", "Each kernel's statistics, by total time.")
    shapes: Table = _table("shapes", "The launch shapes that `kernels` refers to.")
    processes: Table = _table("processes", "The processes that used a device.")
    devices: Table = _table("devices", "The devices that ran work.")
    notices: Table = _table("notices", "What is missing from the run, and why.")

    def report(self) -> dict[str, Any]:
        """What `kernscope report --format json` gives."""
        return dict(json.loads(self._opened.json()))

    def __repr__(self) -> str:
        return self._opened.page(False).rstrip()

    def _repr_html_(self) -> str:
        # Else a notebook takes what lies between two dollar signs for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._opened.page(True)}</div>'


def read(
    directory: str | os.PathLike[str],
    *,
    start: Moment = None,
    end: Moment = None,
    pid: int | None = None,
    rank: int | Iterable[int] | None = None,
    device: int | None = None,
) -> Run:
    """Opens what `kernscope run` recorded, or a part of it. See `Run`."""
    return Run(directory, start=start, end=end, pid=pid, rank=rank, device=device)
