"""CUDA programs with known answers. Set KERNSCOPE_CUPTI to try another release of CUPTI."""

import re
import shutil
import signal

import pytest
from harness import KERNSCOPE, MIB, Run, execute


@pytest.fixture
def case(profile, built):
    return lambda name, status=0: profile(built("cuda_cases.cu"), name, status=status)


def test_storm(profile, built):
    run = profile(built("storm.cu"), 100_000)
    run.assert_exactly({"tick": int(run.stdout.split()[-1])})
    assert "launch_bound" in run.findings
    trace = run.trace()
    assert all(work["thread"] == run.json["processes"][0]["pid"] for work in trace)
    assert all(work["launch_ns"] < work["start_ns"] + 10_000 for work in trace)
    assert len({work["node"] for work in trace} - {None}) == 500


def test_known(profile, built):
    run = profile(built("known.cu"), 200)
    names = [
        "copy<1024>",
        "copy<128>",
        "copy<16>",
        "fma_chain<8000>",
        "fma_chain<250>",
        "one_block",
    ]
    run.assert_exactly(dict.fromkeys(names, 200))
    assert run.transfers == {"memset": (1, 4096 * MIB)}
    assert run.json["devices"][0]["peak_memory_bytes"] == 8192 * MIB
    loop_ns = float(run.stdout.split()[1]) * 1e9
    assert 0.5 * loop_ns < run.json["devices"][0]["kernel_total_ns"] < loop_ns


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("graphs", {"tick": 50, "tock": 40}),
        ("conditional", {"until_seven": 21}),
        ("threads", {"tick": 40_000}),
        ("idle_forks", {"tick": 50_000}),
        ("_exit", {"tick": 100}),
        ("exec", {"tick": 200}),
        ("reset", {"tick": 200}),
    ],
)
def test_exact_counts(case, name, calls):
    case(name).assert_exactly(calls)


def test_transfers_and_shapes(case):
    run = case("transfers")
    assert run.transfers == {
        "host_to_device": (10, 640 * MIB),
        "device_to_host": (1, 32 * MIB),
        "device_to_device": (1, 16 * MIB),
        "memset": (1, 8 * MIB),
    }
    assert [row["kind"] for row in run.json["transfers"] if row["pageable"]] == ["host_to_device"]
    assert "transfer_bound" in run.findings
    shape = run.json["kernels"][0]["shape"]
    assert (shape["grid"], shape["block"]) == ([2, 3, 4], [64, 2, 1]) and shape["registers"] > 0
    assert (shape["static_shared_bytes"], shape["dynamic_shared_bytes"]) == (1024, 512)


def test_peak_memory_covers_pools_and_virtual_memory(case):
    assert case("memory").json["devices"][0]["peak_memory_bytes"] == (256 + 128 + 1024) * MIB


def test_managed_memory_migrates(case):
    run = case("managed")
    run.assert_exactly({"touch": 1})
    sizes = {kind: size for kind, (_, size) in run.transfers.items()}
    assert sizes == {"migration_to_device": 16 * MIB, "migration_to_host": 16 * MIB}
    assert run.json["devices"][0]["peak_managed_bytes"] == 16 * MIB


def test_overlapping_streams_and_true_durations(case):
    report = case("overlap").json
    assert report["kernels"][0]["median_ns"] == pytest.approx(100e6, rel=0.01)
    device = report["devices"][0]
    assert device["kernel_total_ns"] > 1.8 * device["busy_ns"]


def test_a_gap_names_the_allocation_behind_it(case):
    gap = case("gap").json["gaps"][0]
    assert (gap["before"], gap["after"], gap["cause"]["name"]) == ("tick", "tock", "cuMemHostAlloc")


def test_a_kill_loses_under_a_second(case):
    run = case("killed_while_busy", status=-signal.SIGKILL)
    assert 200 <= run.calls["spin"] <= 300
    assert re.search(r"good until [\d.]+ s", run.notices["ended_abruptly"])


def test_a_kernel_still_running_at_exit(case):
    run = case("unfinished")
    assert run.calls == {"tick": 100, "spin": 0} and run.losses() == {"unfinished": 1}


@pytest.mark.parametrize("ending", ["exit", "_exit"] * 2)
def test_exit_while_another_thread_launches(case, ending):
    run = case(f"{ending}_mid_launch")
    assert run.calls["tick"] == 100 and set(run.notices) <= {"unfinished"}


def test_a_device_fault(case):
    run = case("fault", status=3)
    assert sum(run.calls.values()) + sum(run.losses().values()) == 101 and not run.complete


def test_launching_nothing(case):
    assert list(case("nothing").notices) == ["launched_nothing"]


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on the PATH")
@pytest.mark.parametrize("order", [1, -1])
def test_nsys_gets_its_records_and_the_report_says_so(built, tmp_path, order):
    ours = [KERNSCOPE, "run", "-o", tmp_path / "run", "--"]
    theirs = ["nsys", "profile", "-t", "cuda", "-s", "none", "--stats=true", "-o", tmp_path / "n"]
    outer, inner = [ours, theirs][::order]
    done = execute(*outer, *inner, built("known.cu"), 20)
    assert done.returncode == 0 and "fma_chain" in done.stdout, done.stdout + done.stderr
    run = Run(tmp_path / "run")
    assert not run.calls and "other_profiler_got_records" in run.notices, run.notices


def test_the_demo(tmp_path):
    done = execute(KERNSCOPE, "demo", "-o", tmp_path)
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "through CUDA" in done.stdout
    Run(tmp_path).assert_exactly({"count_above": 10, "clear": 10})
