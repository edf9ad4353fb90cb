"""`run --counters=exact`, `metrics` and `doctor`."""

import json
import os
from pathlib import Path

import pytest
from conftest import RELEASES
from harness import KERNSCOPE, Run, execute
from pytest import approx

EXACT = "--counters=exact"
GROWING = """
for size in range(1, 11):
    work("_Z6streami", 100 * size, STREAMING)
    work("compute", 50, COMPUTING)
wait()
"""


def test_chosen_launches_are_measured_and_never_timed(hopper):
    run = hopper.run(GROWING, EXACT, "-k", r"stream\(int\)", "--skip=2", "--count=3")
    assert run.summary.startswith("kernscope: exact mode takes 1 pass")
    run.assert_exactly({"stream": 7, "compute": 10})
    stream = run.kernels["stream"]
    assert (stream["replayed"], stream["total_ns"]) == (3, (55 - 3 - 4 - 5) * 100_000)
    assert stream["counters"]["dram_read_bytes"] == {"value": 2e8, "low": 1.5e8, "high": 2.5e8}
    assert run.counter("stream", "dram_percent_of_peak") == approx(80)
    assert run.counter("stream", "occupancy_percent") == approx(80)
    assert stream["verdict"]["kind"] == "memory_bound" and stream["shape"]["grid"][0] == 10_000
    assert run.kernels["compute"]["counters_missing"] == "not_measured"
    assert run.json["completeness"]["replayed"] == 3 and list(run.notices) == ["replayed"]
    assert hopper.holds() == ["hold", "release"]


@pytest.mark.parametrize("env", [{}, {"STANDIN_SILENT": "1"}])
def test_any_metric_can_be_named_and_may_take_several_passes(hopper, env):
    names = "--metrics=smsp__sass_inst_executed,sm__cycles_active.avg"
    run = hopper.run(GROWING, EXACT, names, env=env)
    assert run.summary.startswith("kernscope: exact mode takes 3 passes")
    run.assert_exactly({"stream": 0, "compute": 0})
    compute = run.kernels["compute"]
    assert (compute["replayed"], compute["median_ns"], compute["verdict"]) == (10, None, None)
    values = {name: estimate["value"] for name, estimate in compute["counters"].items()}
    assert values == {"smsp__sass_inst_executed.sum": 4242, "sm__cycles_active.avg": 100_000}
    assert "4,242" in run.summary


@pytest.mark.parametrize(
    ("name", "cause"), [("nonsense", "kernscope metrics"), ("dram__bytes_read.mean", "suffix")]
)
def test_a_wrong_metric_is_named_before_the_program_starts(hopper, name, cause):
    done = hopper.attempt("print('ran')", EXACT, f"--metrics=sm__cycles_active,{name}")
    assert (done.returncode, done.stdout) == (125, "")
    assert f'"{name}"' in done.stderr and cause in done.stderr


def test_collectives_captures_graphs_and_failed_launches_are_left_alone(hopper):
    run = hopper.run(
        """
        gpu.cupti = cupti()
        work("ncclDevKernel_AllReduce", 10, COMPUTING)
        gpu.call("cuStreamBeginCapture_v2")
        work("beside_capture", 10, COMPUTING)
        gpu.call("cuStreamEndCapture")
        gpu.call("cuGraphLaunch")
        work("failed", 10, COMPUTING, status=1)
        work("plain", 10, COMPUTING)
        """,
        EXACT,
    )
    run.assert_exactly({"ncclDevKernel_AllReduce": 1, "beside_capture": 1, "plain": 0})
    assert [row["name"] for row in run.json["kernels"] if row["counters"]] == ["plain"]
    assert "skips collectives" in run.summary and "kernels of graphs" in run.summary


