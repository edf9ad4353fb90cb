"""`run --hotspots` and `source`. The code objects and the disassembler are real, and the stand-in
CUPTI supplies the samples."""

import functools
import json
import os
import random
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from conftest import RELEASES
from harness import KERNSCOPE, ROOT, Run, build, execute

COMPILERS = Path(os.environ["KERNSCOPE_TEST_COMPILERS"])
BIN = COMPILERS / "nvidia/cu13/bin"
INCLUDE = f"-I{RELEASES['13.5']}/include"
CAUSES = ROOT / "benchmarks/workloads/causes.cu"
TOOLS = {"KERNSCOPE_NVDISASM": BIN / "nvdisasm"}
NO_TOOLS = {"KERNSCOPE_NVDISASM": "/nowhere/nvdisasm"}


def compile_cubin(output, source, *flags):
    return build(output, BIN / "nvcc", "-cubin", INCLUDE, *flags, source)


@functools.cache
def nvdisasm(cubin):
    """Each function's instructions: offset, text, and the places that NVIDIA gives it."""
    functions, places, is_fresh = {}, [], True
    for line in execute(BIN / "nvdisasm", "-c", "-gi", cubin).stdout.splitlines():
        if found := re.match(r"\s*\.section\s+\.text\.([^,]+),", line):
            instructions, places = functions.setdefault(found[1], []), []
        elif found := re.match(r'\s*//## File "(.*?)", line (\d+)', line):
            places, is_fresh = [*([] if is_fresh else places), (found[1], int(found[2]))], False
        elif found := re.match(r"\s*/\*(\w+)\*/\s*(.*?)\s*;", line):
            # It repeats the callers only when the line itself changes.
            instructions.append((int(found[1], 16), found[2], places[:1] if is_fresh else places))
            is_fresh = True
    return functions


def offsets(cubin, function, opcode):
    return [offset for offset, text, _ in nvdisasm(cubin)[function] if opcode in text]


def line_of(mark):
    return 1 + next(n for n, text in enumerate(CAUSES.read_text().splitlines()) if mark in text)


def source(run, *options, env=TOOLS):
    done = execute(KERNSCOPE, "source", run.directory, *options, env=env)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--format=json" in options else done.stdout


@pytest.fixture(scope="module")
def cubin(tmp_path_factory):
    return compile_cubin(tmp_path_factory.mktemp("code") / "c", CAUSES, "-arch=sm_90", "-lineinfo")


@pytest.fixture
def sampled(hopper):
    def run(cubin, hits, then="", **options):
        """Each hit is a function, an offset, a reason and a number of samples."""
        script = f"""
code = load({str(cubin)!r})
for function in {sorted({hit[0] for hit in hits})}:
    work(function, 10, COMPUTING)
for arguments in {hits}:
    hit(code, *arguments)
"""
        return hopper.run(script + then, "--hotspots", **options)

    return run


@pytest.mark.parametrize(
    "flags",
    [
        "-arch=sm_75 -lineinfo",
        "-arch=sm_80 -G",
        "-arch=sm_90 -lineinfo",
        "-arch=sm_90 -lineinfo -rdc=true",
        "-arch=sm_100 -lineinfo",
        "-arch=sm_120 -lineinfo",
    ],
)
def test_every_instruction_has_the_lines_that_nvdisasm_gives(sampled, tmp_path, flags):
    cubin = compile_cubin(tmp_path / "c.cubin", CAUSES, *flags.split())
    expected = nvdisasm(cubin)
    hits = [(name, at, "wait", 1) for name, all in expected.items() for at, _, _ in all]
    kernels = source(sampled(cubin, hits), "--format=json")["kernels"]
    assert len(hits) > 400 and len(kernels) == len(expected)
    for kernel in kernels:
        pairs = zip(kernel["instructions"], expected[kernel["symbol"]], strict=True)
        for ours, (offset, _, places) in pairs:
            frames = [(frame["file"], frame["line"]) for frame in ours["frames"]]
            assert frames[: 1 if len(places) == 1 else None] == places, (kernel["symbol"], offset)


