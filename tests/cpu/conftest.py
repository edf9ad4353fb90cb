import functools
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from harness import KERNSCOPE, Run, build, execute

HERE = Path(__file__).parent
RELEASES = {
    path.name[-4:]: path for path in map(Path, os.environ["KERNSCOPE_TEST_CUDA"].split(":"))
}


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """Builds the stand-in driver, CUPTI and NVML with a release's headers. Gives their folders."""

    @functools.cache
    def folders(release="13.0"):
        include = RELEASES[release] / "include"
        header = (include / "cupti_activity.h").read_text()

        def newest(record):
            versions = re.findall(rf"}} CUpti_Activity{record}(\d*);", header)
            return f"CUpti_Activity{record}{max(versions, key=lambda n: int(n or 0))}"

        records = dict(KERNEL="Kernel", MEMCPY="Memcpy", PEER_COPY="MemcpyPtoP", MEMORY="Memory")
        defines = [f"-D{macro}={newest(record)}" for macro, record in records.items()]
        built = []
        for name, soname in [("driver", "libcuda.so.1"), ("cupti", f"libcupti.so.{release[:2]}")]:
            folder = tmp_path_factory.mktemp(name)
            flags = ["-std=c++17", "-shared", "-fPIC", f"-I{include}", f"-Wl,-soname,{soname}"]
            build(folder / soname, "c++", *flags, *defines, HERE / f"standin/{name}.cpp", "-ldl")
            built.append(folder)
        if (include / "nvml.h").exists():
            source = HERE / "standin/nvml.cpp"
            build(built[0] / "libnvidia-ml.so.1", "c++", "-shared", "-fPIC", f"-I{include}", source)
        return built

    return folders


@pytest.fixture
def scripted(standin, tmp_path):
    """The command and environment of a Python program that uses gpu.py."""

    def program(script, release="13.0", start=True, env=None):
        path = tmp_path / f"script{len(list(tmp_path.glob('script*')))}.py"
        prelude = "import ctypes, os, signal, sys, time\nimport gpu\nfrom gpu import MS, US\n"
        path.write_text(prelude + "gpu.start()\n" * start + textwrap.dedent(script))
        libraries = ":".join(map(str, standin(release)))
        environment = {"PYTHONPATH": str(HERE / "standin"), "LD_LIBRARY_PATH": libraries}
        return [sys.executable, str(path)], {**environment, **(env or {})}

    return program


@pytest.fixture
def cuda_with(scripted, profile_with):
    def run(flags, script, status=0, **options):
        command, environment = scripted(script, **options)
        return profile_with(flags, *command, env=environment, status=status)

    return run


@pytest.fixture
def cuda(cuda_with):
    return functools.partial(cuda_with, [])


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    @functools.cache
    def program(name, *flags):
        output = tmp_path_factory.mktemp("program") / Path(name).stem
        return build(output, "cc", "-O1", HERE.parent / "programs" / name, *flags)

    return program


@pytest.fixture(scope="session")
def level_zero_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    headers = "".join(it.read_text() for it in Path("/usr/include/level_zero").glob("ze*_ddi.h"))
    tables = re.findall(r"^(ze\w+ProcAddrTable)\(.*?(\w+_dditable_t)", headers, re.M | re.S)
    (folder / "tables.h").write_text("".join(f"TABLE({a}, {b})\n" for a, b in tables))
    source = HERE / "standin/level_zero/driver.cpp"
    return build(folder / "driver.so", "c++", "-shared", "-fPIC", f"-I{folder}", source)


class Hopper:
    """A stand-in GPU with counters, and programs that use live.py on it."""

    def __init__(self, scripted, folder):
        self.scripted, self.folder = scripted, folder
        self.activity = folder / "activity"

    def command(self, script, *options, env=None):
        prelude = "import live\nfrom live import *\nuse()\n"
        env = {"STANDIN_HOPPER": "1", "STANDIN_ACTIVITY": str(self.activity), **(env or {})}
        program, env = self.scripted(prelude + textwrap.dedent(script), start=False, env=env)
        return [KERNSCOPE, "run", "-o", self.folder / "run", *options, "--", *program], env

    def attempt(self, script, *options, env=None):
        command, env = self.command(script, *options, env=env)
        return execute(*command, env=env)

    def run(self, script, *options, env=None):
        done = self.attempt(script, "--overwrite", *options, env=env)
        print(done.stderr)
        assert done.returncode == 0, done.stderr
        return Run(self.folder / "run", done)

    def holds(self, device=0):
        """Each time that the device's counters were taken or given back."""
        lines = self.activity.with_suffix(".log").read_text().splitlines()
        return [line.split()[0] for line in lines if line.endswith(str(device))]


@pytest.fixture
def hopper(scripted, tmp_path):
    return Hopper(scripted, tmp_path)
