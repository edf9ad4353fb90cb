"""Hardware counters of programs with known answers. They need permission to read counters."""

import json
import sys

import programs
import pytest
from harness import KERNSCOPE, MIB, Run, execute
from pytest import approx


def test_the_doctor_finds_nothing_wrong():
    done = execute(KERNSCOPE, "doctor", "--format=json")
    checks = [check for check in json.loads(done.stdout)["checks"] if check["api"] == "cuda"]
    assert {check["outcome"] for check in checks} == {"ok"}, done.stdout


def test_sampled_bytes_are_the_true_ones(profile_with, built):
    run = profile_with(["--counters"], built("known.cu"), 3000)
    assert run.complete and run.notices == {}
    for size in (1024, 128):
        for name in ("dram_read_bytes", "dram_write_bytes"):
            assert run.counter(f"copy<{size}>", name) == approx(size * MIB, rel=0.02)
    assert run.counter("fma_chain<8000>", "active_percent") > 95
    assert run.counter("fma_chain<8000>", "tensor_percent") < 1
    assert 50 < run.counter("copy<1024>", "occupancy_percent") <= 100
    verdicts = [run.kernels[name]["verdict"]["kind"] for name in ("copy<1024>", "one_block")]
    assert verdicts == ["memory_bound", "too_few_blocks"]


def test_opencl_kernels_get_active_stall_and_idle(profile_with, built):
    env = {"OCL_ICD_FILENAMES": "libnvidia-opencl.so.1"}
    run = profile_with(["--counters"], built("cl_known.c"), env=env)
    rows = [line.split(",") for line in run.text("--format=pti").splitlines()[1:]]
    figures = {row[0].strip(): [float(cell) for cell in row[5:]] for row in rows}
    assert figures["chain"][0] > 90 and figures["copy"][1] > 70
    assert run.counter("copy", "dram_read_bytes") == approx(1024 * MIB, rel=0.02)


def test_exact_mode_measures_the_chosen_launches(profile_with, built):
    options = ["--counters=exact", "--kernel=copy<128>", "--skip=5", "--count=10"]
    run = profile_with(options, built("known.cu"), 50)
    assert run.complete and set(run.calls.values()) == {50, 40} and len(run.calls) == 6
    assert run.kernels["copy<128>"]["replayed"] == 10
    assert run.counter("copy<128>", "dram_read_bytes") == approx(128 * MIB, rel=0.01)


def test_exact_mode_counts_none_of_the_tracers_instructions(profile_with, built):
    options = ["--counters=exact", "--kernel=copy", "--metrics=sm__inst_executed"]
    run = profile_with(options, built("known.cu"), 5)
    # A warp copies 512 bytes in 18 instructions; tracing would add 8.
    assert run.counter("copy<16>", "sm__inst_executed.sum") < 20 * 16 * MIB / 512
    assert run.kernels["copy<16>"]["shape"]["grid"][0] == 4096
    assert run.kernels["one_block"]["calls"] == 5 and run.complete


def test_exact_mode_replays_for_several_passes(profile_with, built):
    metric = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
    options = ["--counters=exact", "--kernel=chain<250>", f"--metrics={metric},dram__bytes_read"]
    run = profile_with(options, built("known.cu"), 5)
    assert run.counter("fma_chain<250>", metric) == 4 * 250 * 1056 * 256
    assert run.complete and run.calls["fma_chain<250>"] == 0 and len(run.calls) == 6


@pytest.mark.parametrize(
    ("name", "launches"), [("graphs", {"tick": 50, "tock": 40}), ("reset", {"tick": 200})]
)
def test_exact_mode_leaves_graphs_and_resets_working(profile_with, built, name, launches):
    run = profile_with(["--counters=exact"], built("cuda_cases.cu"), name)
    assert {name: row["calls"] + row["replayed"] for name, row in run.kernels.items()} == launches


def test_exact_mode_on_a_program_with_copies_and_memsets_between_its_kernels(profile_with):
    pytest.importorskip("torch")
    program = [sys.executable, programs.WORKLOADS / "steps.py", "solve", 10]
    run = profile_with(["--counters=exact"], *program)
    assert run.complete and list(run.notices) == ["replayed"]
    assert all(kernel["counters"] and not kernel["calls"] for kernel in run.json["kernels"])
    assert run.counter("roll_cuda_kernel<double>", "dram_write_bytes") == approx(128 * MIB, rel=0.1)


def test_counters_that_are_busy_are_refused_before_the_program_starts(profile_with, tmp_path):
    inner = [KERNSCOPE, "run", "-o", tmp_path / "inner", "--hotspots", "--", "echo", "ran"]
    run = profile_with(["--counters"], *inner, status=125)
    assert run.stdout == "" and "Another tool has the counters" in run.summary


def test_ranks_of_torchrun_share_one_sampler_and_one_summary(built, tmp_path):
    pytest.importorskip("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    rank = [KERNSCOPE, "run", "-o", tmp_path / "job", "--counters", "--", built("known.cu"), 300]
    done = execute(*torchrun, *rank)
    run = Run(tmp_path / "job", done)
    assert done.returncode == 0 and done.stderr.count("Complete:") == 1, done.stderr
    assert run.complete and set(run.calls.values()) == {600}
    assert sorted(it["rank"] for it in run.json["processes"]) == [0, 1]
    assert run.counter("copy<1024>", "dram_read_bytes") == approx(1024 * MIB, rel=0.1)


def test_one_launcher_before_torchrun_follows_its_ranks(profile, built):
    pytest.importorskip("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    run = profile(*torchrun, built("known.cu"), 20)
    assert run.complete and set(run.calls.values()) == {40}
    assert sorted(it["rank"] for it in run.json["processes"]) == [0, 1]
