"""Timers and the harness on the stand-in driver, whose kernels take exactly the time asked for.

Each script runs in a process of its own, alone and under `kernscope run`.
"""

import textwrap

import pytest
from harness import BUNDLE, execute

PRELUDE = """
import threading, kernscope, live, pytest
from kernscope import KernelTimer, Subject, bench, compare
from live import launch
from pytest import approx

def refused(words, function, *arguments, **options):
    with pytest.raises(kernscope.Error, match=words):
        function(*arguments, **options)

live.use()
"""


@pytest.fixture
def program(scripted):
    def prepare(script, env=None):
        command, environment = scripted(PRELUDE + textwrap.dedent(script), start=False, env=env)
        environment["PYTHONPATH"] += f":{BUNDLE}"
        return command, environment

    return prepare


@pytest.fixture
def alone(program):
    def run(script, env=None):
        command, environment = program(script, env)
        done = execute(*command, env=environment)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(params=["alone", "under a run"])
def passes(request, alone, program, profile):
    def under_a_run(script, env=None):
        command, environment = program(script, env)
        profile(*command, env=environment)

    return alone if request.param == "alone" else under_a_run


def test_the_flush_and_the_set_up_are_left_out_whatever_their_names(passes):
    passes("""
        def body():
            launch(10, "kernscope_empty_cache"), launch(5)
        found = bench(Subject(body, setup=lambda: launch(70), bytes=3_000_000, elements=30))
        assert found.samples == approx([15e-6] * len(found.samples)) and len(found.samples) >= 10
        assert (found.operations, found.source, found.flags) == (2, "records", {})
        assert found.span >= found.median and found.wall > found.host > 0
        assert found.clock_hz == 2e9 and found.elements_per_second == approx(2e6)
        assert found.share_of_peak_bandwidth == approx(0.2)
    """)


def test_a_run_has_the_benchmarks_kernels_and_only_cold_samples_flush(program, profile):
    command, environment = program("""
        calls = []
        cold = bench(lambda: calls.append(launch())).to_dict()
        bench(lambda: calls.append(launch()), cache="warm")
        print(len(calls), 1 + len(cold["samples"]) + cold["warm_up"])
    """)
    run = profile(*command, env=environment)
    calls, flushes = map(int, run.stdout.split())
    assert run.complete and (run.calls["work"], run.calls["kernscope_empty_cache"]) == (
        calls,
        flushes,
    )


def test_bodies_that_would_give_a_tiny_time_are_refused(passes):
    passes("""
        refused("no device work", bench, lambda: None)
        once = iter([launch] * 5)
        refused("no device work", bench, lambda: next(once, lambda: None)())
        refused("launch in the body failed", bench, lambda: (launch(1), launch(50, status=1)))
        refused("lost", bench, lambda: (launch(1), launch(50, reported=0)))
        refused("lost", bench, lambda: (launch(1), live.cupti().standin_drop(ctypes.c_long(1))))

        def elsewhere():
            live.use(1), launch(50), live.use(0), launch(1)
        refused("another context", bench, elsewhere)
        live.use(1)
        assert bench(lambda: launch(7)).to_dict()["device"]["name"] == "Stand-in 1"
        assert bench(lambda: launch(7), device=0).to_dict()["device"]["name"] == "Stand-in 0"
        assert kernscope.devices()[1].is_active()

        live.variable("fault").value = 700
        refused("cuCtxSynchronize failed", bench, launch)
    """)


def test_another_threads_work_is_counted_or_refused(passes):
    passes("""
        def worker():
            return threading.Thread(target=lambda: (live.use(), launch(40)))
        def joined():
            thread = worker()
            thread.start(), thread.join()
        assert bench(joined).median == approx(40e-6)
        for cache in ("cold", "warm"):
            first, second = Subject(launch, setup=launch), Subject(joined, setup=joined)
            assert compare(first, second, cache=cache).ratio == approx(4)

        late = []
        def leaves_it_for_later():
            launch(1), late.append(worker())
        def meanwhile():
            while len(late) > 3:
                thread = late.pop()
                thread.start(), thread.join()
        refused("another thread", bench, Subject(leaves_it_for_later, setup=meanwhile))
    """)


def test_thousands_of_kernels_and_a_slow_first_call(passes):
    passes("""
        compiling = [0.3]
        def body():
            time.sleep(compiling.pop() if compiling else 0)
            for _ in range(2000):
                launch(1)
        found = bench(body, timeout=0.25)
        assert found.operations == 2000 and found.median == approx(2e-3)
    """)


def test_a_gpu_is_woken_and_one_that_stays_slow_is_flagged(alone):
    alone("""
        clock = live.variable("megahertz")
        clock.value, live.variable("waking").value = 400, 100
        body = lambda: launch(20_000 / clock.value)
        found = bench(body)
        assert found.max < 11.2e-6 and not found.flags and found.to_dict()["warm_up"] >= 10

        clock.value, live.variable("waking").value = 1000, 0
        found = bench(body)
        assert found.median == approx(20e-6) and "1.00 GHz" in found.flags["slow-clock"]
        assert bench(body).to_dict()["warm_up"] == 1
    """)


