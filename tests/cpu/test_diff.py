"""`kernscope diff` of runs: scripted ones of the stand-in CUDA, and real ones of PoCL."""

import csv
import io
import itertools
import json
import shutil
import textwrap

import kernscope
import pytest
from harness import BUNDLE, KERNSCOPE, ROOT, build, execute

# `launch` puts kernels one after another, and `steps` does so for a dictionary of lengths in µs.
PRELUDE = f"""
sys.path.insert(0, {str(BUNDLE)!r})
from kernscope import Range
clock, number = 0, 0

def launch(name, length, launch=0):
    global clock
    start, clock = clock, clock + int(length * US)
    gpu.kernel(name, start, clock, launch=launch)

def launch_now(name, length):
    global clock, number
    clock, number = gpu.now(), number + 1
    gpu.call("cuLaunchKernel", clock, clock + 100, number)
    launch(name, length, number)

def steps(count=40, **lengths):
    for _ in range(count):
        for name, length in lengths.items():
            launch(name, length)
"""
USUAL = "steps(gemm=1000, norm=200, add=100, tiny=1)"


class Diff:
    def __init__(self, *arguments):
        self.arguments = arguments
        done = self.execute("json")
        assert done.stdout, done.stderr
        self.status, self.json = done.returncode, json.loads(done.stdout)
        self.notices = "\n".join(self.json["notices"])

    def execute(self, format, *options):
        return execute(KERNSCOPE, "diff", *self.arguments, "--format", format, *options)

    def rows(self, kind="kernel"):
        return {row["name"]: row for row in self.json["rows"] if row["kind"] == kind}

    def changes(self, kind="kernel"):
        verdicts = {name: row["outcome"] for name, row in self.rows(kind).items()}
        return {name: it for name, it in verdicts.items() if it not in ("same", "negligible")}


@pytest.fixture
def record(scripted, tmp_path):
    numbers = itertools.count()

    def run(script, into="", status=0, env=None):
        directory = tmp_path / into / f"run-{next(numbers)}"
        command, env = scripted(PRELUDE + textwrap.dedent(script), env=env)
        done = execute(KERNSCOPE, "run", "-q", "-o", directory, "--", *command, env=env)
        assert done.returncode == status, done.stderr
        return directory

    return run


@pytest.fixture
def against_usual(record):
    before = record(USUAL)
    return lambda script, *options, **how: Diff(before, record(script, **how), *options)


def test_kernels_are_ranked_by_the_time_gained_or_lost(against_usual):
    script = "steps(gemm=1010, norm=260, add=20, tiny=3)"
    diff = against_usual(script)
    assert (diff.status, diff.json["outcome"]) == (3, "slower")
    assert [(name, row["change_ns"], row["outcome"]) for name, row in diff.rows().items()] == [
        ("add", -3_200_000, "faster"),
        ("norm", 2_400_000, "slower"),
        ("gemm", 400_000, "same"),
        ("tiny", 80_000, "negligible"),
    ]
    norm = diff.rows()["norm"]
    assert norm["before"] == {"calls": 40, "total_ns": 8_000_000}
    assert norm["ratio"]["low"] < norm["ratio"]["value"] == pytest.approx(1.3)
    assert diff.rows("total")["kernels"]["outcome"] == "same"

    assert Diff(*diff.arguments, "--threshold", "50").status == 0
    assert Diff(*diff.arguments, "--min-share", "0").changes()["tiny"] == "slower"
    only = Diff(*diff.arguments, "-k", "gemm|add")
    assert (only.status, set(only.rows())) == (0, {"gemm", "add"})


def test_a_change_near_the_threshold_is_inconclusive(against_usual):
    diff = against_usual("steps(gemm=1040, norm=200, add=100, tiny=1)")
    assert (diff.status, diff.changes()) == (4, {"gemm": "inconclusive"})
    assert Diff(*diff.arguments, "--process-noise", "0.1").status == 0


def test_one_stall_is_no_change_and_a_mixture_of_sizes_is_no_noise(record):
    sizes = "for size in [10, 3000, 50, 700] * 3: launch('gemm', size * {})"
    before = record(sizes.format(1))
    assert Diff(before, record(sizes.format(1.1))).changes() == {"gemm": "slower"}
    stalled = record("steps(20, gemm=100); launch('gemm', 3000); steps(19, gemm=100)")
    assert Diff(record("steps(gemm=100)"), stalled).changes() == {"gemm": "inconclusive"}


