"""`export`, read back with Perfetto's protobuf definitions, Go's pprof and DuckDB."""

import os
import re
import resource
import signal
import subprocess
import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import duckdb
import pytest
from harness import BUNDLE, KERNSCOPE, ROOT, Run, execute
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from pytest import approx
from test_tree import LAYERS, PRELUDE, US

FORMATS = ["perfetto", "pprof", "parquet"]
COPIES = """
gpu.memory(gpu.ALLOCATION, 16, 1000, 1 * US)
gpu.memory(gpu.ALLOCATION, 32, 500, 2 * US)
gpu.memory(gpu.RELEASE, 16, 1000, 3 * US)
gpu.copy(gpu.HOST_TO_DEVICE, 4096, 4 * US, 6 * US, pageable=True)
"""
SAMPLED = 'for _ in range(60):\n    work("stream", 2000, STREAMING)\n    wait()\n'


@pytest.fixture
def ranged(cuda):
    return lambda script, **options: cuda(PRELUDE + textwrap.dedent(script), **options)


@pytest.fixture
def job(tmp_path):
    """Ten ranks on two hosts, so that two pids occur twice. Each has 50 kernels."""
    execute(BUNDLE / "examples/ranked_run", tmp_path / "job", 10, 150)
    return Run(tmp_path / "job")


def attempt(run, form, output, *options, **more):
    return execute(KERNSCOPE, "export", run.directory, "--to", form, "-o", output, *options, **more)


def export(run, form, *options):
    output = run.directory.parent / f"export.{form}"
    done = attempt(run, form, output, "--overwrite", *options)
    assert done.returncode == 0, done.stderr
    return output


@dataclass
class Slice:
    name: str
    category: str
    track: int
    start: int
    end: int
    path: str
    arguments: dict
    begins: list
    ends: list


@dataclass
class Timeline:
    """Reads a trace by Perfetto's rules: a stable sort by time, then a stack for each track."""

    tracks: dict = field(default_factory=dict)
    slices: list = field(default_factory=list)
    counters: dict = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, run, *options):
        self, events, texts = cls(), [], {}
        for packet in Trace.FromString(export(run, "perfetto", *options).read_bytes()).packet:
            if packet.sequence_flags & packet.SEQ_INCREMENTAL_STATE_CLEARED:
                texts[packet.trusted_packet_sequence_id] = {}
            known = texts[packet.trusted_packet_sequence_id]
            for table, entries in packet.interned_data.ListFields():
                for entry in entries:
                    text = entry.name if hasattr(entry, "name") else entry.str.decode()
                    known[table.name, entry.iid] = text
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert not track.parent_uuid or track.parent_uuid in self.tracks
                self.tracks[track.uuid] = track
            if packet.HasField("track_event"):
                assert packet.track_event.track_uuid in self.tracks
                events.append((packet.timestamp, packet.track_event, known))
        stacks = defaultdict(list)
        for time, event, known in sorted(events, key=lambda it: it[0]):
            self.add(time, event, known, stacks[event.track_uuid])
        assert not any(stacks.values())
        return self

    def add(self, time, event, known, stack):
        if event.type == TrackEvent.TYPE_COUNTER:
            name = self.tracks[event.track_uuid].name
            self.counters[name].append((time, event.double_counter_value))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end = time
        else:
            name = known["event_names", event.name_iid]
            category = known["event_categories", event.category_iids[0]]
            arguments = {
                known["debug_annotation_names", it.name_iid]: known.get(
                    ("debug_annotation_string_values", it.string_value_iid), it.uint_value
                )
                for it in event.debug_annotations
            }
            path = "/".join([*(outer.name for outer in stack), name])
            flows = list(event.flow_ids), list(event.terminating_flow_ids)
            new = Slice(name, category, event.track_uuid, time, time, path, arguments, *flows)
            self.slices.append(new)
            if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                stack.append(new)

    def all(self, *categories):
        return [it for it in self.slices if it.category in categories]

    def range_times(self):
        times = Counter()
        for it in self.all("range", "mark"):
            times[it.path] += it.end - it.start
        return dict(times)


def host_times(run, *options):
    times = run.tree_of("host_ns", *options)
    return {path: time for path, time in times.items() if path != "(unattributed)"}


def pprof(path, *options):
    done = execute("go", "tool", "pprof", *options, path)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def stacks(path, index, *options):
    sums = Counter()
    traces = pprof(path, "-traces", "-unit=ns", f"-sample_index={index}", *options)
    for trace in re.split(r"-+\+-+\n", traces)[1:-1]:
        value, frames = re.search(r"^ *(\d+)(?:ns)?   (.*)", trace, re.M | re.S).groups()
        sums["/".join(frame.strip() for frame in frames.splitlines()[::-1])] += int(value)
    return dict(+sums)


