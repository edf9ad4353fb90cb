"""Timers and the harness on PoCL, checked against the program's own events."""

import json
import statistics
import sys

import kernscope
import numpy
import pyopencl as cl
import pytest
from harness import BUNDLE, execute
from kernscope import KernelTimer, Subject, bench

SOURCE = """kernel void chain(global float* x, int n) {
  float v = *x;
  for (int i = 0; i < n; i++) v = v * 0.5f + 1;
  *x = v;
}"""
PROFILING = cl.command_queue_properties.PROFILING_ENABLE


class Work:
    def __init__(self):
        self.context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
        self.queue = cl.CommandQueue(self.context, properties=PROFILING)
        self.kernel = cl.Program(self.context, SOURCE).build().chain
        self.buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 1 << 20)
        self.events = []

    def __call__(self, steps=50_000, queue=None):
        self.events.append(
            self.kernel(queue or self.queue, (1,), None, self.buffer, numpy.int32(steps))
        )

    def durations(self):
        return [(event.profile.end - event.profile.start) / 1e9 for event in self.events]


@pytest.fixture
def work():
    return Work()


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_samples_are_the_kernels_own_durations(work, cache):
    found = bench(work, queue=work.queue, cache=cache, timeout=0.3)
    assert found.samples == pytest.approx(work.durations()[-len(found.samples) :])
    assert found.median == pytest.approx(statistics.median(found.samples))
    assert (found.source, found.operations) == ("records", 1)


def test_a_side_queue_is_counted_or_refused(work):
    side = cl.CommandQueue(work.context, properties=PROFILING)
    found = bench(lambda: work(queue=side), queue=work.queue, cache="warm", timeout=0.1)
    assert found.samples[-1] == pytest.approx(work.durations()[-1])

    unprofiled = cl.CommandQueue(work.context)
    with pytest.raises(kernscope.Error, match="CL_QUEUE_PROFILING_ENABLE"):
        bench(lambda: (work(1), work(queue=unprofiled)), queue=work.queue)
    with pytest.raises(kernscope.Error, match="CL_QUEUE_PROFILING_ENABLE"):
        bench(work, queue=unprofiled)
    with pytest.raises(kernscope.Error, match="another context"):
        bench(Work(), queue=work.queue)


def test_a_fill_is_work_and_a_failed_enqueue_is_refused(work):
    def fill():
        cl.enqueue_fill_buffer(work.queue, work.buffer, numpy.int32(1), 0, 1 << 20)

    def fails_quietly():
        fill()
        with pytest.raises(cl.Error):
            work.kernel(work.queue, (3,), (2,), work.buffer, numpy.int32(1))

    assert bench(fill, queue=work.queue, timeout=0.1).operations == 1
    with pytest.raises(kernscope.Error, match="launch in the body failed"):
        bench(fails_quietly, queue=work.queue)


def test_set_up_and_check(work):
    def clear():
        cl.enqueue_fill_buffer(work.queue, work.buffer, numpy.float32(0), 0, 4)

    def is_one():
        value = numpy.empty(1, numpy.float32)
        cl.enqueue_copy(work.queue, value, work.buffer)
        return value[0] == 1

    options = {"queue": work.queue, "timeout": 0.1, "cache": "warm"}
    assert bench(Subject(lambda: work(1), setup=clear, check=is_one), **options).operations == 1
    clear()
    with pytest.raises(kernscope.Error, match="output check failed"):
        bench(Subject(lambda: work(1), check=is_one), **options)


def test_a_comparison(work):
    found = kernscope.compare(work, lambda: work(200_000), queue=work.queue, cache="warm")
    assert found.verdict == "slower" and found.ratio > 2
    assert repr(found).startswith("B is slower")


def test_timers_of_two_contexts(work):
    other = Work()
    work()
    with KernelTimer(queue=work.queue) as ours, KernelTimer(queue=other.queue) as theirs:
        for _ in range(40):
            work(1000)
        other()
    work()
    work.queue.finish()
    assert ours.read().time == pytest.approx(sum(work.durations()[1:-1]))
    assert (ours.read().kernels, theirs.read().kernels) == (40, 1)
    with pytest.raises(kernscope.Error, match="needs a CUDA device"):
        KernelTimer("kernel-cycles", queue=work.queue)


def test_under_a_run_any_queue_will_do(profile):
    script = """
from test_bench_opencl import Work, bench, cl
work = Work()
work.queue = cl.CommandQueue(work.context)
assert bench(work, queue=work.queue, timeout=0.1).source == "records"
print(len(work.events))
"""
    run = profile(sys.executable, "-c", script, env={"PYTHONPATH": ":".join(sys.path)})
    assert run.complete and run.calls["chain"] == int(run.stdout)


def test_the_rust_example(tmp_path):
    flags = ["--bench", "-a", "N[pow2]=[10,50]", "-a", "In=u8", "--timeout", "0.05", "-d", "0"]
    done = execute(BUNDLE / "examples/opencl", *flags, "--json", tmp_path / "saved.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "bandwidth" in done.stdout and done.stdout.count("Skipped: the buffers do not fit") == 2
    cases = json.loads((tmp_path / "saved.json").read_text())["kernscope"]["cases"]
    assert [case["axes"][1][1]["type"] for case in cases] == ["i32", "i32", "f32", "f32"]
    assert [one["counts"]["bytes"] for one in cases[0]["measurements"]] == [5 * 1024] * 2