@pytest.mark.parametrize(
    ("fused", "verdict", "status"), [(250, "faster", 0), (300, "same", 0), (340, "slower", 3)]
)
def test_fused_kernels_are_judged_together(against_usual, fused, verdict, status):
    diff = against_usual(f"steps(gemm=1000, fused={fused}, tiny=1)")
    assert diff.changes() == {"fused": "new", "norm": "vanished", "add": "vanished"}
    assert diff.rows("total")["kernels with other calls"]["outcome"] == verdict
    assert diff.status == status and diff.rows()["fused"]["before"] is None


def test_more_calls_are_told_from_longer_calls(against_usual):
    diff = against_usual(f"{USUAL}; steps(norm=200)")
    assert (diff.status, diff.changes()) == (3, {"norm": "more calls"})
    assert diff.rows()["norm"]["per_call"]["value"] == pytest.approx(1)
    assert "Calls before: 40. A call takes 1.000 times" in diff.execute("table").stdout

    batched = against_usual("steps(gemm=1000, add=100, tiny=1); steps(10, norm=800)")
    assert (batched.status, batched.changes()) == (0, {})
    longer = against_usual("steps(41, gemm=1000, norm=200, add=130, tiny=1)")
    assert longer.changes()["add"] == "slower"


def test_a_kernel_outlasts_a_new_parameter_and_a_new_builds_hash(record):
    before = record("steps(_ZN19_GLOBAL__N__11111_a4scanEPf=100)")
    diff = Diff(before, record("steps(_ZN19_GLOBAL__N__22222_a4scanEPfi=200)"))
    assert diff.changes() == {"scan": "slower"}


def test_a_new_transfer_counts_in_the_total(against_usual):
    diff = against_usual(f"{USUAL}; gpu.copy(1, 1 << 30, clock, clock + 900 * MS, pageable=True)")
    assert diff.changes("transfer") == {"host to device (pageable)": "new"}
    assert (diff.status, diff.changes("total")["kernels and transfers"]) == (3, "slower")


def test_ranges_match_by_their_paths(record):
    script = """
        for _ in range(10):
            with Range("forward"), Range("norm"):
                launch_now("norm", 500)
            with Range("backward"), Range("norm"):
                launch_now("{}", {})
        with Range("{}"):
            time.sleep(0.01)
        with Range("save"):
            time.sleep({})
    """
    before = record(script.format("old", 500, "load", 0.01))
    diff = Diff(before, record(script.format("renamed", 700, "fetch", 1.5)))
    assert diff.changes("range_device") == {"backward": "slower", "backward / norm": "slower"}
    assert diff.rows("range_device")["backward / norm"]["path"] == ["backward", "norm"]
    on_host = diff.changes("range_host")
    assert [on_host[name] for name in ("save", "load", "fetch")] == ["slower", "vanished", "new"]


def test_a_window_is_the_same_launches_however_late_they_come(record):
    before = record("steps(10, warm=5000); steps(gemm=1000); steps(5, save=2000)")
    after = record("clock += 200 * MS; steps(10, warm=30000); steps(gemm=1000); steps(5, save=9)")
    diff = Diff(before, after, "--from", "49%", "--to", "89.5%")
    assert (diff.status, set(diff.rows())) == (0, {"gemm"})
    assert diff.rows()["gemm"]["after"] == {"calls": 40, "total_ns": 40_000_000}
    assert "launches 11 to 50 of the first run's 55" in diff.notices
    assert Diff(before, after, "--from", "1h").status == 5


def test_a_call_that_a_window_cuts_off_is_no_change(record):
    before = record("steps(10, gemm=1000, a=1, b=1)")
    after = record("launch('setup', 1); launch('setup', 1); steps(10, gemm=1000, a=1, b=1)")
    diff = Diff(before, after, "--from", "50.02%")
    gemm = diff.rows()["gemm"]
    assert gemm["before"]["calls"] != gemm["after"]["calls"]
    assert "slower" not in [row["outcome"] for row in diff.json["rows"]]


def test_folders_give_the_spread_between_runs(record, tmp_path):
    for folder, lengths in dict(
        a=[1000, 1300, 900], b=[1250, 950, 1400], c=[1000, 1001, 999], d=[1020, 1021, 1019]
    ).items():
        for length in lengths:
            last = record(f"steps(5, gemm={length})", into=folder)
    assert Diff(tmp_path / "a", tmp_path / "b").changes() == {"gemm": "inconclusive"}
    assert Diff(tmp_path / "a", last).changes() == {"gemm": "inconclusive"}
    steady = Diff(tmp_path / "c", tmp_path / "d", "--threshold", "1")
    assert (steady.json["runs"], steady.changes()) == ([3, 3], {"gemm": "slower"})


