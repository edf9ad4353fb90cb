import pytest
from harness import KERNSCOPE, execute

MASK = 2**64 - 1


def values(seed, length):
    """xoshiro256++, seeded by SplitMix64."""

    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) & MASK

    state = []
    for step in range(1, 5):
        word = seed + step * 0x9E3779B97F4A7C15 & MASK
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
        word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
        state.append(word ^ word >> 31)
    a, b, c, d = state
    for _ in range(length):
        yield rotated(a + d & MASK, 23) + a & MASK
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17 & MASK), rotated(d ^ b, 45)


@pytest.mark.parametrize("backend", ["opencl", "cpu"])
def test_the_count_is_right(backend, tmp_path):
    threshold = 3 << 62
    expected = sum(value > threshold for value in values(77, 70_001))
    done = execute(
        KERNSCOPE, "demo", "-b", backend, "-n", 70_001, "-t", threshold, "-s", 77, cwd=tmp_path
    )
    assert done.stdout.startswith(f"{expected:,} of 70,001 values")
    assert "count_above" in done.stdout and "Complete:" in done.stdout
    assert not list(tmp_path.iterdir())


def test_with_no_device_it_uses_threads_and_says_so(tmp_path):
    env = {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    assert "Device 0: CPU (host threads)" in execute(KERNSCOPE, "demo", "-n", 100, env=env).stdout


@pytest.mark.parametrize(
    ("option", "complaint"), [("--device=99", "no device 99"), ("--length=0", "--length")]
)
def test_bad_options_name_their_cause(option, complaint):
    done = execute(KERNSCOPE, "demo", "-b", "opencl", option)
    assert done.returncode != 0 and complaint in done.stderr
