"""Device facts, and the settings, which only ever meet the stand-in NVML."""

import json
import signal

import pyopencl
import pytest
from harness import BUNDLE, KERNSCOPE, execute


@pytest.fixture
def libraries(standin):
    return {"LD_LIBRARY_PATH": ":".join(map(str, standin()))}


@pytest.fixture
def changes(scripted, tmp_path):
    """Runs a script, and gives what it asked NVML to change, and its output."""

    def run(script, status=0, env=None):
        log = tmp_path / "changes"
        log.write_text("")
        prelude = "import kernscope; device = kernscope.devices()[1]\n"
        prelude += "assert device.name.startswith('Stand-in')\n"
        command, environment = scripted(prelude + script, start=False, env=env)
        environment["PYTHONPATH"] += f":{BUNDLE}"
        done = execute(*command, env={**environment, "STANDIN_CHANGES": log})
        assert done.returncode == status, done.stderr
        return log.read_text().splitlines(), done.stdout + done.stderr

    return run


def listing(env=None):
    return json.loads(execute(KERNSCOPE, "devices", "--format", "json", env=env).stdout)


def test_cuda_facts_and_status(libraries):
    first, second, *_ = listing(libraries)["devices"]
    assert (first["name"], second["index"], second["uuid"][:9]) == ("Stand-in 0", 1, "02020202-")
    assert (first["sm_version"], first["clock_hz"]) == (900, 2 * 10**9)
    assert (first["peak_bytes_per_second"], first["memory_bytes"]) == (10**12, 8 << 30)
    assert first["peak_flops"]["fp32"] == 16 * 128 * 2 * 2 * 10**9
    by_attribute = "max_threads_per_block=1 shared_bytes_per_block=8 registers_per_block=12 "
    by_attribute += "sm_count=16 l2_bytes=38 max_threads_per_sm=39 shared_bytes_per_sm=81 "
    by_attribute += "registers_per_sm=82 max_shared_bytes_per_block=97 max_blocks_per_sm=106"
    for name, attribute in (pair.split("=") for pair in by_attribute.split()):
        assert first[name] == int(attribute), name
    assert first["status"] == {
        "clock_hz": 345 * 10**6,
        "memory_clock_hz": 900 * 10**6,
        "power_watts": 70.5,
        "power_limit_watts": 700,
        "memory_used_bytes": 1 << 20,
        "memory_free_bytes": 2 << 20,
        "persistence": False,
        "throttle_reasons": ["idle"],
    }
    table = execute(KERNSCOPE, "devices", env=libraries).stdout
    assert "CUDA device 1: Stand-in 1" in table and "held down by idle" in table


def test_opencl_facts_are_the_drivers_own():
    theirs = pyopencl.get_platforms()[0].get_devices()[0]
    [ours] = [device for device in listing()["devices"] if device["name"] == theirs.name]
    assert (ours["api"], ours["sm_version"]) == ("opencl", None)
    assert (ours["sm_count"], ours["l2_bytes"], ours["driver"]) == (
        theirs.max_compute_units,
        theirs.global_mem_cache_size,
        theirs.driver_version,
    )


def test_no_devices_is_an_answer(tmp_path):
    found = listing({"OCL_ICD_VENDORS": tmp_path, "CUDA_VISIBLE_DEVICES": ""})
    assert found["devices"] == [] and len(found["notices"]) == 4


def test_nothing_changes_unasked(changes):
    script = """
import live
assert not device.is_active()
device.set_active(), device.status(), kernscope.bench(live.launch)
assert device.is_active() and device.context() == 2 and device.ptx_version(1) == 860
"""
    assert changes(script)[0] == []


def test_nested_settings_are_restored_in_order(changes):
    script = """
with device.persistence(), device.locked_clocks("base"), device.locked_clocks("maximum"):
    pass
"""
    made = ["1 persistence 1", "1 lock 1100", "1 lock 2000"]
    assert changes(script)[0] == [*made, "1 lock 1100", "1 lock 0", "1 persistence 0"]


def test_an_earlier_lock_comes_back_on_the_device_with_that_uuid(changes):
    env = {"STANDIN_LOCKED": 1500, "STANDIN_REVERSED": 1}
    assert changes("with device.locked_clocks('none'): pass", env=env)[0] == [
        "0 lock 0",
        "0 lock 1500",
    ]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGINT)", -signal.SIGINT),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("ctypes.CDLL(None).exit(7)", 7),
        ("os.wait() if os.fork() else ctypes.CDLL(None).exit(0); sys.exit(7)", 7),
    ],
)
@pytest.mark.parametrize("handler", ["default_int_handler", "SIG_DFL"])
def test_settings_are_restored_once_however_it_ends(changes, handler, ending, status):
    script = f"""
signal.signal(signal.SIGINT, signal.{handler})
with device.locked_clocks():
    {ending}
    time.sleep(30)
"""
    assert changes(script, status)[0] == ["1 lock 1100", "1 lock 0"]


@pytest.mark.parametrize(("code", "words"), [(4, "takes root"), (3, "does not allow")])
def test_a_refusal_is_explained(changes, code, words):
    made, output = changes("with device.locked_clocks(): pass", 1, {"STANDIN_REFUSAL": code})
    assert made == [] and "cannot lock the clocks of Stand-in 1" in output and words in output


def test_a_suite_sets_and_restores_each_device(changes):
    script = """
import live
suite = kernscope.Suite()
suite.benchmark()(lambda device: lambda: live.launch(10 + device))
sys.exit(suite.run(["--pm", "1", "--lgc", "max", "-d", "[1]", "--csv", "stdout"]))
"""
    made, output = changes(script)
    assert made == ["1 persistence 1", "1 lock 2000", "1 lock 0", "1 persistence 0"]
    assert ",1,cold,kernel-duration,records," in output and ",0.000011," in output
