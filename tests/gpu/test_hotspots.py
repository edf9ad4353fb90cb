"""Hot lines of programs with known causes. They need permission to profile."""

import json
import sys

import programs
import pytest
from conftest import TEST_PROGRAMS
from harness import KERNSCOPE, execute

CAUSES = programs.WORKLOADS / "causes.cu"


def kernels(run):
    done = execute(KERNSCOPE, "source", run.directory, "--format=json", "-i")
    assert done.returncode == 0, done.stderr
    return {kernel["name"]: kernel for kernel in json.loads(done.stdout)["kernels"]}


def main_stall(place):
    return max(place["stalls"], key=place["stalls"].get)


def test_each_cause_is_found_at_its_line(profile_with, tmp_path):
    run = profile_with(["--hotspots"], programs.cuda(tmp_path, CAUSES, "-lineinfo"))
    assert run.complete and run.notices == {} and run.calls["chain"] == 50
    found = kernels(run)
    for name, stalls in {
        "latency": ["long_scoreboard"],
        "atomics": ["lg_throttle", "drain", "long_scoreboard"],
        "barrier": ["barrier"],
        "conflicts": ["mio_throttle", "short_scoreboard"],
        "chain": ["wait"],
    }.items():
        hottest = found[name]["lines"][0]
        # A warp waits at the instruction after the one that holds it up.
        mark = next(
            n for n, it in enumerate(CAUSES.read_text().splitlines()) if f"hot: {name}" in it
        )
        assert abs(hottest["line"] - mark - 1) <= 2 and main_stall(hottest) in stalls, hottest


def test_without_line_information_there_are_instructions(profile_with, tmp_path):
    latency = kernels(profile_with(["--hotspots"], programs.cuda(tmp_path, CAUSES)))["latency"]
    hottest = max(latency["instructions"], key=lambda instruction: instruction["samples"])
    assert latency["lines"] == [] and hottest["text"] and main_stall(hottest) == "long_scoreboard"


def test_triton_and_cublas(profile_with):
    pytest.importorskip("triton")
    run = profile_with(["--hotspots"], sys.executable, TEST_PROGRAMS / "frameworks.py", "busy")
    found = kernels(run)
    assert "tl." in found["double_values"]["lines"][0]["text"]
    product = next(it for name, it in found.items() if "gemm" in name or "nvjet" in name)
    assert any("MMA" in it["text"] and it["samples"] for it in product["instructions"])


@pytest.mark.parametrize(
    ("name", "calls"),
    [("graphs", {"tick": 50, "tock": 40}), ("reset", {"tick": 200}), ("_exit", {"tick": 100})],
)
def test_tracing_stays_exact(profile_with, built, name, calls):
    profile_with(["--hotspots"], built("cuda_cases.cu"), name).assert_exactly(calls)


def test_the_demo_shows_its_lines():
    done = execute(KERNSCOPE, "demo", "--hotspots")
    assert done.returncode == 0 and "values[index] > threshold" in done.stdout, done.stderr
