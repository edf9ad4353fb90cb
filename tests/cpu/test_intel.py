"""Intel's real OpenCL runtime for CPUs, and the real Level Zero loader over a stand-in GPU."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import KERNSCOPE, execute
from opencl_checks import OpenClChecks
from pytest import approx

RUNTIME = Path(os.environ["KERNSCOPE_TEST_INTEL_OPENCL"])
# Each kernel tells the stand-in what it is to count, for as long as the kernel takes.
PROGRAM = """
import os, struct, time, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
body = "(global float* x) { float y = *x; for (int i = 0; i < 9000000; i++) y = y * y; *x = y; }"
program = cl.Program(context, f"kernel void busy{body} kernel void stalled{body}").build()
kernels = [(program.busy, 80, 10), (program.stalled, 5, 60)]
value = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(4))
with open(os.environ["STANDIN_ACTIVITY"], "wb", buffering=0) as activity:
    for kernel, *rates in kernels * 30:
        activity.write(struct.pack("3d", time.monotonic_ns(), *rates))
        kernel(queue, (1,), None, value).wait()
    activity.write(struct.pack("3d", time.monotonic_ns(), 0, 0))
"""


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    vendors = tmp_path_factory.mktemp("vendors")
    (vendors / "intel.icd").write_text(f"{RUNTIME}/libintelocl.so\n")
    return {"OCL_ICD_VENDORS": f"{vendors}/", "LD_LIBRARY_PATH": RUNTIME, "PLATFORM": "Intel"}


@pytest.fixture(scope="module")
def driver(level_zero_driver, runtime):
    """A GPU with the UUID of the CPU, on which the kernels really run."""
    [cpu] = json.loads(execute(KERNSCOPE, "devices", "--format=json", env=runtime).stdout)[
        "devices"
    ]
    return runtime | {
        "ZE_ENABLE_ALT_DRIVERS": level_zero_driver,
        "STANDIN_UUID": cpu["uuid"].replace("-", ""),
    }


@pytest.fixture
def gpu(driver, tmp_path):
    return driver | {"STANDIN_ACTIVITY": tmp_path / "activity"}


@pytest.fixture
def cases(compiled):
    return compiled("opencl_cases.c", "-lOpenCL", "-pthread")


@pytest.fixture
def loader(runtime):
    return {"env": runtime, "through": "a loader layer"}


class TestIntelsRuntime(OpenClChecks):
    pass


def test_with_no_gpu_counters_are_refused(runtime, tmp_path):
    done = execute(KERNSCOPE, "run", "--counters", "--", "echo", "ran", env=runtime, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, "") and "an Intel GPU" in done.stderr


@pytest.mark.parametrize("env", [{"STANDIN_NAMES": 0}, {"STANDIN_NAMES": 1}, {"STANDIN_NAMES": 2}])
def test_active_stall_and_idle_under_each_generations_names(profile_with, gpu, env):
    run = profile_with(["--counters"], sys.executable, "-c", PROGRAM, env=gpu | env)
    rows = [line.split(",") for line in run.text("--format=pti").splitlines()[1:]]
    figures = {row[0].strip(): [float(cell) for cell in row[5:]] for row in rows}
    assert figures == {"busy": approx([80, 10, 10], abs=5), "stalled": approx([5, 60, 35], abs=5)}
    stalled = run.kernels["stalled"]
    assert run.counter("stalled", "dram_read_bytes") == approx(2 * stalled["total_ns"], rel=0.1)
    assert run.counter("stalled", "occupancy_percent") == approx(50, abs=5)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        *(
            ({"STANDIN_FAIL": call}, "perf_stream_paranoid")
            for call in re.findall(
                r"^CALL\((?!close)(\w+)",
                (Path(__file__).parent / "standin/level_zero/metrics.h").read_text(),
                re.M,
            )
        ),
        ({"STANDIN_FAIL": "create_context"}, "perf_stream_paranoid"),
        ({"KERNSCOPE_METRIC_SET": "Other"}, "one of: ComputeBasic, MemoryProfile"),
        ({"KERNSCOPE_METRIC_SET": "MemoryProfile"}, "lacks times"),
    ],
)
def test_what_the_driver_refuses_is_said_before_the_start(gpu, tmp_path, env, cause):
    done = execute(KERNSCOPE, "run", "--counters", "--", "echo", "ran", env=gpu | env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr


def test_an_integrated_gpu_that_refuses_does_not_stop_nvidias_counters(hopper, gpu):
    env = {name: str(value) for name, value in gpu.items() if name.startswith(("ZE", "STANDIN_U"))}
    script = "[work('copy', 5000, STREAMING) for _ in range(20)]; wait()"
    run = hopper.run(script, "--counters", env=env | {"STANDIN_FAIL": "open_streamer"})
    assert run.counter("copy", "stall_percent") == approx(90, abs=2)


def test_the_doctor_tries_its_counters(gpu):
    done = execute(KERNSCOPE, "doctor", "--format=json", env=gpu | {"STANDIN_FAIL": "activate"})
    checks = {it["name"]: it for it in json.loads(done.stdout)["checks"] if it["api"] == "opencl"}
    assert (checks["tracing"]["outcome"], checks["counters"]["outcome"]) == ("ok", "failed")
    assert "perf_stream_paranoid" in checks["counters"]["detail"]


def test_the_spirv_kernel_of_the_harness_runs_on_intels_compiler(profile, gpu, tmp_path):
    env = gpu | {"STANDIN_SPIRV": tmp_path / "kernel.spv"}
    profile(KERNSCOPE, "known-kernel", "level-zero", 0, env=env)
    script = """
import sys, numpy, pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
kernel = cl.Program(queue.context, open(sys.argv[1], "rb").read()).build().kernscope_empty_cache
words = numpy.arange(1024, dtype="u8")
words[601] = 0x6B65726E73636F70 ^ 600
scratch = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=words)
kernel(queue, (512,), (256,), scratch)
cl.enqueue_copy(queue, words, scratch)
print(words[0], words[2])
"""
    done = execute(sys.executable, "-c", script, tmp_path / "kernel.spv", env=gpu)
    assert done.stdout == "600 2\n", done.stderr
