"""The rules of PyTorch's profiler: one for each thread, and `emit_nvtx` starts CUDA."""

import contextlib
import threading
from types import SimpleNamespace

import kernscope

thread = threading.local()
version = SimpleNamespace(cuda="13.0")
cuda = SimpleNamespace(is_started=False, synchronize=lambda: setattr(cuda, "is_started", True))


def enable(kind):
    assert not autograd._profiler_enabled(), "Profiler is already enabled on this thread"
    thread.kind = kind


@contextlib.contextmanager
def profile():
    profiler._prepare_profiler()
    profiler._enable_profiler("kineto")
    yield
    profiler._disable_profiler()


class EmitNvtx:
    def __enter__(self):
        cuda.synchronize()
        profiler._enable_profiler("nvtx")

    def __exit__(self, *_):
        profiler._disable_profiler()


def operate(name):
    if getattr(thread, "kind", None) == "nvtx":
        kernscope.mark(name)


switches = {
    "_prepare_profiler": lambda: None,
    "_enable_profiler": enable,
    "_disable_profiler": lambda: delattr(thread, "kind"),
}
profiler = SimpleNamespace(profile=profile, emit_nvtx=EmitNvtx, **switches)
autograd = SimpleNamespace(
    profiler=profiler, _profiler_enabled=lambda: hasattr(thread, "kind"), **switches
)