def test_hot_lines_are_shown_with_their_reasons_and_callers(sampled, cubin):
    loads = offsets(cubin, "latency", "LDG")
    hits = [
        ("latency", loads[1], "long_scoreboard", 700),
        ("latency", loads[0], "long_scoreboard", 180),
        ("latency", loads[0], "selected", 20),
        ("latency", 0x10, "imc_miss", 100),
        ("atomics", offsets(cubin, "atomics", "REDG")[0], "lg_throttle", 500),
    ]
    run = sampled(cubin, hits, "hit(0, '', 0, 'dropped', 7); hit(0, '', 0, 'elsewhere', 3)")
    listing = source(run, "--format=json")
    assert listing["samples"] == {"kept": 1500, "unmapped": 0, "dropped": 7, "elsewhere": 3}
    latency, atomics = listing["kernels"]
    hottest = latency["lines"][0]
    assert (hottest["file"], hottest["line"]) == (str(CAUSES), line_of("hot: latency"))
    assert (hottest["samples"], hottest["stalls"]) == (
        900,
        {"long_scoreboard": 880, "selected": 20},
    )
    chains = [(it["samples"], [call["line"] for call in it["calls"]]) for it in hottest["inlined"]]
    assert chains == [(700, [10, 14]), (200, [9, 14])]
    assert hottest["inlined"][0]["calls"][0]["function"] == "two_steps"
    # Not the line of CUDA's own header.
    assert atomics["lines"][0]["line"] == line_of("hot: atomics")

    text = source(run)
    assert re.search(r"90.0% +6 +return links\[at\].*long_scoreboard 98%", text)
    assert "inlined at causes.cu:10 < causes.cu:14 (70.0%)" in text
    assert "waiting for a result from global" in text and max(map(len, text.splitlines())) <= 100
    assert re.search(r"60.0% +latency +causes.cu:6 +long_scoreboard", run.summary)
    assert run.notices == {} and run.kernels["atomics"]["hottest_line"]["samples"] == 500
    assert re.search(rf"70.0% +{loads[1]:#06x} +\| LDG", source(run, "^lat", "-i"))
    assert re.search(
        rf"200 +{loads[0]:#06x} +LDG.*long_scoreboard 180, selected 20", source(run, "-P")
    )


def test_a_run_is_read_elsewhere_without_sources_or_tools(sampled, tmp_path):
    copy = tmp_path / "répertoire" / "with space é.cu"
    copy.parent.mkdir()
    content = CAUSES.read_bytes().replace(b"hot: chain", b"\x1b[2J caf\xe9\t<b>")
    copy.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    cubin = compile_cubin(tmp_path / "c.cubin", copy, "-arch=sm_90", "-lineinfo")
    run = sampled(cubin, [("chain", offsets(cubin, "chain", "FFMA")[0], "wait", 500)])
    assert "x = x * x" in source(run, "-i", env=NO_TOOLS)
    assert "No instructions are shown" in source(run, "-i", env=NO_TOOLS)
    before = source(run, "-i")
    copy.unlink(), cubin.unlink()
    moved = Run(shutil.move(run.directory, tmp_path / "moved"))
    assert source(moved, "-i", env=NO_TOOLS) == before
    assert "FFMA" in before and "\x1b" not in before + run.summary and "\\r" not in before


@pytest.mark.parametrize("has_size", [False, True])
def test_a_source_that_changed_since_it_was_compiled_is_not_shown(sampled, tmp_path, has_size):
    copy, flags = Path(shutil.copy(CAUSES, tmp_path)), ["-arch=sm_90", "-lineinfo"]
    if has_size:
        # As nvcc 13.0 writes it.
        ptx = build(tmp_path / "c.ptx", BIN / "nvcc", "-ptx", INCLUDE, *flags, copy)
        ptx.write_text(ptx.read_text().replace(f'"{copy}"', f'"{copy}", 1, {copy.stat().st_size}'))
        cubin = build(tmp_path / "c.cubin", BIN / "ptxas", *flags, ptx)
        copy.write_text(copy.read_text() + "// new\n")
    else:
        cubin = compile_cubin(tmp_path / "c.cubin", copy, *flags)
        copy.write_text("// new\n" + copy.read_text())
    run = sampled(cubin, [("chain", offsets(cubin, "chain", "FFMA")[0], "wait", 50)])
    (kernel,) = source(run, "--format=json")["kernels"]
    assert (kernel["lines"][0]["line"], kernel["lines"][0]["text"]) == (line_of("hot: chain"), None)
    assert "had changed" in kernel["caveats"][0] and "too few samples" in kernel["caveats"][1]


