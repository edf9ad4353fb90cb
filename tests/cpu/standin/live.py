"""Launches work on the stand-in driver, as a program that times itself would."""

import ctypes

from gpu import US

driver = ctypes.CDLL("libcuda.so.1")


def use(device=0):
    context = ctypes.c_void_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    driver.cuCtxSetCurrent(context)


def launch(micros=10, name="work", reported=None, graph=0, status=0):
    numbers = [micros * US, (micros if reported is None else reported) * US, graph, status]
    driver.standin_run(name.encode(), *(ctypes.c_long(round(number)) for number in numbers))


def variable(name):
    return ctypes.c_long.in_dll(driver, f"standin_{name}")


def cupti():
    return ctypes.CDLL("libcupti.so.13")


def subscribe():
    """As another profiler would. It gives CUPTI's status."""
    return cupti().cuptiSubscribe(None, ctypes.CDLL(None).getpid, None)
