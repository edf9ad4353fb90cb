import re
from pathlib import Path

import programs
import pytest
from harness import execute

TEST_PROGRAMS = Path(__file__).parent.parent / "programs"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")

    def program(name):
        source = next(p / name for p in (programs.WORKLOADS, TEST_PROGRAMS) if (p / name).exists())
        return (programs.cuda if name.endswith(".cu") else programs.opencl)(folder, source)

    return program


@pytest.fixture(scope="session")
def floor_count(tmp_path_factory):
    """How many kernels CUPTI itself reports for a command."""
    folder = tmp_path_factory.mktemp("floor")

    def count(*command, env=None):
        done = execute(*command, env={**programs.floor(folder), **(env or {})})
        assert done.returncode == 0, done.stderr
        return sum(map(int, re.findall(r"floor: kernels (\d+)", done.stderr)))

    return count
