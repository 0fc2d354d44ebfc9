"""CUDA buffers, a stream and a graph, through `cuda.bindings`."""

import ctypes
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart

from edge_runtime.arrays import Array
from edge_runtime.errors import CheckError


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each call returns an error code, and then its result if it has one."""
    if returned[0] != cudart.cudaError_t.cudaSuccess:
        raise CheckError(f"CUDA failed with {returned[0].name}.")
    return returned[-1]


def gpu_name() -> str:
    """The current GPU with its compute capability and driver."""
    gpu = _checked(cudart.cudaGetDeviceProperties(_checked(cudart.cudaGetDevice())))
    driver = _checked(cudart.cudaDriverGetVersion())
    name = gpu.name.split(b"\0")[0].decode()
    return f"{name} (sm_{gpu.major}{gpu.minor}, CUDA {driver // 1000}.{driver % 1000 // 10})"


@dataclass(frozen=True)
class Buffer:
    host: Array  # page-locked, as graphs need
    device: int


def _release(resources: list[tuple[Callable[[Any], Any], Any]]) -> None:
    for free, handle in reversed(resources):
        free(handle)


class Stream:
    """One stream, and all that is allocated for it. It is freed with this object."""

    def __init__(self) -> None:
        self._owned: list[tuple[Callable[[Any], Any], Any]] = []
        weakref.finalize(self, _release, self._owned)
        created = cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)
        self._stream = self._own(created, cudart.cudaStreamDestroy)

    def _own(self, returned: tuple[Any, ...], free: Callable[[Any], Any]) -> Any:
        self._owned.append((free, _checked(returned)))
        return returned[-1]

    @property
    def handle(self) -> int:
        return int(self._stream)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Buffer:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        host = self._own(cudart.cudaMallocHost(size), cudart.cudaFreeHost)
        device = self._own(cudart.cudaMalloc(size), cudart.cudaFree)
        memory = memoryview((ctypes.c_byte * size).from_address(int(host)))
        return Buffer(np.frombuffer(memory, dtype).reshape(shape), int(device))

    def upload(self, buffer: Buffer) -> None:
        host, kind = buffer.host, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        _checked(
            cudart.cudaMemcpyAsync(buffer.device, host.ctypes.data, host.nbytes, kind, self._stream)
        )

    def download(self, buffer: Buffer) -> None:
        host, kind = buffer.host, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _checked(
            cudart.cudaMemcpyAsync(host.ctypes.data, buffer.device, host.nbytes, kind, self._stream)
        )

    def wait(self) -> None:
        _checked(cudart.cudaStreamSynchronize(self._stream))

    def record(self, enqueue: Callable[[], None]) -> Any:
        """A graph of what `enqueue` puts on this stream. A real run first does any set-up."""
        enqueue()
        self.wait()
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _checked(cudart.cudaStreamBeginCapture(self._stream, mode))
        try:
            enqueue()
        finally:
            ended = cudart.cudaStreamEndCapture(self._stream)
        graph = self._own(ended, cudart.cudaGraphDestroy)
        return self._own(cudart.cudaGraphInstantiate(graph, 0), cudart.cudaGraphExecDestroy)

    def replay(self, graph: Any) -> None:
        _checked(cudart.cudaGraphLaunch(graph, self._stream))
        self.wait()
