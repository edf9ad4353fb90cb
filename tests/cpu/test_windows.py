"""Windows, sampling, the cap on disk and the live view, on PoCL and on the stand-in CUDA."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import kernscope
import pyte
import pytest
from harness import BUNDLE, KERNSCOPE, Run, execute
from pytest import approx

START = """
import sys, time, kernscope, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
names = ["a", "b", "c"]
built = cl.Program(context, "".join(f"kernel void {name}() {{}}" for name in names)).build()
kernels = {name: cl.Kernel(built, name) for name in names}
def launch(name, count=1):
    for _ in range(count):
        kernels[name](queue, (1,), None)
    queue.finish()
"""
# It launches what each line asks for, within one range that is open throughout.
SERVER = """
with kernscope.Range("serving"):
    for line in sys.stdin:
        with kernscope.Range(line.split()[0]):
            launch(line.split()[0], int(line.split()[1]))
        print(flush=True)
"""
ENV = {"PYTHONPATH": str(BUNDLE), "POCL_DEVICES": "basic"}


@pytest.fixture
def opencl(profile_with):
    return lambda flags, script: profile_with(flags, sys.executable, "-c", START + script, env=ENV)


@contextmanager
def server(directory, *flags):
    command = [KERNSCOPE, "run", "-o", directory, *flags, "--", sys.executable, "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, START + SERVER], env=os.environ | ENV, **pipes) as process:

        def ask(name, count):
            print(name, count, file=process.stdin, flush=True)
            assert process.stdout.readline() == "\n"

        yield ask
        process.stdin.close()
    assert process.returncode == 0


def command(*words):
    done = execute(KERNSCOPE, *words)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assert_every_command_reads(run):
    """Its sums are not those of its records, so a diff must not pass on them."""
    folder = run.directory
    command("html", folder, "-o", folder / "page.html")
    command("export", folder, "--to=parquet", "-o", folder / "tables")
    summary = kernscope.read(folder).summary.to_polars()
    assert dict(zip(summary["name"], summary["calls"], strict=True)) == run.calls
    done = execute(KERNSCOPE, "diff", folder, folder)
    assert done.returncode == 4 and "only the time of a call" in done.stdout


def test_start_and_stop_any_number_of_times_and_a_report_in_between(tmp_path):
    with server(tmp_path, "--paused") as ask:
        ask("a", 5)
        assert "No window" in Run(tmp_path).notices["windows"]
        for window in range(1, 4):
            assert command("start", tmp_path) == "Recording 1 process.\n"
            ask("b", 10)
            assert command("stop", tmp_path) == "Stopped.\n"
            growing = Run(tmp_path)
            assert growing.calls == {"b": 10 * window} and "still_running" in growing.notices
            ask("c", 7)
    run = Run(tmp_path)
    run.assert_exactly({"b": 30})
    assert run.tree_of("calls") == {"serving": 3, "serving/b": 3}
    assert run.tree()["serving/b"]["device_ns"] == run.kernels["b"]["total_ns"]
    [device], windows = run.json["devices"], run.json["windows"]
    assert windows["count"] == 3 and device["span_ns"] < windows["recorded_ns"]
    assert device["end_ns"] - device["start_ns"] > 2 * device["span_ns"]
    assert device["peak_memory_bytes"] is None
    assert "has ended" in execute(KERNSCOPE, "start", tmp_path).stderr


def test_a_plain_run_can_be_stopped_and_started_for_a_while(tmp_path):
    with server(tmp_path) as ask:
        ask("a", 5)
        command("stop", tmp_path)
        ask("b", 5)
        assert command("start", tmp_path, "--duration=300ms").endswith("Stopped.\n")
        ask("c", 5)
    run = Run(tmp_path)
    run.assert_exactly({"a": 5})
    assert run.json["windows"]["count"] == 2
    with server(tmp_path, "--append") as ask:
        ask("c", 2)
    assert Run(tmp_path).calls == {"a": 5, "c": 2}


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")
def test_only_the_owner_commands_a_run(tmp_path):
    with server(tmp_path) as ask:
        ask("a", 1)
        forged = tmp_path / "forged"
        forged.write_text(json.dumps({"given": time.time_ns(), "until": 0}))
        os.chown(forged, 12345, 12345)
        forged.rename(tmp_path / "command.kwindow")
        time.sleep(0.5)
        ask("a", 1)
    assert Run(tmp_path).calls == {"a": 2}


def test_delay_and_duration(cuda_with):
    script = """
        began = json.loads(os.environ["KERNSCOPE_CAPTURE"])["began"]
        for name, at in [("early", 0), ("wanted", 2.5), ("late", 3.5)]:
            time.sleep(max(0, at - (time.time_ns() - began) / 1e9))
            gpu.kernel(name, gpu.now(), gpu.now() + US)
    """
    run = cuda_with(["--delay=2s", "--duration=1s"], "\n        import json" + script)
    run.assert_exactly({"wanted": 1})
    assert run.json["windows"]["recorded_ns"] == approx(1e9, rel=0.2)


def test_the_profiler_api_counts_only_if_asked_to(cuda_with):
    script = """
        for name in ["cuProfilerStart", "cuProfilerStart", "cuProfilerStop"] * 2:
            gpu.call(name)
            gpu.kernel(name, gpu.now(), gpu.now() + US)
    """
    cuda_with(["--capture-api"], script).assert_exactly({"cuProfilerStart": 4})
    cuda_with([], script).assert_exactly({"cuProfilerStart": 4, "cuProfilerStop": 2})


def test_a_graphs_untraced_launches_leave_its_traced_times_alone(cuda_with):
    script = """
        launches = iter(range(1, 1000))
        for name in ["cuProfilerStart", "cuProfilerStop"] * 10:
            gpu.call(name)
            for graph in (1, 2) * 3:
                gpu.send("replay", graph, time.monotonic_ns(), next(launches))
    """
    run = cuda_with(["--capture-api"], script)
    run.assert_exactly({"node": 60})
    assert (run.kernels["node"]["max_ns"], run.transfers["memset"][0]) == (1000, 60)
    assert all(row["launch_ns"] for row in run.trace())


def test_hot_lines_keep_cupti_on_and_drop_what_is_outside(hopper):
    script = """
        for name in ["cuProfilerStop", "cuProfilerStart", "cuProfilerStop"]:
            gpu.call(name), time.sleep(0.01), launch(10, name), wait(), time.sleep(0.01)
    """
    script = "import gpu\ngpu.cupti = cupti()" + textwrap.dedent(script)
    assert hopper.run(script, "--hotspots", "--capture-api").calls == {"cuProfilerStart": 1}
    assert "takes no windows" in hopper.attempt("", "--counters=exact", "--paused").stderr


def test_a_named_range_nested_in_itself_and_within_another(opencl):
    script = """