def sql(folder, query):
    with duckdb.connect() as database:
        for table in folder.glob("[a-z]*"):
            files = table / "**/*.parquet" if table.is_dir() else table
            database.sql(f"CREATE VIEW {table.stem} AS FROM '{files}'")
        return database.sql(query).fetchall()


def test_perfetto_has_streams_threads_ranges_flows_and_memory(ranged):
    run = ranged(COPIES + LAYERS)
    timeline, trace = Timeline.of(run), run.trace()
    work = timeline.all("kernel", "transfer")
    assert [(it.name, it.start, it.end - it.start) for it in work] == [
        (it["name"], it["start_ns"], it["duration_ns"]) for it in trace
    ]
    assert [timeline.tracks[it.track].name for it in work] == [
        f"Device 0, stream {it['stream']}" for it in trace
    ]
    assert work[0].arguments == {"bytes": 4096}
    owners = {it.name: it.arguments for it in work}
    assert owners["gemm"]["range"] == "step/forward" and "range" not in owners["early"]
    assert owners["gradient"]["inferred_range"] == "step/backward"
    assert timeline.range_times() == host_times(run)

    launches = {it.begins[0]: it for it in timeline.all("call") if it.begins}
    for kernel, row in zip(work[1:], trace[1:], strict=True):
        launch = launches.pop(*kernel.ends)
        thread = timeline.tracks[timeline.tracks[launch.track].parent_uuid].thread
        assert (launch.start, thread.tid, thread.pid) == (
            row["launch_ns"],
            row["thread"],
            row["pid"],
        )
    assert [held for _, held in timeline.counters["Device 0, memory"]] == [1000, 1500, 500]
    start = trace[1]["start_ns"]
    later = Timeline.of(run, "--from", f"{start}ns")
    assert later.counters == {"Device 0, memory": [(start, 500)]}
    assert not later.all("kernel")[0].ends


def test_perfetto_puts_overlap_on_extra_lanes_and_a_graphs_arrow_on_its_first_node(cuda):
    spans = [(10, 40), (20, 50), (30, 35), (40, 60), (45, 55), (60, 70)]
    run = cuda(f"""
        gpu.call("cuGraphLaunch", 0, 100, 1)
        for n, (start, end) in enumerate({spans}):
            gpu.kernel(f"k{{n}}", start * US, end * US, launch=1, graph=3, node=n)
    """)
    kernels = Timeline.of(run).all("kernel")
    assert [(it.path, it.end - it.start) for it in kernels] == [
        (f"k{n}", (end - start) * US) for n, (start, end) in enumerate(spans)
    ]
    assert len({it.track for it in kernels}) == 3
    assert [len(it.ends) for it in kernels] == [1, 0, 0, 0, 0, 0]


def test_perfetto_and_pprof_nest_irregular_ranges_as_the_tree_does(ranged):
    run = ranged("""
        import random
        random.seed(1)
        sections, is_open = [ctypes.c_uint32() for _ in range(4)], [False] * 4
        for n, section in enumerate(sections):
            agent.kokkosp_create_profile_section(b"s%d" % n, ctypes.byref(section))
        agent.kokkosp_push_profile_region(b"never closed")
        for n in random.choices(range(4), k=300):
            verb = "stop" if is_open[n] else "start"
            getattr(agent, f"kokkosp_{verb}_profile_section")(sections[n])
            is_open[n] = not is_open[n]
    """)
    assert len(run.tree()) > 30
    for report, window in [([], []), (["--from=30%", "--to=60%"], ["--from=30%", "--until=60%"])]:
        assert Timeline.of(run, *window).range_times() == host_times(run, *report)
        own = Counter(run.tree_of("self_host_ns", *report))
        assert stacks(export(run, "pprof", *window), "host") == dict(+own)


def test_perfetto_names_threads_and_keeps_every_kind_of_nvtx_range(profile, compiled):
    program = compiled("nvtx_cases.c", f"-I{os.environ['KERNSCOPE_TEST_NVTX']}", "-pthread", "-ldl")
    run = profile(program)
    timeline, nodes = Timeline.of(run), run.tree().values()
    expected, found = Counter(), Counter()
    for node in (it for it in nodes if it["class"] != "thread"):
        expected[node["name"]] += node["host_ns"]
    for it in timeline.all("range", "mark"):
        found[it.name] += it.end - it.start
    assert dict(found) == dict(expected)
    named = {it.thread.thread_name for it in timeline.tracks.values()} - {""}
    assert named and named == {it["name"] for it in nodes if it["class"] == "thread"}


