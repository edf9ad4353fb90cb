"""Ranges of NVTX and our own, and the device time that they own."""

import os
import sys
import textwrap

import pytest
from harness import BUNDLE, KERNSCOPE, ROOT, Run, build, execute

US = 1000
PRELUDE = f"""
import itertools, threading
sys.path.insert(0, {str(BUNDLE)!r})
from kernscope import Range, mark
launches = itertools.count(1)
agent = ctypes.CDLL(os.environ["KERNSCOPE_AGENT"])

def launch(name, length, function="cuLaunchKernel", **options):
    at, number = gpu.now(), next(launches)
    gpu.call(function, at, at + 100, number)
    gpu.kernel(name, at + 5 * MS, at + 5 * MS + length * US, launch=number, **options)

def in_thread(body):
    thread = threading.Thread(target=body)
    thread.start()
    thread.join()

def parallel_for(label, symbol, length):
    agent.kokkosp_begin_parallel_for(label, 2 << 24 | 1, ctypes.byref(ctypes.c_uint64()))
    launch(symbol, length)
    agent.kokkosp_end_parallel_for(0)
"""
LAYERS = """
launch("early", 1)
for _ in range(3):
    with Range("step"):
        with Range("forward"):
            with Range("norm"):
                launch("norm", 10)
            launch("gemm", 100)
        with Range("backward"):
            in_thread(lambda: launch("gradient", 1000))
            with Range("norm"):
                launch("norm", 20)
        mark("done")
"""


@pytest.fixture
def ranged(cuda):
    return lambda script, **options: cuda(PRELUDE + textwrap.dedent(script), **options)


def python(script):
    return [sys.executable, "-c", "from kernscope import *\n" + textwrap.dedent(script)]


@pytest.fixture(autouse=True)
def package(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUNDLE))


def test_work_belongs_to_the_ranges_open_at_its_launch_and_adds_up(ranged):
    run = ranged(LAYERS)
    assert run.tree_of("device_ns") == {
        "step": 3390 * US,
        "step/forward": 330 * US,
        "step/forward/norm": 30 * US,
        "step/backward": 3060 * US,
        "step/backward/norm": 60 * US,
        "step/done": 0,
        "(unattributed)": 1 * US,
    }
    tree = run.tree()
    assert sum(it["self_device_ns"] for it in tree.values()) == sum(
        kernel["total_ns"] for kernel in run.json["kernels"]
    )
    inferred = {path: it["inferred_ns"] for path, it in tree.items() if it["inferred_ns"]}
    assert inferred == {"step/backward": 3000 * US} and "~3.00ms" in run.summary
    assert run.complete and not run.notices


