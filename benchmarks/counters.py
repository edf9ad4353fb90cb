"""The benchmarks of hardware counters."""

import csv
import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import programs
from bench import Bench, Command, Tool, compare, figure
from programs import WORKLOADS

READ, WRITTEN, DURATION = "dram__bytes_read.sum", "dram__bytes_write.sum", "gpu__time_duration.sum"
INSTRUCTIONS = "sm__inst_executed.sum"


def under_ncu(
    bench: Bench, program: Command, metrics: list[str], *options: str
) -> tuple[str, dict[str, dict[str, float]]]:
    """The program's output, and each symbol's means. Clocks and caches are left alone."""
    log = bench.scratch / "ncu.csv"
    plain = ["--clock-control=none", "--cache-control=none", f"--metrics={','.join(metrics)}"]
    output = ["--csv", "--print-units=base", "--print-kernel-base=mangled", f"--log-file={log}"]
    printed = Tool(["ncu", *plain, *output, *options]).run(program)
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line[:1] == '"'):
        value = float(row["Metric Value"].replace(",", ""))
        values[row["Kernel Name"]][row["Metric Name"]].append(value)
    return printed, {
        symbol: {name: statistics.mean(found) for name, found in by_name.items()}
        for symbol, by_name in values.items()
    }


def print_agreement(kernels: list[Any], ncu: dict[str, dict[str, float]], steps: int) -> None:
    error, weight, held = 0.0, 0.0, []
    for kernel in (it for it in kernels if it["symbol"] in ncu):
        theirs, ours = ncu[kernel["symbol"]], kernel["counters"] or {}
        # Only we see the warm-up, which launches some kernels on other sizes.
        if kernel["calls"] % steps:
            continue
        pairs = [(ours.get("dram_read_bytes"), READ), (ours.get("dram_write_bytes"), WRITTEN)]
        found = [(estimate, theirs[name]) for estimate, name in pairs if estimate]
        held += [estimate["low"] <= value <= estimate["high"] for estimate, value in found]
        if kernel["share"] >= 0.01:
            rate = sum(it["value"] for it, _ in found) * kernel["calls"] / kernel["total_ns"]
            expected = (theirs[READ] + theirs[WRITTEN]) / theirs[DURATION]
            error, weight = (
                error + kernel["share"] * abs(rate / expected - 1),
                weight + kernel["share"],
            )
    print(f"  bandwidth differs from ncu's by {error / weight:.1%}, over {weight:.0%} of the time")
    print(f"  {sum(held)} of {len(held)} intervals of bytes hold ncu's value")


def counters(bench: Bench) -> None:
    """Sampled counters: their cost, and their agreement with ncu."""
    tools = {"run": bench.kernscope(), "run --counters": bench.kernscope("--counters")}
    for kind, steps in [("train", "30"), ("solve", "300")]:
        program: Command = [sys.executable, WORKLOADS / "steps.py", kind]
        times, waits = defaultdict(list), defaultdict(list)
        kernels: list[Any] = []
        for name in bench.in_turn(list(tools), 2):
            stamped = ["sh", "-c", "\"$@\" && date '+ended %s.%N'", "sh"]
            output = tools[name].run([*stamped, *program, steps])
            waits[name].append(time.time() - figure(output, "ended"))
            times[name].append(figure(output, "step"))
            kernels = kernels if name == "run" else bench.report()["kernels"]
        output, ncu = under_ncu(
            bench, [*program, "1"], [READ, WRITTEN, DURATION], "--profile-from-start=off"
        )
        compare(f"{kind}, s from the exit to the summary", waits, "run")
        compare(f"{kind}, ms a step", {**times, "ncu": [figure(output, "step")]}, "run")
        print_agreement(kernels, ncu, int(steps) + 1)


def exact(bench: Bench) -> None:
    """Exact counters beside ncu, for the same launches and metrics."""
    program: Command = [programs.cuda(bench.scratch, WORKLOADS / "known.cu"), "50"]
    sass = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
    for metrics, kernels in [
        ([READ, INSTRUCTIONS], "."),
        ([READ, INSTRUCTIONS], "one_block"),
        ([READ, sass], "fma_chain"),
    ]:
        ours = bench.kernscope("--counters=exact", f"--metrics={','.join(metrics)}", "-k", kernels)
        times = defaultdict(list)
        for name in bench.in_turn(["kernscope", "ncu"], 2):
            start = time.perf_counter()
            if name == "ncu":
                ncu = under_ncu(bench, program, metrics, f"--kernel-name=regex:{kernels}")[1]
            else:
                ours.run(program)
            times[name].append(time.perf_counter() - start)
        compare(f"those of 300 launches that match {kernels}, {metrics[1]}: s in all", times, "ncu")
        for kernel in (it for it in bench.report()["kernels"] if it["replayed"]):
            pairs = [(kernel["counters"][it]["value"], ncu[kernel["symbol"]][it]) for it in metrics]
            print(f"  {kernel['name']:16}", *(f"{a:16,.0f} (ncu {b:16,.0f})" for a, b in pairs))


def fitting(bench: Bench) -> None:
    """The report of made-up runs with samples, from a second to an hour."""
    print("\nrun s, kernels, mean µs, order: cost, time with figures, error, intervals held")
    for index, case in enumerate(
        [
            "2 80 100 loop",
            "10 300 5 loop",
            "60 3000 100 loop",
            "60 3000 100 random",
            "60 20000 20 random",
            "3600 300 100 loop",
        ]
    ):
        directory: Path = bench.scratch / f"sampled-{index}"
        Tool().run([bench.bundle / "examples/sampled_run", directory, *case.split()])
        output, cost = bench.costed_report(directory, "--format=json")
        found = [
            (kernel["share"], int(kernel["name"].split("_")[1]), estimate)
            for kernel in json.loads(output)["kernels"]
            if (estimate := (kernel["counters"] or {}).get("active_percent"))
        ]
        given = sum(share for share, _, _ in found)
        error = sum(share * abs(it["value"] - truth) for share, truth, it in found) / (given or 1)
        held = sum(it["low"] <= truth <= it["high"] for _, truth, it in found) / (len(found) or 1)
        print(f"  {case:20}{cost}{given:8.1%}{error:6.2f} points{held:8.1%}")
