"""What the benchmarks share: ways to run a program under each tool, and how to print figures."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]


@dataclass
class Tool:
    """A way to run a program: words before it, arguments after it, and variables around it."""

    before: Command = ()
    after: Command = ()
    env: dict[str, str] = field(default_factory=dict)

    def start(self, program: Command, stderr: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*self.before, *program, *self.after],
            env={**os.environ, **self.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, program: Command) -> str:
        process = self.start(program, subprocess.STDOUT)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{process.args!r} ended with {process.returncode}:\n{output}")
        return output


@dataclass
class Bench:
    bundle: Path
    scratch: Path
    rounds: int | None

    @property
    def binary(self) -> Path:
        return self.bundle / "bin/kernscope"

    def python(self) -> Tool:
        """With our package on its path."""
        path = os.pathsep.join(filter(None, [str(self.bundle), os.environ.get("PYTHONPATH")]))
        return Tool([sys.executable], env={"PYTHONPATH": path})

    @property
    def directory(self) -> Path:
        return self.scratch / "run"

    def kernscope(self, *options: str) -> Tool:
        return Tool([self.binary, "run", "-o", self.directory, "--overwrite", *options, "--"])

    def nsys(self, *options: str) -> dict[str, Tool]:
        """Empty if nsys is not on the PATH."""
        quiet = ["-t", "cuda", "-s", "none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
        output = ["-f", "true", "-o", str(self.scratch / "nsys")]
        found = shutil.which("nsys")
        return {"nsys": Tool([found, "profile", *quiet, *output, *options])} if found else {}

    def report(self) -> Any:
        return json.loads(Tool().run([self.binary, "report", self.directory, "--format", "json"]))

    def costed_report(self, directory: Path, option: str) -> tuple[str, str]:
        """A report, and the time and memory that it took."""
        start = time.perf_counter()
        process = Tool().start([self.binary, "report", directory, option])
        assert process.stdout
        output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
        return output, f"{time.perf_counter() - start:6.2f} s {usage.ru_maxrss / 1e3:4.0f} MB"

    def checked_kernels(self, output: str | None = None) -> int:
        """How many the last run holds. It must be complete, and match the program's own count."""
        report = self.report()
        count = sum(int(kernel["calls"]) for kernel in report["kernels"])
        if not report["completeness"]["complete"] or (
            output and count != figure(output, "kernels")
        ):
            raise RuntimeError(f"the run has {count} kernels, and {report['notices']}:\n{output}")
        return count

    def bytes_per_kernel(self) -> float:
        return (
            sum(path.stat().st_size for path in self.directory.iterdir()) / self.checked_kernels()
        )

    def in_turn(self, names: Sequence[str], rounds: int) -> Iterator[str]:
        """Each name once a round, in an order that rotates."""
        for turn in range(self.rounds or rounds):
            yield from [*names[turn % len(names) :], *names[: turn % len(names)]]


def figure(output: str, label: str) -> float:
    return float(re.findall(rf"^(?:.* )?{label} ([\d.]+)", output, re.MULTILINE)[0])


def compare(title: str, samples: dict[str, list[float]], base: str) -> None:
    """Prints each tool's median, and its median difference from `base` in the same round."""
    print(f"\n{title}, {len(samples[base])} rounds")
    for name, values in samples.items():
        pairs = list(zip(values, samples[base], strict=False))
        added = statistics.median(value - other for value, other in pairs)
        ratio = statistics.median(value / other for value, other in pairs)
        spread = f"({min(values):.4g} to {max(values):.4g})"
        against = f"{added:+9.3f}  x{ratio:.3f} of {base}"
        print(f"  {name:16}{statistics.median(values):9.3f} {spread:20}{against}")


def resident_mb(tool: Tool, program: Command) -> list[float]:
    """The program's anonymous resident memory, every 50 ms."""
    process = tool.start(["sh", "-c", 'echo $$; exec "$@"', "sh", *program])
    assert process.stdout
    status, samples = Path(f"/proc/{int(process.stdout.readline())}/status"), []
    while True:
        try:
            samples.append(int(re.findall(r"RssAnon:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6)
        except (OSError, IndexError):
            process.communicate()
            return samples
        time.sleep(0.05)


def print_memory(name: str, samples: list[float]) -> None:
    size = max(len(samples) // 4, 1)
    quarters = " ".join(f"{max(samples[at * size :][:size], default=0):7.1f}" for at in range(4))
    print(f"  {name:16}{quarters}")


def print_report_speed(bench: Bench) -> None:
    kernels, times = bench.checked_kernels(), []
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for _ in range(5):
        start = time.perf_counter()
        Tool(one_core).run([bench.binary, "report", bench.directory])
        times.append(time.perf_counter() - start)
    memory = max(resident_mb(Tool(), [bench.binary, "report", bench.directory]), default=0)
    seconds = statistics.median(times)
    rate = f"{kernels / seconds / 1e6:.1f} million a second"
    print(
        f"  report on one core: {kernels:,} kernels in {seconds:.3f} s, {rate}, in {memory:.0f} MB"
    )
    print(f"  on disk: {bench.bytes_per_kernel():.2f} bytes a kernel")
