"""Measuring and comparing."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from . import _native
from ._handles import Queue, queue_address, stream_address

if TYPE_CHECKING:
    from typing_extensions import Unpack

Timing = Literal["kernel-duration", "kernel-cycles", "host-duration"]
Source = Literal["records", "events", "counters", "host"]
Precision = Literal["fp64", "fp32", "fp64-tensor", "tf32", "fp16", "fp8"]
ReturnMode = Literal["min", "max", "mean", "median", "all"]
Step = Callable[[], object]


@dataclass
class Subject:
    """A body that launches device work, and what goes with it."""

    body: Step
    _: KW_ONLY
    setup: Step | None = None
    """Runs, untimed, before each call: for a body that changes its own input."""
    check: Step | None = None
    """Runs after the first call and the last. It fails by raising, or by returning False."""
    elements: int | None = None
    bytes: int | None = None
    """Read and written in the device's memory by one call."""
    flops: int | None = None
    precision: Precision = "fp32"
    graph_stream: Any = None
    """The body's stream, to time the body as a captured graph. The body must allocate nothing."""
    queue: Queue | None = None
    """In a suite, the OpenCL queue whose context is timed."""

    def __post_init__(self) -> None:
        if not callable(self.body):
            raise TypeError(f"give a function to call, not a {type(self.body).__name__}")
        if self.precision not in get_args(Precision):
            raise ValueError(f"precision must be one of {', '.join(get_args(Precision))}")
        for name in ("elements", "bytes", "flops"):
            count = getattr(self, name)
            if count is not None and not 0 <= count < 2**64:
                raise ValueError(f"{name} must be from 0 to 2**64, not {count}")
            setattr(self, name, None if count is None else int(count))

    @property
    def _stream(self) -> int | None:
        return stream_address(self.graph_stream)

    @property
    def _settle(self) -> Any:
        # JAX may return before it has launched.
        return getattr(sys.modules.get("jax"), "block_until_ready", None)


class Options(TypedDict, total=False):
    """How to measure."""

    device: int | None
    """A CUDA, HIP or Level Zero device. By default it is this thread's."""
    queue: Queue | None
    """A profiling OpenCL queue, to time its context instead."""
    timing: Timing
    cache: Literal["cold", "warm"]
    """Cold, the default, empties L2 before each call."""
    min_samples: int
    max_noise: float
    """Stop once the median is known to this fraction. The default is 0.005."""
    timeout: float
    """Or after this many seconds, not counting the first call. The default is 2."""
    warm_up: float
    """Seconds of samples to leave out first. Drifting ones are left out anyway."""
    threshold: float
    """The fraction by which two times may differ and be the same. The default is 0.01."""


@dataclass(frozen=True, repr=False, eq=False)
class Measurement:
    """Times are in seconds, for one call. What the source cannot tell is None."""

    median: float
    """Of the time in which the device was busy with the call, unless `timing` chose another."""
    interval: tuple[float, float] | None
    """The median's 95% interval."""
    mean: float
    stdev: float | None
    min: float
    q1: float
    q3: float
    max: float
    span: float | None
    """From the start of a call's first kernel to the end of its last."""
    host: float
    """Until the body returned."""
    wall: float | None
    """Until the device had finished too."""
    operations: float | None
    """Kernels, copies and memsets."""
    cycles: float | None
    clock_hz: float | None
    elements_per_second: float | None
    bytes_per_second: float | None
    share_of_peak_bandwidth: float | None
    flops_per_second: float | None
    share_of_peak_flops: float | None
    source: Source
    flags: dict[str, str]
    """Reasons for care: "events", "unsettled", "slow-clock" or "above-peak", with a message."""
    _inner: _native.Measurement

    @property
    def samples(self) -> list[float]:
        return self._inner.times()

    def quantile(self, fraction: float) -> float:
        return self._inner.quantile(fraction)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as it is saved: each sample in full, and the device's facts."""
        return self._inner.whole()

    def __repr__(self) -> str:
        return str(self._inner)


@dataclass(frozen=True, repr=False)
class Comparison:
    verdict: Literal["faster", "slower", "same", "inconclusive"]
    """What B is, against A."""
    ratio: float
    """B's time over A's."""
    interval: tuple[float, float]
    a: Measurement
    b: Measurement
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text


def as_subject(subject: Step | Subject) -> Subject:
    return subject if isinstance(subject, Subject) else Subject(subject)


def _bench_for(subject: Subject, options: Options) -> _native.Bench:
    queue = queue_address(options.get("queue") or subject.queue)
    return _native.Bench(**{**options, "queue": queue})


def _measurement(inner: _native.Measurement) -> Measurement:
    source, flags = inner.caveats()
    return Measurement(**inner.summary(), source=source, flags=dict(flags), _inner=inner)


def bench(subject: Step | Subject, /, **options: Unpack[Options]) -> Measurement:
    """Measures a function that launches device work. It need not wait for that work."""
    subject = as_subject(subject)
    return _measurement(_bench_for(subject, options).run(subject))


def compare(a: Step | Subject, b: Step | Subject, /, **options: Unpack[Options]) -> Comparison:
    """Takes turns between the two until it can say whether `b` is faster than `a`."""
    a, b = as_subject(a), as_subject(b)
    ratio, text, first, second = _bench_for(a, options).compare(a, b)
    interval = (ratio["low"], ratio["high"])
    both = _measurement(first), _measurement(second)
    return Comparison(ratio["verdict"], ratio["value"], interval, *both, text)


def save(path: str | os.PathLike[str], measurements: Mapping[str, Measurement]) -> None:
    """Writes CSV for a .csv, Markdown for a .md, and else JSON, which `kernscope diff` reads."""
    _native.save(path, [(name, one._inner) for name, one in measurements.items()])


def do_bench(
    fn: Step,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: ReturnMode = "mean",
) -> Any:
    """triton.testing.do_bench, with its arguments and its results in milliseconds.

    `warmup + rep` is only a limit: it stops as soon as the time is known to 1%.
    """
    if return_mode not in get_args(ReturnMode):
        raise ValueError(f"return_mode must be one of {', '.join(get_args(ReturnMode))}")
    tensors = list(() if grad_to_none is None else grad_to_none)

    def clear_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    subject = Subject(fn, setup=clear_gradients if tensors else None)
    measured = bench(subject, timeout=(warmup + rep) / 1e3, max_noise=0.01)
    if "events" in measured.flags:
        warnings.warn(measured.flags["events"], RuntimeWarning, stacklevel=2)
    if quantiles is not None:
        values = [measured.quantile(fraction) * 1e3 for fraction in quantiles]
        return values[0] if len(values) == 1 else values
    if return_mode == "all":
        return [time * 1e3 for time in measured.samples]
    return getattr(measured, return_mode) * 1e3
