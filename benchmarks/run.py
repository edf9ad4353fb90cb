"""Measures kernscope beside the floor and whichever peers are installed (nsys, nvbench, cliloader).
Those of counters and hot lines need ncu.

With no names, it runs the CUDA benchmarks if there is an NVIDIA GPU, and else the others.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import programs
from bench import Bench, Tool, compare, figure, print_memory, print_report_speed, resident_mb
from counters import counters, exact, fitting
from diffs import diffs
from export import beside_nsys, export
from hotspots import hotspots
from page import page
from programs import WORKLOADS
from ranges import ranges, ranks
from shapes import shapes
from windows import profile, sampled_gpt, sampled_storm, sampled_training

POCL_BASIC = {"POCL_DEVICES": "basic"}
MEMORY_TITLE = "the greatest resident memory in each quarter of the run, MB"


def storm(bench: Bench) -> None:
    """Time per launch."""
    program = programs.cuda(bench.scratch, WORKLOADS / "storm.cu")
    tools = {
        "bare": Tool(),
        "floor": Tool(env=programs.floor(bench.scratch)),
        "kernscope": bench.kernscope(),
    }
    samples: dict[str, dict[str, list[float]]] = {
        "eager": defaultdict(list),
        "graph": defaultdict(list),
    }
    for name in bench.in_turn(list(tools), 20):
        output = tools[name].run([program, "100000"])
        if name == "kernscope":
            bench.checked_kernels(output)
        for kind, by_tool in samples.items():
            by_tool[name].append(figure(output, kind))
    compare("storm, µs a launch", samples["eager"], "floor")
    compare("storm, µs a graph node", samples["graph"], "floor")


def summary(bench: Bench) -> None:
    """The wait for the table after two million kernels."""
    program = programs.cuda(bench.scratch, WORKLOADS / "storm.cu")
    print("\nstorm with 2 million kernels, s in all and after the program's exit")
    for name, tool in {
        "bare": Tool(),
        "kernscope": bench.kernscope(),
        **bench.nsys("--stats=true"),
    }.items():
        start = time.time()
        output = tool.run(["sh", "-c", f"{program} 1000000 && date '+ended %s.%N'"])
        print(f"  {name:16}{time.time() - start:9.3f}{time.time() - figure(output, 'ended'):9.3f}")
    print_report_speed(bench)
    beside_nsys(bench)


def gpt(bench: Bench) -> None:
    """GPT-2's decoding and training, with one copy under each tool, taking turns."""
    tools = {
        "bare": Tool(),
        "floor": Tool(env=programs.floor(bench.scratch)),
        "kernscope": bench.kernscope(),
        "--torch-ops": Tool(
            [bench.binary, "run", "-o", bench.scratch / "ops", "--torch-ops", "--"]
        ),
        "Proton": Tool(after=["--profiler", "proton"]),
        "torch.profiler": Tool(after=["--profiler", "torch"]),
        **bench.nsys(),
    }
    copies = {
        name: tool.start([sys.executable, WORKLOADS / "gpt.py", "--turns"])
        for name, tool in tools.items()
    }
    for name, copy in copies.items():
        assert copy.stdout and "ready\n" in copy.stdout, f"{name} did not start"
    for kind, rounds in [("decode", 24), ("train", 6)]:
        samples = defaultdict(list)
        for name in bench.in_turn(list(tools), rounds):
            copy = copies[name]
            assert copy.stdin and copy.stdout
            print(kind, file=copy.stdin, flush=True)
            samples[name].append(float(copy.stdout.readline()))
        compare(f"gpt.py {kind}, ms", samples, "bare")
    for copy in copies.values():
        copy.communicate()
    bench.checked_kernels()


def disk(bench: Bench) -> None:
    """The size of gpt.py's run."""
    bench.kernscope().run([sys.executable, WORKLOADS / "gpt.py"])
    print(f"\ngpt.py on disk: {bench.bytes_per_kernel():.2f} bytes a kernel")


def memory(bench: Bench) -> None:
    """The agent's memory over 30 million CUDA kernels."""
    program = programs.cuda(bench.scratch, WORKLOADS / "storm.cu")
    print(f"\nstorm: {MEMORY_TITLE}; 30 million kernels under kernscope, else 4 million")
    print_memory("bare", resident_mb(Tool(), [program, "200000", "3800000"]))
    print_memory(
        "floor",
        resident_mb(Tool(env=programs.floor(bench.scratch)), [program, "200000", "3800000"]),
    )
    print_memory("kernscope", resident_mb(bench.kernscope(), [program, "1000000", "29000000"]))
    print_report_speed(bench)


