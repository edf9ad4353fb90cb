"""Timers, device facts, benchmarks and profiles for CUDA, HIP and OpenCL.

Times come from the device's own record of each kernel, and are in seconds. It works with PyTorch,
Triton, CuPy, JAX and pyopencl, and needs none of them.

>>> kernscope.bench(lambda: a @ b).median
>>> kernscope.compare(old, new).verdict
>>> kernscope.read("kernscope-1").kernels.to_pandas()
"""

from ._bench import Comparison, Measurement, Options, Subject, bench, compare, do_bench, save
from ._devices import Device, Status, devices
from ._native import VERSION, Error
from ._profile import Profile, profile
from ._ranges import Range, mark, switch_kokkos
from ._run import Run, read
from ._suite import Skip, Suite, pow2
from ._table import Table
from ._timer import KernelTimer, Reading

__version__ = VERSION
__all__ = [
    "Comparison",
    "Device",
    "Error",
    "KernelTimer",
    "Measurement",
    "Options",
    "Profile",
    "Range",
    "Reading",
    "Run",
    "Skip",
    "Status",
    "Subject",
    "Suite",
    "Table",
    "bench",
    "compare",
    "devices",
    "do_bench",
    "mark",
    "pow2",
    "profile",
    "read",
    "save",
    "switch_kokkos",
]
