"""The CUDA backend, against the stand-in CUPTI: its records, and the faults that a GPU cannot be
made to show."""

import os
import re
import shutil
import signal
import sys

import pytest
from harness import MIB, build, execute


@pytest.mark.parametrize("release", ["12.0", "12.9", "13.0", "13.5"])
def test_each_release_gives_the_same_records(cuda, release):
    run = cuda(
        """
        gpu.call("cuLaunchKernel", 0, 5 * US, launch=41)
        at = gpu.now() + MS
        gpu.kernel("_Z4tickPi", at, at + 700, launch=41, graph=3, node=3 << 32 | 9, blocks=5)
        gpu.copy(gpu.HOST_TO_DEVICE, 4096, at + 1000, at + 3000, pageable=True)
        gpu.send("peer_copy", 512, gpu.origin + at + 4000, gpu.origin + at + 5000)
        gpu.memory(gpu.ALLOCATION, 0x1000, 8192, 0)
        gpu.call("cuCtxGetCurrent")
        print(os.getpid())
        """,
        release=release,
    )
    run.assert_exactly({"tick": 1})
    assert run.json["kernels"][0]["shape"] == {
        "grid": [5, 2, 3],
        "grid_unit": "blocks",
        "block": [64, 1, 1],
        "registers": 32,
        "static_shared_bytes": 128,
        "dynamic_shared_bytes": 256,
        "local_bytes_per_thread": 16,
    }
    assert run.transfers == {"host_to_device": (1, 4096), "peer_to_peer": (1, 512)}
    assert run.json["transfers"][0]["pageable"]
    assert run.json["transfers"][0]["bytes_per_second"] == 4096 / 2e-6
    assert run.json["devices"][0]["peak_memory_bytes"] == 8192
    assert [call["name"] for call in run.json["host_calls"]] == ["cuLaunchKernel"]
    first = run.trace()[0]
    assert (first["duration_ns"], first["stream"], first["graph"]) == (700, 7, 3)
    assert (first["node"], first["thread"]) == (3 << 32 | 9, int(run.stdout))
    assert 0 < first["launch_ns"] < first["start_ns"]


def test_bad_timestamps_are_untimed_and_change_no_statistic(cuda):
    run = cuda("""
        for start in (5000, 1000, 9000, 3000, 7000):
            gpu.kernel("k", start, start + start // 10)
        hour = 3600_000 * MS
        gpu.kernel("k", -gpu.origin, -gpu.origin)
        gpu.kernel("k", -gpu.origin, 50)
        gpu.kernel("k", 900, 800)
        gpu.kernel("k", 900, 900)
        gpu.kernel("k", 900, hour)
        gpu.kernel("only_untimed", hour, hour + 10)
        time.sleep(0.5)
        """)
    timed, untimed = run.json["kernels"]
    figures = [
        timed[key] for key in ("calls", "untimed", "total_ns", "min_ns", "median_ns", "max_ns")
    ]
    assert figures == [5, 5, 2500, 100, 500, 900]
    assert (untimed["calls"], untimed["untimed"], untimed["median_ns"]) == (0, 1, None)
    assert run.losses() == {"untimed": 6} and not run.complete
    assert run.json["devices"][0]["span_ns"] == 8900


def test_a_running_kernel_is_unfinished_and_its_buffer_is_not_lost(cuda):
    run = cuda("gpu.ticks(10); gpu.running_kernel('long'); time.sleep(0.5); gpu.ticks(5)")
    assert run.calls == {"tick": 15, "long": 0}
    assert run.losses() == {"unfinished": 1}


def test_dropped_records_are_counted(cuda):
    run = cuda("gpu.ticks(3); gpu.send('drop', 40)")
    assert run.losses() == {"dropped": 40} and not run.complete


def test_a_burst_is_not_dropped(cuda):
    cuda("gpu.ticks(2_000_000)").assert_exactly({"tick": 2_000_000})


