"""The program runs as it would without kernscope, and the run goes where it should."""

import contextlib
import os
import pty
import resource
import signal
import stat
import subprocess
import sys
import time

import pytest
from harness import KERNSCOPE, Run, build, execute

COUNT_SIGNALS = """
    got = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: got.append(number))
    gpu.ticks(3)
    print("ready", flush=True)
    while not got:
        time.sleep(0.01)
    time.sleep(0.5)
    print("got", got)
    sys.exit(7)
    """


@pytest.fixture
def started(scripted, tmp_path):
    """A launcher in a session of its own, whose program has printed its first line."""
    launchers = []

    def start(script, **options):
        command, env = scripted(script)
        launcher = subprocess.Popen(
            [KERNSCOPE, "run", "-o", tmp_path / "run", "--", *command],
            env={**os.environ, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        launchers.append(launcher)
        assert launcher.stdout.readline() == "ready\n"
        return launcher

    yield start
    for launcher in launchers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)


def test_arguments_stdin_and_status_pass_through(profile):
    words = ["", "a b", "--from", "--", "$(x) *", "\udcff\n"]
    run = profile(
        "sh", "-c", 'cat; printf "[%s]" "$@"; exit 42', "sh", *words, input="in\n", status=42
    )
    assert run.stdout == "in\n" + "".join(f"[{word}]" for word in words)


def test_signal_state_and_descriptors_are_inherited_unchanged(profile):
    def odd_state():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        for prepare in (None, odd_state):
            assert (
                profile(*command, preexec_fn=prepare).stdout
                == execute(*command, preexec_fn=prepare).stdout
            )


def test_the_users_preload_stays(profile, compiled):
    env = {"LD_PRELOAD": compiled("bystander.c", "-shared", "-fPIC")}
    assert (
        profile(sys.executable, "-c", "import os; print(os.getppid())", env=env).stdout == "4242\n"
    )


def test_dlopen_keeps_its_callers_search_path(profile, tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <dlfcn.h>\nint main() { return !dlopen("libnear.so", 1); }'
    )
    build(tmp_path / "libnear.so", "cc", "-shared", "-xc", os.devnull)
    program = build(
        tmp_path / "main",
        "cc",
        tmp_path / "main.c",
        "-ldl",
        "-Wl,--enable-new-dtags,-rpath,$ORIGIN",
    )
    assert profile(program).json["exit"]["code"] == 0


@pytest.mark.parametrize(
    ("flag", "notice"), [("-fsanitize=address", "never_loaded"), ("-static", "static_binary")]
)
def test_unusual_builds_run_and_are_explained(profile, tmp_path, flag, notice):
    (tmp_path / "main.c").write_text("int main() { return 3; }")
    program = build(tmp_path / "main", "cc", flag, tmp_path / "main.c")
    run = profile(program, status=3, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert list(run.notices) == [notice]


def test_a_cleared_environment_is_explained(profile):
    run = profile("env", "-i", "/bin/true")
    assert list(run.notices) == ["cleared_environment"] and not run.complete


@pytest.mark.parametrize(("program", "status"), [("/no/such/program", 127), (os.devnull, 126)])
def test_a_program_that_cannot_start_leaves_no_run(tmp_path, program, status):
    done = execute(KERNSCOPE, "run", "--", program, cwd=tmp_path)
    assert done.returncode == status and program in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_arrives_once(started, send, number):
    launcher = started(COUNT_SIGNALS)
    send(launcher.pid, number)
    out, summary = launcher.communicate(timeout=30)
    assert (out, launcher.returncode) == (f"got [{number.value}]\n", 7)
    assert "Complete: 3 timed" in summary


def test_ctrl_c_at_a_terminal_arrives_once(started):
    master, terminal = pty.openpty()
    name = os.ttyname(terminal)
    launcher = started(COUNT_SIGNALS, stdin=terminal, preexec_fn=lambda: os.open(name, os.O_RDWR))
    os.write(master, b"\x03")
    assert launcher.communicate(timeout=30)[0] == "got [2]\n"


def test_death_by_a_signal_is_passed_on_after_the_summary(started):
    launcher = started("gpu.ticks(3); time.sleep(0.8); print('ready', flush=True); time.sleep(60)")
    launcher.terminate()
    assert "INCOMPLETE: 3 timed" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == -signal.SIGTERM


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_run_opens_while_it_grows_and_after_sigkill(started, tmp_path, send):
    launcher = started("gpu.ticks(3); time.sleep(0.8); print('ready', flush=True); time.sleep(60)")
    assert "still_running" in Run(tmp_path / "run").notices
    send(launcher.pid, signal.SIGKILL)
    launcher.communicate(timeout=30)
    time.sleep(0.2)
    run = Run(tmp_path / "run")
    assert run.calls == {"tick": 3} and list(run.notices) == ["ended_abruptly"]


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(0.3, "Complete: 5 timed"), (60, "Still running")]
)
def test_a_grandchild_is_waited_for_but_not_for_long(scripted, profile, tmp_path, seconds, verdict):
    ready = tmp_path / "ready"
    os.mkfifo(ready)
    script = f"""
        gpu.ticks(2); print(os.getpid(), file=open("{ready}", "w"), flush=True)
        time.sleep({seconds}); gpu.ticks(3)
        """
    command, env = scripted(script)
    run = profile(
        "sh", "-c", f'"$@" >/dev/null 2>&1 & cat {ready}', "sh", *command, env=env, timeout=30
    )
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(run.stdout), signal.SIGKILL)
    assert verdict in run.summary


