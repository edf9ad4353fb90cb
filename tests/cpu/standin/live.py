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


# Resident, issuing, tensor and warps as shares, then bytes read and written in a nanosecond.
STREAMING = (1, 0.1, 0, 0.8, 500, 300)
COMPUTING = (1, 0.9, 0, 0.6, 0, 0)
WAITING = (1, 0.1, 0, 0.24, 100, 0)


def work(name, micros, rates, shape=(10_000, 256, 32, 0), **options):
    """`shape` is blocks, threads, registers and shared bytes."""
    driver.standin_set_rates((ctypes.c_double * 6)(*rates))
    (ctypes.c_long * 4).in_dll(cupti(), "standin_shape")[:] = shape
    launch(micros, name, **options)


def wait():
    driver.cuCtxSynchronize()


def load(path):
    """Loads a code object, and gives what samples call it."""
    with open(path, "rb") as file:
        code = file.read()
    return cupti().standin_load(code, ctypes.c_size_t(len(code)))


def unload():
    cupti().standin_resource(7, ctypes.c_size_t(1))


def hit(code, function, offset, reason, samples, late=False):
    """A late one comes only when sampling ends."""
    cupti().standin_hit(code, function.encode(), offset, reason.encode(), samples, late)
