"""What each command costs on runs that are large in one way, and on a tenth of that."""

import os
import shutil
import subprocess
from pathlib import Path

from bench import Bench, Command, Tool

SIZES = {
    "kernels": 100_000,
    "threads": 64,
    "depth": 10_000,
    "ranges": 1_000_000,
    "processes": 1_000,
    "windows": 200_000,
}
VIEWS = ["summary", "kernels", "tree", "transfers", "gaps", "calls", "trace"]


def commands(run: Path, output: Path) -> dict[str, Command]:
    options = [*(f"--view={it}" for it in VIEWS), "--view=tree --bottom-up", "--format=json"]
    return {
        **{f"report {it}": ["report", run, *it.split()] for it in options},
        "report of the end, as top": ["report", run, "--view=kernels", "--top=200", "--from=99%"],
        "diff": ["diff", run, run],
        **{
            f"export {it}": ["export", run, "--to", it, "-o", output / it]
            for it in ("perfetto", "pprof", "parquet")
        },
        "html": ["html", run, "-o", output / "html"],
    }


def cost(command: Command) -> tuple[float, float]:
    """Seconds of CPU, and peak megabytes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    complaint, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    if os.WIFSIGNALED(status) or os.WEXITSTATUS(status) in (1, 2, 101):
        raise RuntimeError(f"{command} failed: {complaint!r}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def shapes(bench: Bench) -> None:
    """CPU time and memory of every command on made-up runs. Linear growth is x10."""
    folder = bench.scratch / "shaped"
    for shape, most in SIZES.items():
        costs = []
        for size in (most // 10, most):
            folder.mkdir()
            Tool().run([bench.bundle / "examples/shaped_run", folder / "run", shape, str(size)])
            named = commands(folder / "run", folder).items()
            costs.append({name: cost([bench.binary, *words]) for name, words in named})
            shutil.rmtree(folder)
        print(f"\n{shape:34}{most // 10:16,}{most:18,}")
        for name, (seconds, memory) in costs[1].items():
            both = "".join(f"{it[name][0]:8.2f} s{it[name][1]:5.0f} MB" for it in costs)
            growth = f"x{seconds / costs[0][name][0]:<5.1f} x{memory / costs[0][name][1]:.1f}"
            print(f"  {name:30}{both}   {growth}", flush=True)