with kernscope.Range("epoch"):
    for _ in range(4):
        with kernscope.Range("load"):
            launch("a")
        with kernscope.Range("step"):
            with kernscope.Range("step"):
                launch("b", 2)
            launch("c")
"""
    run = opencl(["--capture-range", "step"], script)
    run.assert_exactly({"b": 8, "c": 4})
    assert run.tree_of("calls") == {"epoch": 4, "epoch/step": 4, "epoch/step/step": 4}
    assert 'No range named "Step"' in opencl(["--capture-range", "Step"], script).notices["windows"]


def test_sampled_totals_hold_the_truth_and_ranges_are_exact(opencl):
    script = """
steps, end = 0, time.monotonic() + 3
while time.monotonic() < end:
    with kernscope.Range("step"):
        launch("a", 3), launch("b")
    steps += 1
print(steps)
"""
    run = opencl(["--sample=10%", "--sample-window=2ms"], script)
    steps, step = int(run.stdout), run.tree()["step"]
    assert run.calls == {"a": approx(3 * steps, rel=0.1), "b": approx(steps, rel=0.1)}
    assert run.kernels["a"]["sampled"]["seen_calls"] < run.calls["a"] / 3
    assert step["calls"] == steps
    assert step["device_ns"] == approx(run.json["kernel_total_ns"], rel=0.02)
    assert "estimates" in run.notices["sampled"] and "±" in run.summary
    row = run.csv("--view=kernels")[0]
    assert float(row["calls_low"]) < int(row["calls"]) < float(row["calls_high"])
    assert_every_command_reads(run)


def test_a_cap_keeps_the_totals_and_the_newest_records(cuda_with):
    script = """
        gpu.kernel("first", 0, 7 * MS)
        gpu.copy(gpu.HOST_TO_DEVICE, 4096, 8 * MS, 9 * MS)
        gpu.kernel("broken", 10, 5)
        for _ in range(100):
            gpu.ticks(20_000)
            time.sleep(0.02)
        gpu.kernel("last", now := gpu.now(), now + MS)
    """
    whole, run = cuda_with([], script), cuda_with(["--max-disk=1M"], script)
    size = lambda run: sum(it.stat().st_size for it in run.directory.iterdir())  # noqa: E731
    assert size(run) <= 1e6 < size(whole) and "were dropped" in run.notices["trimmed"]
    assert run.json["completeness"] == whole.json["completeness"]
    assert run.transfers == whole.transfers
    for name, row in whole.kernels.items():
        kept = ["calls", "untimed", "total_ns", "min_ns", "max_ns", "share"]
        assert [run.kernels[name][it] for it in kept] == [row[it] for it in kept]
    assert (run.kernels["first"]["median_ns"], run.kernels["last"]["median_ns"]) == (None, 10**6)
    assert 0 < run.json["devices"][0]["kernels"] < 2_000_000
    late = run.report("--from=50%")
    assert "first" not in [row["name"] for row in late["kernels"]]
    assert_every_command_reads(run)


def test_a_cap_says_that_it_dropped_ranges_and_leaves_small_workers_alone(profile_with):
    script = """
