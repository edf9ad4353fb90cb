"""steps.py train|solve STEPS [proton]: a warm-up, then steps between cudaProfilerStart and Stop.

`train` is GPT-2. `solve` is a stencil, an FFT, a sort and a scatter on a grid of doubles.
"""

import sys
import tempfile
import time
from collections.abc import Callable

import torch


def train() -> Callable[[], None]:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).bfloat16()
    batch = torch.randint(50257, (16, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def solve() -> Callable[[], None]:
    grid = torch.rand(4096, 4096, dtype=torch.float64)
    places = torch.randint(1 << 20, (grid.numel(),))

    def step() -> None:
        smooth = (grid.roll(1, 0) + grid.roll(-1, 0) + grid.roll(1, 1) + grid.roll(-1, 1)) / 4
        filtered = torch.fft.irfft2(torch.fft.rfft2(smooth) * 0.5).flatten()
        grid.new_zeros(1 << 20).index_add_(0, places, filtered).cumsum(0).sort()

    return step


torch.manual_seed(0)
with torch.device("cuda"):
    step = {"train": train, "solve": solve}[sys.argv[1]]()
step()
torch.cuda.synchronize()
if sys.argv[3:] == ["proton"]:
    import triton.profiler as proton

    proton.start(tempfile.mkdtemp() + "/steps", backend="cupti", mode="pcsampling")
torch.cuda.profiler.start()
start = time.perf_counter()
for _ in range(int(sys.argv[2])):
    step()
torch.cuda.synchronize()
print(f"step {(time.perf_counter() - start) / int(sys.argv[2]) * 1e3:.3f} ms")
torch.cuda.profiler.stop()
if sys.argv[3:] == ["proton"]:
    proton.finalize()
