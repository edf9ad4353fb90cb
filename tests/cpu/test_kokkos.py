"""Real Kokkos 3.4 and 5, real Teuchos and real MPI."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BUNDLE, KERNSCOPE, Run, build, execute

PROGRAMS = Path(__file__).parent.parent / "programs"
TRILINOS = ["-std=c++14", "-O1", "-I/usr/include/trilinos", "-ltrilinos_kokkoscore"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4"]
FILL, SUM, PREFIX = (
    f"Kokkos::parallel_{name} (Serial Instance 0)"
    for name in ("for fill", "reduce sum", "scan prefix")
)
COPY = "copies/Kokkos::deep_copy"
CIRCUIT = """
import lightning_kokkos_ops as ops
state = ops.StateVectorC128(12)
for wire in range(100):
    state.Hadamard([wire % 12], False, [])
"""
KOKKOS_5 = [sys.executable, "-c", CIRCUIT]
KOKKOS_5_ENV = {"PYTHONPATH": os.environ["KERNSCOPE_TEST_KOKKOS5"], "OMP_PROC_BIND": "false"}
NUMBER = r"\d[\d.]*(?:e-\d+)?"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    output = tmp_path_factory.mktemp("kokkos") / "cases"
    return build(output, "c++", PROGRAMS / "kokkos_cases.cpp", *TRILINOS, "-pthread", "-ldl")


@pytest.fixture(scope="module")
def teuchos(tmp_path_factory):
    libraries = [f"-ltrilinos_teuchos{part}" for part in ("comm", "core", "parameterlist")]
    output = tmp_path_factory.mktemp("teuchos") / "timers"
    return build(output, "mpicxx", PROGRAMS / "teuchos.cpp", *TRILINOS, *libraries)


def test_kernels_copies_regions_and_memory(profile, cases):
    run = profile(cases, "everything")
    assert run.stdout == execute(cases, "everything").stdout
    assert run.complete and not run.notices
    tree = run.tree()
    in_step = {node["name"]: node["calls"] for node in tree["step"]["children"]}
    assert in_step == {FILL: 2, SUM: 2, PREFIX: 2, "converged": 1}
    assert 8e6 <= tree[f"step/{FILL}"]["host_ns"] <= tree["step"]["host_ns"] < 1e9
    assert tree[f"step/{FILL}"]["class"] == "kernel"
    copied = {path: node["bytes"] for path, node in tree.items() if node["class"] == "copy"}
    assert copied == {
        f"{COPY} [Host=>Host]": 8000,
        f"{COPY}_small [Host=>Host]": 64,
        f"{COPY}_scalar [Host=>Host]": 8000,
    }
    [space] = run.json["memory_spaces"]
    views = {view["name"]: view["bytes"] for view in space["largest_views"]}
    assert views == {"brief": 800_000, "big": 8000, "other": 8000, "tiny": 64, "twin": 64}
    assert (space["name"], space["peak_bytes"]) == ("Host", sum(views.values()))
    assert FILL in run.summary and "brief (781 KiB)" in run.summary


@pytest.mark.parametrize(
    ("switch", "present", "absent"),
    [
        ("copy-names", f"{COPY} [Host=>Host] {{big=>other}}", ",8000}"),
        ("copy-sizes", f"{COPY} [Host=>Host] {{big=>other,8000}}", "other}"),
        ("no-kernels", "step", "parallel_"),
        ("no-copies", "copies", "deep_copy"),
        ("no-regions", FILL, "step"),
        ("no-memory", "step", "peak_bytes"),
    ],
)
def test_switches(profile_with, cases, switch, present, absent):
    run = profile_with(["--kokkos", switch], cases, "everything")
    assert present in run.tree() and not run.notices
    assert absent not in "".join(run.tree()) + str(run.json["memory_spaces"])


def test_switching_from_code_within_a_region_keeps_pushes_and_pops_paired(profile, cases):
    run = profile(cases, "switches", BUNDLE / "libkernscope_c.so")
    within = [FILL, SUM, PREFIX, "still seen"]
    assert run.tree_of("calls") == {"seen": 1} | {f"seen/{name}": 1 for name in within}
    assert not run.notices


def test_every_hook_of_many_threads_counts(profile, cases):
    run = profile(cases, "threads")
    assert run.tree_of("calls") == {"outer": 960_000, "outer/inner": 960_000}
    assert run.complete and not run.notices


def test_an_extra_pop_and_a_forgotten_one_are_named(profile, cases):
    run = profile(cases, "unbalanced")
    assert run.tree_of("calls")[f"forgotten/{FILL}"] == 1
    extra, forgotten = (notice["message"] for notice in run.json["notices"])
    assert '"closed"' in extra and '"forgotten"' in forgotten


def test_hooks_from_an_exit_handler_and_from_a_forked_child(profile, cases):
    assert profile(cases, "finalised_last").tree_of("calls") == {"farewell": 1}
    run = profile(cases, "forks")
    assert run.tree_of("calls") == {"parent": 1, "child": 1}
    assert run.complete and not run.notices


def test_the_users_own_tool_sees_what_it_would_have(profile, cases, compiled):
    env = {"KOKKOS_PROFILE_LIBRARY": compiled("kokkos_tool.c", "-shared", "-fPIC")}
    run = profile(cases, "everything", env=env)
    assert "tool section 500" in run.stdout and "tool copy Host other Host big 8000" in run.stdout
    assert run.stdout == execute(cases, "everything", env=env).stdout
    assert f"{COPY} [Host=>Host]" in run.tree()


def test_what_displaces_us_or_cannot_load_is_named(profile, cases):
    run = profile(cases, "everything", env={"TPETRA_TIME_KOKKOS_FUNCTIONS": "ON"})
    assert "TPETRA_TIME_KOKKOS_FUNCTIONS" in run.notices["unavailable"]
    run = profile(cases, "everything", env={"KOKKOS_TOOLS_LIBS": "/absent/tool.so"})
    assert "/absent/tool.so" in run.notices["unavailable"] and "step" in run.tree()


def test_the_agent_named_directly(cases, tmp_path):
    env = {"KOKKOS_PROFILE_LIBRARY": execute(KERNSCOPE, "agent").stdout.strip()}
    assert execute(cases, "everything", env=env, cwd=tmp_path).returncode == 0
    execute(cases, "everything", env=env | {"KERNSCOPE_DIR": "a/b"}, cwd=tmp_path)
    for directory in (*tmp_path.glob("kernscope-pid*"), tmp_path / "a/b"):
        assert Run(directory).tree_of("calls")[f"step/{FILL}"] == 2
    assert len(list(tmp_path.iterdir())) == 2


def test_a_job_script_may_name_its_own_tool(profile, cases, compiled):
    tool = compiled("kokkos_tool.c", "-shared", "-fPIC")
    for program in ([cases, "everything"], KOKKOS_5):
        run = profile("env", f"KOKKOS_PROFILE_LIBRARY={tool}", *program, env=KOKKOS_5_ENV)
        assert "tool end 77" in run.stdout and any("parallel_for" in path for path in run.tree())


def test_a_kokkos_5_application_prints_the_same_and_is_not_fenced(profile_with):
    command, env = KOKKOS_5, KOKKOS_5_ENV

    def fences(run):
        return sum(node["calls"] for node in run.tree().values() if node["class"] == "fence")

    run = profile_with(["-q"], *command, env=env)
    assert run.summary == execute(*command, env=env).stderr
    kernels = {name: node["calls"] for name, node in run.tree().items() if node["calls"] == 100}
    assert any(
        re.fullmatch(r"Kokkos::parallel_for .* \(OpenMP Instance \d\)", it) for it in kernels
    )
    assert run.json["memory_spaces"][0]["peak_bytes"] >= 16 << 12
    assert run.complete and not run.notices
    fenced = profile_with(["--kokkos", "global-fences"], *command, env=env)
    assert 0 < fences(run) < 100 and fences(fenced) >= 200
    assert fences(profile_with(["--kokkos", "no-fences"], *command, env=env)) == 0


@pytest.mark.parametrize("launcher", [[], MPIRUN], ids=["one rank", "four ranks"])
def test_both_layouts_are_those_of_teuchos(profile, teuchos, launcher):
    run = profile(*launcher, teuchos)
    assert run.tree_of("calls")[
        "Total/Solve/Apply/Kokkos::parallel_for axpy (Serial Instance 0)"
    ] == (12 if launcher else 3)
    stacked, flat = run.stdout.split("\f")
    ours = run.text("--format", "stacked-timer", "--depth", "3")
    assert re.sub(NUMBER, "N", ours) == re.sub(NUMBER, "N", stacked)

    def numbers(text):
        return [float(number) for number in re.findall(NUMBER, re.sub(r"- \S+%", "", text))]

    assert numbers(ours) == pytest.approx(numbers(stacked), abs=0.01)

    # TimeMonitor has neither the stacked timer's root nor Kokkos's kernels.
    lines = run.text("--format", "time-monitor").splitlines()
    ours = "\n".join(line for line in lines if not line.startswith(("Total", "Kokkos")))
    assert numbers(ours) == pytest.approx(numbers(flat), abs=0.01)

    def layout(text):
        return re.sub(r"([ =-])\1*", r"\1", re.sub(NUMBER, "N", text)).strip()

    assert layout(ours) == layout(flat)


@pytest.mark.parametrize("is_outside", [True, False], ids=["before mpirun", "after mpirun"])
def test_a_job_has_one_summary_that_names_its_slowest_rank(teuchos, tmp_path, is_outside):
    ours = [KERNSCOPE, "run", "-o", tmp_path / "run", "--"]
    done = execute(*(ours + MPIRUN if is_outside else MPIRUN + ours), teuchos)
    assert done.returncode == 0 and done.stderr.count("For more:") == 1, done.stderr
    assert "4 of 4" in done.stderr
    run = Run(tmp_path / "run")
    ranks = run.tree()["Total/Solve/Apply"]["ranks"]
    assert (ranks["count"], ranks["host"]["slowest"]["rank"]) == (4, 3)
    assert ranks["host"]["min_ns"] >= 60e6 and ranks["host"]["max_ns"] >= 240e6
    assert run.complete and not run.notices
