"""Other libraries' objects, as the vendors' handles."""

from typing import Any, Protocol


class Queue(Protocol):
    """A pyopencl.CommandQueue."""

    @property
    def int_ptr(self) -> int: ...


def queue_address(queue: Queue | None) -> int | None:
    if queue is None:
        return None
    if "Queue" not in type(queue).__name__ or not hasattr(queue, "int_ptr"):
        raise TypeError(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
    return queue.int_ptr


def stream_address(stream: Any) -> int | None:
    if stream is None or isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(f"{type(stream).__name__} has no __cuda_stream__; give the stream's address")
