"""`kernscope.read`, with pyarrow, pandas, Polars, DuckDB, IPython and a Dask cluster."""

import ctypes
import re
import shlex
import sys
import textwrap
from xml.etree import ElementTree

import distributed
import duckdb
import kernscope
import pyarrow
import pytest
from harness import BUNDLE, ROOT, Run, execute
from IPython.core.formatters import DisplayFormatter
from test_export import COPIES
from test_tree import LAYERS, PRELUDE

EVENTS = ["kernels", "transfers", "calls", "ranges", "memory", "counters", "metrics"]


def examples():
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)


@pytest.fixture
def layers(cuda):
    return cuda(PRELUDE + COPIES + LAYERS)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Two ranks, each with more kernels than one batch holds."""
    directory = tmp_path_factory.mktemp("long") / "run"
    execute(BUNDLE / "examples/ranked_run", directory, 2, 3 * 40_000)
    return directory


@pytest.fixture(scope="module")
def cluster():
    options = dict(host="127.0.0.1", dashboard_address=None, worker_dashboard_address="127.0.0.1:0")
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def test_a_run_prints_and_reports_as_the_command_does(layers, tmp_path, monkeypatch):
    run = kernscope.read(layers.directory)
    assert f"{run}\n" == layers.text("--view", "kernels")
    assert run.report() == layers.json
    assert dict(run.summary.select("name", "calls").to_polars().rows()) == layers.calls
    monkeypatch.chdir(tmp_path)
    layers.directory.rename("kernscope-1")
    [example] = [it for it in examples() if "kernscope-1" in it]
    exec(example, {})


def test_each_library_reads_the_same_rows(layers):
    columns = ["name", "start_ns", "duration_ns", "launch_ns", "pid"]
    expected = [{column: row[column] for column in columns} for row in layers.trace()[1:]]
    kernels = kernscope.read(layers.directory).kernels.select(*columns)
    assert pyarrow.table(kernels).to_pylist() == expected
    assert kernels.to_polars().to_dicts() == expected
    assert kernels.to_pandas().to_dict("records") == expected
    assert duckdb.sql("FROM kernels").fetchall() == [tuple(row.values()) for row in expected]
    with pytest.raises(KeyError, match="no column rank; it has name, start_ns"):
        kernels.select("rank")


def test_every_table_is_valid_and_has_the_documented_columns(layers):
    run, manual = kernscope.read(layers.directory), (ROOT / "docs/export.md").read_text()
    tables = dict(re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]+)\|$", manual, re.M))
    assert len(tables) == 12
    for name, columns in tables.items():
        table = getattr(run, name)
        whole = pyarrow.table(table)
        whole.validate(full=True)
        assert table.to_pandas().shape == table.to_polars().shape == whole.shape
        missing = set(re.findall(r"`(\w+)`", columns)) - set(table.column_names)
        assert missing == ({"name", "shape_id"} if name == "transfers" else set())


class Spy:
    """Stands between a table and its reader, and notes where the first column's values lie."""

    def __init__(self, table):
        self.table, self.addresses = table, []

    def __arrow_c_stream__(self, requested_schema=None):
        capsule = self.table.__arrow_c_stream__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer_of = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))
        words = ctypes.POINTER(ctypes.c_size_t)
        stream = ctypes.cast(pointer_of(capsule, b"arrow_array_stream"), words)
        kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, words)
        get_next = kind(stream[1])

        def noting(own, array):
            status = get_next(own, array)
            # An ArrowArray's words 5, 6 and 8 are its buffers, its children and its release.
            if array[8]:
                column = ctypes.cast(ctypes.cast(array[6], words)[0], words)
                self.addresses.append(ctypes.cast(column[5], words)[1])
            return status

        self.callback = kind(noting)
        stream[1] = ctypes.cast(self.callback, ctypes.c_void_p).value
        return capsule


@pytest.mark.parametrize("convert", [kernscope.Table.to_pandas, kernscope.Table.to_polars])
def test_dataframes_keep_the_buffers_that_they_are_given(long_run, convert):
    spy = Spy(kernscope.read(long_run).kernels)
    starts = convert(spy)["start_ns"]
    chunks = pyarrow.chunked_array(starts).chunks
    assert len(starts) == 80_000 and len(chunks) == 4
    assert [chunk.buffers()[1].address for chunk in chunks] == spy.addresses


def test_no_other_package_is_needed_and_a_stream_may_be_abandoned(long_run):
    script = f"""
        import kernscope
        run = kernscope.read({str(long_run)!r})
        print(run, run.kernels.__arrow_c_stream__())
    """
    done = execute(sys.executable, "-S", "-c", textwrap.dedent(script), env={"PYTHONPATH": BUNDLE})
    assert "and 170 more" in done.stdout and "arrow_array_stream" in done.stdout, done.stderr
    reader = pyarrow.RecordBatchReader.from_stream(kernscope.read(long_run).kernels)
    assert 0 < len(reader.read_next_batch()) < 40_000
    reader.close()


