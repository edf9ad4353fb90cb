"""The benchmark of hot lines."""

import csv
import json
import sys
import time
from collections import Counter, defaultdict

import programs
from bench import Bench, Command, Tool, compare, figure
from programs import WORKLOADS

NCU = ["ncu", "--clock-control=none", "--cache-control=none", "--section=SourceCounters"]


def hottest_under_ncu(program: Command, kernel: str) -> list[Counter[str]]:
    """Each instruction's samples by stall reason, in order of address."""
    options = ["--page=source", "--print-source=sass", "--csv", f"--kernel-name={kernel}"]
    lines = Tool([*NCU, *options, "--launch-count=1"]).run(program).splitlines()
    first = next(at for at, line in enumerate(lines) if line.startswith('"Address"'))
    return [
        Counter(
            {
                title.removeprefix("stall_"): int(cell or 0)
                for title, cell in row.items()
                if title.startswith("stall_") and "Not Issued" not in title
            }
        )
        for row in csv.DictReader(line for line in lines[first:] if line[:1] == '"')
    ]


def print_agreement(bench: Bench) -> None:
    program: Command = [programs.cuda(bench.scratch, WORKLOADS / "causes.cu", "-lineinfo")]
    bench.kernscope("--hotspots").run(program)
    listing = Tool().run([bench.binary, "source", bench.directory, "-D", "--format=json"])
    print("\ncauses.cu: the hottest line and its main stall, then ncu's")
    for kernel in (it for it in json.loads(listing)["kernels"] if it["name"] != "scramble"):
        ours: dict[int, Counter[str]] = defaultdict(Counter)
        theirs: dict[int, Counter[str]] = defaultdict(Counter)
        sampled = hottest_under_ncu(program, kernel["symbol"])
        for instruction, stalls in zip(kernel["instructions"], sampled, strict=False):
            lines = [it["line"] for it in instruction["frames"] if it["file"].endswith("causes.cu")]
            ours[lines[0]].update(instruction["stalls"])
            theirs[lines[0]].update(stalls)
        hottest = [max(it.items(), key=lambda item: item[1].total()) for it in (ours, theirs)]
        print(
            f"  {kernel['name']:12}", *(f"{n:4} {it.most_common(1)[0][0]:20}" for n, it in hottest)
        )


def hotspots(bench: Bench) -> None:
    """PC sampling: its cost beside Proton's and ncu's, and its agreement with ncu."""
    program: Command = [sys.executable, WORKLOADS / "steps.py", "train"]
    tools = {
        "bare": Tool(),
        "Proton": Tool(after=["proton"]),
        "hotspots": bench.kernscope("--hotspots"),
    }
    times = defaultdict(list)
    for name in bench.in_turn(list(tools), 2):
        times[name].append(
            figure(tools[name].run([*program, "1" if name == "Proton" else "30"]), "step")
        )
    start = time.perf_counter()
    Tool().run([bench.binary, "source", bench.directory, "--format=json"])
    print(f"\n`source` on the training run, s: {time.perf_counter() - start:.3f}")
    compare("train, ms a step", times, "bare")
    # A whole step of about 800 launches would take it minutes.
    part = ["--profile-from-start=off", "--launch-count=100", f"--log-file={bench.scratch / 'log'}"]
    least = figure(Tool([*NCU, *part]).run([*program, "1"]), "step")
    print(f"  ncu, measuring only its first 100 launches: {least:.0f}")
    print_agreement(bench)
