"""Five kernels of known cost, and a spin of any length, through CuPy."""

from collections.abc import Callable

import cupy

SPIN_CYCLES = 20_000
_module = cupy.RawModule(
    code=r"""extern "C" {
__global__ void empty() {}
__global__ void spin(long cycles) { for (long t = clock64(); clock64() - t < cycles;) {} }
__global__ void copy(const float4* in, float4* out) {
  size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  out[i] = in[i];
}}"""
)
_empty, _spin, _copy = map(_module.get_function, ["empty", "spin", "copy"])
_source, _target = cupy.full(256 << 20, 7, cupy.uint8), cupy.empty(256 << 20, cupy.uint8)


def spin(cycles: int = SPIN_CYCLES) -> Callable[[], object]:
    arguments = (cupy.int64(cycles),)
    return lambda: _spin((1,), (32,), arguments)


def copy(mebibytes: int) -> Callable[[], object]:
    return lambda: _copy((mebibytes * 256,), (256,), (_source, _target))


KERNELS: dict[str, Callable[[], object]] = {
    "empty": lambda: _empty((1,), (32,), ()),
    "spin": spin(),
    **{f"copy {size} MiB": copy(size) for size in (1, 16, 256)},
}
