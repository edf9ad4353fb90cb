"""No input makes a command panic, hang or take unbounded memory. KERNSCOPE_TEST_SEEDS, such as
100:900, gives other cases than the usual few."""

import json
import os
import random
import shutil
import struct

import pytest
from damage import Absurd, chunk, column, with_odd_bytes, with_odd_chunks, with_odd_values
from harness import BUNDLE, KERNSCOPE, MIB, execute
from test_hotspots import BIN, CAUSES, compile_cubin
from test_rocm import CHAIN, compile_code

SEEDS = range(*map(int, os.environ.get("KERNSCOPE_TEST_SEEDS", "0:12").split(":")))
LIMITED = ["prlimit", f"--data={1024 * MIB}", "--cpu=20", KERNSCOPE]
LAYOUTS = [
    *(f"--view={it}" for it in ["kernels -g shape,stream", "counters", "gaps", "calls", "trace"]),
    *(f"--view={it} --format=csv" for it in ["kernels", "counters", "tree", "trace"]),
    *(f"--format={it}" for it in ["pti", "stacked-timer", "time-monitor"]),
    "--view=tree",
    "--view=tree --bottom-up",
]


def survives(*command, **env):
    """Whether it gave a result. If it did not, it must have said why."""
    # Unoptimised, the deepest name takes over ten times the stack that it does in a release.
    done = execute(*LIMITED, *command, env={"RUST_MIN_STACK": 8 * MIB, **env})
    is_orderly = done.returncode in (0, 1, 3, 4, 5) and "panicked" not in done.stderr
    assert is_orderly, f"{command} ended with {done.returncode}: {done.stderr}"
    assert done.returncode != 1 or done.stderr.startswith("kernscope: ")
    assert "\x1b" not in done.stdout + done.stderr
    return done.returncode != 1


def read_every_way(run, other, choose):
    output = run.with_suffix(".out")
    part = choose.choice([[], [], ["--from=30%"], ["--from=2ms"], ["--device=0"]])
    commands = [
        ["report", run, *part],
        ["report", run, "--format=json"],
        *(["report", run, *it.split(), *part] for it in choose.sample(LAYOUTS, 4)),
        ["source", run],
        ["diff", *choose.sample([run, run, other], 2), *part],
        ["html", run, "-o", f"{output}.html", f"--detail={choose.choice([5, 9999])}", *part],
        *(
            ["export", run, "--to", it, "-o", f"{output}.{it}", *part]
            for it in ["perfetto", "pprof", "parquet"]
        ),
    ]
    share = sum(survives(*it) for it in commands) / len(commands)
    # With this file it is over the cap, and so all that can be is turned into totals.
    (run / f"{0:016}.ksrc").write_bytes(bytes(MIB))
    assert survives("run", "-o", run, "--append", "--max-disk=1M", "--", "true")
    return share


def test_runs_of_absurd_rows_and_notes(tmp_path):
    Absurd(tmp_path / "other", random.Random("other"))
    shares = []
    for seed in SEEDS:
        run, choose = tmp_path / str(seed), random.Random(seed)
        Absurd(run, choose)
        shares.append(read_every_way(run, tmp_path / "other", choose))
    assert sum(shares) > 0.6 * len(shares)


def test_a_real_run_damaged_behind_its_checksums(hopper, tmp_path):
    script = f"""
        sys.path.insert(0, {str(BUNDLE)!r})
        import kernscope
        for step in range(20):
            with kernscope.Range(f"step {{step % 3}}"):
                work("a", 300, COMPUTING), work("b", 500, STREAMING), wait()
        """
    whole = hopper.run(script, "--counters").directory
    for seed in SEEDS:
        run, choose = shutil.copytree(whole, tmp_path / str(seed)), random.Random(seed)
        for path in choose.choices(sorted(whole.glob("*.kseg")), k=2):
            (run / path.name).write_bytes(with_odd_chunks(path.read_bytes(), choose))
        assert read_every_way(run, whole, choose) > 0


@pytest.mark.parametrize(
    ("starts", "bounds", "timed"),
    [([1, 2], [1, 3], 2), ([2, 1], [1, 3], 0), ([1, 2], [2, 3], 0), ([1, 2], [1, 2], 0)],
)
def test_rows_out_of_order_or_bounds_count_as_dropped(cuda, starts, bounds, timed):
    run = cuda("gpu.ticks(1)")
    [path] = [it for it in run.directory.iterdir() if b'"checkpoint"' in it.read_bytes()]
    payload = column(starts, True) + column([1, 1], False) + 6 * column([0, 0], False)
    path.write_bytes(path.read_bytes() + chunk(5, 2, payload, 0, 0, *bounds))
    counts = run.report()["completeness"]
    assert (counts["timed"], counts["dropped"]) == (1 + timed, 2 - timed)


def test_a_segment_that_is_a_pipe_is_named(tmp_path):
    os.mkfifo(tmp_path / "host-1-0.0.kseg")
    done = execute(KERNSCOPE, "report", tmp_path, timeout=20)
    assert done.returncode == 1 and "0.kseg" in done.stderr and "not a plain file" in done.stderr


def tables_of(code):
    """Where an ELF file has its section headers, symbols, relocations and debugging information."""
    start, count, names = struct.unpack_from("<Q12xHH", code, 40)
    sections = [struct.unpack_from("<II16xQQ", code, start + 64 * it) for it in range(count)]
    wanted = (b".debug", b".rel", b".symtab")
    return [range(start, start + 64 * count)] + [
        range(at, at + size)
        for name, _, at, size in sections
        if size and code.startswith(wanted, sections[names][2] + name)
    ]