import os, time, kernscope
for _ in range(200):
    if not os.fork():
        with kernscope.Range("job"):
            os._exit(0)
    os.wait()
with kernscope.Range("serving"):
    for _ in range(50):
        for _ in range(20_000):
            with kernscope.Range("step"):
                pass
        time.sleep(0.02)
"""
    run = profile_with(["--max-disk=1M"], sys.executable, "-c", script, env=ENV)
    assert list(run.notices) == ["trimmed"] and run.tree()["job"]["calls"] == 200
    assert [it["kind"] for it in run.report("--from=90%")["notices"]] == []


def test_a_capped_run_stays_whole_for_whoever_has_it_open(scripted, tmp_path):
    script = """
        import kernscope
        def work():
            for _ in range(100):
                gpu.ticks(20_000)
                time.sleep(0.02)
        work(), time.sleep(1)
        early = kernscope.read(os.environ["KERNSCOPE_DIR"])
        work(), time.sleep(1)
        print(early.report()["kernels"][0]["calls"])
    """
    program, env = scripted(script)
    launcher = [KERNSCOPE, "run", "-q", "-o", tmp_path / "run", "--max-disk=1M", "--"]
    done = execute(*launcher, *program, env=env | {"PYTHONPATH": f"{env['PYTHONPATH']}:{BUNDLE}"})
    assert done.stdout == "2000000\n", done.stderr


def test_a_name_for_each_request_does_not_grow_without_end(opencl):
    script = """
for request in range(1_050_000):
    with kernscope.Range(str(request)):
        pass
with kernscope.profile(queue=queue), kernscope.Range("7"), kernscope.Range("new"):
    launch("a")
