"""The five kernels under nvbench's defaults. It takes nvbench's flags."""

import sys
from typing import Any

import cupy
from cuda import bench
from kernels import KERNELS


def measure(state: Any) -> None:
    kernel = KERNELS[state.get_string("kernel")]
    with cupy.cuda.ExternalStream(state.get_stream().addressof()):
        state.exec(lambda _: kernel())


bench.register(measure).add_string_axis("kernel", list(KERNELS))
bench.run_all_benchmarks(sys.argv)