def test_kokkos_kernels_go_by_their_labels(ranged):
    run = ranged('parallel_for(b"fill a", "_Z3runi", 1)\nparallel_for(b"fill b", "_Z3runi", 2)')
    kernels = Timeline.of(run).all("kernel")
    assert [(it.name, it.arguments["function"]) for it in kernels] == [
        ("fill a", "run(int)"),
        ("fill b", "run(int)"),
    ]
    query = "SELECT label, symbol FROM kernels JOIN summary USING (name)"
    assert sql(export(run, "parquet"), query) == [("fill b", "_Z3runi")] * 2


def test_counters_and_exact_metrics_are_exported(hopper):
    run = hopper.run(SAMPLED, "--counters")
    counters = Timeline.of(run).counters
    assert max(value for _, value in counters["DRAM reads"]) == approx(500, rel=0.01)
    assert max(value for _, value in counters["warps"]) == approx(80, rel=0.01)
    tables = export(run, "parquet", "--pid", run.json["processes"][0]["pid"])
    [found] = sql(tables, "SELECT sum(read_bytes), max(issuing_percent), max(device) FROM counters")
    assert found == approx((500 * 2000 * US * 60, 10, 0), rel=0.02)
    columns = "dram_read_bytes, dram_read_bytes_low, dram_read_bytes_high"
    estimate = run.kernels["stream"]["counters"]["dram_read_bytes"]
    assert sql(tables, f"SELECT {columns} FROM summary") == [approx(tuple(estimate.values()))]

    tables = export(hopper.run(SAMPLED, "--counters=exact", "--count=2"), "parquet")
    query = "SELECT name, grid_x, value FROM metrics NATURAL JOIN shapes WHERE metric"
    assert sql(tables, f"{query} = 'read_bytes'") == [("stream", 10_000, 1e9)] * 2
    assert sql(tables, f"{query} = 'duration'") == []


def test_pprof_has_the_time_and_calls_of_each_stack(ranged):
    profile = export(ranged(COPIES + LAYERS), "pprof")
    expected = {
        "host to device (pageable)": (1, 2),
        "early": (1, 1),
        "step/forward/norm/norm": (3, 10),
        "step/forward/gemm": (3, 100),
        "step/backward/gradient": (3, 1000),
        "step/backward/norm/norm": (3, 20),
    }
    assert stacks(profile, "calls") == {stack: calls for stack, (calls, _) in expected.items()}
    assert stacks(profile, "device") == {it: n * each * US for it, (n, each) in expected.items()}
    assert "Type: device" in pprof(profile, "-top")


def test_parquet_agrees_with_the_report(ranged):
    run = ranged(COPIES + LAYERS)
    tables = export(run, "parquet")
    columns = ["start_ns", "duration_ns", "name", "device", "pid", "stream", "launch_ns", "thread"]
    assert sql(tables, f"SELECT {', '.join(columns)} FROM kernels") == [
        tuple(row[column] for column in columns) for row in run.trace()[1:]
    ]
    query = "SELECT coalesce(range, '(unattributed)'), sum(duration_ns) FROM kernels GROUP BY ALL"
    assert dict(sql(tables, query)) == dict(+Counter(run.tree_of("self_device_ns")))
    assert sql(tables, "SELECT DISTINCT name FROM kernels WHERE inferred") == [("gradient",)]
    query = "SELECT path, sum(duration_ns) FROM ranges GROUP BY ALL"
    assert dict(sql(tables, query)) == host_times(run)
    query = "FROM kernels JOIN calls c USING (host, pid, correlation) WHERE launch_ns = c.start_ns"
    assert len(sql(tables, query)) == 13
    assert sql(tables, "SELECT kind, pageable, bytes, launch_ns FROM transfers") == [
        ("host_to_device", True, 4096, None)
    ]
    assert sql(tables, "SELECT kind, bytes, held_bytes FROM memory") == [
        ("allocated", 1000, 1000),
        ("allocated", 500, 1500),
        ("released", 1000, 500),
    ]
    assert dict(sql(tables, "SELECT name, calls FROM summary")) == run.calls
    assert sql(tables, "SELECT busy_ns FROM devices") == [(run.json["devices"][0]["busy_ns"],)]
    assert sql(tables, "FROM counters") == sql(tables, "FROM notices") == []


