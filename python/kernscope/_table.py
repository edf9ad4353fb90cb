"""Arrow tables of a run, and their way into pandas, Polars and Dask."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from . import _native


class Source(NamedTuple):
    """What another process needs to open the same part of a run."""

    directory: Path
    start: str | None
    end: str | None
    pid: int | None
    ranks: tuple[int, ...]
    device: int | None


@dataclass(frozen=True, repr=False)
class Table:
    """For any reader of Arrow's PyCapsule interface. Each reading streams the run anew."""

    _source: Source
    _opened: _native.Run
    name: str
    _columns: Sequence[str] | None = None
    _parts: Sequence[_native.Part] | None = None

    @property
    def column_names(self) -> list[str]:
        return list(self._opened.columns(self.name) if self._columns is None else self._columns)

    def select(self, *columns: str) -> Table:
        """Just these columns. The others are never worked out."""
        known = self.column_names
        if unknown := [column for column in columns if column not in known]:
            raise KeyError(f"{self.name} has no column {unknown[0]}; it has {', '.join(known)}")
        return replace(self, _columns=columns)

    def to_pandas(self) -> Any:
        """Its columns stay in Arrow's memory, but for repeated text, which is categorical."""
        import pandas
        import pyarrow

        def dtype(kind: Any) -> Any:
            return None if pyarrow.types.is_dictionary(kind) else pandas.ArrowDtype(kind)

        frame = pyarrow.table(self).to_pandas(types_mapper=dtype)
        # With no text to go by, pandas picks a type that it cannot join with other frames'.
        for name, column in frame.select_dtypes("category").items():
            if column.cat.categories.empty:
                frame[name] = column.cat.set_categories(pandas.Index([], dtype=str))
        return frame

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(self)

    def to_dask(self, rows: int = 2_000_000) -> Any:
        """Each partition has at most `rows` rows of one process. Workers read the run themselves.

        They pass over it once now, to find where to cut it.
        """
        import dask
        import dask.dataframe
        from dask.dataframe.utils import clear_known_categories

        if rows < 1:
            raise ValueError("rows must be at least 1")
        remote = _Remote(self._source, self.name, self._opened.fingerprint())
        pieces = dask.compute(*(dask.delayed(remote.split)(it, rows) for it in self._all_parts()))
        partitions = [[part] for parts in pieces for part in parts] or [[]]
        meta = clear_known_categories(replace(self, _columns=None, _parts=[]).to_pandas())
        return dask.dataframe.from_map(
            remote.frame, partitions, meta=meta, label=f"kernscope-{self.name}"
        )[self.column_names]

    def _all_parts(self) -> Sequence[_native.Part]:
        return self._opened.parts(self.name) if self._parts is None else self._parts

    def __arrow_c_schema__(self) -> object:
        return self._opened.schema(self.name, self.column_names)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._opened.stream(self.name, self.column_names, self._all_parts())

    def __repr__(self) -> str:
        return f"<kernscope.Table {self.name}: {', '.join(self.column_names)}>"


@dataclass(frozen=True)
class _Remote:
    """A table, as Dask's workers get it."""

    source: Source
    name: str
    fingerprint: int
    # Keeps a worker from using what it opened for an earlier dataframe.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def split(self, part: _native.Part, rows: int) -> list[_native.Part]:
        return _open(self).split(self.name, part, rows)

    def frame(self, parts: list[_native.Part], columns: Sequence[str] | None = None) -> Any:
        return Table(self.source, _open(self), self.name, columns, parts).to_pandas()


@functools.lru_cache(maxsize=4)
def _open(remote: _Remote) -> _native.Run:
    opened = _native.Run(*remote.source)
    if opened.fingerprint() != remote.fingerprint:
        raise _native.Error(
            f"{remote.source.directory} is not the run that was opened. It has changed since, "
            "or this worker sees other files there"
        )
    return opened
