"""What ranges cost a program, and how long a large job takes to report."""

import os
import sys
from collections import defaultdict
from pathlib import Path

import programs
from bench import Bench, Command, Tool, compare, figure
from programs import WORKLOADS

PYTHON = """
import sys, time, kernscope
count, start = int(sys.argv[1]), time.perf_counter_ns()
for _ in range(count):
    with kernscope.Range("update"):
        pass
print("each", (time.perf_counter_ns() - start) / count)
"""


def each(bench: Bench, title: str, program: Command, count: int, tools: dict[str, Tool]) -> None:
    samples = defaultdict(list)
    for name in bench.in_turn(list(tools), 15):
        samples[name].append(figure(tools[name].run([*program, str(count)]), "each"))
        if name == "kernscope":
            calls = sum(it["calls"] for it in bench.report()["tree"] if it["class"] != "mark")
            if calls != count:
                raise RuntimeError(f"the run has {calls} of {count} calls")
    compare(f"{title}, ns each of {count:,}", samples, "bare")


def ranges(bench: Bench) -> None:
    """Time per Kokkos kernel and per range. KOKKOS_PEERS lists other tools, with colons between."""
    tools = {"bare": Tool(), "kernscope": bench.kernscope("-q")}
    peers = filter(None, os.environ.get("KOKKOS_PEERS", "").split(":"))
    with_peers = tools | {Path(it).stem: Tool(env={"KOKKOS_PROFILE_LIBRARY": it}) for it in peers}
    trilinos = ["-I/usr/include/trilinos", "-ltrilinos_kokkoscore"]
    kokkos = programs.compile_into(bench.scratch, WORKLOADS / "kokkos.cpp", "c++", *trilinos)
    header = Path(__file__).parent.parent / "crates/c/include"
    ours = [f"-I{header}", f"-L{bench.bundle}", f"-Wl,-rpath,{bench.bundle}", "-lkernscope_c"]
    in_c = programs.compile_into(bench.scratch, WORKLOADS / "range.c", "cc", *ours)
    for count in (50_000, 3_000_000):
        each(bench, "Kokkos kernels", [kokkos], count, with_peers)
        each(bench, "Ranges in C", [in_c], count, tools)
        each(bench, "Ranges in Rust", [bench.bundle / "examples/range_cost"], count, tools)
    in_python = ["env", f"PYTHONPATH={bench.bundle}", sys.executable, "-c", PYTHON]
    each(bench, "Ranges in Python", in_python, 300_000, tools)


def ranks(bench: Bench) -> None:
    """The tree of made-up jobs."""
    print("\nranks, events each: time and memory of the report")
    for count, events in [(4, 3_000_000), (1024, 100_000)]:
        directory = bench.scratch / f"ranks-{count}"
        Tool().run([bench.bundle / "examples/ranked_run", directory, str(count), str(events)])
        output, cost = bench.costed_report(directory, "--view=tree")
        if f"{count} of {count}" not in output:
            raise RuntimeError(f"ranks are missing:\n{output}")
        print(f"  {count:5}{events:10} {cost}")
