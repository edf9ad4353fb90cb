"""For `kernscope run --torch-ops`: has PyTorch emit an NVTX range for each operator.

Python imports this at start-up, since the launcher puts its folder first in PYTHONPATH.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


class Emitter:
    """PyTorch keeps one profiler for each thread, and refuses a second."""

    def __init__(self, torch: Any) -> None:
        import threading

        self.torch, self.profiler, self.thread = torch, torch.autograd.profiler, threading.local()
        self.disable = self.profiler._disable_profiler
        self.enable = self.profiler._enable_profiler
        self.arguments = self.arguments_of_emit_nvtx()

    def arguments_of_emit_nvtx(self) -> tuple[Any, ...]:
        """They differ by release. `emit_nvtx` itself would start CUDA, which breaks a fork."""
        seen: list[tuple[Any, ...]] = []
        synchronize, self.torch.cuda.synchronize = self.torch.cuda.synchronize, lambda: None
        self.profiler._enable_profiler = lambda *arguments: seen.append(arguments)
        try:
            self.profiler.emit_nvtx().__enter__()
        finally:
            self.torch.cuda.synchronize, self.profiler._enable_profiler = synchronize, self.enable
        return seen[0]

    def start(self) -> None:
        if not self.torch.autograd._profiler_enabled():
            self.enable(*self.arguments)
            self.thread.is_on = True

    def stop(self) -> None:
        if self.thread.__dict__.pop("is_on", False):
            self.disable()

    def install(self) -> None:
        import atexit
        import threading

        self.start()
        atexit.register(self.stop)
        wrap(threading.Thread, "_bootstrap_inner", self.start, self.stop)
        # The program's own profilers have the first claim.
        for module in (self.profiler, self.torch.autograd):
            for name in ("_prepare_profiler", "_enable_profiler"):
                wrap(module, name, self.stop, lambda: None)
            wrap(module, "_disable_profiler", lambda: None, self.start)


def wrap(owner: Any, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
    original = getattr(owner, name)

    def wrapped(*arguments: Any, **options: Any) -> Any:
        before()
        try:
            return original(*arguments, **options)
        finally:
            after()

    setattr(owner, name, wrapped)


def emit_operators() -> None:
    torch = sys.modules["torch"]
    try:
        # A build for the CPU has no NVTX.
        if torch.version.cuda:
            Emitter(torch).install()
    except Exception as error:
        print(f"kernscope: --torch-ops does not work with this PyTorch: {error!r}", file=sys.stderr)


class TorchFinder:
    """Leaves the finding to the others, and acts once the import has ended."""

    is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module"):
            load = loader.exec_module

            def load_and_emit(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
                    emit_operators()

            loader.exec_module = load_and_emit
        return spec


def run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = ours


sys.meta_path.insert(0, TorchFinder())
run_the_hidden_sitecustomize()
