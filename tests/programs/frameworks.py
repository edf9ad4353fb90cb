"""frameworks.py NAME: one PyTorch, Triton or JAX program, which test_frameworks.py describes."""

import ctypes
import multiprocessing
import sys
import tempfile


def adds(count):
    import torch

    values = torch.empty(10, device="cuda")
    for _ in range(count):
        values.add_(1)
    torch.cuda.synchronize()


def triton_program(blocks=1024):
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def double_values(values, BLOCK: tl.constexpr):
        places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(places, tl.load(places) * 2)

    values = torch.ones(1024 * blocks, device="cuda")
    for _ in range(10):
        double_values[(blocks,)](values, 1024)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double_values[(blocks,)](values, 1024)
    for _ in range(5):
        graph.replay()
    print(int(values[0]))


def busy():
    import torch

    triton_program(1 << 18)
    matrix = torch.ones(8192, 8192, device="cuda", dtype=torch.bfloat16)
    for _ in range(20):
        matrix @ matrix
    torch.cuda.synchronize()


def layers():
    import torch
    from torch.cuda import nvtx

    layer, data = torch.nn.Linear(512, 512).cuda(), torch.ones(512, 512, device="cuda")
    for _ in range(5):
        with nvtx.range("train"):
            layer(data).sum().backward()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        for _ in range(3):
            with nvtx.range("layer"):
                data = layer(data).relu()
    for _ in range(4):
        with nvtx.range("decode"):
            graph.replay()
    torch.cuda.synchronize()


def layers_with_emit_nvtx():
    import torch

    assert not torch.cuda.is_initialized()
    with torch.autograd.profiler.emit_nvtx():
        layers()


def jax_program():
    import jax

    step = jax.jit(lambda values: jax.numpy.tanh(values @ values.T).sum(0) * values)
    values = jax.numpy.ones((512, 512))
    for _ in range(50):
        values = step(values)
    print(values.sum() > 0)


def workers():
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=adds, args=(100,))
        worker.start()
        worker.join()


def late_import():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    adds(100)
    with open("/proc/self/maps") as maps:
        print(*{line.split()[-1] for line in maps if "libcupti" in line})
    # If the driver loaded the agent globally, its exports could shadow the program's.
    assert not hasattr(ctypes.CDLL(None), "clGetExtensionFunctionAddress")


def torch_profiler():
    import torch

    adds(100)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        adds(10)
    adds(1)


def proton_alone():
    import triton.profiler as proton

    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile")
        adds(10)
        proton.finalize()
        with open(f"{folder}/profile.hatchet") as profile:
            print("elementwise" in profile.read())


def proton_later():
    adds(100)
    proton_alone()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
