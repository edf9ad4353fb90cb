"""Reports on runs whose every timestamp is scripted."""

import subprocess

import pytest
from harness import KERNSCOPE, Run, execute

MIXED = """
    for step in range(100):
        at = step * MS
        gpu.kernel("_ZN2ns5heavyEv", at, at + (step + 1) * US, blocks=1 + step % 2)
        gpu.kernel("light", at + 500 * US, at + 501 * US, stream=8 + step % 2, device=step % 2)
        gpu.kernel("light", at + 600 * US, at + 601 * US, stream=8)
    time.sleep(0.1)
    gpu.copy(gpu.DEVICE_TO_HOST, 1 << 20, 100 * MS, 100 * MS + 100 * US)
    """


def test_statistics_and_the_json_contract(cuda):
    report = cuda(MIXED).json
    heavy = report["kernels"][0]
    assert {key: heavy[key] for key in ("name", "symbol", "calls", "shape")} == {
        "name": "heavy",
        "symbol": "_ZN2ns5heavyEv",
        "calls": 100,
        "shape": None,
    }
    times = [heavy[f"{key}_ns"] for key in ("total", "median", "min", "max", "p99")]
    assert times == [5050_000, 50_500, 1000, 100_000, 99_000]
    assert heavy["share"] == 5050 / 5250
    assert (report["schema"], report["tree"], report["notices"]) == (1, [], [])
    assert report["completeness"] == dict(
        complete=True, timed=301, untimed=0, dropped=0, unfinished=0, replayed=0
    )
    assert report["processes"][0].keys() >= {"host", "pid", "rank"}
    assert [(d["busy_ns"], d["span_ns"]) for d in report["devices"]] == [
        (5300_000, 100_100_000),
        (50_000, 98_001_000),
    ]


def test_filter_sort_and_group(cuda):
    run = cuda(MIXED)

    def rows(*options, columns=("name", "calls")):
        return [" ".join(row[column] for column in columns) for row in run.csv(*options)]

    assert rows() == ["heavy 100", "light 200"]
    assert rows("--sort", "calls") == ["light 200", "heavy 100"]
    assert rows("--top", 1) == rows("--kernel", "^ns::h") == rows("-k", "_ZN") == ["heavy 100"]
    assert rows("--device", 1) == ["light 50"]
    assert rows("-g", "shape", "-k", "heavy", columns=("grid", "calls")) == ["2x2x3 50", "1x2x3 50"]
    assert rows("-g", "stream", "-k", "light", columns=("stream", "calls")) == ["8 150", "9 50"]
    assert rows("-g", "device", "-k", "light", columns=("device", "calls")) == ["0 150", "1 50"]
    pid = run.json["processes"][0]["pid"]
    assert rows("-g", "process", "--pid", pid, columns=("pid",)) == [str(pid)] * 2
    assert run.report("-k", "light")["kernels"][0]["share"] == 200 / 5250
    assert "grid 2x2x3, block 64, 32 registers, 128 B static shared" in run.text("-g", "shape")


def test_a_window_leaves_out_warm_up(cuda):
    run = cuda(
        MIXED + "gpu.memory(1, 1, 900, 0); gpu.memory(2, 1, 900, MS); gpu.memory(1, 2, 50, 2 * MS)"
    )
    first = run.json["devices"][0]["start_ns"]
    window = run.report(
        "--from", f"{first + 10_000_000}ns", "--to", f"{(first + 20_000_000) / 1e6}ms"
    )
    heavy = window["kernels"][0]
    assert (heavy["calls"], heavy["min_ns"], heavy["max_ns"]) == (10, 11_000, 20_000)
    assert window["transfers"] == [] and window["devices"][0]["peak_memory_bytes"] == 50
    assert run.report("--from", "50%")["kernels"][0]["calls"] == 49
    assert [notice["kind"] for notice in run.report("--from", "1h")["notices"]] == [
        "nothing_selected"
    ]


def test_overlap_keeps_summed_and_busy_time_apart(cuda):
    run = cuda("""
        gpu.kernel("a", 0, 10 * MS, stream=1)
        gpu.kernel("b", 2 * MS, 4 * MS, stream=2)
        gpu.kernel("dependent", 9 * MS, 12 * MS, stream=1)
        gpu.copy(gpu.HOST_TO_DEVICE, 1, 11 * MS, 13 * MS)
        """)
    device = run.json["devices"][0]
    times = [
        device[f"{key}_ns"] // 10**6
        for key in ("kernel_total", "kernel_busy", "busy", "exposed_transfer", "idle")
    ]
    assert times == [15, 12, 13, 1, 0]
    assert "15.0 ms summed, overlapping into 12.0 ms" in run.summary
    assert "share is of the 15.0 ms" in run.summary


