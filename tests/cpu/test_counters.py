"""`run --counters`, against the stand-in GPU. Attribution itself is tested on real recordings, in
crates/analysis."""

import fcntl
import os
import random
import signal
import subprocess
import time

import pytest
from conftest import RELEASES
from harness import KERNSCOPE, Run, execute
from pytest import approx

TWO_KERNELS = """
for _ in range({rounds}):
    work("stream", 700, STREAMING)
    work("compute", 330, COMPUTING)
    wait()
"""
BRIEF, LONGER = TWO_KERNELS.format(rounds=150), TWO_KERNELS.format(rounds=1200)


def assert_right(run):
    assert run.counter("stream", "dram_read_bytes") == approx(500 * 700_000, rel=0.02)
    assert run.counter("compute", "active_percent") == approx(90, abs=1.5)


def start(hopper, script, *options, env=None):
    command, environment = hopper.command(script, "-q", *options, env=env)
    return subprocess.Popen(
        command,
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def test_each_kernel_gets_its_figures_in_every_format(hopper):
    run = hopper.run(BRIEF, "--counters")
    run.assert_exactly({"stream": 150, "compute": 150})
    assert run.notices == {} and len(run.json["processes"]) == 1
    figures = {name: it["value"] for name, it in run.kernels["stream"]["counters"].items()}
    assert figures == approx(
        {
            "active_percent": 10,
            "stall_percent": 90,
            "idle_percent": 0,
            "dram_read_bytes": 350e6,
            "dram_write_bytes": 210e6,
            "dram_percent_of_peak": 80,
            "tensor_percent": 0,
            "issue_percent": 10,
            "occupancy_percent": 80,
        },
        rel=0.01,
        abs=0.5,
    )
    assert run.json["devices"][0]["sampling"]["period_ns"] == 500_000
    assert hopper.holds() == ["hold", "release"]
    assert "memory-bound" in run.summary and max(map(len, run.summary.splitlines())) <= 100

    rows = {(row["name"], row["counter"]): row for row in run.csv("--view", "counters")}
    row = rows["compute", "active_percent"]
    assert float(row["low"]) < 90 < float(row["high"]) and row["verdict"] == "compute_bound"

    titles, first, _ = [line.split(",") for line in run.text("--format", "pti").splitlines()]
    assert [len(cell) for cell in titles] == [10, 12, 20, 16, 20, 16, 16, 16]
    assert [cell.strip() for cell in titles[4:6]] == ["Average (ns)", "EU Active (%)"]
    assert [cell.strip() for cell in first[:5]] == ["stream", "150", "105000000", "67.96", "700000"]
    assert [float(cell) for cell in first[5:]] == approx([10, 90, 0], abs=0.5)


def test_verdicts_are_ranked_by_the_time_to_win(hopper):
    run = hopper.run(
        """
        for _ in range(40):
            work("stream", 3000, STREAMING)
            work("tensor", 1500, (1, 0.2, 0.75, 0.25, 100, 0), (5000, 256, 128, 0))
            work("registers", 900, WAITING, (5000, 256, 128, 0))
            work("shared", 800, WAITING, (5000, 256, 32, 100_000))
            work("waiting", 700, WAITING)
            work("few", 1000, (0.06, 0.01, 0, 0.01, 5, 0), (8, 256, 32, 0))
            work("tiny", 0.2, COMPUTING)
            wait()
        """,
        "--counters",
    )
    rows = run.report("--view", "counters")["kernels"]
    assert [(row["name"], (row["verdict"] or {}).get("kind")) for row in rows] == [
        ("few", "too_few_blocks"),
        ("registers", "limited_by_registers"),
        ("shared", "limited_by_shared_memory"),
        ("waiting", "latency_bound"),
        ("stream", "memory_bound"),
        ("tensor", "compute_bound"),
        ("tiny", None),
    ]
    assert rows[0]["verdict"]["evidence"].startswith("8 blocks for 132 SMs that hold 1056")
    assert rows[1]["verdict"]["gain_ns"] == approx(40 * 900_000 * (1 - 10 / 90), rel=0.02)
    assert (rows[-1]["counters"], rows[-1]["counters_missing"]) == (None, "too_short")
    text = run.text("--view", "counters")
    print(text)
    assert "tensor cores at 75%" in text and "Too short or rare" in text


def test_theoretical_occupancy_is_nvidias_in_a_plain_run(hopper, compiled):
    choose = random.Random(1).randint
    shapes = [
        (choose(1, 1024) >> choose(0, 4) or 1, choose(8, 255), choose(0, 227 << 10) >> choose(0, 9))
        for _ in range(500)
    ]
    calculator = compiled("occupancy.cpp", f"-I{RELEASES['13.0']}/include", "-lstdc++")
    lines = "".join("{} {} {}\n".format(*shape) for shape in shapes)
    expected = execute(calculator, input=lines).stdout.split()
    run = hopper.run(f"""
        for index, shape in enumerate({shapes}):
            work(str(index), 1, COMPUTING, (1, *shape))
        work("named", 5000, COMPUTING, (1, 256, 128, 0))
        """)
    found = [run.kernels[str(index)]["occupancy"] or {} for index in range(500)]
    assert [str(it.get("blocks_per_core", 0)) for it in found] == expected
    assert {it.get("limiter") for it in found} >= {"warps", "blocks", "registers", "shared_memory"}
    assert "25%r" in run.summary and run.csv()[0]["occupancy_limiter"] == "registers"
    refused = execute(KERNSCOPE, "report", run.directory, "--view", "counters")
    assert refused.returncode == 1 and "kernscope run --counters" in refused.stderr


@pytest.mark.parametrize("mode", ["--counters", "--counters=exact", "--hotspots"])
@pytest.mark.parametrize(
    ("env", "fix"),
    [
        ({"STANDIN_FAIL": "cuptiPmSamplingGetCounterAvailability=35"}, "NVreg_RestrictProfiling"),
        ({"STANDIN_FAIL": "cuptiProfilerInitialize=40"}, "virtual GPU"),
        ({"STANDIN_VERSION": "22"}, "CUPTI 12.6 or later"),
        ({"LD_LIBRARY_PATH": "/nowhere"}, "takes an NVIDIA GPU"),
        ({}, "dcgmi profile --pause"),
    ],
)
def test_counters_are_refused_before_the_program_starts(hopper, mode, env, fix):
    earlier = hopper.run("work('kept', 1, COMPUTING)")
    with open(f"{hopper.activity}1", "w") as other_tool:
        if not env:
            fcntl.flock(other_tool, fcntl.LOCK_EX)
        done = hopper.attempt("print('ran')", "--overwrite", mode, env=env)
    assert (done.returncode, done.stdout) == (125, "") and fix in done.stderr
    assert Run(earlier.directory).calls == {"kept": 1}


@pytest.mark.parametrize(("name", "fix"), [("MIG", "MIG off"), ("MPS", "nvidia-cuda-mps-control")])
def test_a_shared_gpu_is_not_sampled(hopper, name, fix):
    done = hopper.attempt("print('ran')", "--counters", env={f"STANDIN_{name}": "1"})
    assert (done.returncode, done.stdout) == (125, "") and fix in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--count=1"],
        ["--counters", "--metrics=a"],
        ["--period=1ms"],
        ["--counters", "--period=9us"],
    ],
)
def test_options_that_cannot_apply_are_refused(hopper, options):
    done = hopper.attempt("print('ran')", *options)
    assert done.returncode != 0 and done.stdout == "" and options[-1].split("=")[0] in done.stderr


