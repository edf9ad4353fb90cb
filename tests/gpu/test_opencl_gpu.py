"""NVIDIA's OpenCL, under the CUDA toolkit's loader and under the system's."""

from pathlib import Path

import programs
import pytest
from opencl_checks import OpenClChecks

SYSTEM_LIBRARIES = "/usr/lib/x86_64-linux-gnu"


@pytest.fixture
def cases(built):
    return built("opencl_cases.c")


@pytest.fixture(params=["cuda-toolkit", "ocl-icd"])
def loader(request, tmp_path):
    folder, through = {
        "cuda-toolkit": (programs.toolkit() / "lib64", "the drivers' dispatch tables"),
        "ocl-icd": (Path(SYSTEM_LIBRARIES), "a loader layer"),
    }[request.param]
    if not (folder / "libOpenCL.so.1").exists():
        pytest.skip(f"there is no loader in {folder}")
    (tmp_path / "libOpenCL.so.1").symlink_to(folder / "libOpenCL.so.1")
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    env = {"LD_LIBRARY_PATH": tmp_path, "OCL_ICD_VENDORS": f"{tmp_path}/", "PLATFORM": "NVIDIA"}
    return {"env": {**env, "OCL_ICD_FILENAMES": "libnvidia-opencl.so.1"}, "through": through}


class TestNvidia(OpenClChecks):
    def test_durations_equal_the_programs_own(self, profile, built, loader):
        run = profile(built("cl_known.c"), env=loader["env"])
        run.assert_exactly({"copy": 200, "chain": 200})
        events = [line.split(",") for line in run.stdout.splitlines()]
        for kernel in run.json["kernels"]:
            own = sum(
                int(event[1]) - int(event[0]) for event in events if event[-1] == kernel["name"]
            )
            assert kernel["total_ns"] == own