def test_each_long_gap_has_its_neighbours_and_cause(cuda):
    run = cuda("""
        def launch(name, number, delay=0):
            at = gpu.now()
            gpu.call("cuLaunchKernel", at, at + US, launch=number)
            gpu.kernel(name, at + 2 * US + delay, at + 3 * US + delay, launch=number)
            return at
        launch("first", 1)
        gpu.call("cuMemAlloc_v2", 0, 300 * MS)
        at = launch("second", 2)
        gpu.call("cuStreamSynchronize_ptsz", at + US, at + 9 * US)
        time.sleep(0.1)
        launch("third", 3)
        launch("fourth", 4, delay=20 * MS)
        """)
    gaps = {(gap["before"], gap["after"]): gap["cause"] for gap in run.json["gaps"]}
    assert gaps["first", "second"]["name"] == "cuMemAlloc"
    assert gaps["second", "third"] == {"kind": "host_code", "wait": "cuStreamSynchronize"}
    assert gaps["third", "fourth"] == {"kind": "queued"}
    assert run.findings == ["host_bound"]
    assert "from first to second" in run.summary
    assert {row["name"] for row in run.csv("--view", "calls")} == {
        "cuMemAlloc",
        "cuLaunchKernel",
        "cuStreamSynchronize",
    }
    assert "host code, after cuStreamSynchronize drained the device" in run.text("--view", "gaps")


@pytest.mark.parametrize(
    ("step", "findings", "words"),
    [
        (
            "launch(at); gpu.kernel('k', at + 6 * US, at + 8 * US, launch=n)",
            ["launch_bound"],
            "is launch-bound",
        ),
        (
            "launch(at); gpu.kernel('k', at + 6 * US, at + 8 * US, launch=n); "
            "gpu.call('cuStreamSynchronize_ptsz', at + 5 * US, at + 9 * US)",
            ["sync_bound"],
            "followed a blocking call",
        ),
        (
            "launch(n); gpu.kernel('k', at + MS, at + MS + 19 * US, launch=n)",
            ["kernel_bound"],
            "top kernels",
        ),
        ("launch(n); gpu.kernel('k', at + MS, at + MS + 2 * US, launch=n)", [], "Busy"),
        (
            "gpu.copy(1, 9, at, at + 15 * US, pageable=True); "
            "gpu.kernel('k', at + 15 * US, at + 19 * US)",
            ["transfer_bound"],
            "pageable memory",
        ),
        (
            "gpu.copy(1, 9, at, at + 15 * US); gpu.kernel('k', at, at + 19 * US)",
            ["kernel_bound"],
            "top kernels",
        ),
    ],
)
def test_findings(cuda, step, findings, words):
    run = cuda(f"""
        def launch(at):
            gpu.call("cuLaunchKernel", at, at + 4 * US, launch=n)
        for n in range(1, 500):
            at = n * 20 * US
            {step}
        """)
    assert run.findings == findings
    assert words in " ".join(run.summary.split())


def test_odd_names_stay_short_distinct_and_inert(cuda):
    names = [
        b"x" * 100_000 + b"_a",
        b"x" * 100_000 + b"_b",
        b'say "hi", <b>&\n\x1b[2J\xe2\x80\xae',
        b"bad\xff\xfe",
        b"bad\xff\xfd",
        b"=cmd|calc",
        "界".encode() * 80,
        b"",
    ]
    run = cuda(f"for n, name in enumerate({names!r}): gpu.kernel(name, n * MS, n * MS + 900 - n)")
    assert len(run.calls) == len(names)
    assert [k["symbol"] for k in run.json["kernels"][2:4]] == [names[2].decode(), r"bad\xff\xfe"]
    rows = run.csv()
    assert [row["name"] for row in rows[2:6:3]] == [
        r'say "hi", <b>&\n\u{1b}[2J\u{202e}',
        "'=cmd|calc",
    ]
    table = run.text()
    assert max(len(line) + line.count("界") for line in table.splitlines()) <= 100
    for text in (
        table,
        run.text("--view", "trace"),
        run.text("--view", "trace", "--format", "csv"),
    ):
        assert text.replace("\n", "").isprintable()


def test_damage_is_reported(cuda):
    run = cuda("gpu.ticks(50_000)")
    largest = max(run.directory.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    damaged = Run(run.directory)
    assert "damaged" in damaged.notices and not damaged.complete
    assert damaged.calls["tick"] + damaged.losses()["dropped"] == 50_000
    assert "unreadable" in execute(KERNSCOPE, "report", run.directory, "--format", "csv").stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--from", "soon"], "such as 2.5s"),
        (["--from", "2s", "--to", "1s"], "is not before"),
        (["--kernel", "("], "--kernel"),
        (["--device", "5"], "no device 5"),
        (["--pid", "1"], "no process 1"),
    ],
)
def test_bad_options_name_their_cause(cuda, options, complaint):
    done = execute(KERNSCOPE, "report", cuda("gpu.ticks(1)").directory, *options)
    assert done.returncode != 0 and complaint in done.stderr and done.stdout == ""


def test_a_folder_without_a_run_is_named(tmp_path):
    assert "holds no run" in execute(KERNSCOPE, "report", tmp_path).stderr
    assert "No such file" in execute(KERNSCOPE, "report", tmp_path / "missing").stderr


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_closed_pipe_is_no_error(cuda, form):
    command = [
        KERNSCOPE,
        "report",
        cuda("gpu.ticks(20_000)").directory,
        "--view",
        "trace",
        "--format",
        form,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as report:
        report.stdout.close()
        assert (report.stderr.read(), report.wait()) == (b"", 0)