@pytest.fixture(params=["nvidia", "amd"])
def code(request, tmp_path):
    """A code object, one of its functions, and how its disassembler is named and run."""
    if request.param == "amd":
        path = compile_code(tmp_path / "code", "-gline-tables-only")
        return path, CHAIN, "KERNSCOPE_OBJDUMP", ["llvm-objdump-19", "-d"]
    path = compile_cubin(tmp_path / "code", CAUSES, "-arch=sm_90", "-lineinfo")
    return path, "latency", "KERNSCOPE_NVDISASM", [BIN / "nvdisasm", "-c"]


def sample_each(hopper, folder, function):
    script = f"""
        for name in os.listdir({str(folder)!r}):
            code = load(os.path.join({str(folder)!r}, name))
            for offset in range(0, 0x400, 0x40):
                hit(code, {function!r}, offset, "wait", 1)
        """
    return hopper.run(script, "--hotspots")


def test_damaged_line_tables_and_listings(hopper, code, tmp_path):
    path, function, variable, disassembler = code
    whole, listing = path.read_bytes(), execute(*disassembler, path).stdout.encode()
    (tmp_path / "codes").mkdir()
    (tmp_path / "listings").mkdir()
    for seed in range(20 * SEEDS.start, 20 * SEEDS.stop):
        choose = random.Random(seed)
        damaged = with_odd_bytes(whole, choose, choose.choice(tables_of(whole)))
        (tmp_path / f"codes/{seed}").write_bytes(damaged)
        lines = [with_odd_bytes(it, choose) for it in listing.splitlines()[:150]]
        (tmp_path / f"listings/{seed}").write_bytes(b"\n".join(lines))
    run = sample_each(hopper, tmp_path / "codes", function)
    counts = run.json["hotspots"]["samples"]
    assert counts["kept"] == 16 * 20 * len(SEEDS) and 0 < counts["unmapped"] < counts["kept"]

    # It prints another listing each time.
    tool = tmp_path / "disassembler"
    tool.write_text(f'#!/bin/sh\nset -- {tmp_path}/listings/*\ncat "$1" && rm "$1"\n')
    tool.chmod(0o700)
    assert survives("source", run.directory, "--format=json", "-i", **{variable: tool})
    assert len(list((tmp_path / "listings").iterdir())) < 15 * len(SEEDS)


def test_damaged_kernel_names(cuda, tmp_path):
    symbols = [
        b"_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_11FillFunctorIN3c108BFloat16EEESt5arrayIPcLm1EEEEviT0_T1_",
        b"_ZN6Kokkos4Impl33cuda_parallel_launch_local_memoryINS0_11ParallelForIZ4mainEUliE_NS_11RangePolicyIJNS_4CudaEEEES5_EEEEvT_",
        b"_ZN4core3ptr13drop_in_place17h0123456789abcdefE",
        b"_RINvNtC3std3mem8align_ofjEC3foo",
        "_Z9界界界I9éééé_Evv".encode(),
    ]
    choose, names = random.Random(SEEDS.start), set()
    while len(names) < 100 * len(SEEDS):
        first, second = choose.choices(symbols, k=2)
        cut, start = choose.randint(2, len(first)), choose.randrange(len(second))
        piece = second[start : start + choose.randint(0, 12)] * choose.choice([1, 1, 2, 300])
        name = first[:cut] + piece + first[cut + choose.randint(0, 4) :]
        names.add(choose.choice([name, name, with_odd_bytes(name, choose)]).replace(b"\0", b""))
    run = cuda(f"for name in {sorted(names)}: gpu.kernel(name, 1000, 2000)")
    assert len(run.calls) == len(names)
    assert survives("report", run.directory, "--view=kernels", "--sort=name", "--kernel=.")


def test_damaged_results(scripted, tmp_path):
    script = """
        import kernscope, live
        suite = kernscope.Suite()
        @suite.benchmark(N=kernscope.pow2([4, 5]), scale=[0.5])
        def copy(N, scale):
            return kernscope.Subject(lambda: live.launch(N), bytes=N * 10**5)
        suite.main()
        """
    command, environment = scripted(script, start=False)
    environment["PYTHONPATH"] += f":{BUNDLE}"
    whole = tmp_path / "whole.json"
    assert execute(*command, "--json", whole, env=environment).returncode == 0
    results, accepted = {"kernscope": json.loads(whole.read_text())["kernscope"]}, 0
    for seed in range(3 * SEEDS.start, 3 * SEEDS.stop):
        path, choose = tmp_path / f"{seed}.json", random.Random(seed)
        text = json.dumps(with_odd_values(results, choose, choose.choice([0.01, 0.1]))).encode()
        path.write_bytes(text if seed % 5 else with_odd_bytes(text, choose))
        sides = choose.sample([path, path, whole], 2)
        accepted += survives("diff", *sides, "--format", choose.choice(["table", "csv", "json"]))
        survives("html", path, "-o", path.with_suffix(".html"))
    assert len(SEEDS) / 2 < accepted < 3 * len(SEEDS)


def test_a_damaged_command_is_ignored(cuda):
    stop = b'{"given": 5555555555555555555, "until": 0}'
    texts = [b"", stop[:-1], stop.replace(b"0", b"-1"), stop.replace(b"5", b"99"), b"[" * MIB]
    script = """
        path = os.path.join(os.environ["KERNSCOPE_DIR"], "command.kwindow")
        for text in {}:
            with open(path, "wb") as file:
                file.write(text)
            time.sleep(0.3), gpu.ticks(1)
        """
    run = cuda(script.format(texts))
    run.assert_exactly({"tick": 5})
    assert run.json["windows"] is None
    assert cuda(script.format([stop])).json["windows"] is not None
