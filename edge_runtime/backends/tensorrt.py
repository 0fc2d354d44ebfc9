"""Running a network with TensorRT: fixed buffers, and one CUDA graph for copies and kernels."""

import importlib
import threading
from pathlib import Path
from typing import Any

from edge_runtime.arrays import Named
from edge_runtime.backends.engines import default_cache_dir, engine_candidates, trt_logger
from edge_runtime.errors import CheckError, InputError

_OLDEST = (10, 3)
_ON_PURPOSE = (
    "To run it on the CPU on purpose, give --backend cpu, or `backend: cpu` in the config."
)


def load_tensorrt() -> tuple[Any, str]:
    """The TensorRT module and the GPU's name, or an `InputError` with the remedy."""
    try:
        trt = importlib.import_module("tensorrt")
        from edge_runtime.backends.gpu import gpu_name
    except ImportError as error:
        raise InputError(
            f"This bundle needs TensorRT ({error}). In the checkout, run "
            "pip install '.[tensorrt]'; on a Jetson, in a venv made with --system-site-packages. "
            f"{_ON_PURPOSE}"
        ) from error
    if tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
        raise InputError(
            f"TensorRT {trt.__version__} is too old: 10.3 (JetPack 6.1) or later is needed. "
            f"{_ON_PURPOSE}"
        )
    try:
        return trt, gpu_name()
    except (CheckError, RuntimeError) as error:  # Some versions raise if there is no driver.
        raise InputError(
            f"This bundle needs a GPU, and CUDA finds none ({str(error).rstrip('.')}). Check the "
            f"driver; one for CUDA 12 needs pip install 'cuda-bindings<13'. {_ON_PURPOSE}"
        ) from error


class TensorRtRunner:
    def __init__(self, model: bytes, cache_dir: Path | None = None, rebuild: bool = False) -> None:
        trt, gpu = load_tensorrt()
        from edge_runtime.backends.gpu import Buffer, Stream

        self.name = f"TensorRT {trt.__version__} on {gpu}"
        self._runtime = trt.Runtime(trt_logger(trt))
        plans = engine_candidates(trt, model, gpu, cache_dir or default_cache_dir(), rebuild)
        engines = map(self._runtime.deserialize_cuda_engine, plans)
        engine = next((loaded for loaded in engines if loaded is not None), None)
        context = None if engine is None else engine.create_execution_context()
        if engine is None or context is None:
            raise CheckError(f"{self.name} cannot load the engine that it built. Free GPU memory.")

        self._engine, self._context = engine, context
        self._stream, self._lock = Stream(), threading.Lock()
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)):
            shape, dtype = self._engine.get_tensor_shape(name), self._engine.get_tensor_dtype(name)
            buffer = self._stream.allocate(tuple(shape), trt.nptype(dtype))
            buffer.host.fill(0)  # The warm-up run gathers by these, so they must be valid rows.
            if not self._context.set_tensor_address(name, buffer.device):
                raise CheckError(f"{self.name} refused the buffer for '{name}'.")
            is_input = self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self._inputs if is_input else self._outputs)[name] = buffer
        self._graph = self._stream.record(self._enqueue)

    def _enqueue(self) -> None:
        for buffer in self._inputs.values():
            self._stream.upload(buffer)
        if not self._context.execute_async_v3(self._stream.handle):
            raise CheckError(f"{self.name} failed to run the engine.")
        for buffer in self._outputs.values():
            self._stream.download(buffer)

    def run(self, inputs: Named) -> Named:
        with self._lock:
            for name, buffer in self._inputs.items():
                buffer.host[...] = inputs[name].reshape(buffer.host.shape)
            self._stream.replay(self._graph)
            return {name: buffer.host.copy() for name, buffer in self._outputs.items()}