@pytest.mark.parametrize(("kind", "ticks"), [(9999, 2), (0, 1)])
def test_unknown_records_are_reported_with_versions(cuda, kind, ticks):
    run = cuda(f"gpu.ticks(1); gpu.send('record_of_kind', {kind}); gpu.ticks(1)")
    assert run.calls == {"tick": ticks} and not run.complete
    assert re.search(r"CUPTI 13\.0 .* CUDA 13\.0 driver", run.notices["unknown_records"])


@pytest.mark.parametrize(
    "call",
    [
        "cuptiSubscribe",
        "cuptiEnableCallback",
        "cuptiSetThreadIdType",
        "cuptiActivitySetAttribute",
        "cuptiActivityRegisterTimestampCallback",
        "cuptiActivityRegisterCallbacks",
        "cuptiActivityEnable",
        "cuptiActivityFlushAll",
    ],
)
def test_a_failing_call_is_named_and_the_program_goes_on(cuda, call):
    run = cuda(
        "gpu.ticks(1); print('done')", env={"STANDIN_FAIL": f"{call}=15", "STANDIN_DRIVER": 12040}
    )
    assert run.stdout == "done\n" and not run.complete
    assert re.search(
        rf"{call} failed.*CUPTI 13\.0.*CUDA 12\.4 driver", run.notices["vendor_library_failed"]
    )


@pytest.mark.parametrize(
    ("script", "env", "expected"),
    [
        ("", {"STANDIN_VERSION": 140000}, "found CUPTI 14.0"),
        ("", {"STANDIN_VERSION": 17}, "found CUPTI 11 or older"),
        ("", {"STANDIN_VERSION": 22, "STANDIN_COMPUTE_MAJOR": 10}, "too old for the Stand-in"),
        ("gpu.call('cuLaunchKernel')", {}, "recorded none"),
        ("gpu.send('fatal_error'); time.sleep(0.3)", {}, "no such chip"),
        ("", {"KERNSCOPE_CUPTI": "/nowhere/libcupti.so"}, "/nowhere/libcupti.so: cannot open"),
    ],
)
def test_an_unfit_cupti_never_gives_a_silently_empty_profile(cuda, script, env, expected):
    run = cuda(script, env=env)
    assert expected in run.notices["vendor_library_failed"]
    assert not run.complete and "launched_nothing" not in run.notices


def test_real_cupti_loads_and_its_refusal_is_reported(cuda):
    for release in os.environ["KERNSCOPE_TEST_CUDA"].split(":"):
        major = release[-4:-2]
        script = "ctypes.CDLL('libcuda.so.1').cuInit(0)"
        run = cuda(
            script, start=False, env={"KERNSCOPE_CUPTI": f"{release}/lib/libcupti.so.{major}"}
        )
        assert re.search(
            rf"cupti\w+ failed with .*libcupti.so.{major}.* driver",
            run.notices["vendor_library_failed"],
        )


def test_migration_records_stay_on_at_the_exit_since_switching_them_off_takes_seconds(cuda):
    cuda("gpu.ticks(1)", env={"STANDIN_NO_SLOW_CALLS": 1}).assert_exactly({"tick": 1})


def test_missing_migrations_matter_only_to_programs_with_managed_memory(cuda):
    env = {"STANDIN_FAIL": "cuptiActivityConfigureUnifiedMemoryCounter=28"}
    assert not cuda("gpu.ticks(1)", env=env).notices
    assert "unavailable" in cuda("gpu.ticks(1); gpu.call('cuMemAllocManaged')", env=env).notices


@pytest.mark.parametrize("context", [False, True])
def test_launching_nothing_is_told_apart(cuda, context):
    script = f"gpu.start(context={context}); print(len(os.listdir('/proc/self/task')))"
    run = cuda(script, start=False)
    assert list(run.notices) == ["launched_nothing"] and run.complete
    assert int(run.stdout) == (3 if context else 1)