def test_threads_and_devices_do_not_mix_their_counts(hopper):
    run = hopper.run(
        """
        import threading
        def body(device, name, rates):
            use(device)
            for _ in range(300):
                work(name, 30, rates)
            wait()
        plans = [(0, "chosen_a", STREAMING), (1, "chosen_b", COMPUTING), (0, "other", WAITING)]
        threads = [threading.Thread(target=body, args=plan) for plan in plans]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        EXACT,
        "--kernel=chosen",
    )
    run.assert_exactly({"chosen_a": 0, "chosen_b": 0, "other": 300})
    for name, active in [("chosen_a", 10), ("chosen_b", 90)]:
        assert run.kernels[name]["replayed"] == 300
        assert list(run.kernels[name]["counters"]["active_percent"].values()) == approx(
            [active] * 3
        )


@pytest.mark.parametrize("call", ["Enable", "Start", "DecodeData"])
def test_a_failing_profiler_leaves_the_program_and_its_trace_whole(hopper, call):
    run = hopper.run(GROWING, EXACT, env={"STANDIN_FAIL": f"cuptiRangeProfiler{call}=26"})
    assert [row["calls"] + row["replayed"] for row in run.json["kernels"]] == [10, 10]
    assert "Exact mode stopped" in run.summary and run.complete


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("os._exit(0)", 0), ("time.sleep(2); os.kill(os.getpid(), 9)", -9)],
)
def test_every_launch_of_a_long_series_gets_its_own_values(hopper, ending, status):
    script = f"[work(f'k{{n}}', n, STREAMING) for n in range(1, 301)]; {ending}"
    done = hopper.attempt(script, EXACT)
    run = Run(hopper.folder / "run", done)
    assert done.returncode == status
    read = {name: run.counter(name, "dram_read_bytes") for name in run.kernels}
    assert read == {f"k{n}": n * 500_000 for n in range(1, 301)}


def test_a_choice_that_matches_nothing_says_so(hopper):
    assert "No kernel has counters" in hopper.run(GROWING, EXACT, "--skip=20").summary


def test_the_watchdog_names_a_stuck_kernel_while_the_program_runs(hopper):
    run = hopper.run("work('_Z5stuckv', 6_000_000, WAITING); os.write(2, b'ended')", EXACT)
    assert 'over 5 s on the kernel "stuck"' in run.summary.split("ended")[0]


def test_the_real_cupti_lists_a_chips_metrics():
    env = {"KERNSCOPE_CUPTI": RELEASES["13.0"] / "lib/libcupti.so.13"}
    done = execute(KERNSCOPE, "metrics", "^dram__bytes_r", "--chip=gh100", "--format=json", env=env)
    (metric,) = json.loads(done.stdout)["metrics"]
    assert (metric["name"], metric["unit"]) == ("dram__bytes_read.sum", "byte")
    assert len(execute(KERNSCOPE, "metrics", "--chip=AD102", env=env).stdout.splitlines()) > 1000
    assert "knows no chip" in execute(KERNSCOPE, "metrics", "--chip=X", env=env).stderr
    assert "--chip" in execute(KERNSCOPE, "metrics", env=env).stderr


@pytest.fixture
def doctor(hopper):
    def run(**env):
        env = hopper.command("", env={"STANDIN_DEVICES": 1, **env})[1]
        done = execute(KERNSCOPE, "doctor", "--format=json", env=env)
        checks = json.loads(done.stdout)["checks"]
        return done.returncode, {(it["api"], it["name"]): it for it in checks}

    return run


def test_the_doctor_tries_everything(doctor):
    status, checks = doctor()
    assert {key: check["outcome"] for key, check in checks.items()} == {
        **{
            ("cuda", name): "ok"
            for name in ("tracing", "counters", "exact counters", "PC sampling")
        },
        ("hip", "driver"): "skipped",
        ("level-zero", "driver"): "skipped",
        ("opencl", "tracing"): "ok",
        **{("opencl", name): "skipped" for name in ("counters", "exact counters", "PC sampling")},
    }
    assert status == 0 and checks["cuda", "PC sampling"]["detail"].startswith("300 samples")


@pytest.mark.parametrize(
    ("env", "failed", "fix"),
    [
        ({"STANDIN_FAIL": "cuptiPmSamplingEnable=26"}, ["counters"], "dcgmi profile --pause"),
        ({"STANDIN_FAIL": "cuptiPCSamplingEnable=35"}, ["PC sampling"], "NVreg_Restrict"),
        ({"STANDIN_FAIL": "cuptiRangeProfilerStart=35"}, ["exact counters"], "NVreg_Restrict"),
        ({"STANDIN_READ_RATE": 400}, ["counters", "exact counters"], "other programs"),
        (
            {"STANDIN_FAIL": "cuptiSubscribe=15"},
            ["tracing", "counters", "exact counters", "PC sampling"],
            "pip install",
        ),
    ],
)
def test_the_doctor_names_each_fix(doctor, env, failed, fix):
    status, checks = doctor(**env)
    failures = [check for check in checks.values() if check["outcome"] == "failed"]
    assert status == 1 and [check["name"] for check in failures] == failed
    assert all(fix in check["detail"] for check in failures)


def test_the_doctor_on_a_machine_with_no_gpu(tmp_path):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has one")
    done = execute(KERNSCOPE, "doctor")
    assert done.returncode == 0 and "All 100 launches were timed" in done.stdout
    bare = execute(KERNSCOPE, "doctor", env={"OCL_ICD_VENDORS": tmp_path})
    assert bare.returncode == 1 and "pocl-opencl-icd" in bare.stdout


def test_the_doctor_keeps_all_drivers_under_a_loader_that_cuts_their_list(tmp_path):
    pocl = Path("/etc/OpenCL/vendors/pocl.icd").read_text().strip()
    env = {
        "LD_LIBRARY_PATH": os.environ["KERNSCOPE_TEST_LAYERLESS_LOADER"],
        "OCL_ICD_VENDORS": tmp_path,
        "OCL_ICD_FILENAMES": f"libabsent.so:{pocl}",
    }
    assert "All 100 launches were timed" in execute(KERNSCOPE, "doctor", env=env).stdout
