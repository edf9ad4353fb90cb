"""The real Level Zero loader and tracing layer, old and recent, over a stand-in GPU."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUNDLE, KERNSCOPE, MIB, ROOT, build, execute
from pytest import approx

RECENT = Path(os.environ["KERNSCOPE_TEST_LEVEL_ZERO"])
DEBIAN = Path("/usr/lib/x86_64-linux-gnu")
PLAIN = {"long": 3, "brief": 1000, "other": 2, "(several kernels, launched indirectly)": 1}
START = """
import ctypes, sys, kernscope
cases = ctypes.CDLL(sys.argv[1])
cases.start.restype = ctypes.c_void_p
queue = ctypes.c_void_p(cases.start())
"""
BENCH = """
assert abs(kernscope.bench(lambda: cases.spin(queue, 250)).median - 250e-6) < 1e-7
with kernscope.KernelTimer() as timer:
    cases.spin(queue, 100), cases.spin(queue, 20000)
assert (timer.read().kernels, round(timer.read().time * 1e6)) == (2, 20100)
assert kernscope.bench(lambda: cases.spin(queue, 5000), timing="host-duration").median > 5e-3
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("cases"), ROOT / "tests/programs/level_zero_cases.cpp"
    code = build(folder / "cases.o", "c++", "-c", "-fPIC", source)
    link = ["c++", code, "-lze_loader", "-ldl", "-pthread"]
    return build(folder / "cases", *link), build(folder / "cases.so", *link, "-shared")


@pytest.fixture
def old(level_zero_driver, tmp_path):
    return {
        "ZE_ENABLE_ALT_DRIVERS": level_zero_driver,
        "STANDIN_UUID": "1234" * 8,
        "STANDIN_ACTIVITY": tmp_path / "activity",
        "OCL_ICD_VENDORS": tmp_path,
        "PYTHONPATH": BUNDLE,
    }


@pytest.fixture
def recent(old):
    if not RECENT.exists():
        pytest.skip("a recent loader is installed only where there is micromamba")
    return old | {"LD_LIBRARY_PATH": RECENT}


