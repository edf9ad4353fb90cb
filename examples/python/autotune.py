"""Tunes a Triton matrix product with Triton's do_bench, and then with kernscope's."""

import time
from typing import Any

import kernscope
import torch
import triton
import triton.language as tl

SIZE = 1024


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * M + tl.arange(0, M))[:, None]
    columns = (tl.program_id(1) * N + tl.arange(0, N))[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, size, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + rows * size + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * size + columns), total)
    tl.store(c + rows * size + columns, total.to(tl.float16))


def grid(tile: dict[str, int]) -> tuple[int, int]:
    return SIZE // tile["M"], SIZE // tile["N"]


def tune(do_bench: Any) -> tuple[float, dict[Any, list[float]]]:
    """The seconds that tuning took, and each configuration's times."""
    tiles = [{"M": m, "N": n, "K": k} for m in (64, 128) for n in (64, 128) for k in (32, 64)]
    tuned = triton.autotune([triton.Config(tile) for tile in tiles], [], do_bench=do_bench)(matmul)
    a, b, c = torch.randn(3, SIZE, SIZE, dtype=torch.float16, device="cuda")
    start = time.perf_counter()
    tuned[grid](a, b, c, SIZE)
    seconds = time.perf_counter() - start
    torch.testing.assert_close(c, a @ b, atol=0.1, rtol=0.01)
    return seconds, tuned.configs_timings


if __name__ == "__main__":
    print(f"compiling: {tune(kernscope.do_bench)[0]:.1f} s")
    for name, do_bench in [("triton", triton.testing.do_bench), ("kernscope", kernscope.do_bench)]:
        seconds, timings = tune(do_bench)
        ranked = sorted(timings.items(), key=lambda item: item[1])
        best = ", ".join(f"{config.kwargs} {times[0] * 1e3:.2f} µs" for config, times in ranked[:3])
        print(f"{name}: {seconds:.3f} s for {len(timings)} configurations; {best}")
