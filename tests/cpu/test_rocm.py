"""AMD's GPUs. The code objects and LLVM's tools are real, and the runtime and the SDK stand-ins."""

import ctypes.util
import json
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from harness import BUNDLE, KERNSCOPE, MIB, ROOT, Run, build, execute
from pytest import approx

STANDIN = Path(__file__).parent / "standin/rocm"
SOURCE = ROOT / "tests/programs/waits.hip"
COMPILER = "clang-19 -x hip --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -O2"
CHAIN = "_Z5chainILi9EEvPf"
US = 1000


def compile_code(output, *flags, chip="gfx90a"):
    return build(output, *COMPILER.split(), f"--offload-arch={chip}", *flags, SOURCE)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder like ROCm's own."""
    folder = tmp_path_factory.mktemp("rocm") / "lib"
    folder.mkdir()
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{os.environ['KERNSCOPE_TEST_ROCM']}"]
    build(folder / "librocprofiler-sdk.so.1", "c++", *flags, STANDIN / "sdk.cpp")
    build(folder / "libamdhip64.so.7", "c++", *flags, STANDIN / "hip.cpp")
    for name in ("libhiprtc.so.7", "libhsa-runtime64.so.1"):
        (folder / name).symlink_to("libamdhip64.so.7")
    compile_code(folder / "code", "-g")
    return folder


@pytest.fixture
def environment(installed, tmp_path):
    return {
        "LD_LIBRARY_PATH": installed,
        "PYTHONPATH": f"{STANDIN}:{BUNDLE}",
        "STANDIN_ACTIVITY": tmp_path / "activity",
        "STANDIN_COMPILER": f"{COMPILER} --offload-arch=gfx90a",
        "OCL_ICD_VENDORS": tmp_path / "none",
    }


def program(script, installed, first=""):
    """`first` runs before any code is loaded."""
    prelude = f"import os, time\nfrom hip import *\n{textwrap.dedent(first)}\n"
    prelude += f"code = load({str(installed / 'code')!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(script)]


@pytest.fixture
def hip(profile_with, installed, environment):
    def run(script, *flags, status=0, first="", **env):
        command = program(script, installed, first)
        return profile_with(flags, *command, status=status, env=environment | env)

    return run