@pytest.fixture(params=["old", "recent"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def case(profile_with, built, gpu):
    return lambda name, *flags, **env: profile_with(flags, built[0], name, env=gpu | env)


def microseconds(run):
    durations = {}
    for row in run.trace():
        durations.setdefault(row["name"], []).append(round(row["duration_ns"] / 1000))
    return durations


def test_an_immediate_list_is_timed_across_the_timers_wrap(case):
    run = case("plain", IN_ORDER=1)
    run.assert_exactly(PLAIN)
    assert microseconds(run)["long"] == [30000] * 3 and microseconds(run)["brief"] == [5] * 1000
    [device], rows = run.json["devices"], run.trace()
    assert device["name"] == "Stand-in Xe" and device["span_ns"] < 20e9
    assert [row["name"] for row in rows[:4]] == ["long"] * 3 + ["brief"]
    shape = run.kernels["brief"]["shape"]
    assert (shape["grid"], shape["block"]) == ([5, 1, 1], [32, 2, 1])


def test_a_loader_that_is_opened_late_and_privately(profile, built, gpu):
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).run(b'plain')"
    profile(sys.executable, "-c", script, built[1], env=gpu).assert_exactly(PLAIN)


def test_copies_have_their_directions_and_sizes(case):
    run = case("copies")
    assert run.complete and run.json["devices"][0]["peak_memory_bytes"] == MIB
    rows = {(row["kind"], row["pageable"], row["bytes"]) for row in run.json["transfers"]}
    assert rows == {
        ("host_to_device", True, 4096),
        ("device_to_host", True, 2048),
        ("device_to_host", False, 0),
        ("device_to_device", False, 128),
        ("host_to_host", True, 1024),
        ("memset", False, 8192),
    }


@pytest.mark.parametrize("order", [{}, {"IN_ORDER": 1}])
def test_the_programs_events_work_as_before_however_it_reuses_them(case, order):
    """Out of order, a command is timed by the program's event, until the device resets one."""
    run, lost = case("events", **order), 0 if order else 1
    assert run.json["completeness"]["untimed"] == lost and microseconds(run) == {
        "reset_by_host": [300] * 5,
        "never_reset": [*range(2000, 2005)],
        "gate": [100],
        "reset_by_device": [*range(400 + lost, 405)],
        "shared": [500],
        "profiled": [600],
    }


def test_counter_based_events_keep_their_timestamps_and_are_never_waited_for(case):
    run, each = case("counting_events", IN_ORDER=1), [*range(1000, 1020)]
    timed = {"plain": each, "profiled": each, "dropped": [100], "kept": [200, 200]}
    assert (microseconds(run), run.losses()) == (timed, {"untimed": 1})


def test_a_copy_engine_is_given_no_kernel_to_save_a_time(case):
    assert case("copy_engine").losses() == {"untimed": 1}


def test_each_execution_of_a_regular_list_is_timed(case):
    run = case("regular")
    assert run.complete and microseconds(run) == {
        "first": [100] * 10,
        "reset_by_list": [200, 202] * 10,
        "last": [300] * 10,
        "refilled": [400],
    }


def test_executions_that_overlap_are_counted_and_the_last_is_timed(case):
    run = case("overlapping")
    assert run.losses() == {"untimed": 36} and "forbids" in run.notices["unavailable"]
    timed = {"first": [100], "reset_by_list": [200, 202], "last": [300], "refilled": [400]}
    assert microseconds(run) == timed


def test_threads_and_lists_destroyed_in_flight(case):
    run = case("threads")
    run.assert_exactly({"threaded": 4000})
    assert len(run.report("--group-by=stream")["kernels"]) == 8


def test_a_fork_and_an_exit_with_a_command_that_never_ends(case):
    run = case("forks")
    assert microseconds(run) == {"before": [100], "after": [100]}
    assert run.losses() == {"unfinished": 1}


def test_a_launch_with_its_arguments(profile, built, recent):
    run = profile(built[0], "recent", env=recent)
    assert microseconds(run) == {"with_arguments": [700]}
    assert run.kernels["with_arguments"]["shape"]["block"] == [8, 4, 2]
    assert "zeCommandListHostSynchronize" in run.text("--view=calls")


@pytest.mark.parametrize(
    "call",
    """device_properties global_timestamps allocate_host create_list event_timestamps reset_event
    kernel_name kernel_properties pool""".split(),  # noqa: SIM905
)
def test_a_driver_that_refuses_us_leaves_the_program_alone(profile, built, old, call):
    fault = {"STANDIN_FEW_EVENTS": 1} if call == "pool" else {"STANDIN_FAIL": call}
    run = profile(built[0], "plain", env=old | fault)
    counts = run.json["completeness"]
    assert counts["timed"] + counts["untimed"] + counts["dropped"] == 1006
    assert run.complete or "Level Zero's error" in run.notices["vendor_library_failed"]


def test_a_loader_with_no_layer_is_named(profile, built, old, tmp_path):
    shutil.copy(DEBIAN / "libze_loader.so.1", tmp_path)
    (tmp_path / "libze_tracing_layer.so.1").write_text("broken")
    run = profile(built[0], "plain", env=old | {"LD_LIBRARY_PATH": tmp_path})
    assert "Install the loader's tracing layer" in run.notices["vendor_library_failed"]


@pytest.mark.parametrize(
    ("env", "share"),
    [({}, 1), ({"STANDIN_TILES": 1}, 0.5), ({"STANDIN_TILES": 1, "KERNSCOPE_SUB_DEVICES": 1}, 1)],
)
def test_counters_of_a_device_of_its_tiles_together_and_of_one(
    profile_with, built, old, env, share
):
    """Only the last tile is ever busy."""
    run = profile_with(["--counters"], built[0], "counted", env=old | env)
    rows = [line.split(",") for line in run.text("--format=pti").splitlines()[1:]]
    figures = {row[0].strip(): [float(cell) / share for cell in row[5:7]] for row in rows}
    assert figures == {"busy": approx([80, 10], abs=6), "stalled": approx([5, 60], abs=6)}
    assert run.counter("stalled", "dram_read_bytes") == approx(2 * 300e6, rel=0.15)


def test_devices(gpu):
    done = execute(KERNSCOPE, "devices", "--format=json", env=gpu)
    [device] = [it for it in json.loads(done.stdout)["devices"] if it["api"] == "level-zero"]
    wanted = {
        "driver": "Level Zero 1.3.31000",
        "sm_count": 20,
        "clock_hz": 2_400_000_000,
        "max_threads_per_block": 1024,
        "shared_bytes_per_block": 65536,
        "memory_bytes": 12 << 30,
        "memory_clock_hz": 2_375_000_000,
        "memory_bus_bits": 192,
        "l2_bytes": 18 * MIB,
    }
    assert {name: device[name] for name in wanted} == wanted
    assert "20 Xe-cores" in execute(KERNSCOPE, "devices", env=gpu).stdout


def test_benchmarks_and_timers_under_a_run(profile, built, gpu):
    assert profile(sys.executable, "-c", START + BENCH, built[1], env=gpu).calls["spin"] > 10


def test_a_recent_loader_needs_no_run_and_an_old_one_says_so(built, old, recent):
    command = [sys.executable, "-c", START + BENCH, built[1]]
    done = execute(*command, env=recent)
    assert done.returncode == 0, done.stderr
    assert "use `kernscope run -q --`" in execute(*command, env=old).stderr


def test_a_suite(built, recent):
    script = """
suite = kernscope.Suite("level-zero")
suite.benchmark(length=[100, 200])(lambda length: lambda: cases.spin(queue, length))
sys.exit(suite.run())
"""
    done = execute(sys.executable, "-c", START + script, built[1], env=recent)
    assert done.returncode == 0 and "Stand-in Xe" in done.stdout, done.stderr


def test_the_doctor(gpu):
    done = execute(KERNSCOPE, "doctor", "--format=json", env=gpu | {"STANDIN_FAIL": "activate"})
    checks = [it for it in json.loads(done.stdout)["checks"] if it["api"] == "level-zero"]
    assert [it["outcome"] for it in checks] == ["ok", "failed", "skipped", "skipped"], checks
