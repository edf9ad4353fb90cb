"""What scripts/test-packages has installed. Its sources and build folders are gone."""

import filecmp
import os
import re
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, Run, build, execute

PACKAGES = Path(os.environ["KERNSCOPE_TEST_PACKAGES"])
LICENCES = {"LICENSE-APACHE", "LICENSE-MIT"}
GLIBC = {"libc", "libdl", "libm", "libpthread", "librt", "libutil", "ld-linux-x86-64"}
# Prints the time of a kernel, which only the extension's own agent can have told it.
BENCH = """
import kernscope, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
kernel = cl.Program(context, "kernel void tick() {}").build().tick
found = kernscope.bench(lambda: kernel(queue, (1,), None), queue=queue, timeout=0.05)
print(kernscope.__file__, found.source, found.median)
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def output(*command, **options):
    done = execute(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_runs_on_glibc_2_28(file):
    symbols = output("readelf", "--wide", "--dyn-syms", "--dynamic", file)
    assert max(int(minor) for minor in re.findall(r"@GLIBC_2\.(\d+)", symbols)) <= 28, file
    assert set(re.findall(r"Shared library: \[(.*)\.so", symbols)) <= GLIBC, file
    # A symbol that glibc 2.28 lacks would be linked with no version.
    assert not re.findall(r"GLOBAL +\w+ +UND (?!_?Py)([^@\s]+)$", symbols, re.MULTILINE), file


def assert_unpacked_run_on_glibc_2_28():
    libraries = list(Path("cache").glob("kernscope/*/*.so"))
    assert len(libraries) == 3
    for library in libraries:
        assert_runs_on_glibc_2_28(library)


@pytest.mark.parametrize("kind", ["path", "git", "wheel"])
def test_the_command_profiles_opencl(kind):
    program = build("./cases", "cc", ROOT / "tests/programs/opencl_cases.c", "-lOpenCL", "-pthread")
    # Ending by `_exit`, it needs the preload library as well as the agent.
    command = [PACKAGES / kind / "bin/kernscope", "run", "-o", "run", "--", program.resolve()]
    done = execute(*command, "_exit")
    assert done.returncode == 0 and "Complete: 100 timed" in done.stderr, done.stderr
    Run("run", done).assert_exactly({"tick": 100})


def test_cargo_has_not_reused_the_wheels_build():
    wheel, *others = (PACKAGES / kind / "bin/kernscope" for kind in ("wheel", "path", "git"))
    assert not any(filecmp.cmp(wheel, other, shallow=False) for other in others)


def test_the_wheels_command_needs_only_glibc_2_28():
    [_] = PACKAGES.glob("dist/*-abi3-manylinux_2_28_x86_64.whl")
    assert_runs_on_glibc_2_28(PACKAGES / "wheel/bin/kernscope")
    output(PACKAGES / "wheel/bin/kernscope", "agent")
    assert_unpacked_run_on_glibc_2_28()


def test_the_wheels_extension_times_opencl_and_needs_only_glibc_2_28():
    file, source, median = output(PACKAGES / "wheel/bin/python", "-c", BENCH).split()
    assert Path(file).is_relative_to(PACKAGES) and source == "records" and float(median) > 0
    [extension] = Path(file).parent.glob("*.so")
    assert_runs_on_glibc_2_28(extension)
    assert_unpacked_run_on_glibc_2_28()


def test_the_licences_are_in_the_wheel_and_the_sdist():
    installed = PACKAGES.glob("wheel/lib/*/site-packages/kernscope-*.dist-info/licenses/*")
    assert {file.name for file in installed} == LICENCES
    with tarfile.open(*PACKAGES.glob("dist/*.tar.gz")) as sdist:
        assert {name.partition("/")[2] for name in sdist.getnames()} >= LICENCES