def test_ranks_share_one_sampler_that_outlives_the_rank_that_started_it(hopper):
    waits = "print(flush=True); input()\n"
    first = start(hopper, waits, "--counters", env={"RANK": "0"})
    first.stdout.readline()
    second = start(hopper, waits + BRIEF, "--counters", env={"RANK": "1"})
    second.stdout.readline()
    assert first.communicate(b"\n", timeout=5) == (b"", None)
    assert hopper.holds() == ["hold"]
    second.communicate(b"\n", timeout=20)
    assert hopper.holds() == ["hold", "release"]
    run = Run(hopper.folder / "run")
    assert_right(run)
    assert run.notices == {}


def test_another_programs_work_is_reported(hopper):
    hidden = "cupti().cuptiActivityDisable(10); work('theirs', 50_000, STREAMING); wait()\n"
    run = hopper.run(BRIEF + hidden + "cupti().cuptiActivityEnable(10)\n" + BRIEF, "--counters")
    assert "another program" in run.notices["unexplained_activity"]
    assert run.json["devices"][0]["sampling"]["unexplained_ns"] == approx(50e6, rel=0.05)
    assert_right(run)


@pytest.mark.parametrize("error", [-118_000, 700_000])
def test_the_samples_clock_is_fitted(hopper, error):
    script = """
        import random
        for _ in range(200):
            work("stream", 700, STREAMING)
            work("compute", random.choice([330, 900]), COMPUTING)
        wait()
        """
    run = hopper.run(script, "--counters", env={"STANDIN_CLOCK_ERROR": error})
    assert run.json["devices"][0]["sampling"]["clock_offset_ns"] == approx(-error, abs=20_000)
    assert_right(run)


@pytest.mark.parametrize(("status", "notices"), [(8, 0), (999, 1)])
def test_sampling_starts_anew_after_an_overflow_or_an_error(hopper, status, notices):
    run = hopper.run(LONGER, "--counters", env={"STANDIN_DECODE_FAULT": status})
    assert hopper.holds() == ["hold", "release"] * 2 and run.complete
    assert run.json["devices"][0]["sampling"]["unsampled_kernel_ns"] > 0
    assert run.summary.count("Sampling of GPU 0 failed") == notices
    assert_right(run)


def test_a_crash_of_the_sampler_does_not_harm_the_program(hopper):
    run = hopper.run(LONGER + "print('ended')", "--counters", env={"STANDIN_DECODE_FAULT": -1})
    run.assert_exactly({"stream": 1200, "compute": 1200})
    assert run.stdout == "ended\n" and "No sample covers" in run.notices["counters_missing"]


def test_a_killed_job_keeps_its_counters_and_frees_the_device(hopper):
    job = start(hopper, BRIEF + "time.sleep(0.8); print(flush=True); input()", "--counters")
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    deadline = time.time() + 10
    while hopper.holds() != ["hold", "release"]:
        assert time.time() < deadline
        time.sleep(0.05)
    assert_right(Run(hopper.folder / "run"))


def test_an_unused_device_is_let_go_and_taken_again(hopper):
    script = "work('first', 1, COMPUTING); time.sleep(7); use(1)\n" + TWO_KERNELS.format(
        rounds=2000
    )
    run = hopper.run(script, "--counters", "--period=1ms")
    assert hopper.holds(0) == ["hold", "release"] and hopper.holds(1) == ["hold", "release"] * 2
    assert_right(run)