def test_flags_for_a_limit_and_for_rates_above_the_peak(alone):
    alone("""
        import itertools
        times = itertools.cycle([10, 20, 30, 40])
        found = bench(lambda: launch(next(times)), timeout=0.05)
        assert list(found.flags) == ["unsettled"]
        assert len(bench(launch, timeout=0).samples) == 1

        found = bench(Subject(launch, bytes=30_000_000, flops=40_960_000))
        assert found.share_of_peak_bandwidth == approx(3) and "300.0%" in found.flags["above-peak"]
        assert found.share_of_peak_flops == approx(0.5)
    """)


def test_comparisons(alone):
    alone("""
        for micros, verdict in [(10, "same"), (10.05, "same"), (10.2, "slower"), (5, "faster")]:
            for cache in ("cold", "warm"):
                found = compare(launch, lambda: launch(micros), cache=cache)
                assert found.verdict == verdict and found.ratio == approx(micros / 10)
                assert found.interval[0] < found.ratio < found.interval[1]
                assert found.b.median == approx(micros * 1e-6)
        assert compare(launch, lambda: launch(20), timeout=0).verdict == "inconclusive"
    """)


def test_do_bench_takes_tritons_arguments(alone):
    alone("""
        import types
        assert kernscope.do_bench(launch) == approx(0.01)
        assert kernscope.do_bench(launch, quantiles=(0.5, 0.2, 0.8)) == approx([0.01] * 3)
        assert kernscope.do_bench(launch, 1, 5, quantiles=[0.5]) == approx(0.01)
        tensor = types.SimpleNamespace(grad=None)
        def backward():
            launch(10 if tensor.grad is None else 99)
            tensor.grad = 1
        assert set(kernscope.do_bench(backward, grad_to_none=[tensor], return_mode="all")) == {0.01}
    """)


def test_timers_count_their_own_context_and_intervals(passes):
    passes("""
        outer, inner, other = KernelTimer(), KernelTimer(), KernelTimer(device=1)
        launch(1000)
        with outer, other:
            launch(1)
            with inner:
                launch(20)
            assert outer.read().time == approx(21e-6)
            live.use(1), launch(300), live.use(0)
        launch(1000)
        with inner:
            launch(4)
        readings = [timer.read() for timer in (outer, inner, other)]
        assert [r.time for r in readings] == approx([21e-6, 24e-6, 300e-6])
        assert [(r.kernels, r.source) for r in readings] == [(2, "records")] * 2 + [(1, "records")]
        inner.reset()
        assert inner.read().time == 0

        with KernelTimer("host-duration") as host, KernelTimer(None) as nothing:
            launch(5000)
        assert host.read().time >= 4e-3 and nothing.read().source is None
    """)


def test_a_read_fails_after_lost_records_until_reset(passes):
    passes("""
        with KernelTimer() as timer, KernelTimer(device=1) as other:
            launch(5), launch(5, reported=0)
        refused("lost", timer.read)
        refused("lost", timer.read)
        assert other.read().kernels == 0
        timer.reset()
        with timer:
            launch(5)
        assert timer.read().kernels == 1
        with timer:
            live.cupti().standin_drop(ctypes.c_long(1))
        refused("lost", timer.read)
    """)


def test_cupti_is_left_to_others_and_events_stand_in(alone):
    alone("""
        assert bench(launch).source == "records"
        assert len(os.listdir("/proc/self/task")) == 1
        assert live.subscribe() == 0

        found = bench(lambda: launch(2000))
        assert found.source == "events" and "Another profiler" in found.flags["events"]
        assert 2e-3 <= found.min < 20e-3
        with KernelTimer() as timer:
            launch(2000)
        assert timer.read().time >= 2e-3 and "Another profiler" in timer.read().notice
        with pytest.warns(RuntimeWarning, match="events"):
            kernscope.do_bench(launch, 1, 1)

        live.cupti().cuptiUnsubscribe(None)
        assert bench(launch).source == "records"
    """)


def test_a_graph_that_outlasts_its_records_is_timed_with_events(alone):
    alone("""
        assert bench(lambda: launch(900, graph=1)).source == "records"
        found = bench(lambda: launch(900, graph=1, reported=10))
        assert found.median >= 900e-6 and "loop" in found.flags["events"]
        assert bench(lambda: launch(120_000, graph=1, reported=10), timeout=0).median >= 0.12
        looped = compare(lambda: launch(90, graph=1), lambda: launch(900, graph=1, reported=10))
        assert looped.b.median >= 900e-6
    """)


def test_what_cannot_be_done_says_why(alone):
    alone(
        """
        refused("empties the cache", bench, launch)
        assert bench(launch, cache="warm").median == approx(10e-6)
        refused("no device 2", bench, launch, device=2)
        """,
        env={"STANDIN_ALLOCATION_STATUS": 2},
    )
    alone('refused("CUPTI 12.6", KernelTimer, "kernel-cycles")', env={"STANDIN_VERSION": 23})
