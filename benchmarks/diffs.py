"""How often a diff of real runs is wrong."""

import json
import random
import subprocess
from collections import Counter
from pathlib import Path

import programs
from bench import Bench, Tool
from programs import WORKLOADS

PERCENTS = [100, 150, 200, 400]
DRAWS = 100


def outcomes(bench: Bench, sides: list[Path]) -> dict[str, str]:
    command: list[str | Path] = [bench.binary, "diff", *sides, "--format", "json"]
    rows = json.loads(subprocess.run(command, capture_output=True).stdout)["rows"]
    return {row["name"]: row["outcome"] for row in rows}


def diffs(bench: Bench) -> None:
    """False alarms and power of `kernscope diff`, on the first OpenCL device."""
    program = programs.opencl(bench.scratch, WORKLOADS / "mixed.c")
    Tool().run([program, "1", "100"])
    runs: dict[int, list[Path]] = {percent: [] for percent in PERCENTS}
    for index, name in enumerate(bench.in_turn([str(it) for it in PERCENTS], 40)):
        directory = bench.scratch / f"mixed-{index}"
        Tool().run([bench.binary, "run", "-o", directory, "--", program, "100", name])
        runs[int(name)].append(directory)

    print(f"\nOf {DRAWS} diffs of runs drawn at random, those with any change where there is none,")
    print("and those that find one kernel of eight slower, by the percentage of its usual work")
    print(f"  {'runs a side':12}" + "".join(f"{percent:6}" for percent in PERCENTS))
    draw = random.Random(1)
    for count in (1, 2, 3, 5, 10):
        found = Counter[int]()
        for percent, trial in ((it, trial) for it in PERCENTS for trial in range(DRAWS)):
            turns = draw.sample(range(len(runs[100])), 2 * count)
            sides = [bench.scratch / f"{count}-{percent}-{trial}-{side}" for side in "ab"]
            for place, turn in enumerate(turns):
                sides[place % 2].mkdir(exist_ok=True)
                (sides[place % 2] / str(turn)).symlink_to(runs[[100, percent][place % 2]][turn])
            rows = outcomes(bench, sides)
            is_alarm = not {"faster", "slower"}.isdisjoint(rows.values())
            found[percent] += is_alarm if percent == 100 else rows["varied"] == "slower"
        print(f"  {count:<12}" + "".join(f"{found[percent]:6}" for percent in PERCENTS))