def test_a_replayed_graph_keeps_the_ranges_of_its_capture(ranged):
    run = ranged("""
        def replay(graph, nodes):
            at, number = gpu.now(), next(launches)
            gpu.call("cuGraphLaunch", at, at + 100, number)
            for n, node in enumerate(nodes):
                start = at + n * MS
                gpu.kernel("k", start, start + 10**n * US, launch=number, graph=graph, node=node)

        with Range("main"):
            for node in (11, 12):
                with Range("layer"):
                    gpu.node(1, node)
            with Range("head"), Range("norm"):
                gpu.node(1, 13)
            with Range("instantiate"):
                for node in (1, 2, 3):
                    gpu.node(2, 20 + node, 10 + node)
                    gpu.node(3, 30 + node, 20 + node)
                gpu.node(3, 34, 99)
            for graph, nodes in [(2, [21, 22, 23]), (3, [31, 32, 33, 34])]:
                with Range("step"):
                    replay(graph, nodes)
                time.sleep(0.01)
    """)
    replayed = {
        path: (node["calls"], node["self_device_ns"] // US)
        for path, node in run.tree().items()
        if node["device_ns"]
    }
    assert replayed == {
        "main": (1, 0),
        "main/step": (2, 1000),
        "main/step/layer": (4, 22),
        "main/step/head": (2, 0),
        "main/step/head/norm": (2, 200),
    }


def test_a_librarys_own_ranges_stay_out_of_the_summary(ranged):
    run = ranged("""
        with Range("cub::Sort"):
            launch("sort", 1)
        launch("gemm", 500_000)
    """)
    assert "cub::Sort" not in run.summary and "cub::Sort" in run.text("--view", "tree")


def test_views_of_the_tree(ranged):
    run = ranged(LAYERS)
    upwards = run.tree_of("device_ns", "--bottom-up")
    assert (upwards["norm"], upwards["norm/forward/step"]) == (90 * US, 30 * US)
    [step] = [it for it in run.tree("--depth", "1").values() if it["name"] == "step"]
    assert (step["children"], step["unlisted_children"]) == ([], 3)
    assert step["remainder_ns"] == step["host_ns"] > step["self_host_ns"]
    kept = run.tree("--threshold", "50")
    assert "step/backward" in kept and not {"step/done", "(unattributed)"} & set(kept)
    rows = run.csv("--view", "tree")
    assert [row["name"] for row in rows] == [it["name"] for it in run.tree().values()]
    assert (rows[0]["depth"], rows[0]["calls"], rows[0]["device_ns"]) == ("0", "3", "3390000")


def test_a_window_clips_ranges(profile):
    run = profile(
        *python("""
        import time
        with Range("all"):
            with Range("warm-up"):
                time.sleep(0.01)
            time.sleep(0.6)
        """)
    )
    whole, half = run.tree_of("host_ns"), run.tree_of("host_ns", "--from", "50%")
    assert half == {"all": pytest.approx(whole["all"] / 2, abs=2)}


def test_no_range_is_guessed_when_two_threads_have_one(ranged):
    run = ranged("""
        def second():
            with Range("b"):
                in_thread(lambda: launch("k", 5))
        with Range("a"):
            in_thread(second)
    """)
    assert run.tree_of("device_ns") == {"a": 0, "b": 0, "(unattributed)": 5 * US}


def test_kokkos_kernels_on_a_device_go_by_their_labels(ranged):
    run = ranged("""
        fences = ctypes.c_bool(True)
        agent.kokkosp_request_tool_settings(1, ctypes.byref(fences))
        assert not fences
        parallel_for(b"axpy (fast)", "one", 30)
        parallel_for(b"axpy (fast)", "two", 20)
        parallel_for(b"fill a", "generic", 1)
        parallel_for(b"fill b", "generic", 2)
        parallel_for(b"sometimes", "library", 1)
        launch("library", 1)
    """)
    assert run.calls == {"axpy (fast)": 1, "axpy (fast) #2": 1, "fill b +1": 2, "library": 2}
    assert run.kernels["fill b +1"]["labels"] == ["fill b", "fill a"]
    assert [it["symbol"] for it in run.report("-k", "axpy")["kernels"]] == ["one", "two"]
    node = run.tree()["Kokkos::parallel_for axpy (fast) (Cuda Instance 1)"]
    assert (node["class"], node["device_ns"]) == ("launch", 50 * US)
    assert "* is only the time that the host took to launch" in run.summary


def test_an_inner_fence_is_ignored_and_an_inner_copy_is_noticed(ranged):
    run = ranged("""
        from kernscope import switch_kokkos
        class Space(ctypes.Structure):
            _fields_ = [("name", ctypes.c_char * 64)]
        for name in (b"outer", b"inner"):
            agent.kokkosp_begin_fence(name, 2 << 24, ctypes.byref(ctypes.c_uint64()))
        agent.kokkosp_end_fence(0)
        mark("within")
        agent.kokkosp_end_fence(0)
        for size in map(ctypes.c_uint64, (65, 64)):
            agent.kokkosp_begin_deep_copy(Space(b"Cuda"), b"d", 0, Space(b"Host"), b"h", 0, size)
            switch_kokkos("copy-names")
        agent.kokkosp_end_deep_copy()
        agent.kokkosp_end_deep_copy()
    """)
    fence, copy = "Kokkos::fence outer (Cuda All Instances)", "Kokkos::deep_copy [Host=>Cuda]"
    inner = f"{copy}/Kokkos::deep_copy_small [Host=>Cuda] {{h=>d}}"
    assert set(run.tree()) == {fence, f"{fence}/within", copy, inner}
    assert "within another" in run.notices["irregular_ranges"]


def test_ranges_from_c_and_cpp(profile, tmp_path):
    source = tmp_path / "ranges.cpp"
    source.write_text("""
        #include <kernscope.hpp>
        int main() {
          { kernscope::Range scope("scope"); kernscope_range_push(nullptr); kernscope_range_pop(); }
          kernscope_mark("after");
        }
    """)
    library = [f"-L{BUNDLE}", f"-Wl,-rpath,{BUNDLE}", "-lkernscope_c"]
    flags = ["-std=c++17", f"-I{ROOT}/crates/c/include", *library]
    run = profile(build(tmp_path / "ranges", "c++", source, *flags))
    assert run.tree_of("calls") == {"scope": 1, "scope/": 1, "after": 1}


def test_collectives_are_split_into_overlapped_and_exposed(cuda):
    run = cuda("""
        gpu.kernel("gemm", 0, 30 * US)
        gpu.kernel("ncclDevKernel_AllReduce", 20 * US, 100 * US, stream=8)
        gpu.kernel("ncclDevKernel_Broadcast", 90 * US, 110 * US, stream=9)
        gpu.kernel("gemm", 50 * US, 55 * US)
    """)
    assert run.json["devices"][0]["collectives"] == {
        "overlapped_ns": 15 * US,
        "exposed_ns": 75 * US,
    }
    assert "Collectives ran for 90.0 µs" in run.summary


def test_real_opencl_kernels_fall_in_the_right_ranges(profile):
    run = profile(
        *python("""
        import pyopencl as cl
        context = cl.create_some_context(interactive=False)
        queue = cl.CommandQueue(context)
        program = cl.Program(context, "kernel void a() {} kernel void b() {}").build()
        kernels = {"a": program.a, "b": program.b}
        for name in "ab" * 2000:
            with Range(name):
                kernels[name](queue, (1,), None)
        queue.finish()
        """)
    )
    assert run.calls == {"a": 2000, "b": 2000}
    assert run.tree_of("device_ns") == {name: it["total_ns"] for name, it in run.kernels.items()}


def test_every_kind_of_nvtx_range(profile, compiled):
    program = compiled("nvtx_cases.c", f"-I{os.environ['KERNSCOPE_TEST_NVTX']}", "-pthread", "-ldl")
    run = profile(program)
    assert run.stdout == "0 1 0 0 1 0\n" and not run.notices
    calls = run.tree_of("calls")
    assert sum(count for path, count in calls.items() if "in flight" in path) == 1000
    assert {path: count for path, count in calls.items() if "in flight" not in path} == {
        "step": 1,
        "step/größe": 1,
        "step/größe/solver:sweep": 1,
        "step/größe/solver:sweep/a, b": 1,
        "step/aten::add": 2,
        "step/solver:a, b": 1,
        "request": 1,
        "loader": 1,
        "loader/read": 1,
    }
    assert max(path.count("/") for path in calls) <= 4


def test_ranges_load_nothing_outside_a_run():
    script = """
        @Range("f")
        def f():
            mark("m")
            return "kernscope_agent" in open("/proc/self/maps").read()
        print(f())
    """
    assert execute(*python(script)).stdout == "False\n"


def test_names_stay_text_and_depth_is_bounded(profile):
    run = profile(
        *python(r"""
        with Range("=1+1\x1b[2J\n" + "x" * 5000):
            pass
        for step in range(100_000):
            Range("leak").__enter__()
        """)
    )
    for options in (
        ["--view", "tree"],
        ["--format", "stacked-timer"],
        ["--format", "time-monitor"],
    ):
        assert "\x1b" not in run.text(*options)
    assert max(map(len, run.text("--view", "tree").splitlines())) <= 100
    assert any(row["name"].startswith("'=1+1") for row in run.csv("--view", "tree"))
    assert len(run.tree()) == 61 and "Is a pop missing?" in run.summary


def test_ranks_that_lack_a_range_or_are_missing_are_not_zeros(tmp_path):
    script = """
        import os, time
        rank = int(os.environ["RANK"])
        with Range("all"):
            if rank:
                with Range("some"):
                    time.sleep(0.02 + 0.3 * (rank == 3))
    """
    for rank in (0, 1, 3):
        command = [KERNSCOPE, "run", "-o", tmp_path, "--", *python(script)]
        assert execute(*command, env={"RANK": rank, "WORLD_SIZE": 4}).returncode == 0
    run = Run(tmp_path)
    ranks = run.tree()["all/some"]["ranks"]
    assert (ranks["count"], ranks["host"]["slowest"]["rank"]) == (2, 3)
    assert ranks["host"]["min_ns"] >= 20e6 and "2 of 3" in run.text("--view", "tree")
    assert "3 of 4 ranks. Missing: 2." in run.notices["ranks_missing"]


def test_a_run_without_ranges_says_so(cuda):
    run = cuda('gpu.kernel("k", 0, 100)')
    done = execute(KERNSCOPE, "report", run.directory, "--view", "tree")
    assert done.returncode == 1 and "no ranges" in done.stderr and run.json["tree"] == []


def test_ranges_lost_to_a_stalled_disk_are_reported_and_spoil_no_others(
    profile, compiled, tmp_path
):
    stall = tmp_path / "stall"
    script = f"""
        import os, time
        with Range("first"):
            open("{stall}", "w")
            for _ in range(500_000):
                with Range("storm"):
                    pass
        os.remove("{stall}")
        time.sleep(1)
        with Range("last"):
            pass
    """
    env = {"LD_PRELOAD": compiled("slow_disk.c", "-shared", "-fPIC"), "STALL_WHILE": stall}
    run = profile(*python(script), env=env)
    calls = run.tree_of("calls")
    assert calls["last"] == 1 and 0 < calls["first/storm"] < 500_000
    assert not run.complete and "too low" in run.notices["irregular_ranges"]