def test_without_line_information_instructions_are_shown(sampled, tmp_path):
    cubin = compile_cubin(tmp_path / "c.cubin", CAUSES, "-arch=sm_90")
    at = offsets(cubin, "barrier", "BAR.SYNC")[0]
    run = sampled(cubin, [("barrier", at, "barrier", 300)], "hit(12345, 'unseen', 16, 'wait', 100)")
    text = source(run)
    assert re.search(rf"100.0% +{at:#06x} +BAR.SYNC.*barrier 100%", text) and "-lineinfo" in text
    assert "code is missing" in text and "400 kept (400 with no line)" in text
    assert f"+{at:#06x}" in run.summary


def test_a_triton_kernel_shows_its_python_lines(sampled, tmp_path):
    program = tmp_path / "kernels.py"
    program.write_text("""import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def double(values):
    places = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    loaded = tl.load(places)
    tl.store(places, tl.exp(loaded))
source = triton.compiler.ASTSource(double, {"values": "*fp32"})
open(sys.argv[-1], "wb").write(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"])
""")
    env = ["env", f"PYTHONPATH={COMPILERS}", f"TRITON_CACHE_DIR={tmp_path}/cache"]
    cubin = build(tmp_path / "t.cubin", *env, sys.executable, program)
    run = sampled(cubin, [("double", offsets(cubin, "double", "STG")[0], "lg_throttle", 500)])
    packages = tmp_path / "packages"
    packages.mkdir(), (packages / "triton").symlink_to(COMPILERS / "triton")
    text = source(run, "-i", env={"PYTHONPATH": packages})
    assert re.search(r"100.0% +7 +tl.store", text) and "| STG" in text


def test_only_code_that_ran_is_kept_and_any_of_it_can_be_listed(hopper, cubin, tmp_path):
    ptx = ROOT / "crates/cli/src/demo/count.ptx"
    demo = build(tmp_path / "demo.cubin", BIN / "ptxas", "-arch=sm_90", "-lineinfo", ptx)
    script = f"load({str(cubin)!r}); load({str(demo)!r}); work('count_above', 1, COMPUTING)"
    run = hopper.run(script, "--hotspots")
    assert [path.read_bytes() for path in run.directory.glob("*.kcode")] == [demo.read_bytes()]
    assert "No sample fell" in run.notices["hotspots_missing"]
    (kernel,) = source(run, "count", "-D", "--format=json")["kernels"]
    assert [it["offset"] for it in kernel["instructions"]] == offsets(demo, "count_above", "")
    (atomic,) = [it["frames"] for it in kernel["instructions"] if "RED" in it["text"]]
    assert atomic[0]["file"] == "kernscope-demo/count.cu"
    assert "atomicAdd" in ptx.with_suffix(".cu").read_text().splitlines()[atomic[0]["line"] - 1]
    assert re.search(r"BRA 0x0\w{3}\n", source(run, "-D"))
    assert "-D shows" in execute(KERNSCOPE, "source", run.directory, "count").stderr
    hopper.run("pass")
    assert not list(run.directory.glob("*.kcode")) and not list(run.directory.glob("*.kasm"))


def test_variants_of_one_symbol_keep_their_own_code(sampled, cubin, tmp_path):
    other = compile_cubin(tmp_path / "c.cubin", CAUSES, "-arch=sm_80", "-lineinfo")
    first, second = (offsets(it, "chain", "FFMA")[-1] for it in (cubin, other))
    then = f"unload(); hit(load({str(other)!r}), 'chain', {second}, 'wait', 200)"
    run = sampled(cubin, [("chain", first, "wait", 100)], then)
    (kernel,) = source(run, "--format=json")["kernels"]
    assert [(it["line"], it["samples"]) for it in kernel["lines"]] == [(line_of("hot: chain"), 300)]
    assert source(run, "-P").count("In code object") == 2


@pytest.mark.parametrize("ending", ["", "os._exit(0)", "cupti().standin_resource(2, 1)"])
def test_the_last_samples_are_kept_however_the_context_ends(sampled, cubin, ending):
    hits = [("latency", 16 * (n % 170), "wait", 1) for n in range(10_000)]
    run = sampled(cubin, hits, f"hit(code, 'chain', 16, 'wait', 5, late=True)\n{ending}")
    assert run.json["hotspots"]["samples"]["kept"] == 10_005 and run.complete


