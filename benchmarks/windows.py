"""What `--sample`, closed windows and `kernscope.profile()` cost, and how right a sample is."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import programs
from bench import Bench, Command, Tool
from programs import WORKLOADS

# A hundred windows of `--sample 5%`.
SECONDS = 40
GPT: Command = [sys.executable, WORKLOADS / "gpt.py", "--turns"]


def launcher(bench: Bench, name: str, *options: str) -> Tool:
    return Tool([bench.binary, "run", "-o", bench.scratch / name, "--overwrite", *options, "--"])


def own_tools(bench: Bench) -> dict[str, Tool]:
    return {
        "bare": Tool(),
        "--sample 5%": launcher(bench, "sampled", "--sample=5%"),
        "--paused": launcher(bench, "paused", "--paused"),
        "sampling floor": Tool(env=programs.floor(bench.scratch) | {"FLOOR_SAMPLES": "1"}),
        "kernscope": launcher(bench, "whole"),
    }


def turn(copy: subprocess.Popen[str], request: str) -> float:
    assert copy.stdin and copy.stdout
    print(request, file=copy.stdin, flush=True)
    return float(copy.stdout.readline())


def started(tools: dict[str, Tool], program: Command) -> dict[str, subprocess.Popen[str]]:
    copies = {name: tool.start(program) for name, tool in tools.items()}
    for name, copy in copies.items():
        assert copy.stdout and "ready\n" in copy.stdout, f"{name} did not start"
    return copies


def take_turns(copies: dict[str, subprocess.Popen[str]], requests: list[str], unit: str) -> None:
    """Every turn counts. The others come in every fifth round, and are set against those rounds."""
    times: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    own, number = 0.0, 0
    while own < SECONDS:
        names = list(copies) if number % 5 == 0 else ["bare", "--sample 5%"]
        for name in names[:: 1 if number % 2 else -1]:
            began = time.perf_counter()
            for request in requests:
                times[request, name][number] = turn(copies[name], request)
            own += (time.perf_counter() - began) * (name == "--sample 5%")
        number += 1
    for (request, name), turns in sorted(times.items()):
        bare = [times[request, "bare"][number] for number in turns]
        added = [mine - its for mine, its in zip(turns.values(), bare, strict=True)]
        mean, base = sum(added) / len(added), sum(bare) / len(bare)
        error = 2 * sum((it - mean) ** 2 for it in added) ** 0.5 / len(added)
        figures = f"{base + mean:9.3f} {unit} {mean:+8.3f} ± {error:.3f} {mean / base:+7.1%}"
        print(f"  {request:12}{name:16}{figures}, {len(added)} turns")


def kernels(bench: Bench, directory: Path, since: float) -> Any:
    command: Command = [bench.binary, "report", directory, "--format=json", f"--from={since}s"]
    return json.loads(Tool().run(command))


def compare_shares(bench: Bench, since: float) -> None:
    whole, sampled = (kernels(bench, bench.scratch / name, since) for name in ("whole", "sampled"))
    estimates = {row["symbol"]: row["sampled"]["share"] for row in sampled["kernels"]}
    print(f"  shares in {sampled['windows']['count']} windows: the full trace's, and the sample's")
    for row in whole["kernels"]:
        if row["share"] >= 0.05:
            value, low, high = estimates[row["symbol"]].values()
            print(f"  {row['share']:7.2%}{value:8.2%} ({low:.2%} to {high:.2%}) {row['name'][:50]}")


def sampled_storm(bench: Bench) -> None:
    """`--sample 5%` and a closed window on storm, in total time."""
    tools = own_tools(bench)
    print("\nstorm, the mean over all turns")
    copies = started(tools, [programs.cuda(bench.scratch, WORKLOADS / "storm.cu"), "turns"])
    take_turns(copies, ["eager", "graph"], "µs")
    for copy in copies.values():
        copy.communicate()


def sampled_gpt(bench: Bench) -> None:
    """The same on gpt.py's decoding, beside the peers; and the sample's shares."""
    tools = {
        **own_tools(bench),
        "Proton": Tool(after=["--profiler", "proton"]),
        "torch.profiler": Tool(after=["--profiler", "torch"]),
        **bench.nsys(),
    }
    print("\ngpt.py's decoding, the mean over all turns")
    began, copies = time.perf_counter(), started(tools, GPT)
    since = time.perf_counter() - began
    take_turns(copies, ["decode 3"], "ms")
    for copy in copies.values():
        copy.communicate()
    compare_shares(bench, since)


def sampled_training(bench: Bench) -> None:
    """The shares of a minute of gpt.py's training, whose steps are longer than a window."""
    tools = {name: own_tools(bench)[name] for name in ("kernscope", "--sample 5%")}
    print("\ngpt.py's training")
    began, copies = time.perf_counter(), started(tools, GPT)
    since = time.perf_counter() - began
    for name, steps in [("--sample 5%", 700), ("kernscope", 40)]:
        print(f"  {name:16}{turn(copies[name], f'train {steps}'):.2f} ms a step")
        copies[name].communicate()
    compare_shares(bench, since)


def profile(bench: Bench) -> None:
    """From leaving `kernscope.profile()`, or torch.profiler, to the table of gpt.py's steps."""
    print(f"\n{bench.python().run([WORKLOADS / 'gpt.py', '--tables'])}", end="")
