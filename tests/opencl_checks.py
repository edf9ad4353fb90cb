"""What must hold for any OpenCL device and loader. Each suite supplies `cases` and `loader`."""

import pytest
from harness import MIB, execute


class OpenClChecks:
    @pytest.fixture
    def case(self, profile, cases, loader):
        def run(name, status=0, **env):
            return profile(cases, name, env={**loader["env"], **env}, status=status)

        return run

    def test_kernels_have_their_sizes_and_launches(self, case, loader):
        run = case("shapes")
        run.assert_exactly({"tick": 5, "tock": 1})
        assert run.json["processes"][0]["recorded_through"] == [loader["through"]]
        rows = run.csv("--group-by", "shape", "--sort", "calls")
        shapes = [(row["calls"], row["grid"], row["block"], row["registers"]) for row in rows]
        assert shapes == [("3", "64x8", "16x2", ""), ("2", "64", "", ""), ("1", "1", "1", "")]
        for work in run.trace():
            assert work["thread"] == int(run.stdout)
            assert 0 < work["launch_ns"] <= work["start_ns"] < run.json["exit"]["time"]

    def test_transfers_have_their_bytes(self, case):
        run = case("transfers")
        assert run.complete and run.transfers == {
            "host_to_device": (3, 1000 + 16 * 4 * 2 + 8 * 8 * 16),
            "device_to_device": (2, 300 + 8 * 8 * 16),
            "memset": (1, 400),
            "device_to_host": (1, 500),
            "map": (1, 600),
            "unmap": (1, 600),
        }

    def test_shared_memory_copies_have_a_direction(self, case):
        run = case("shared_memory")
        assert run.transfers == {"host_to_device": (1, 100), "device_to_host": (1, 200)}
        assert run.json["devices"][0]["peak_managed_bytes"] == 4096

    def test_peak_memory(self, case):
        assert case("memory").json["devices"][0]["peak_memory_bytes"] == 4 * MIB

    def test_the_program_sees_what_it_would_have_seen(self, case, cases, loader):
        bare = execute(cases, "visible", env=loader["env"])
        assert bare.returncode == 0 and "times -7" in bare.stdout
        run = case("visible")
        assert run.stdout == bare.stdout
        run.assert_exactly({"tick": 5})

    @pytest.mark.parametrize(
        ("name", "calls"),
        [
            ("no_finish", {"tick": 100}),
            ("threads", {"tick": 40001}),
            ("reused_handles", {"tick": 20, "tock": 10}),
            ("callback", {"tick": 500, "tock": 500}),
            ("_exit", {"tick": 100}),
            ("exec", {"tick": 200}),
            ("child", {"tick": 110}),
        ],
    )
    def test_exact_counts(self, case, name, calls):
        case(name).assert_exactly(calls)

    def test_a_kill_keeps_what_had_finished(self, case):
        run = case("killed", status=-9)
        assert run.calls == {"tick": 100} and "ended_abruptly" in run.notices

    def test_launching_nothing_is_told_apart(self, case):
        assert list(case("nothing").notices) == ["launched_nothing"]
