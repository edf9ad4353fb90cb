"""How fast runs are exported and read into Python, and in how much memory."""

import importlib.util
import os
import shutil
import time
from pathlib import Path

from bench import Bench, Command, Tool

READ = """
import sys, kernscope, pyarrow
run = kernscope.read(sys.argv[1])
for table in (run.kernels, run.calls, run.ranges):
    for _ in pyarrow.RecordBatchReader.from_stream(table):
        pass
"""


def cost(title: str, tool: Tool, program: Command, events: int) -> None:
    start = time.perf_counter()
    _, status, usage = os.wait4(tool.start(program).pid, 0)
    if status:
        raise RuntimeError(f"{program!r} ended with {status}")
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    rates = f"{events / seconds / 1e6:7.1f}{events / busy / 1e6:7.1f}"
    print(f"  {title:10}{rates}{usage.ru_maxrss / 1e3:7.0f}", end="")


def each_format(bench: Bench, title: str, run: Path, events: int) -> None:
    print(f"\n{title}: million events a second, and a CPU second; MB of memory; bytes an event")
    for form in ("perfetto", "parquet", "pprof"):
        folder = bench.scratch / "exported"
        folder.mkdir()
        cost(form, Tool(), [bench.binary, "export", run, "--to", form, "-o", folder / form], events)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        print(f"{size / events:7.1f}")
        shutil.rmtree(folder)
    if importlib.util.find_spec("pyarrow"):
        cost("Arrow", bench.python(), ["-c", READ, run], events)
        print()
    shutil.rmtree(run)


def export(bench: Bench) -> None:
    """Each export of made-up runs. An event is a kernel, a call or a range."""
    run, examples = bench.scratch / "made-up", bench.bundle / "examples"
    for ranks, events in [(1, 3_000_000), (1, 30_000_000), (256, 120_000)]:
        Tool().run([examples / "ranked_run", run, str(ranks), str(events)])
        each_format(bench, f"{ranks} x {events:,} kernels, calls and ranges", run, ranks * events)
    Tool().run([examples / "sampled_run", bench.directory, "100", "200", "10", "loop"])
    kernels = bench.checked_kernels()
    each_format(bench, f"{kernels:,} kernels, with counters", bench.directory, kernels)


def beside_nsys(bench: Bench) -> None:
    """Exports the last run, and nsys's of the same program if there is one."""
    ours: Command = [bench.binary, "export", bench.directory]
    commands = {f"export {it}": [*ours, "--to", it] for it in ("parquet", "perfetto")}
    for saved in bench.scratch.glob("nsys.nsys-rep"):
        commands["nsys export sqlite"] = ["nsys", "export", "--type=sqlite", saved]
    for name, command in commands.items():
        start = time.perf_counter()
        Tool().run([*command, "-o", bench.scratch / name.replace(" ", "-")])
        print(f"  {name:20}{time.perf_counter() - start:6.2f} s")
