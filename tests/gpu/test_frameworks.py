"""PyTorch, Triton and JAX, with counts from the program itself or from the CUPTI floor."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from programs import WORKLOADS

PROGRAM = (sys.executable, Path(__file__).parent.parent / "programs/frameworks.py")


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"{module} is not installed")


def total(run):
    return sum(run.calls.values())


@needs("transformers")
def test_gpt(profile, floor_count):
    command = (sys.executable, WORKLOADS / "gpt.py")
    run = profile(*command)
    assert run.complete and total(run) == floor_count(*command)
    assert "launch_bound" in run.findings
    assert max(map(len, run.text("--view", "kernels").splitlines())) <= 100


@needs("triton")
def test_triton(profile, floor_count):
    run = profile(*PROGRAM, "triton_program")
    assert run.stdout == f"{2**15}\n" and run.calls["double_values"] == 15
    assert run.complete and total(run) == floor_count(*PROGRAM, "triton_program")


@needs("jax")
def test_jax(profile, floor_count):
    # Autotuning launches a different number of kernels each time.
    env = {"XLA_FLAGS": "--xla_gpu_autotune_level=0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    run = profile(*PROGRAM, "jax_program", env=env)
    assert run.stdout == "True\n" and 50 in run.calls.values()
    assert run.complete and total(run) == floor_count(*PROGRAM, "jax_program", env=env)


@needs("torch")
def test_workers_by_fork_spawn_and_forkserver(profile):
    run = profile(*PROGRAM, "workers")
    assert run.complete and total(run) == 300
    assert len(run.json["processes"]) == 3 and len(run.json["devices"]) == 1


@needs("torch")
def test_torch_imported_after_cuda_has_started_gets_its_own_cupti(profile):
    run = profile(*PROGRAM, "late_import")
    assert run.complete and total(run) == 100
    [cupti] = run.stdout.split()
    assert "site-packages" in cupti


@needs("torch")
def test_torchs_profiler_runs_and_gets_no_records(profile):
    run = profile(*PROGRAM, "torch_profiler")
    assert run.complete and total(run) == 111 and "other_profiler_refused" in run.notices


@needs("triton")
@pytest.mark.parametrize(("name", "kernels"), [("proton_alone", 0), ("proton_later", 100)])
def test_proton_gets_its_records(profile, name, kernels):
    run = profile(*PROGRAM, name)
    assert run.stdout == "True\n" and total(run) == kernels
    assert "Proton got" in run.notices["other_profiler_got_records"]
