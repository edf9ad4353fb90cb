"""`--torch-ops`, with a stand-in for PyTorch's profiler. tests/gpu has the real one."""

import sys
import textwrap
from pathlib import Path

import pytest
from harness import BUNDLE

STANDIN = Path(__file__).parent / "standin/pytorch"


@pytest.fixture
def python(profile_with):
    def run(script, *folders):
        path = ":".join(map(str, [*folders, STANDIN, BUNDLE]))
        command = [sys.executable, "-c", textwrap.dedent(script)]
        return profile_with(["--torch-ops"], *command, env={"PYTHONPATH": path})

    return run


def test_every_thread_emits_and_the_programs_own_profiler_still_works(python):
    run = python("""
        import importlib.util, threading
        assert importlib.util.find_spec("torch")
        import torch
        assert not torch.cuda.is_started
        torch.operate("first")
        thread = threading.Thread(target=torch.operate, args=["threaded"])
        thread.start(), thread.join()
        with torch.autograd.profiler.profile():
            torch.operate("theirs")
        with torch.autograd.profiler.emit_nvtx():
            torch.operate("also emitted")
        torch.operate("last")
    """)
    assert set(run.tree()) == {"first", "threaded", "also emitted", "last"}


def test_a_sitecustomize_of_the_users_still_runs_and_torch_is_not_imported(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    script = "import sys; print(sys.modules['sitecustomize'].__file__, 'torch' in sys.modules)"
    assert python(script, tmp_path).stdout == f"theirs\n{tmp_path}/sitecustomize.py False\n"


def test_a_pytorch_that_it_cannot_hook_runs_anyway(python, tmp_path):
    (tmp_path / "torch.py").write_text("")
    run = python("import torch; print('ran')", tmp_path)
    assert run.stdout == "ran\n" and "does not work with this PyTorch" in run.summary
