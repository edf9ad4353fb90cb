"""Uses the stand-in HIP runtime, as a program would."""

import ctypes
import os
from ctypes import byref, c_long, c_uint64, c_void_p

runtime = ctypes.CDLL("libamdhip64.so.7")
MARK, PUSH, POP, START, STOP = range(5)


def sdk():
    runtime.hipGetDeviceCount(byref(c_long()))
    return ctypes.CDLL(os.environ["ROCPROFILER_REGISTER_LIBRARY"])


def load(path, from_file=False):
    module = c_void_p()
    if from_file:
        runtime.hipModuleLoad(byref(module), os.fsencode(path))
    else:
        with open(path, "rb") as file:
            runtime.hipModuleLoadData(byref(module), file.read())
    return module


def launch(module, name, micros=10, rates=None):
    function = c_void_p()
    runtime.hipModuleGetFunction(byref(function), module, name.encode())
    c_long.in_dll(runtime, "standin_nanos").value = micros * 1000
    if rates:
        (ctypes.c_double * 6).in_dll(runtime, "standin_rates")[:] = rates
    runtime.hipModuleLaunchKernel(function, 400, 1, 1, 64, 1, 1, 0, None, None, None)


def sample_at(offset, reason):
    c_long.in_dll(sdk(), "standin_sample_offset").value = offset
    c_long.in_dll(sdk(), "standin_sample_reason").value = reason


def wait():
    runtime.hipDeviceSynchronize()


def allocate(size):
    address = c_void_p()
    runtime.hipMalloc(byref(address), c_long(size))
    return address


def roctx(operation, argument=0, is_name=False):
    argument = argument.encode() if isinstance(argument, str) else c_uint64(argument)
    return sdk().standin_marker(c_long(is_name), c_long(operation), argument)