def test_an_environments_own_cupti_wins_over_the_toolkits(scripted, profile, standin, tmp_path):
    assert execute(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env").returncode == 0
    wheel = next(tmp_path.glob("env/lib/python3*/site-packages")) / "nvidia/cu13/lib"
    shutil.copytree(standin()[1], wheel)
    (_, script), env = scripted("gpu.ticks(1)")
    run = profile(tmp_path / "env/bin/python", script, env=env)
    assert str(wheel) in run.json["processes"][0]["recorded_through"][0]


def test_a_mapped_cupti_is_reused(cuda, standin):
    mapped = standin("12.9")[1] / "libcupti.so.12"
    run = cuda(f"ctypes.CDLL('{mapped}'); gpu.start(); gpu.ticks(1)", start=False)
    assert str(mapped) in run.json["processes"][0]["recorded_through"][0]


@pytest.fixture
def rival(standin, tmp_path):
    """A library of this name, with another profiler's ways of reaching for CUPTI."""

    def library(name):
        source = tmp_path / "rival.c"
        source.write_text("""
            #include <dlfcn.h>
            int cuptiSubscribe(void*, void*, void*);
            int subscribe(void) { void* handle; return cuptiSubscribe(&handle, subscribe, 0); }
            int open_own_copy(void) {
              void *handle, *own = dlopen("/nowhere/libcupti.so", RTLD_LAZY);
              int (*subscribe)(void*, void*, void*) = dlsym(own, "cuptiSubscribe");
              return subscribe(&handle, subscribe, 0);
            }""")
        return build(
            tmp_path / name, "cc", "-shared", "-fPIC", source, standin()[1] / "libcupti.so.13"
        )

    return library


def test_torchs_profiler_is_refused_and_the_report_says_so(cuda, rival):
    run = cuda(
        f"gpu.ticks(2); print(ctypes.CDLL('{rival('libtorch_cpu.so')}').subscribe()); gpu.ticks(3)"
    )
    run.assert_exactly({"tick": 5})
    assert (
        run.stdout == "39\n" and "torch.profiler got none" in run.notices["other_profiler_refused"]
    )


@pytest.mark.parametrize(
    ("library", "way", "owner"),
    [("libproton.so", "open_own_copy", "Proton"), ("libmine.so", "subscribe", "libmine.so")],
)
def test_other_profilers_are_handed_cupti(cuda, rival, library, way, owner):
    run = cuda(f"gpu.ticks(2); print(ctypes.CDLL('{rival(library)}').{way}()); gpu.ticks(3)")
    assert run.stdout == "0\n" and run.calls == {"tick": 2} and not run.complete
    assert f"{owner} got the rest" in run.notices["other_profiler_got_records"]


def test_a_profiler_that_came_first_keeps_cupti(cuda, rival):
    run = cuda(f"print(ctypes.CDLL('{rival('libmine.so')}').subscribe()); gpu.start()", start=False)
    assert run.stdout == "0\n" and "libmine.so got all" in run.notices["other_profiler_got_records"]


def test_buffers_taken_behind_our_back_are_noticed(cuda):
    run = cuda("""
        gpu.ticks(2); gpu.running_kernel("k")
        ignore = ctypes.CDLL(None).getpid
        gpu.cupti.cuptiActivityRegisterCallbacks(ignore, ignore)
        """)
    assert "other_profiler_got_records" in run.notices and not run.complete


@pytest.mark.parametrize(
    "ending", ["raise KeyboardInterrupt", "import signal; signal.raise_signal(signal.SIGINT)"]
)
def test_a_program_that_ends_itself_after_ctrl_c_loses_nothing(cuda, ending):
    handler = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"
    cuda(f"gpu.ticks(5); {handler}; {ending}", status=-2).assert_exactly({"tick": 5})


def test_a_tool_that_replaces_our_injection_is_named(scripted, profile, compiled):
    command, env = scripted("gpu.ticks(1)")
    theirs = f"CUDA_INJECTION64_PATH={compiled('bystander.c', '-shared', '-fPIC')}"
    run = profile("env", theirs, *command, env=env)
    assert "injected" in run.stdout and list(run.notices) == ["other_profiler_got_records"]


def test_the_users_own_injection_still_runs(cuda, compiled):
    library = compiled("bystander.c", "-shared", "-fPIC")
    run = cuda("gpu.ticks(1)", env={"CUDA_INJECTION64_PATH": library})
    run.assert_exactly({"tick": 1})
    assert "injected" in run.stdout


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_are_each_counted_once(cuda, method):
    run = cuda(
        f"""
        import multiprocessing
        def work():
            gpu.start()
            gpu.ticks(100)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            workers = [context.Process(target=work) for _ in range(3)]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
        """,
        start=False,
    )
    run.assert_exactly({"tick": 300})
    assert len(run.json["processes"]) == 3 and len(run.json["devices"]) == 1


def test_idle_forks_beside_a_launching_thread(cuda):
    run = cuda("""
        import subprocess, threading
        thread = threading.Thread(target=lambda: [gpu.ticks(1000) for _ in range(300)])
        thread.start()
        for way in [os._exit, sys.exit] * 20:
            os.wait() if os.fork() else way(0)
            subprocess.run(["true"])
        thread.join()
        """)
    run.assert_exactly({"tick": 300_000})


@pytest.mark.parametrize(
    "ending",
    [
        "os._exit(0)",
        "ctypes.CDLL(None).quick_exit(0)",
        "os.execvp('true', ['true'])",
        "ctypes.CDLL(None).execlp(b'sh', b'sh', b'-c', b'exit $(($# - 6))', *[b'x'] * 7, None)",
    ],
)
def test_endings_without_exit_handlers_lose_nothing(cuda, ending):
    cuda(f"gpu.ticks(7); {ending}; sys.exit(9)").assert_exactly({"tick": 7})


def test_recording_goes_on_after_a_failed_exec(cuda):
    run = cuda("gpu.ticks(7); ctypes.CDLL(None).execl(b'/nowhere', b'x', None); gpu.ticks(2)")
    run.assert_exactly({"tick": 9})


@pytest.mark.parametrize("killer", [signal.SIGKILL, signal.SIGABRT])
def test_a_killed_program_says_until_when_it_is_good(cuda, killer):
    script = f"gpu.ticks(7); time.sleep(1); os.kill(os.getpid(), {killer.value})"
    run = cuda(script, status=-killer)
    assert run.calls == {"tick": 7} and not run.complete
    good_until = float(re.search(r"good until ([\d.]+) s", run.notices["ended_abruptly"])[1])
    assert run.trace()[-1]["start_ns"] < good_until * 1e9 < run.json["exit"]["time"]


def test_virtual_memory_lives_until_it_is_released_and_unmapped(cuda):
    run = cuda(f"""
        on_device = (ctypes.c_uint32 * 8)(1, 0, 1, 0)
        def create_and_map(address, size):
            handle = ctypes.c_uint64(77)
            places = [ctypes.addressof(handle), size, ctypes.addressof(on_device)]
            gpu.call("cuMemCreate", parameters=places)
            gpu.call("cuMemMap", parameters=[address, size, 0, 77])
            gpu.call("cuMemRelease", parameters=[77])
        gpu.ticks(1)
        create_and_map(0, {2 * MIB})
        create_and_map({2 * MIB}, {4 * MIB})
        gpu.call("cuMemUnmap", parameters=[0, {6 * MIB}])
        create_and_map(0, {5 * MIB})
        """)
    assert run.json["devices"][0]["peak_memory_bytes"] == 6 * MIB


def test_a_destroyed_context_takes_its_memory_along(cuda):
    run = cuda("""
        gpu.ticks(1)
        gpu.memory(gpu.ALLOCATION, 1, 300, gpu.now())
        gpu.send("resource", gpu.CONTEXT_DESTROYED, 1)
        gpu.memory(gpu.ALLOCATION, 2, 200, gpu.now())
        """)
    assert run.json["devices"][0]["peak_memory_bytes"] == 300


def test_devices_are_matched_by_uuid(scripted, profile):
    (python, script), env = scripted("gpu.kernel('k', 0, 10, device=int(sys.argv[1]))")
    run = profile(
        "sh", "-c", f"{python} {script} 0; STANDIN_REVERSED=1 {python} {script} 1", env=env
    )
    assert [(d["name"], d["kernels"]) for d in run.json["devices"]] == [("Stand-in 0", 2)]
