"""Timers, devices and the harness, from each language. Nothing here changes a GPU's settings."""

import json
import re
import sys
from importlib.util import find_spec

import pytest
from harness import BUNDLE, KERNSCOPE, ROOT, build, execute
from programs import WORKLOADS

TIMED = (sys.executable, ROOT / "tests/programs/timed.py")
PYTHON = {"PYTHONPATH": f"{BUNDLE}:{WORKLOADS}", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def output(*command, needs=None, **options):
    if needs and not find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    done = execute(*command, **{"env": PYTHON, **options})
    print(done.stdout, done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["bodies", "refusals", "timers", "cycles"])
def test_alone_and_under_a_run(profile, name):
    output(*TIMED, name, needs="cupy")
    assert profile(*TIMED, name, env=PYTHON).complete


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks(framework):
    assert "samples" in output(*TIMED, f"with_{framework}", needs=framework)


def test_beside_proton():
    assert "CUDA events" in output(*TIMED, "with_proton", needs="triton")


def test_the_python_examples():
    tuned = output(sys.executable, ROOT / "examples/python/autotune.py", needs="triton")
    assert re.search(r"^kernscope: .* for 8 configurations", tuned, re.MULTILINE)
    assert "TFLOP/s" in output(sys.executable, ROOT / "examples/python/matmul.py", needs="torch")


def test_the_rust_examples(tmp_path):
    output(BUNDLE / "examples/cuda", "--json", tmp_path / "saved.json")
    cases = json.loads((tmp_path / "saved.json").read_text())["kernscope"]["cases"]
    eager, graph = (case["measurements"][0]["summary"] for case in cases[4:6])
    assert eager["operations"] == graph["operations"] == 4 and graph["span"] < eager["span"]
    env = {"OCL_ICD_FILENAMES": "libnvidia-opencl.so.1"}
    assert "on NVIDIA" in output(BUNDLE / "examples/opencl", "-d0", "--timeout=0.1", env=env)


def test_the_cmake_example(tmp_path):
    library = f"-DKERNSCOPE_LIBRARY={BUNDLE}/libkernscope_c.so"
    output("cmake", "-S", ROOT / "examples/cmake", "-B", tmp_path, library)
    output("cmake", "--build", tmp_path)
    printed = output(tmp_path / "saxpy")
    duration, host, cycles = map(float, re.findall(r"10 launches: ([\d.]+)", printed))
    assert [host, cycles] == pytest.approx([duration] * 2, rel=0.1)
    assert re.search(r"PTX [1-9]\d+0\n", printed)


def test_loops_and_refused_launches_from_cpp(tmp_path):
    flags = ["-std=c++17", "-arch=native", f"-I{ROOT}/crates/c/include", f"-L{BUNDLE}"]
    source = ROOT / "tests/programs/timed.cu"
    program = build(
        tmp_path / "timed", "nvcc", *flags, source, "-lkernscope_c", f"-Xlinker=-rpath={BUNDLE}"
    )
    assert "CUDA: invalid" in output(program)


def test_devices_agree_with_nvidia_smi():
    output(KERNSCOPE, "devices")
    ours = json.loads(output(KERNSCOPE, "devices", "--format", "json"))["devices"][0]
    fields = "name,driver_version,compute_cap,clocks.max.memory,enforced.power.limit"
    query = [f"--id=GPU-{ours['uuid']}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    name, driver, capability, memory, watts = output("nvidia-smi", *query).strip().split(", ")
    assert (ours["name"], ours["driver"].split()[0]) == (name, driver)
    assert (ours["sm_version"], ours["memory_clock_hz"]) == (
        float(capability) * 100,
        int(memory) * 10**6,
    )
    assert ours["status"]["power_limit_watts"] == float(watts)
