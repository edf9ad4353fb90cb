"""Trees of Kokkos's and NVTX's ranges, with a real GPU's times."""

import itertools
import os
import sys

import pytest
from conftest import TEST_PROGRAMS
from pytest import approx

MS = 1000_000


def assert_adds_up(run):
    in_tree = sum(root["device_ns"] for root in run.json["tree"])
    assert run.complete and in_tree == sum(kernel["total_ns"] for kernel in run.json["kernels"])


def test_kokkos_instances_still_overlap(profile):
    program = os.environ.get("KERNSCOPE_TEST_KOKKOS_CUDA")
    if not program:
        pytest.skip("KERNSCOPE_TEST_KOKKOS_CUDA names no build of kokkos_instances.cpp")
    run = profile(program)
    assert_adds_up(run)
    assert run.stdout == f"{2**25}\n" and run.calls["sum"] == 1 and not run.notices
    step = run.tree()["step"]
    assert (step["host_ns"], step["device_ns"]) == approx((100 * MS, 200 * MS), rel=0.1)
    spins = [it for it in step["children"] if it["class"] == "launch"]
    assert [it["device_ns"] for it in spins] == approx([100 * MS] * 2, rel=0.01)
    assert "200 ms summed, overlapping into 100 ms" in run.summary


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], "layers_with_emit_nvtx"),
        (["--torch-ops"], "layers"),
        (["--torch-ops"], "layers_with_emit_nvtx"),
    ],
)
def test_pytorchs_operators_own_the_device_time(profile_with, flags, name):
    pytest.importorskip("torch")
    run = profile_with(flags, sys.executable, TEST_PROGRAMS / "frameworks.py", name)
    assert_adds_up(run)
    tree = run.tree()
    for path, calls in [("train/aten::linear", 5), ("decode/layer/aten::relu", 12)]:
        assert tree[path]["calls"] == calls and tree[path]["device_ns"] > 0
    assert any("AddmmBackward" in path and node["device_ns"] for path, node in tree.items())


def test_nodes_keep_their_ranges_through_clones(profile, built):
    run = profile(built("cuda_cases.cu"), "ranged_graphs")
    assert_adds_up(run)
    owners = {path: it["calls"] for path, it in run.tree().items() if it["self_device_ns"]}
    paths = itertools.product(["plain", "clone"], ["first", "second"])
    # The driver gives a child graph's nodes new ids, and CUPTI does not say which.
    assert owners == {"parent": 1} | {"/".join(path): 3 for path in paths}