def test_lost_work_is_never_a_gain(against_usual, record):
    half = USUAL.replace("(", "(20, ")
    killed = against_usual(f"{half}; time.sleep(0.6); os.kill(os.getpid(), 9)", status=-9)
    assert killed.status == 5 and killed.changes() == {}
    assert killed.changes("total")["kernels"] == "inconclusive"
    assert "exit status: 0 before, signal 9 after" in killed.notices
    assert "In a run after: Killed" in killed.notices

    unfinished = against_usual("steps(gemm=1000, norm=200, tiny=1); gpu.running_kernel('add')")
    assert (unfinished.status, unfinished.changes()) == (4, {"add": "inconclusive"})
    assert against_usual(f"{half}; sys.exit(1)", status=1).status == 5
    assert against_usual("pass").status == 5


def test_what_else_has_changed_is_named(hopper, record):
    before = record(USUAL, env={"RANK": 0, "WORLD_SIZE": 2})
    for segment in record(USUAL, env={"RANK": 1, "WORLD_SIZE": 2}).glob("*.kseg"):
        shutil.copy(segment, before)
    notices = Diff(before, hopper.run("pass", "--counters").directory).notices
    for words in ["Another command", "ranks: 2 before, 1 after", "none before, --counters after"]:
        assert words in notices


def test_every_format_has_the_notices_and_keeps_names_inert(record):
    name = "=a|b\x1b[31m"
    diff = Diff(*(record(f"steps(**{{{name!r}: {it}, 'b': 50}})") for it in (100, 200)))
    table, markdown, sheet = (diff.execute(it) for it in ("table", "markdown", "csv"))
    assert [it.returncode for it in (table, markdown, sheet)] == [3, 3, 3]
    assert all("Another command" in text for text in (table.stdout, markdown.stdout, sheet.stderr))
    assert "\x1b" not in table.stdout + markdown.stdout + sheet.stdout
    assert "| =a\\|b" in markdown.stdout
    row = next(it for it in csv.DictReader(io.StringIO(sheet.stdout)) if it["kind"] == "kernel")
    assert row["name"].startswith("'=a|b")
    assert (row["calls_after"], row["change_ns"], row["verdict"]) == ("40", "4000000", "slower")
    assert "(1 slower, 1 same; 1 not listed)" in diff.execute("table", "-n", "1").stdout


def test_a_wrong_path_is_named_with_its_cause(record, tmp_path):
    run, results = record(USUAL), tmp_path / "results.json"
    kernscope.save(results, {"a": kernscope.bench(int, timing="host-duration", timeout=0.01)})
    (tmp_path / "empty").mkdir()
    for name, change in dict(
        garbled=lambda data: data[:12] + bytes(100),
        newer=lambda data: data[:8] + b"\x63" + data[9:],
    ).items():
        for segment in shutil.copytree(run, tmp_path / name).glob("*.kseg"):
            segment.write_bytes(change(segment.read_bytes()))
    for arguments, words in [
        ([run, results], f'"{run}" holds a run and "{results}" does not'),
        ([results, run], f'"{run}" holds a run and "{results}" does not'),
        ([run, tmp_path / "absent"], 'absent": No such file'),
        ([run, tmp_path / "empty"], 'empty" holds no run'),
        ([run, next(run.glob("*.kseg"))], "give its folder"),
        ([run, tmp_path / "garbled"], 'garbled" is damaged'),
        ([run, tmp_path / "newer"], "format version 99"),
        ([run, run, "--device", "7"], "no device 7"),
        ([results, results, "--from", "1s"], "is for runs"),
    ]:
        done = execute(KERNSCOPE, "diff", *arguments)
        assert (done.returncode, done.stdout) == (1, "") and words in done.stderr

    largest = max(
        shutil.copytree(run, tmp_path / "cut").iterdir(), key=lambda it: it.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:-200])
    cut = Diff(run, tmp_path / "cut")
    assert cut.status in (4, 5) and "In a run after:" in cut.notices


def test_real_runs_on_pocl(record, tmp_path):
    program = build(tmp_path / "mixed", "cc", ROOT / "benchmarks/workloads/mixed.c", "-lOpenCL")
    for turn, (side, percent) in itertools.product(range(4), dict(a=100, b=2000).items()):
        directory = tmp_path / side / str(turn)
        done = execute(KERNSCOPE, "run", "-o", directory, "--", program, 20, percent)
        assert done.returncode == 0, done.stderr
    diff = Diff(tmp_path / "a", tmp_path / "b")
    assert diff.status == 3 and len(diff.rows()) == 8
    assert next(iter(diff.changes().items())) == ("varied", "slower")

    # A CPU's kernels are not held to a GPU's steadiness.
    one = tmp_path / "a/0"
    assert Diff(one, one).rows()["varied"]["ratio"]["high"] > 2
    notices = Diff(one, record(USUAL)).notices
    assert "Another device" in notices and "Another driver or library" in notices
