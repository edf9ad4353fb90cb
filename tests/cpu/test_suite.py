"""Suites, their files, and `kernscope diff`, on the stand-in driver."""

import csv
import io
import json
import os
import signal
import sys

import kernscope
import pytest
from harness import BUNDLE, KERNSCOPE, execute

AWKWARD = "=a|b*\x1b[2J"
SUITE = f"""
import kernscope, live
suite = kernscope.Suite()
scale = float(os.environ.get("SCALE", 1))

@suite.benchmark(kind=[int, float], N=kernscope.pow2([4, 5]))
def copy(kind, N):
    if kind is float and N == 32:
        raise kernscope.Skip("too large")
    return kernscope.Subject(lambda: live.launch(N * (scale if N == 16 else 1)), bytes=N * 10**5)

@suite.benchmark(N=[50], name=[{AWKWARD!r}])
def other(N, name):
    exec(os.environ.get("TROUBLE", ""))
    return lambda: live.launch(N)

suite.benchmark()(lambda: live.launch)
suite.main()
"""


@pytest.fixture
def suite(scripted):
    def run(*flags, status=0, **env):
        command, environment = scripted(SUITE, start=False, env=env)
        environment["PYTHONPATH"] += f":{BUNDLE}"
        done = execute(*command, "-d", "0", *flags, env=environment)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def saved(suite, tmp_path):
    def save(name, *flags, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        suite("--json", tmp_path / name, *flags, **options)
        return tmp_path / name

    return save


def rows(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_every_case_is_measured_cold_and_warm_on_each_device(suite):
    found = rows(suite("--csv", "stdout", "-d", "all", "-b", "copy"))
    assert [row["device"] for row in found] == ["0"] * 7 + ["1"] * 7
    assert [(row["kind"], row["N"], row["cache"], row["note"]) for row in found[4:7]] == [
        ("float", "16", "cold", ""),
        ("float", "16", "warm", ""),
        ("float", "32", "", "Skipped: too large"),
    ]
    assert float(found[2]["median_s"]) == pytest.approx(32e-6)
    assert float(found[2]["share_of_peak_bandwidth"]) == pytest.approx(0.1)


def test_axis_flags_apply_to_all_or_to_the_benchmark_before(suite):
    flags = ["-a", "N=[3:5:2]", "-b", "1", "-b", "copy", "-a", "N[pow2]=1", "-a", "kind=int"]
    found = rows(suite("--csv", "stdout", "--cache", "warm", *flags))
    assert [(row["benchmark"], row["N"]) for row in found] == [
        ("other", "3"),
        ("other", "5"),
        ("copy", "2"),
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-b missing", "no benchmark"),
        ("-a M=1", "no axis"),
        ("-b other -a kind=int", "no axis"),
        ("-a kind=str", "int, float"),
        ("-d 2", "no device"),
        ("--timeout=-1", "seconds"),
        ("--timing wall", "kernel-duration"),
    ],
)
def test_bad_flags_name_their_cause(suite, flags, words):
    assert words in suite(*flags.split(), status=2).stderr


def test_listing_and_profiling_measure_nothing(suite):
    assert "N = 2^4, 2^5" in suite("--list").stdout
    assert {row["samples"] for row in rows(suite("--profile", "--csv", "stdout"))} == {""}


def test_a_file_that_cannot_be_written_is_refused_first(suite, tmp_path):
    (tmp_path / "old.json").write_text("kept")
    done = suite("--json", tmp_path / "old.json", "--csv", tmp_path / "no/such.csv", status=1)
    assert "such.csv" in done.stderr and not done.stdout
    assert (tmp_path / "old.json").read_text() == "kept"


def test_users_text_stays_text(suite, tmp_path):
    done = suite("-b", "other", "--md", tmp_path / "md", "--csv", tmp_path / "csv")
    assert "\x1b" not in done.stdout and "=a|b*\\u{1b}[2J" in done.stdout
    assert r"| =a\|b\*\\u{1b}\[2J |" in (tmp_path / "md").read_text()
    assert ",'=a|b*" in (tmp_path / "csv").read_text()


@pytest.mark.parametrize(
    ("trouble", "status", "benchmarks"),
    [("1 / 0", 1, 3), ("raise KeyboardInterrupt", -signal.SIGINT, 2)],
)
def test_results_survive_a_failure_and_ctrl_c(saved, trouble, status, benchmarks):
    cases = json.loads(saved("a", status=status, TROUBLE=trouble).read_text())["kernscope"]["cases"]
    assert len({case["benchmark"] for case in cases}) == benchmarks
    assert cases[0]["measurements"] and cases[4]["failed"]


@pytest.mark.parametrize("script", ["nvbench_compare", "nvbench_compare_robust"])
def test_nvbenchs_own_scripts_read_the_json(saved, script):
    path = f"{os.environ['KERNSCOPE_TEST_NVBENCH']}/cuda/bench/scripts/{script}.py"
    done = execute(sys.executable, path, "--no-color", saved("a"), saved("b", SCALE=2))
    assert "Traceback" not in done.stderr and "WARNING" not in done.stdout, done.stderr
    [row] = [line for line in done.stdout.splitlines() if "int" in line and "2^4" in line]
    assert "16.0" in row and "32.0" in row


def test_diff_verdicts_and_statuses(saved):
    before = saved("before.json")

    def diff(after, *flags):
        done = execute(KERNSCOPE, "diff", before, after, "--format", "csv", *flags)
        return done.returncode, {row["verdict"] for row in rows(done)} - {"same"}

    assert diff(saved("a", SCALE=1.003)) == (0, set())
    assert diff(saved("a", SCALE=0.5)) == (0, {"faster"})
    assert diff(saved("a", SCALE=1.1)) == (3, {"slower"})
    assert diff(saved("a", SCALE=1.1), "--threshold", "20%") == (0, set())
    assert diff(saved("a", SCALE=1.045)) == (4, {"inconclusive"})
    assert diff(saved("a", TROUBLE="1 / 0", status=1)) == (5, {"missing"})
    assert diff(saved("a", "-a", "N=[16,32,50]")) == (0, {"added"})


def test_diff_takes_a_folder_of_processes_and_names_what_changed(saved):
    for number, scale in enumerate([0.7, 1, 1.5]):
        before = saved(f"before/{number}.json", SCALE=scale).parent
    after = saved("after.json", SCALE=1.2, STANDIN_REVERSED=1)
    after.write_text("\ufeff" + json.dumps(json.loads(after.read_text()), indent=1), newline="\r\n")
    done = execute(KERNSCOPE, "diff", before, after)
    assert done.returncode == 4 and "4 inconclusive" in done.stdout
    assert "Another device: Stand-in 0 before, Stand-in 1 after." in done.stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:-100], "not a file of kernscope's benchmark results"),
        (lambda text: "{}", "missing field `kernscope`"),
        (lambda text: text.replace('"schema":1', '"schema":2'), "upgrade"),
        (lambda text: text.replace('"time_ns":16000', '"time_ns":0'), "samples with times"),
    ],
)
def test_diff_names_a_bad_file(saved, tmp_path, change, words):
    good = saved("good.json")
    (tmp_path / "bad.json").write_text(change(good.read_text()))
    done = execute(KERNSCOPE, "diff", good, tmp_path / "bad.json")
    assert done.returncode == 1 and "bad.json" in done.stderr and words in done.stderr


def test_python_on_the_host(tmp_path):
    found = kernscope.bench(lambda: sum(range(1000)), timing="host-duration", timeout=0.05)
    kernscope.save(tmp_path / "a.json", {"sum": found})
    done = execute(KERNSCOPE, "diff", tmp_path / "a.json", tmp_path / "a.json", "--format", "json")
    assert json.loads(done.stdout)["rows"][0]["before"] == pytest.approx(found.median)

    with pytest.raises(ZeroDivisionError):
        kernscope.bench(lambda: 1 / 0, timing="host-duration")
    for options in ({"timing": "wall"}, {"min_samples": 0}, {"timeout": float("nan")}):
        with pytest.raises(ValueError):
            kernscope.bench(print, **options)
    with pytest.raises(TypeError, match="function"):
        kernscope.bench(None)