def harness(bench: Bench) -> None:
    """The benchmark harness on five kernels, beside do_bench and nvbench."""
    print(f"\n{bench.python().run([WORKLOADS / 'timing.py', 'peers'])}", end="")
    saved = bench.scratch / "nvbench.json"
    try:
        bench.python().run([WORKLOADS / "under_nvbench.py", "--json", saved])
    except RuntimeError as error:
        print(f"  nvbench (pip install cuda-bench) did not run: {str(error).splitlines()[-1]}")
        return
    for state in json.loads(saved.read_text())["benchmarks"][0]["states"]:
        found = {one["tag"]: one["data"][0]["value"] for one in state["summaries"]}
        case, median = state["axis_values"][0]["value"], float(found["nv/cold/time/gpu/median"])
        wall = float(found["nv/cold/walltime"])
        print(f"  {case:14}{'nvbench':10}{median * 1e6:8.2f}{wall * 1e3:19.1f}")


def verdicts(bench: Bench) -> None:
    """How often a comparison is wrong."""
    print(f"\n200 comparisons\n{bench.python().run([WORKLOADS / 'timing.py', 'verdicts'])}", end="")


def opencl(bench: Bench) -> None:
    """Time per enqueue on PoCL's basic device."""
    program = programs.opencl(bench.scratch, WORKLOADS / "enqueue.c")
    tools = {
        "bare": Tool(),
        "profiling queue": Tool(after=["profiling"]),
        "+ events": Tool(after=["profiling events"]),
        "+ idle thread": Tool(after=["profiling events thread"]),
        "kernscope": bench.kernscope(),
    }
    if shutil.which("cliloader"):
        cliloader = ["cliloader", "--dump-dir", str(bench.scratch)]
        tools |= {
            "cliloader -d": Tool([*cliloader, "-d"]),
            "cliloader -cdt": Tool([*cliloader, "-cdt"]),
        }
    samples = defaultdict(list)
    for name in bench.in_turn(list(tools), 20):
        tools[name].env |= POCL_BASIC
        output = tools[name].run([program, "1000000"])
        if name == "kernscope":
            bench.checked_kernels(output)
        samples[name].append(figure(output, "enqueue"))
    compare("PoCL basic, ns an enqueue", samples, "bare")


def long_run(bench: Bench) -> None:
    """The agent's memory over 30 million OpenCL kernels, and the speed of their report."""
    program = programs.opencl(bench.scratch, WORKLOADS / "enqueue.c")
    print(f"\nPoCL basic: {MEMORY_TITLE}")
    print_memory("bare", resident_mb(Tool(env=POCL_BASIC), [program, "3000000"]))
    for millions in (3, 30):
        tool = Tool(bench.kernscope().before, env=POCL_BASIC)
        print_memory(f"{millions} million", resident_mb(tool, [program, f"{millions}000000"]))
        print_report_speed(bench)


def main() -> None:
    on_gpu = [storm, summary, gpt, disk, memory, counters, exact, hotspots, harness, verdicts]
    on_gpu += [sampled_storm, sampled_gpt, sampled_training, profile]
    on_cpu = [opencl, long_run, fitting, ranges, ranks, export, page, diffs, shapes]
    by_name = {benchmark.__name__: benchmark for benchmark in on_gpu + on_cpu}
    listing = "\n".join(f"  {name:18}{benchmark.__doc__}" for name, benchmark in by_name.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument(
        "--bundle", type=Path, default=Path(__file__).parent.parent / "target/bundle"
    )
    parser.add_argument("--rounds", type=int, help="instead of each benchmark's own number")
    options = parser.parse_args()
    if unknown := set(options.names) - set(by_name):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    has_gpu = shutil.which("nvcc") and shutil.which("nvidia-smi")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.bundle.resolve(), Path(scratch), options.rounds)
        for benchmark in [by_name[name] for name in options.names] or (
            on_gpu if has_gpu else on_cpu
        ):
            benchmark(bench)
            shutil.rmtree(bench.directory, ignore_errors=True)


if __name__ == "__main__":
    main()
