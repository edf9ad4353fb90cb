"""timing.py peers|verdicts: kernscope's harness beside do_bench, and its comparisons."""

import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import kernscope
from kernels import KERNELS, SPIN_CYCLES, spin

REPEATS = 7
COMPARISONS = 200


def peers() -> None:
    from triton.testing import do_bench

    tools: dict[str, Callable[[Any], float]] = {
        "do_bench": lambda kernel: do_bench(kernel, return_mode="median") / 1e3,
        "kernscope": lambda kernel: kernscope.bench(kernel).median,
    }
    for name, tool in tools.items():
        start = time.perf_counter()
        tool(KERNELS["empty"])
        print(f"{name}'s first use: {(time.perf_counter() - start) * 1e3:.0f} ms")
    clock = kernscope.bench(spin()).clock_hz
    assert clock
    print(f"the spin lasts {SPIN_CYCLES / clock * 1e6:.2f} µs at {clock / 1e6:.0f} MHz")
    print(f"median in µs, half the range of {REPEATS} repeats, and mean wall time in ms")
    for case, kernel in KERNELS.items():
        medians, walls = defaultdict(list), defaultdict(list)
        for name in [*tools] * REPEATS:
            start = time.perf_counter()
            medians[name].append(tools[name](kernel) * 1e6)
            walls[name].append((time.perf_counter() - start) * 1e3)
        for name, found in medians.items():
            middle, wall = statistics.median(found), statistics.mean(walls[name])
            spread = (max(found) - min(found)) / 2 / middle
            print(f"  {case:14}{name:10}{middle:8.2f}  ±{spread:<7.2%}{wall:9.1f}")


def verdicts() -> None:
    pairs = {f"{name} against itself": (kernel, kernel) for name, kernel in KERNELS.items()}
    pairs["spin against 2% more cycles"] = (spin(), spin(SPIN_CYCLES * 102 // 100))
    for name, pair in pairs.items():
        start = time.perf_counter()
        found = Counter(kernscope.compare(*pair).verdict for _ in range(COMPARISONS))
        wall = (time.perf_counter() - start) / COMPARISONS * 1e3
        print(f"  {name:30}{wall:7.1f} ms each  {dict(found)}")


{"peers": peers, "verdicts": verdicts}[sys.argv[1]]()
