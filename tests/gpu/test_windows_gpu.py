import collections
import json
import subprocess
import sys
import time

import pytest
from harness import BUNDLE, KERNSCOPE, Run, execute
from pytest import approx

PROFILES = """
import json, torch, kernscope
a = torch.ones(512, 512, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    a.cos_()
reports = []
for calls in (3, 5, 7):
    a.sin_()
    with kernscope.profile() as p, kernscope.Range("part"):
        for _ in range(calls):
            a.tanh_()
        graph.replay()
    reports.append(p.report())
    kernscope.bench(a.exp)
print(json.dumps(reports))
"""


@pytest.fixture
def program(built):
    return built("windows.cu")


@pytest.mark.parametrize("flag", ["--capture-api", "--capture-range=step"])
def test_windows_count_graphs_that_were_built_before_them(profile_with, program, flag):
    run = profile_with([flag], program, "three")
    run.assert_exactly({"inside": 30, "node": 60, "until_seven": 21})
    assert run.json["windows"]["count"] == 3 and run.json["devices"][0]["span_ns"] < 50e6
    assert run.kernels["node"]["max_ns"] < 100e3
    assert run.tree()["step"]["calls"] == 3 and run.tree()["step"]["device_ns"] > 0


@pytest.mark.parametrize(("kind", "nodes"), [("graph", 20), ("eager", 1)])
def test_a_thousand_windows_while_eight_threads_launch(profile_with, program, kind, nodes):
    run = profile_with(["--capture-api"], program, f"thousand_{kind}")
    surely, maybe, launches, _ = map(float, run.stdout.split())
    print(run.stdout, run.calls)
    assert run.complete and run.json["windows"]["count"] == 1000
    assert 1000 < surely <= run.calls["node"] / nodes <= maybe < launches
    assert run.kernels["node"]["max_ns"] < 300e3
    streams = run.report("--group-by=stream")["kernels"]
    assert collections.Counter(row["calls"] % nodes for row in streams) == {0: 8}


@pytest.mark.parametrize("kind", ["eager", "graph"])
def test_samples_are_scaled_to_a_full_trace_of_the_same_launches(profile_with, program, kind):
    [whole] = profile_with([], program, kind).json["kernels"]
    run = profile_with(["--sample=5%", "--sample-window=4ms"], program, kind)
    [row], [device], truth = run.json["kernels"], run.json["devices"], int(run.stdout)
    print(truth, row["sampled"], run.json["windows"])
    assert row["calls"] == approx(truth, rel=0.05) and row["sampled"]["seen_calls"] < truth / 10
    assert row["total_ns"] == approx(whole["total_ns"] * truth / whole["calls"], rel=0.1)
    assert run.complete and row["max_ns"] < 100e3
    assert device["busy_ns"] <= device["span_ns"] < 4.2e9


def test_start_and_stop_from_outside(program, tmp_path):
    directory = tmp_path / "run"
    command = [KERNSCOPE, "run", "-o", directory, "--paused", "--", program, "eager"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        while len(list(directory.glob("*.kseg"))) < 2:
            time.sleep(0.05)
        time.sleep(1)
        assert execute(KERNSCOPE, "start", directory, "--duration=500ms").returncode == 0
        early = Run(directory).calls
        launched = int(launcher.communicate()[0])
    assert early == Run(directory).calls and launched / 20 < early["inside"] < launched / 4


@pytest.mark.parametrize("launcher", [[], ["run", "-q", "--paused", "--"]])
def test_profile_any_number_of_times(tmp_path, launcher):
    command = [*([KERNSCOPE, *launcher] if launcher else []), sys.executable, "-c", PROFILES]
    done = execute(*command, env={"PYTHONPATH": BUNDLE}, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for calls, report in zip((3, 5, 7), json.loads(done.stdout), strict=True):
        assert sorted(row["calls"] for row in report["kernels"]) == [1, calls], report["notices"]
        assert report["tree"][0]["device_ns"] == report["kernel_total_ns"]
        assert ("lower_bound" in [it["kind"] for it in report["notices"]]) == (not launcher)


def test_counters_and_hot_lines_in_a_window(profile_with, built):
    window = ["--delay=2s", "--duration=500ms"]
    run = profile_with([*window, "--counters"], built("known.cu"), 4000)
    assert run.counter("copy<1024>", "dram_read_bytes") == approx(2**30, rel=0.03)
    assert "unexplained_activity" not in run.notices
    run = profile_with([*window, "--hotspots"], built("known.cu"), 4000)
    assert run.json["hotspots"] and run.json["kernel_total_ns"] == approx(0.5e9, rel=0.1)
