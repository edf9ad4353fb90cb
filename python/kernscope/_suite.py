"""Benchmarks over axes and devices, with a command line."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeVar

from . import _native
from ._bench import Step, Subject, as_subject
from ._handles import queue_address

Factory = TypeVar("Factory", bound=Callable[..., Step | Subject])


class Skip(Exception):
    """Raise it, with the reason, to skip a case."""


@dataclass
class _Axis:
    kind: Literal["values", "pow2", "types"]
    values: list[Any]
    objects: dict[str, Any]
    """For types, what each name stands for."""


def pow2(exponents: Iterable[int]) -> _Axis:
    """An axis of two to these powers."""
    values = list(exponents)
    if not all(0 <= exponent < 63 for exponent in values):
        raise ValueError("exponents must be from 0 to 62")
    return _Axis("pow2", values, {})


def _axis(given: Iterable[Any] | _Axis) -> _Axis:
    if isinstance(given, _Axis):
        return given
    values = [given] if isinstance(given, str) else list(given)
    kinds = {type(value) for value in values}
    if kinds in ({int}, {float}, {str}):
        return _Axis("values", values, {})
    if kinds == {int, float}:
        return _Axis("values", [float(value) for value in values], {})
    objects = {getattr(value, "__name__", str(value)): value for value in values}
    if len(objects) < len(values):
        raise ValueError(f"some of these have the same name: {', '.join(objects)}")
    return _Axis("types", list(objects), objects)


class Suite:
    """Each benchmark is a function that takes its axes, and returns a body or a Subject.

    It also gets the device's index if it has a parameter named `device`.
    """

    def __init__(self, api: Literal["cuda", "opencl", "hip", "level-zero"] | None = "cuda") -> None:
        """With no API, it times the host."""
        self._api = api
        self._benchmarks: list[tuple[str, list[tuple[str, str, list[Any]]], Any]] = []

    def benchmark(self, **given: Iterable[Any] | _Axis) -> Callable[[Factory], Factory]:
        """Each keyword is an axis: of numbers, text, or anything with a name, such as dtypes."""
        axes = {name: _axis(values) for name, values in given.items()}

        def register(factory: Factory) -> Factory:
            takes_device = "device" in inspect.signature(factory).parameters

            def prepare(device: int, values: list[Any]) -> object:
                arguments: dict[str, Any] = {"device": device} if takes_device else {}
                for (name, axis), value in zip(axes.items(), values, strict=True):
                    arguments[name] = axis.objects.get(value, value)
                try:
                    subject = as_subject(factory(**arguments))
                except Skip as reason:
                    return str(reason)
                return subject, queue_address(subject.queue)

            described = [(name, str(axis.kind), axis.values) for name, axis in axes.items()]
            self._benchmarks.append((factory.__name__, described, prepare))
            return factory

        return register

    def run(self, arguments: Sequence[str] = ()) -> int:
        """Takes a command line's flags. The status is 1 if a case failed, and 2 for bad flags."""
        sys.stdout.flush()
        return _native.run_suite(self._api, self._benchmarks, [sys.argv[0], *arguments])

    def main(self) -> NoReturn:
        sys.exit(self.run(sys.argv[1:]))