"""
    run = opencl(["--paused"], script)
    assert list(run.tree()) == ["7", "7/(other ranges)"] and "irregular_ranges" in run.notices


def test_a_live_run_is_neither_joined_nor_overwritten(tmp_path):
    with server(tmp_path) as ask:
        ask("a", 1)
        for flags in ([], ["--overwrite"]):
            done = execute(KERNSCOPE, "run", "-o", tmp_path, *flags, "--", "true")
            assert done.returncode == 125 and "still recording" in done.stderr
    Run(tmp_path).assert_exactly({"a": 1})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sample=0"], "percentage"),
        (["--sample=5%", "--counters"], "cannot be used with"),
        (["--paused", "--delay=1s"], "cannot be used with"),
        (["--delay=soon"], "give a time"),
        (["--max-disk=5"], "1M or more"),
    ],
)
def test_bad_options(tmp_path, flags, cause):
    done = execute(KERNSCOPE, "run", *flags, "--", "echo", "ran", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_top_follows_a_program_and_switches_it(tmp_path):
    screen, (ours, theirs) = pyte.Screen(100, 20), os.openpty()
    stream = pyte.ByteStream(screen)
    os.set_blocking(ours, False)
    execute("stty", "rows", 20, "columns", 100, stdin=theirs)

    def shows(*texts):
        deadline = time.monotonic() + 20
        while not all(text in "\n".join(screen.display) for text in texts):
            assert time.monotonic() < deadline, "\n".join(screen.display)
            try:
                stream.feed(os.read(ours, 1 << 16))
            except BlockingIOError:
                time.sleep(0.02)

    with server(tmp_path) as ask:
        ask("a", 1000)
        terminal = {"stdin": theirs, "stdout": theirs, "start_new_session": True}
        top = subprocess.Popen([KERNSCOPE, "top", tmp_path, "--last=60s"], **terminal)
        shows("Recording: 1 process", "% busy", "calls/s", "\na ", "100.0%")
        ask("b", 1000)
        shows("\nb ")
        os.write(ours, b"s")
        shows("Not recording")
    shows("Ended")
    os.write(ours, b"q")
    assert top.wait(10) == 0
    orphan = subprocess.Popen([KERNSCOPE, "top", tmp_path], **terminal)
    screen.reset()
    shows("Ended")
    os.close(ours)
    assert orphan.wait(10) in (0, 1)
    assert "needs a terminal" in execute(KERNSCOPE, "top", tmp_path).stderr


def test_profile_any_number_of_times_with_no_launcher(tmp_path):
    script = """
import pytest
profiles = []
with kernscope.Range("before"):
    for count in (1, 2, 3):
        launch("a")
        with kernscope.profile(queue=queue) as p, kernscope.Range("part"):
            kernels["b"](queue, (1,), None), launch("c", count)
            with pytest.raises(kernscope.Error, match="only once"):
                p.report()
            with pytest.raises(kernscope.Error, match="being profiled already"):
                kernscope.profile(queue=queue).__enter__()
        profiles.append(p)
        kernscope.bench(lambda: launch("a"), queue=queue, cache="warm")
for count, p in enumerate(profiles, 1):
    report = p.report()
    assert {it["name"]: it["calls"] for it in report["kernels"]} == {"b": 1, "c": count}, report
    assert report["completeness"]["complete"] and not report["notices"], report["notices"]
    assert [it["name"] for it in report["tree"]] == ["part"] and report["devices"][0]["name"]
with pytest.raises(ZeroDivisionError), kernscope.profile("kept", queue=queue):
    launch("a", 4), 1 / 0
with pytest.raises(ValueError, match="holds a run already"):
    kernscope.profile("kept", queue=queue).__enter__()
print(p.directory, p, sep="\\n")
"""
    done = execute(sys.executable, "-c", START + script, env=ENV, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Complete: 4 timed" in done.stdout and not os.path.exists(done.stdout.split()[0])
    Run(tmp_path / "kept").assert_exactly({"a": 4})


def test_under_a_launcher_a_profile_is_a_window_of_its_run(opencl):
    script = """
for count in (2, 3):
    launch("a")
    with kernscope.profile(queue=queue) as p:
        launch("b", count)
    assert [(it["name"], it["calls"]) for it in p.report()["kernels"]] == [("b", count)]
    assert p.report()["completeness"]["complete"], p
"""
    opencl(["--paused"], script).assert_exactly({"b": 5})
    opencl([], script).assert_exactly({"a": 2, "b": 5})


def test_a_profile_gives_cupti_back(scripted):
    script = """
        import kernscope, live
        live.use()
        for count in (1, 2):
            with kernscope.profile() as p:
                [live.launch(10, "work", graph=count - 1) for _ in range(count)]
            report = p.report()
            assert report["kernels"][0]["total_ns"] == count * 10 * US, report
            assert [it["kind"] for it in report["notices"]] == ["lower_bound"] * (count - 1)
        assert live.subscribe() == 0
    """
    program, env = scripted(script, start=False)
    done = execute(*program, env=env | {"PYTHONPATH": f"{env['PYTHONPATH']}:{BUNDLE}"})
    assert done.returncode == 0, done.stderr