def test_changing_directory_and_closing_descriptors_lose_nothing(scripted, tmp_path):
    command, env = scripted(f"""
        gpu.ticks(1); time.sleep(0.3)
        os.chdir("/"); os.closerange(3, 1000)
        with open("{tmp_path}/mine", "w"):
            gpu.ticks(1); time.sleep(0.3)
        """)
    for name in ("kernscope-1", "kernscope-2"):
        done = execute(KERNSCOPE, "run", "--", *command, env=env, cwd=tmp_path)
        assert f"kernscope report {name}" in done.stderr
        Run(tmp_path / name).assert_exactly({"tick": 2})
    assert (tmp_path / "mine").read_bytes() == b""


def test_a_run_is_private_and_holds_no_environment(cuda):
    run = cuda("gpu.ticks(1)", env={"SECRET": "hunter2"})
    for path in [run.directory, *run.directory.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


def test_an_earlier_run_is_neither_lost_nor_mixed_in(scripted, tmp_path):
    command, env = scripted("gpu.ticks(1)")
    directory = tmp_path / "run"

    def again(*options):
        done = execute(KERNSCOPE, "run", "-o", directory, *options, "--", *command, env=env)
        return done.returncode, Run(directory).calls["tick"]

    assert again() == (0, 1)
    (directory / "notes.txt").write_text("mine")
    assert [again(), again("--append"), again("--overwrite")] == [(125, 1), (0, 2), (0, 1)]
    assert (directory / "notes.txt").read_text() == "mine"


def test_ranks_share_a_directory(scripted, tmp_path):
    command, env = scripted("gpu.ticks(10)")
    launch = [KERNSCOPE, "run", "-q", "-o", tmp_path / "run", "--", *command]
    ranks = [
        subprocess.Popen(launch, env={**os.environ, **env, "PMI_RANK": str(n)}) for n in range(6)
    ]
    assert [rank.wait() for rank in ranks] == [0] * 6
    run = Run(tmp_path / "run")
    run.assert_exactly({"tick": 60})
    assert sorted(process["rank"] for process in run.json["processes"]) == list(range(6))
    for rank, flags in [(0, []), (0, ["--overwrite"]), (1, ["--overwrite"])]:
        again = execute(*launch[:2], *flags, *launch[2:], env={"PMI_RANK": rank, "PMI_SIZE": 6})
        assert again.returncode == 125 and "remove it before the job" in again.stderr
    Run(tmp_path / "run").assert_exactly({"tick": 60})


def test_a_folder_of_runs_is_not_taken_for_a_run(tmp_path):
    record = lambda folder: execute(KERNSCOPE, "run", "-o", folder, "--", "true")  # noqa: E731
    record(tmp_path / "inner")
    assert f'such as "{tmp_path}/inner"' in execute(KERNSCOPE, "report", tmp_path).stderr
    record(tmp_path)
    done = execute(KERNSCOPE, "diff", tmp_path, tmp_path)
    assert done.returncode == 1 and "also holds runs" in done.stderr
    assert "is a file" in execute(KERNSCOPE, "report", __file__).stderr


def test_an_inner_launcher_takes_the_records(scripted, profile, tmp_path):
    command, env = scripted("gpu.ticks(4)")
    assert profile(KERNSCOPE, "run", "-o", tmp_path / "inner", "--", *command, env=env).calls == {}
    Run(tmp_path / "inner").assert_exactly({"tick": 4})


def test_a_bad_output_path_is_refused_before_the_program_starts(tmp_path):
    (tmp_path / "file").touch()
    done = execute(KERNSCOPE, "run", "-o", tmp_path / "file/run", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and "Not a directory" in done.stderr


def test_a_folder_that_takes_no_run_sends_it_to_the_temporary_one(tmp_path):
    done = execute(KERNSCOPE, "run", "--", "echo", "ran", cwd="/proc", env={"TMPDIR": tmp_path})
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert Run(tmp_path / "kernscope-1").json["command"] == ["echo", "ran"]


def test_with_no_room_anywhere_the_program_still_runs(tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    for env in ({}, {"XDG_CACHE_HOME": tmp_path / "cache"}):
        done = execute(
            KERNSCOPE, "run", "--", "echo", "ran", cwd=tmp_path, env=env, preexec_fn=no_room
        )
        assert (done.returncode, done.stdout) == (0, "ran\n")
        assert "nothing is recorded" in done.stderr


def test_work_that_cannot_be_written_is_counted(cuda):
    run = cuda("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        gpu.ticks(10); time.sleep(0.5); gpu.ticks(200_000); time.sleep(0.5); gpu.ticks(10)
        """)
    assert run.calls["tick"] >= 20 and run.calls["tick"] + run.losses()["dropped"] == 200_020
    assert "File too large" in run.notices["write_failed"]


def test_a_stalled_disk_drops_and_counts_but_does_not_stall_the_program(cuda, compiled, tmp_path):
    stall = tmp_path / "stall"
    run = cuda(
        f"open('{stall}', 'w'); gpu.ticks(1_000_000); os.remove('{stall}')",
        env={"LD_PRELOAD": compiled("slow_disk.c", "-shared", "-fPIC"), "STALL_WHILE": stall},
    )
    assert run.calls["tick"] + run.losses()["dropped"] == 1_000_000
    assert "too slow" in run.notices["write_failed"]


def test_a_cache_path_that_cannot_be_preloaded_is_avoided(cuda, tmp_path):
    (tmp_path / "tmp").mkdir()
    run = cuda(
        "gpu.ticks(1)", env={"XDG_CACHE_HOME": tmp_path / "a b:c", "TMPDIR": tmp_path / "tmp"}
    )
    run.assert_exactly({"tick": 1})
    assert "cannot be preloaded" not in run.summary


def test_a_program_under_valgrind(scripted, profile):
    command, environment = scripted('gpu.kernel("k", 0, 100)')
    profile("valgrind", "-q", "--tool=none", *command, env=environment).assert_exactly({"k": 1})
