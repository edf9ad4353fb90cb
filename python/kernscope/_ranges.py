"""Ranges that name parts of a program in `kernscope report --view tree`."""

from contextlib import ContextDecorator

from . import _native


class Range(_native.Range, ContextDecorator):
    """Owns the device work that its thread launches. Use it in `with`, or as a decorator."""


def mark(name: str) -> None:
    """Counts an event within the ranges that are open."""
    _native.mark(name)


def switch_kokkos(name: str, on: bool = True) -> None:
    """Sets a switch of `kernscope run --kokkos`, such as "no-kernels", from here on."""
    _native.switch_kokkos(name, on)
