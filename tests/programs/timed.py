"""timed.py NAME: checks of the timers and the harness that each need a process of their own."""

import sys
import threading
import time

import kernscope
import pytest
from kernscope import KernelTimer, Subject, bench, compare
from pytest import approx


def refused(words, body):
    with pytest.raises(kernscope.Error, match=words):
        bench(body)


def spin_seconds(cycles):
    """With a kernel's fixed cost."""
    return approx(cycles / kernscope.devices()[0].clock_hz + 0.7e-6, rel=0.04)


def bodies():
    import cupy
    from kernels import copy, spin

    short, side = spin(), cupy.cuda.Stream(non_blocking=True)
    assert bench(short).median == spin_seconds(20_000)

    def on_the_side():
        with side:
            short()

    assert bench(on_the_side).median == spin_seconds(20_000)
    assert bench(lambda: (short(), cupy.cuda.Device().synchronize())).median == spin_seconds(20_000)
    graph = bench(Subject(lambda: [on_the_side() for _ in range(3)], graph_stream=side))
    assert (graph.source, graph.operations) == ("records", 3)
    assert graph.median / 3 == spin_seconds(20_000)
    many = bench(lambda: [short() for _ in range(3000)])
    assert many.operations == 3000 and many.median / 3000 == spin_seconds(20_000)

    long = spin(400_000)
    overlapped = bench(lambda: (side.use(), long(), cupy.cuda.Stream.null.use(), long()))
    assert overlapped.operations == 2 and overlapped.median < 1.3 * bench(long).median

    memory = cupy.empty(64 << 20, cupy.uint8)
    memset = bench(lambda: memory.data.memset_async(1, memory.size))
    assert memset.operations == 1 and memset.median > 5e-6
    cold, warm = (bench(Subject(copy(8), bytes=16 << 20), cache=c) for c in ("cold", "warm"))
    assert warm.median < 0.85 * cold.median and 0.3 < cold.share_of_peak_bandwidth < 1.2
    assert compare(short, spin(20_400)).verdict == "slower"
    print(graph, many, overlapped, memset, cold, warm, sep="\n")


def refusals():
    import cupy
    from kernels import _spin, spin

    def fails_quietly():
        spin()()
        with pytest.raises(cupy.cuda.driver.CUDADriverError):
            _spin((1,), (4096,), (cupy.int64(1),))

    refused("no device work", lambda: None)
    refused("launch in the body failed", fails_quietly)
    refused("another thread", lambda: (spin(1)(), threading.Timer(0.001, spin()).start()))
    time.sleep(0.1)
    assert bench(spin()).median == spin_seconds(20_000)


def timers():
    import cupy
    from kernels import spin

    driver, primary = cupy.cuda.driver, cupy.cuda.driver.ctxGetCurrent()
    outer, inner, host = KernelTimer(), KernelTimer(), KernelTimer("host-duration")
    second = driver.ctxCreate(0)
    other = KernelTimer()
    driver.ctxSetCurrent(primary)
    with outer, other, host:
        spin()()
        with inner:
            spin(200_000)()
    assert inner.read().time == spin_seconds(200_000)
    assert [timer.read().kernels for timer in (outer, inner, other)] == [2, 1, 0]
    assert host.read().time > outer.read().time
    driver.ctxDestroy(second)


def cycles():
    import cupy
    from kernels import spin

    source = """extern "C" __global__ void straggler(int slow) {
      for (long t = clock64(); blockIdx.x == slow && clock64() - t < 200000;) {} }"""
    straggler = cupy.RawKernel(source, "straggler")
    straggler((100,), (32,), (cupy.int32(0),))
    outer, inner = KernelTimer("kernel-cycles"), KernelTimer("kernel-cycles")
    with outer:
        with inner:
            time.sleep(0.01)
        assert inner.read().cycles == 0
        for slow in range(10):
            straggler((100,), (32,), (cupy.int32(slow * 10),))
        with inner:
            spin(200_000)()
    print(outer.read(), inner.read())
    assert inner.read().cycles == approx(200_000, rel=0.03)
    assert inner.read().time == approx(inner.read().cycles / kernscope.devices()[0].clock_hz)
    assert outer.read().cycles == approx(11 * 200_000, rel=0.03)
    found = bench(spin(), timing="kernel-cycles", timeout=0.3)
    print(found)
    assert found.source == "counters" and 20_000 <= found.cycles < 21_000


def with_torch():
    import torch

    a = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    forward = bench(Subject(lambda: a @ a, flops=2 * 2048**3, precision="fp16"))
    backward = kernscope.do_bench(lambda: (a @ a).sum().backward(), grad_to_none=[a])
    assert 0.3 < forward.share_of_peak_flops < 1 and 2.5 < backward / 1e3 / forward.median < 8
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), torch.no_grad():
        a @ a
    assert bench(graph.replay).median == approx(forward.median, rel=0.15)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        beside = bench(lambda: a @ a, timeout=0.05)
    print(forward, beside, sep="\n")
    assert beside.source == "events" and forward.median < beside.median < forward.median + 15e-6
    theirs = [event for event in profile.key_averages() if "kernscope_empty" in event.key]
    assert theirs and 10 < theirs[0].device_time < 200


def with_proton():
    import tempfile

    import triton.profiler as proton
    from kernels import spin

    assert bench(spin()).source == "records"
    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile")
        found = bench(spin())
        proton.finalize()
        with open(f"{folder}/profile.hatchet") as profile:
            assert "kernscope_empty_cache" in profile.read()
    print(found)
    assert found.source == "events" and 10e-6 < found.median < 20e-6


def with_jax():
    import jax

    x = jax.numpy.ones((2048, 2048))
    found = bench(lambda step=jax.jit(lambda x: jax.numpy.tanh(x @ x) + 1): step(x))  # noqa: B008
    print(found)
    assert found.source == "records" and found.median > 20e-6


globals()[sys.argv[1]]()