def test_a_part_of_a_run_can_be_read(long_run):
    for arguments, options in [
        (dict(start=0.05, end="100ms", pid=2), ["--from=50ms", "--to=0.1", "--pid=2"]),
        (dict(start="90%", rank=[0]), ["--from=90%", "--rank=0"]),
        (dict(end=2e-05, device=1, rank=1), ["--to=20us", "--device=1", "--rank=1"]),
    ]:
        run, expected = kernscope.read(long_run, **arguments), Run(long_run).report(*options)
        assert run.report() == expected
        assert 0 < len(run.kernels.to_polars()) == expected["completeness"]["timed"] < 40_000


def test_errors_name_their_cause(long_run, tmp_path):
    for directory, arguments, kind, cause in [
        (tmp_path / "missing", {}, FileNotFoundError, "missing"),
        (tmp_path, {}, kernscope.Error, "holds no run"),
        (long_run, dict(start="soon"), ValueError, "such as 2.5s"),
        (long_run, dict(start=2, end=1), ValueError, "is not before"),
        (long_run, dict(rank=5), ValueError, "rank 5"),
    ]:
        with pytest.raises(kind, match=cause):
            kernscope.read(directory, **arguments)
    (tmp_path / "host-1-1.0.kseg").write_bytes(b"kernscop\x09\0\0\0")
    with pytest.raises(kernscope.Error, match="version 9"):
        kernscope.read(tmp_path)
    (tmp_path / "host-1-1.0.kseg").write_bytes(b"something else")
    with pytest.raises(kernscope.Error, match=r"nothing in this run can be read.*damaged.*host-1"):
        kernscope.read(tmp_path)


def test_a_notebook_shows_the_table_and_its_notices_as_text(cuda):
    name = '</td><script>"&lt;"</script>'
    run = cuda(f"gpu.kernel({name!r}, 0, 3 * US)\ngpu.kernel('reversed', 2 * US, US)")
    shown, _ = DisplayFormatter().format(kernscope.read(run.directory))
    page = ElementTree.fromstring(shown["text/html"])
    assert [cell.text for cell in page.iter("td")][:3] == [name, "1", "3.00µs"]
    assert page.find(".//script") is None
    assert run.notices["untimed"] in "".join(page.itertext()) and name in shown["text/plain"]


def test_the_documented_query_finds_the_straggler(cluster, scripted, profile, monkeypatch):
    command, environment = scripted("""
        rank = int(os.environ["RANK"])
        gemm = (300 if rank == 2 else 100) * US
        for step in range(0, 50 * MS, MS):
            gpu.kernel("norm", step, step + (10 + rank) * US)
            gpu.kernel("gemm", step + 20 * US, step + 20 * US + gemm)
            gpu.kernel("ncclDevKernel_AllReduce", step + 20 * US + gemm, step + 400 * US)
        if rank == 0:
            gpu.kernel("log", 50 * MS, 51 * MS)
    """)
    loop = f"for rank in 0 1 2 3; do RANK=$rank {shlex.join(command)}; done"
    directory = profile("sh", "-c", loop, env=environment).directory
    monkeypatch.chdir(directory.parent)
    directory.rename("job")
    [query], found = [it for it in examples() if "stragglers" in it], {}
    with distributed.get_task_stream() as tasks:
        exec(query, found)
    assert len({task["worker"] for task in tasks.data}) == 2
    excess = found["stragglers"].excess_ms.to_dict()
    assert excess == pytest.approx({0: -0.075, 1: -0.025, 2: 10.025, 3: 0.075})
    assert found["stragglers"].kernel[2] == "gemm"


def plain(frame):
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))
    return frame.sort_values(["rank", "start_ns"], ignore_index=True)


@pytest.mark.parametrize("name", ["kernels", "calls", "ranges"])
def test_partitions_are_bounded_and_hold_each_row_once(cluster, long_run, name):
    table = getattr(kernscope.read(long_run, start="10%"), name)
    frame = table.to_dask(rows=15_000)
    sizes = frame.map_partitions(len).compute()
    assert len(sizes) >= 6 and sizes.max() <= 15_000
    assert plain(frame.compute()).equals(plain(table.to_pandas()))


def test_dask_takes_any_table_and_refuses_a_run_that_has_changed(cluster, layers, long_run):
    run = kernscope.read(layers.directory)
    for name in [*EVENTS, "summary"]:
        table = getattr(run, name)
        assert table.to_dask(rows=2).compute().shape == pyarrow.table(table).shape
    assert list(run.kernels.select("pid", "name").to_dask().compute()) == ["pid", "name"]
    layers.directory.rename(layers.directory.with_name("moved"))
    layers.directory.symlink_to(long_run)
    with pytest.raises(kernscope.Error, match="not the run that was opened"):
        run.kernels.to_dask()