def test_a_killed_program_keeps_its_earlier_samples(hopper, cubin):
    script = f"hit(load({str(cubin)!r}), 'chain', 16, 'wait', 5); time.sleep(1.7)\n"
    done = hopper.attempt(script + "os.kill(os.getpid(), 9)", "--hotspots")
    assert done.returncode == -signal.SIGKILL and "causes.cu" in done.stderr


def test_a_window_leaves_out_warm_up(sampled, cubin):
    then = "time.sleep(2.5); work('chain', 1, COMPUTING); hit(code, 'chain', 16, 'wait', 5)"
    run = sampled(cubin, [("latency", 16, "wait", 9)], then)
    kernels = source(run, "--from=90%", "--format=json")["kernels"]
    assert [kernel["symbol"] for kernel in kernels] == ["chain"]


@pytest.mark.parametrize(
    ("then", "env", "words"),
    [
        ("hit(0, '', 0, 'full', 1)", {}, "buffer of samples was full"),
        ("", {"STANDIN_FAIL": "cuptiPCSamplingGetData=8"}, "buffer of samples was full"),
        ("hit(0, '', 0, 'dropped', 50)", {}, "dropped 50.0%"),
        ("", {"STANDIN_FAIL": "cuptiPCSamplingEnable=26"}, "Another tool"),
        ("cupti().standin_resource(1, 3)", {}, "one context on a GPU"),
    ],
)
def test_no_loss_is_silent(sampled, cubin, then, env, words):
    run = sampled(cubin, [("chain", 16, "wait", 50)], then, env=env)
    assert words in " ".join(run.summary.split()) and run.calls == {"chain": 1}


def test_damaged_code_objects_cause_no_crash(sampled, cubin, tmp_path):
    whole, choose = cubin.read_bytes(), random.Random(1)
    for index in range(300):
        damaged = bytearray(whole)
        for _ in range(choose.choice([1, 4, 40])):
            tables = choose.choice([range(0x800, 0x1300), range(0x3800, 0x3B00), range(-2600, 64)])
            damaged[choose.choice(tables)] = choose.choice([0, 0xFF, 0x90, choose.randrange(256)])
        (tmp_path / f"{index}.cubin").write_bytes(damaged[: choose.choice([None] * 9 + [3000])])
    then = f"""
for index in range(300):
    code = load(f"{tmp_path}/{{index}}.cubin")
    for at in range(0, 0xB00, 0x100):
        hit(code, "latency", at, "wait", 1)
"""
    run = sampled(cubin, [("chain", 16, "wait", 1)], then)
    counts = source(run, "--format=json")["samples"]
    assert counts["kept"] == 3301 and 0 < counts["unmapped"] < 3000


def test_counters_and_hotspots_come_from_two_runs(hopper, sampled, cubin, tmp_path):
    refused = hopper.attempt("print('ran')", "--counters", "--hotspots")
    assert (refused.returncode, refused.stdout) == (125, "") and "DIR1 DIR2" in refused.stderr
    run = sampled(cubin, [("chain", offsets(cubin, "chain", "FFMA")[0], "wait", 500)])
    spots = shutil.move(run.directory, tmp_path / "spots")
    counted = hopper.run("work('chain', 50_000, COMPUTING); wait()", "--counters")
    for pair in [(counted.directory, spots), (spots, counted.directory)]:
        text = " ".join(execute(KERNSCOPE, "report", *pair, "--view=counters").stdout.split())
        assert "compute-bound" in text and f"hottest at causes.cu:{line_of('hot: chain')}" in text
    other = hopper.run("work('other', 1, COMPUTING)")
    assert "no kernel in common" in execute(KERNSCOPE, "report", other.directory, spots).stderr
    assert "run --hotspots" in execute(KERNSCOPE, "source", other.directory).stderr


def test_code_whose_tables_are_not_aligned_as_in_cublas(sampled, cubin, tmp_path):
    code = bytearray(cubin.read_bytes())
    headers = code[int.from_bytes(code[40:48], "little") :]
    code[40:48] = (len(code) + 1).to_bytes(8, "little")
    (tmp_path / "odd").write_bytes(code + b"\0" + headers)
    run = sampled(tmp_path / "odd", [("chain", offsets(cubin, "chain", "FFMA")[0], "wait", 5)])
    assert source(run, "--format=json")["kernels"][0]["lines"][0]["line"] == line_of("hot: chain")
