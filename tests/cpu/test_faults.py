"""Faults of a job and its machine that fall between the other files."""

import errno
import os
import signal

import pytest
from harness import BUNDLE, KERNSCOPE, Run, execute

RANGES = f"""
        sys.path.insert(0, {str(BUNDLE)!r})
        from kernscope import Range
"""
HOOKS = """
        agent = ctypes.CDLL(os.environ["KERNSCOPE_AGENT"])
        push, pop = agent.kokkosp_push_profile_region, agent.kokkosp_pop_profile_region
"""


@pytest.mark.parametrize("ending", ["TERM", "KILL", "HUP", "XCPU", "USR1"])
def test_a_time_limit_ends_the_whole_job(scripted, tmp_path, ending):
    script = f"gpu.ticks(7); time.sleep(1); os.killpg(0, signal.SIG{ending}); time.sleep(60)"
    command, env = scripted(script)
    launcher = ["prlimit", "--core=0", KERNSCOPE, "run", "-o", tmp_path / "run", "--"]
    done = execute(*launcher, *command, env=env, start_new_session=True)
    assert done.returncode == -signal.Signals[f"SIG{ending}"]
    run = Run(tmp_path / "run", done)
    assert run.calls == {"tick": 7} and not run.complete
    assert "good until" in run.notices["ended_abruptly"]


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EROFS, errno.EDQUOT])
def test_a_disk_that_fails_for_a_while_loses_only_what_is_counted(cuda, compiled, tmp_path, error):
    library, failing = compiled("failing_disk.c", "-shared", "-fPIC"), tmp_path / "failing"
    run = cuda(
        f"""
        def lost():
            names = os.listdir(os.environ["KERNSCOPE_DIR"])
            return sum(int(it.split(".")[1]) for it in names if it.endswith(".klost"))
        open("{failing}", "w")
        gpu.ticks(500)
        while lost() < 500:
            time.sleep(0.05)
        os.remove("{failing}")
        gpu.ticks(10)
        """,
        env={"LD_PRELOAD": library, "FAIL_WHILE": failing, "FAIL_WITH": error},
    )
    assert (run.calls, run.losses()) == ({"tick": 10}, {"dropped": 500})
    assert os.strerror(error) in run.notices["write_failed"] and "damaged" not in run.notices


def test_hooks_before_init_and_after_finalize_are_counted(cuda):
    run = cuda(
        f"""{HOOKS}
        push(b"before"), pop()
        agent.kokkosp_init_library(0, ctypes.c_uint64(20211015), 0, None)
        push(b"within"), pop(), push(b"across")
        agent.kokkosp_finalize_library()
        pop(), push(b"after"), pop()
        """,
        start=False,
    )
    assert run.tree_of("calls") == {"before": 1, "within": 1, "across": 1, "after": 1}
    assert run.complete and not run.notices


def test_timers_that_overlap_get_one_notice_that_names_the_first(cuda):
    run = cuda(
        f"""{HOOKS}
        agent.kokkosp_init_library(0, ctypes.c_uint64(20211015), 0, None)
        for _ in range(3):
            push(b"solve")
            agent.kokkosp_begin_parallel_for(b"axpy", 0, ctypes.byref(ctypes.c_uint64()))
            pop()
            agent.kokkosp_end_parallel_for(0)
        """,
        start=False,
    )
    [notice] = run.json["notices"]
    assert '"solve" ended before' in notice["message"]
    calls = run.tree_of("calls")
    assert calls.pop("solve") == 3 and sorted(calls.values()) == [0, 3]


def test_a_rank_that_dies_early_is_named_and_is_no_zero(scripted, tmp_path):
    command, env = scripted(f"""{RANGES}
        with Range("first"):
            gpu.ticks(5)
        if os.environ["RANK"] == "1":
            time.sleep(1), os.kill(os.getpid(), signal.SIGKILL)
        with Range("second"):
            time.sleep(0.01), gpu.ticks(5)
        """)
    for rank in range(3):
        place = {"RANK": rank, "WORLD_SIZE": 3}
        execute(KERNSCOPE, "run", "-o", tmp_path / "run", "--", *command, env=env | place)
    run = Run(tmp_path / "run")
    assert run.calls == {"tick": 25} and not run.complete
    assert "rank 1), good until" in run.notices["ended_abruptly"]
    first, second = (run.tree()[name]["ranks"] for name in ("first", "second"))
    assert (first["count"], second["count"]) == (3, 2) and second["host"]["min_ns"] >= 10e6


def test_names_stay_text_in_the_layouts_of_other_tools(hopper):
    odd = "odd\x1b[2J\r\u202e\nend"
    script = f"""{RANGES}
        with Range({odd!r}):
            work({odd!r}, 50_000, COMPUTING), wait()
        """
    run = hopper.run(script, "--counters")
    for options in ("--format=pti", "--format=stacked-timer", "--format=time-monitor"):
        assert r"odd\u{1b}[2J\r\u{202e}\nend" in run.text(options)
