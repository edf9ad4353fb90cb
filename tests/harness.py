"""Runs what scripts/bundle has built, as a user would."""

import csv
import io
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUNDLE = Path(os.environ["KERNSCOPE_BUNDLE"])
KERNSCOPE = str(BUNDLE / "bin/kernscope")
MIB = 1 << 20


def execute(*command, env=None, timeout=180, **options):
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    return subprocess.run(
        [word if isinstance(word, bytes) else str(word) for word in command],
        env=environment,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        **options,
    )


def build(output, *command):
    done = execute(*command, "-o", output)
    assert done.returncode == 0, done.stderr
    return Path(output)


class Run:
    """A run directory, and how the command that made it ended."""

    def __init__(self, directory, done=None):
        self.directory = directory
        self.stdout, self.summary = (done.stdout, done.stderr) if done else ("", "")
        self.json = self.report()
        self.complete = self.json["completeness"]["complete"]
        self.calls = {kernel["name"]: kernel["calls"] for kernel in self.json["kernels"]}
        self.kernels = {kernel["name"]: kernel for kernel in self.json["kernels"]}
        self.notices = {notice["kind"]: notice["message"] for notice in self.json["notices"]}
        self.findings = [finding["kind"] for finding in self.json["findings"]]
        self.transfers = {
            row["kind"]: (row["calls"], row["bytes"]) for row in self.json["transfers"]
        }

    def text(self, *options):
        done = execute(KERNSCOPE, "report", self.directory, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def report(self, *options):
        return json.loads(self.text("--format", "json", *options))

    def csv(self, *options):
        return list(csv.DictReader(io.StringIO(self.text("--format", "csv", *options))))

    def trace(self):
        return self.report("--view", "trace")["trace"]

    def tree(self, *options):
        """Every node, by the names on the way to it with slashes between."""

        def walk(nodes, above):
            for node in nodes:
                yield above + node["name"], node
                yield from walk(node["children"], f"{above}{node['name']}/")

        return dict(walk(self.report(*options)["tree"], ""))

    def tree_of(self, figure, *options):
        return {path: node[figure] for path, node in self.tree(*options).items()}

    def counter(self, kernel, name):
        return self.kernels[kernel]["counters"][name]["value"]

    def losses(self):
        counts = self.json["completeness"]
        return {name: counts[name] for name in ("untimed", "dropped", "unfinished") if counts[name]}

    def assert_exactly(self, calls):
        assert self.calls == calls, self.summary
        assert self.complete, self.summary