def test_equal_pids_stay_apart_and_ranks_can_be_picked(job):
    tables = export(job, "parquet")
    [query] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    assert len(sql(tables, query.replace("'tables/", f"'{tables}/"))) == 10 * 50
    assert sql(tables, "SELECT rank, host, pid, count(*) FROM kernels GROUP BY ALL ORDER BY 1") == [
        (rank, f"node{rank // 8}", rank % 8 + 1, 50) for rank in range(10)
    ]
    assert sum(stacks(export(job, "pprof"), "calls", "-tagfocus=rank=^9$").values()) == 50
    timeline = Timeline.of(job)
    assert len({it.process.pid for it in timeline.tracks.values()} - {0}) == 10
    assert len({it.ends[0] for it in timeline.all("kernel")}) == 10 * 50

    chosen = job.report("--rank=1,9", "--from=20%", "--to=70%")
    assert [it["rank"] for it in chosen["processes"]] == [1, 9]
    options, count = ["--rank=1,9", "--from=20%", "--until=70%"], chosen["completeness"]["timed"]
    assert 30 < count < 70 and len(Timeline.of(job, *options).all("kernel")) == count
    assert sum(stacks(export(job, "pprof", *options), "calls").values()) == count
    query = "SELECT count(*), list_sort(list(DISTINCT rank)) FROM kernels"
    assert sql(export(job, "parquet", *options), query) == [(count, [1, 9])]
    assert "rank 10" in attempt(job, "pprof", "/dev/null", "--rank=1,10").stderr


def test_a_damaged_runs_notices_and_odd_names_reach_every_format(cuda):
    run = cuda(r"""
        gpu.kernel(b"a\xff\x1b[2J'\"" + b"x" * 300, 0, US)
        gpu.ticks(50_000)
    """)
    segment = max(run.directory.glob("*.kseg"), key=lambda it: it.stat().st_size)
    segment.write_bytes(segment.read_bytes()[:-200])
    run = Run(run.directory)
    messages, [odd] = list(run.notices.values()), set(run.calls) - {"tick"}
    assert not run.complete and r"a\xff\u{1b}[2J'" in odd

    timeline = Timeline.of(run)
    assert [it.name for it in timeline.all("notice")] == messages
    assert Counter(it.name for it in timeline.all("kernel")) == run.calls
    profile = export(run, "pprof")
    assert pprof(profile, "-comments").splitlines() == messages
    assert stacks(profile, "calls") == run.calls
    tables = export(run, "parquet")
    assert dict(sql(tables, "SELECT kind, message FROM notices")) == run.notices
    assert dict(sql(tables, "SELECT name, count(*) FROM kernels GROUP BY ALL")) == run.calls
    assert messages[0] in attempt(run, "pprof", "/dev/null").stderr


def test_a_run_with_no_work_exports_its_reason(profile):
    run = profile("true")
    assert [it.name for it in Timeline.of(run).slices] == [run.notices["never_loaded"]]
    assert run.notices["never_loaded"] in pprof(export(run, "pprof"), "-comments")
    tables = export(run, "parquet")
    assert sql(tables, "SELECT kind FROM notices") == [("never_loaded",)]
    assert sql(tables, "SELECT name FROM kernels") == []


def contents(path):
    files = sorted(it for it in [path, *path.rglob("*")] if it.is_file())
    return {it.relative_to(path): it.read_bytes() for it in files}


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_is_replaced_only_when_asked_and_only_by_a_whole_one(job, tmp_path, form):
    output = export(job, form, "--rank=0")
    before = contents(tmp_path)
    done = attempt(job, form, output)
    assert done.returncode == 1 and "--overwrite" in done.stderr

    command = [KERNSCOPE, "export", job.directory, "--to", form, "-o", output, "--overwrite"]
    done = subprocess.run(command, preexec_fn=fill_the_disk, capture_output=True, text=True)
    assert done.returncode == 1 and "File too large" in done.stderr
    assert contents(tmp_path) == before

    attempt(job, form, tmp_path / "fresh", "--rank=9")
    assert contents(export(job, form, "--rank=9")) == contents(tmp_path / "fresh")


def test_a_folder_that_holds_anything_else_is_left_alone(job, tmp_path):
    tables = export(job, "parquet")
    (tables / "kernels/host=node0/notes.txt").write_text("mine")
    before = contents(tmp_path)
    for form, output, complaint in [
        ("parquet", tables, "notes.txt"),
        ("parquet", job.directory, "neither empty nor an earlier export"),
        ("parquet", tables / "summary.parquet", "not a folder"),
        ("perfetto", job.directory, "Is a directory"),
    ]:
        done = attempt(job, form, output, "--overwrite")
        assert done.returncode == 1 and complaint in done.stderr
    assert contents(tmp_path) == before
    done = execute(KERNSCOPE, "export", tables, "--to=parquet", "-o", tmp_path / "new")
    assert "holds no run" in done.stderr and not (tmp_path / "new").exists()
