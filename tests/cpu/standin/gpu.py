"""Scripts a program's records through the stand-in CUPTI, in nanoseconds after `start`."""

import ctypes
import time

CONTEXT_CREATED, CONTEXT_DESTROYED, DRIVER_STARTED = 1, 2, 5
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
ALLOCATION, RELEASE = 1, 2
US, MS = 1000, 1000_000

cupti = None
origin = 0


def start(context=True):
    global cupti, origin
    ctypes.CDLL("libcuda.so.1").cuInit(0)
    with open("/proc/self/maps") as maps:
        mapped = [line.split()[-1] for line in maps if "libcupti" in line]
    cupti = ctypes.CDLL(mapped[0]) if mapped else None
    send("resource", DRIVER_STARTED, 0)
    if context:
        send("resource", CONTEXT_CREATED, 1)
    origin = time.monotonic_ns()


def now():
    return time.monotonic_ns() - origin


def send(what, *arguments):
    if cupti:
        words = [ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments]
        getattr(cupti, f"standin_{what}")(*words)


def kernel(name, start, end, device=0, stream=7, launch=0, graph=0, node=0, blocks=1):
    name = name if isinstance(name, bytes) else name.encode()
    send(
        "kernel", name, origin + start, origin + end, device, stream, launch, graph, node, blocks, 0
    )


def node(graph, number, original=0):
    send("node", graph, number, original)


def running_kernel(name):
    send("kernel", name.encode(), 0, 0, 0, 7, 0, 0, 0, 1, 1)


def ticks(count):
    send("ticks", count, time.monotonic_ns())


def copy(kind, size, start, end, pageable=False, launch=0):
    send("copy", kind, pageable, size, origin + start, origin + end, launch)


def memory(operation, address, size, at):
    send("memory", operation, address, size, origin + at)


def call(name, start=0, end=0, launch=0, parameters=()):
    words = (ctypes.c_uint64 * len(parameters))(*parameters)
    send("call", name.encode(), origin + start, origin + end, launch, words)