def source(run, *options, **env):
    done = execute(KERNSCOPE, "source", run.directory, *options, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--format=json" in options else done.stdout


def instructions(code, function):
    """Each one's address and text, by LLVM."""
    listing = execute("llvm-objdump-19", f"--disassemble-symbols={function}", code).stdout
    return [(int(at, 16), text) for text, at in re.findall(r"\t(.*?) *// (\w+):", listing)]


def offset_of(code, function, opcode):
    listed = instructions(code, function)
    return next(at for at, text in listed if opcode in text) - listed[0][0]


def line_of(mark):
    return 1 + next(n for n, it in enumerate(SOURCE.read_text().splitlines()) if f"// {mark}" in it)


def test_kernels_copies_memory_and_launches(hip):
    run = hip(f"""
        runtime.hipFree(allocate(8 << 20))
        assert not allocate(1 << 40)
        small, host = allocate(2 << 20), bytes(1 << 20)
        runtime.hipMemcpyHtoD(small, host, c_long(1 << 20))
        for _ in range(20):
            launch(code, "latency", 100)
        wait()
        runtime.hipMemcpyDtoH(host, small, c_long(4096))
        runtime.hipSetDevice(1)
        launch(code, {CHAIN!r}, 30)
    """)
    run.assert_exactly({"latency": 20, "chain<9>": 1})
    assert run.kernels["latency"]["total_ns"] == 2000 * US and not run.notices
    assert run.transfers == {"host_to_device": (1, MIB), "device_to_host": (1, 4096)}
    assert [it["name"] for it in run.json["devices"]] == ["Stand-in Instinct"] * 2
    assert "Peak memory 8.00 MiB" in run.summary
    shape = run.report("-g", "shape")["kernels"][0]["shape"]
    assert (shape["grid"][0], shape["block"][0], shape["registers"]) == (25600, 64, 32)
    assert (shape["static_shared_bytes"], shape["dynamic_shared_bytes"]) == (128, 256)
    assert {it["thread"] for it in run.trace()} == {run.json["processes"][0]["pid"]}


@pytest.mark.parametrize(
    ("target", "accumulators", "registers"), [(90008, 24, 24), (90500, 8, 32), (90500, 0, None)]
)
def test_what_the_sdk_says_of_a_chip_is_put_right(hip, target, accumulators, registers):
    chip = dict(STANDIN_TARGET=target, STANDIN_ACCUMULATORS=accumulators, STANDIN_PRODUCT="unknown")
    run = hip("launch(code, 'latency')", **chip)
    assert run.report("-g", "shape")["kernels"][0]["shape"].get("registers") == registers
    assert run.json["devices"][0]["name"] == "gfx90a"


def test_the_sdks_buffers_stay_small_and_lose_nothing(hip):
    first = """
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        before, _, after = resident(), sdk(), resident()
    """
    script = "print(after - before)\nfor _ in range(2000): launch(code, 'latency', 1)"
    run = hip(script, "--hotspots", first=first)
    run.assert_exactly({"latency": 2000})
    assert int(run.stdout) < 64 * MIB


@pytest.mark.parametrize("flags", [[], ["--hotspots"]])
def test_a_child_that_is_forked_after_the_tool_has_started_is_traced(hip, flags):
    first = """
        sdk()
        if os.fork():
            raise SystemExit(os.wait()[1])
        roctx(PUSH, "worker")
    """
    run = hip("launch(code, 'latency', 100), roctx(POP)", *flags, first=first)
    run.assert_exactly({"latency": 1})
    assert run.tree_of("self_device_ns") == {"worker": 100 * US}
    assert ("spawn" in run.summary) == bool(flags)


def test_the_sdk_is_left_alone_by_an_exit_handler_that_follows_its_own(hip):
    first = """
        late = ctypes.CDLL(os.environ["KERNSCOPE_AGENT"]).kokkosp_profile_event
        libc = ctypes.CDLL(None)
        libc.strdup.restype = c_void_p
        libc.__cxa_atexit(late, c_void_p(libc.strdup(b"late")), None)
        sdk()
        raise SystemExit
    """
    assert "vendor_library_failed" not in hip("", first=first).notices


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_a_program_may_load_a_copy_of_the_sdk_of_its_own(hip, installed, tmp_path, scope):
    own = shutil.copy(installed / "librocprofiler-sdk.so.1", tmp_path)
    run = hip("launch(code, 'latency')", first=f"ctypes.CDLL({own!r}, ctypes.{scope})")
    run.assert_exactly({"latency": 1})


def test_roctx_ranges_own_the_device_time(hip):
    run = hip("""
        roctx(MARK, "solver", is_name=True)
        request = roctx(START, "request")
        for _ in range(3):
            roctx(PUSH, "step"), launch(code, "latency", 100), roctx(MARK, "sent"), roctx(POP)
        roctx(STOP, request)
        launch(code, "latency", 7)
    """)
    assert run.tree_of("self_device_ns") == {
        "solver": 7 * US,
        "solver/request": 0,
        "solver/request/step": 300 * US,
        "solver/request/step/sent": 0,
    }


@pytest.mark.parametrize(
    ("ending", "env", "calls", "unfinished"),
    [
        ("pass", {}, 2, 0),
        ("roctx(MARK, 'so that an exit handler of ours comes first')", {}, 2, 0),
        ("pass", {"STANDIN_NO_WAIT": 1}, 1, 1),
        ("os._exit(0)", {}, 1, 1),
        ("os.fork() or os._exit(0); os.wait()", {}, 2, 0),
    ],
)
def test_however_it_ends_each_kernel_is_counted_once(hip, ending, env, calls, unfinished):
    script = "launch(code, 'latency'); time.sleep(0.05); launch(code, 'latency', 900_000)"
    run = hip(f"{script}; {ending}", **env)
    assert (run.calls["latency"], run.losses().get("unfinished", 0)) == (calls, unfinished)
    assert run.complete == (not unfinished)


@pytest.mark.parametrize(
    "call",
    [
        "query_available_agents",
        "iterate_buffer_tracing_kind_operations",
        "query_buffer_tracing_kind_operation_name",
        "create_context",
        "create_buffer",
        "configure_callback_tracing_service",
        "configure_buffer_tracing_service",
        "start_context",
        "flush_buffer",
    ],
)
def test_a_failing_call_is_named_and_the_program_goes_on(hip, call):
    run = hip("launch(code, 'latency'); wait(); print('ran')", STANDIN_FAIL=f"{call}=1")
    assert run.stdout == "ran\n" and not run.complete
    assert f"rocprofiler_{call} failed" in run.notices["vendor_library_failed"]


def test_an_sdk_of_another_version_is_left_alone(hip):
    run = hip("launch(code, 'latency')", STANDIN_VERSION=600)
    assert "found 0.6" in run.notices["vendor_library_failed"]


@pytest.mark.parametrize("sdk", [None, "not a library"])
def test_a_missing_or_broken_sdk_does_not_end_the_program(hip, installed, tmp_path, sdk):
    shutil.copy(installed / "libamdhip64.so.7", tmp_path)
    if sdk:
        (tmp_path / "librocprofiler-sdk.so.1").write_text(sdk)
    # Kokkos makes the agent's names visible to all.
    script = """
        ctypes.CDLL(os.environ["KERNSCOPE_AGENT"], ctypes.RTLD_GLOBAL)
        assert not hasattr(ctypes.CDLL(None), "rocprofiler_configure")
        launch(code, "latency")
    """
    run = hip(script, LD_LIBRARY_PATH=tmp_path)
    assert "rocprofiler-sdk" in run.notices["never_loaded"]
    assert ("cannot be loaded" in run.summary) == bool(sdk)


def test_a_tool_of_the_users_is_still_loaded(hip, tmp_path):
    (tmp_path / "tool.c").write_text('void* rocprofiler_configure() { return puts("theirs"), 0; }')
    tool = build(tmp_path / "tool.so", "cc", "-shared", "-include", "stdio.h", tmp_path / "tool.c")
    run = hip("launch(code, 'latency')", ROCP_TOOL_LIBRARIES=tool)
    assert (run.stdout, run.calls) == ("theirs\n", {"latency": 1})


MIXED = f"""
    for turn in range(150):
        launch(code, "latency", 1500 + turn % 7 * 100, (1, 0.1, 0, 0.5, 500, 300))
        launch(code, {CHAIN!r}, 900, (0.9, 0.8, 0.7, 0.25, 0, 0))
    wait()
"""


@pytest.mark.parametrize("env", [{}, {"STANDIN_UNPRIVILEGED": 1}, {"STANDIN_HELD_UP": 3}])
def test_counters_go_to_each_kernel(hip, env):
    run = hip(MIXED, "--counters", **env)
    for kernel, figures in {
        "latency": dict(stall_percent=90, occupancy_percent=50, dram_percent_of_peak=800 / 10.24),
        "chain<9>": dict(active_percent=80, idle_percent=10, tensor_percent=70),
    }.items():
        assert {name: run.counter(kernel, name) for name in figures} == approx(figures, abs=2)
    assert run.kernels["latency"]["verdict"]["kind"] == "memory_bound" and run.complete


def test_a_gpu_that_counts_no_waves_is_not_taken_for_an_idle_one(hip):
    first = 'os.environ["STANDIN_FAIL"] = "configure_device_counting_service=1"'
    run = hip(MIXED, "--counters", first=first, STANDIN_UNPRIVILEGED=1)
    assert run.calls["latency"] == 150 and not run.kernels["latency"].get("counters")
    assert "may go uncounted" in " ".join(run.summary.split())


def test_an_mi300_has_both_reads_and_writes(hip):
    run = hip(MIXED, "--counters", STANDIN_TARGET=90402)
    assert run.counter("latency", "dram_percent_of_peak") == approx(800 / 20.48, abs=2)


def test_counters_that_do_not_fit_are_left_out(hip):
    counters = hip(MIXED, "--counters", STANDIN_FEW_COUNTERS=1).kernels["latency"]["counters"]
    assert "dram_read_bytes" in counters and "dram_write_bytes" not in counters


@pytest.mark.parametrize(
    ("flag", "env", "cause"),
    [
        ("--counters", {"STANDIN_FAIL": "start_context=40"}, "CAP_PERFMON"),
        *(
            ("--counters", {"STANDIN_FAIL": f"{call}=1"}, call)
            for call in [
                "force_configure",
                "configure_device_counting_service",
                "iterate_agent_supported_counters",
                "query_counter_info",
                "create_counter_config",
                "sample_device_counting_service",
                "query_record_counter_id",
            ]
        ),
        ("--counters", {"STANDIN_NO_CONFIG": 1}, "GRBM_COUNT"),
        ("--hotspots", {"STANDIN_FAIL": "query_pc_sampling_agent_configurations=28"}, "driver"),
        ("--counters=exact", {}, "takes an NVIDIA GPU"),
        ("--hotspots", {"STANDIN_METHODS": 0}, "MI200"),
    ],
)
def test_what_the_gpu_refuses_is_said_before_the_start(environment, tmp_path, flag, env, cause):
    done = execute(KERNSCOPE, "run", flag, "--", "echo", "ran", env=environment | env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx1100"])
def test_every_instruction_has_llvms_own_text_lines_and_inlined_calls(hip, tmp_path, chip):
    code = compile_code(tmp_path / "code", "-gline-tables-only", chip=chip)
    run = hip(f"sample_at(0, 3), launch(load({str(code)!r}), 'latency')", "--hotspots")
    (kernel,) = source(run, "-D", "--format=json")["kernels"]
    listed = instructions(code, "latency")[: len(kernel["instructions"])]
    addresses = [hex(at) for at, _ in listed]
    truth = execute("llvm-symbolizer-19", "--output-style=JSON", "-e", code, *addresses).stdout
    for ours, (_, text), theirs in zip(
        kernel["instructions"], listed, json.loads(truth), strict=True
    ):
        assert ours["text"].split()[0] == text.split()[0]
        frames = [(it["FileName"], it["Line"]) for it in theirs["Symbol"] if it["Line"]]
        assert [(it["file"], it["line"]) for it in ours["frames"]] == frames
    assert listed[-1][1] == "s_endpgm"
    assert max(len(it["frames"]) for it in kernel["instructions"]) == 3
    assert re.search(r"s_cbranch\w+ 0x0\w{3}\b", source(run, "-D"))


def test_stochastic_samples_give_lines_reasons_and_their_context(hip, installed, tmp_path):
    code = installed / "code"
    (tmp_path / "bundled").write_bytes(bytes(16) + code.read_bytes() + bytes(16))
    load, multiply = offset_of(code, "latency", "global_load"), offset_of(code, CHAIN, "v_fma")
    script = f"""
        bundled = load({str(tmp_path / "bundled")!r}, from_file=True)
        sample_at({load}, 3), launch(bundled, "latency"), launch(bundled, "latency")
        runtime.hipSetDevice(1)
        sample_at({multiply}, 0), launch(bundled, {CHAIN!r})
        sample_at(1 << 30, 0), launch(bundled, {CHAIN!r})
    """
    run = hip(script, "--hotspots", STANDIN_INVALID=1)
    found = source(run, "-P", "--format=json")
    assert found["samples"] == dict(kept=300, unmapped=0, dropped=4, elsewhere=100)
    hottest = [(it["lines"][0]["line"], it["stalls"]) for it in found["kernels"]]
    assert hottest == [
        (line_of("load"), {"waitcnt": 200}),
        (line_of("multiply"), {"selected": 100}),
    ]
    calls = found["kernels"][0]["lines"][0]["inlined"][0]["calls"]
    assert [(it["line"], it["function"]) for it in calls] == [
        (line_of("first step"), "two_steps"),
        (line_of("loop"), None),
    ]
    single = found["kernels"][1]["single_samples"][7]
    context = dict(dispatch=3, die=5, engine=17, array=1, unit=9, simd=2, wave=7, offset=multiply)
    assert {key: single[key] for key in context} == context
    launched = next(it for it in run.trace() if it["name"] == "chain<9>")
    assert (single["time_ns"], single["device"]) == (launched["start_ns"] + 7, launched["device"])
    assert [path.read_bytes() for path in run.directory.glob("*.kcode")] == [code.read_bytes()]
    assert "return links[at]" in run.summary and "and 150 more" in source(run, "-P")


def test_traps_serve_where_there_is_no_stochastic_sampling_or_no_lines(hip, tmp_path):
    code = compile_code(tmp_path / "code")
    run = hip(f"launch(load({str(code)!r}), 'latency')", "--hotspots", STANDIN_METHODS=1)
    assert "No instructions are shown" in source(run, KERNSCOPE_OBJDUMP="/nowhere")
    text = " ".join(source(run).split())
    assert all(part in text for part in ["not_given", "s_load", "-gline-tables-only"])


def test_a_failure_of_sampling_leaves_the_trace_whole(hip):
    fail = "configure_pc_sampling_service=37"
    run = hip("launch(code, 'latency')", "--hotspots", STANDIN_FAIL=fail)
    assert run.complete and run.calls == {"latency": 1} and "MI200" in run.summary


def test_the_demo_shows_its_hot_lines(environment):
    done = execute(KERNSCOPE, "demo", "--hotspots", "-n", 10_000, env=environment)
    assert "through HIP" in done.stdout, done.stderr
    assert re.search(r"% +15 +if \(values\[index\] > threshold\)", done.stdout), done.stdout


TIMED = """
    import kernscope
    body = lambda: launch(code, "latency", 300)
    measured, timer = kernscope.bench(body, device=1), kernscope.KernelTimer()
    with timer:
        body(), body()
        runtime.hipSetDevice(1), body(), runtime.hipSetDevice(0)
    print(measured.median, timer.read().time, measured.source)
"""


def test_the_harness_and_the_timer_read_records_under_a_run(hip):
    median, total, used = hip(TIMED).stdout.split()
    assert (float(median), float(total), used) == (approx(300e-6), approx(600e-6), "records")


def test_elsewhere_events_time_all_streams(installed, environment):
    done = execute(*program(TIMED, installed), env=environment)
    median, total, used = done.stdout.split()
    assert float(median) > 300e-6 and float(total) > 600e-6 and used == "events"


def test_a_failure_of_ours_is_not_left_for_the_program_to_find(installed, environment):
    script = """
        import kernscope
        try:
            kernscope.bench(lambda: launch(code, "latency"), device=0)
        except Exception as error:
            print(runtime.hipGetLastError(), error)
    """
    done = execute(*program(script, installed), env=environment | {"STANDIN_MEMORY": MIB})
    assert done.stdout.startswith("0 ") and "hipMalloc failed" in done.stdout, done.stderr


def test_devices_and_the_doctor(environment):
    listed = json.loads(execute(KERNSCOPE, "devices", "--format=json", env=environment).stdout)
    facts = [(it["api"], it["index"], it["sm_count"], it["clock_hz"]) for it in listed["devices"]]
    assert facts == [("hip", 0, 100, 2e9), ("hip", 1, 100, 2e9)]
    done = execute(KERNSCOPE, "doctor", "--format=json", env=environment)
    checks = [it for it in json.loads(done.stdout)["checks"] if it["device"] == 1]
    outcomes = {it["name"]: it["outcome"] for it in checks}
    assert outcomes.pop("exact counters") == "skipped"
    assert outcomes == {"tracing": "ok", "counters": "ok", "PC sampling": "ok"}, done.stdout


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD GPU")
def test_the_real_runtime_has_no_device(tmp_path):
    notices = json.loads(execute(KERNSCOPE, "devices", "--format=json").stdout)["notices"]
    assert any("No HIP device: hipGetDeviceCount failed with hipError" in it for it in notices)
    script = (
        f"import ctypes; print(ctypes.CDLL({ctypes.util.find_library('amdhip64')!r}).hipInit(0))"
    )
    alone = execute(sys.executable, "-c", script)
    done = execute(KERNSCOPE, "run", "-o", tmp_path / "run", "--", sys.executable, "-c", script)
    assert done.stdout == alone.stdout != "0\n" and Run(tmp_path / "run").complete
