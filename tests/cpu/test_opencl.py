"""The OpenCL backend, on PoCL and under three real loaders."""

import os
import sys

import pytest
from harness import BUNDLE, KERNSCOPE, Run, execute
from opencl_checks import OpenClChecks

LAYERED = {"env": {"PLATFORM": "Portable"}, "through": "a loader layer"}
LAYERLESS = {
    "env": {
        "PLATFORM": "Portable",
        "LD_LIBRARY_PATH": os.environ["KERNSCOPE_TEST_LAYERLESS_LOADER"],
    },
    "through": "the drivers' dispatch tables",
}


@pytest.fixture
def cases(compiled):
    return compiled("opencl_cases.c", "-lOpenCL", "-pthread")


@pytest.fixture(params=[LAYERED, LAYERLESS], ids=["ocl-icd", "cuda-toolkit"])
def loader(request):
    return request.param


class TestPocl(OpenClChecks):
    def test_a_command_that_never_finishes_holds_up_no_other(self, case):
        run = case("stuck")
        assert run.calls == {"tick": 100, "tock": 0}
        assert run.losses() == {"unfinished": 1}

    def test_forked_children_record_their_own_work(self, case):
        run = case("forks", POCL_DEVICES="basic")
        run.assert_exactly({"tick": 310})
        assert len(run.json["processes"]) == 4

    def test_work_in_a_late_exit_handler(self, case):
        case("at_exit", POCL_DEVICES="basic").assert_exactly({"tick": 105})

    def test_a_loader_opened_at_run_time(self, loader, tmp_path):
        done = execute(
            KERNSCOPE, "demo", "-n", 1000, "-b", "opencl", "-o", tmp_path, env=loader["env"]
        )
        run = Run(tmp_path, done)
        run.assert_exactly({"clear": 10, "count_above": 10})
        assert run.json["processes"][0]["recorded_through"] == [loader["through"]]


def test_drivers_listed_by_the_user_are_traced_in_children_too(profile, cases, tmp_path):
    listed = {"OCL_ICD_FILENAMES": "libm.so.6:libpocl.so.2", "OCL_ICD_VENDORS": f"{tmp_path}/"}
    profile(cases, "child", env={**LAYERLESS["env"], **listed}).assert_exactly({"tick": 110})


def test_the_pyopencl_wheel(profile):
    script = """if True:
        import numpy, pyopencl as cl, pyopencl.array
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
        values = cl.array.to_device(queue, numpy.arange(1000, dtype=numpy.int32))
        source = "kernel void twice(global int* a) { a[get_global_id(0)] *= 2; }"
        twice = cl.Program(queue.context, source).build().twice
        for _ in range(3):
            twice(queue, (1000,), None, values.data)
        print(values.get()[5], "pyopencl/.libs/libOpenCL" in open("/proc/self/maps").read())
        """
    run = profile(sys.executable, "-c", script)
    assert run.stdout == "40 True\n"
    run.assert_exactly({"twice": 3})
    assert run.transfers == {"host_to_device": (1, 4000), "device_to_host": (1, 4000)}


def test_the_users_layer_sees_the_programs_calls_in_children_too(profile, cases, compiled):
    run = profile(
        cases, "child", env={"OPENCL_LAYERS": compiled("bystander.c", "-shared", "-fPIC")}
    )
    run.assert_exactly({"tick": 110})
    assert run.stdout == "layer saw properties left out\n" * 2


def test_a_program_can_switch_recording_and_flush(profile):
    run = profile(BUNDLE / "examples/steady_state")
    run.assert_exactly({"step_once": 5})
    assert run.stdout == "flushed: true\n"
