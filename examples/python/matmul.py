"""python examples/python/matmul.py -a "N[pow2]=[10:13]" --json matmul.json"""

import kernscope
import torch

suite = kernscope.Suite()


@suite.benchmark(dtype=[torch.bfloat16, torch.float32], N=kernscope.pow2([10, 12]))
def matmul(dtype: torch.dtype, N: int, device: int) -> kernscope.Subject:
    if dtype is torch.bfloat16 and not torch.cuda.is_bf16_supported():
        raise kernscope.Skip("the GPU has no bfloat16")
    a, b = torch.randn(2, N, N, dtype=dtype, device=f"cuda:{device}")
    return kernscope.Subject(
        lambda: a @ b, flops=2 * N**3, precision="fp32" if dtype is torch.float32 else "fp16"
    )


if __name__ == "__main__":
    suite.main()
