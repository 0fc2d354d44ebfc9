"""Building TensorRT engines, and caching them on the device. For TensorRT 10.3 to 11."""

import contextlib
import functools
import hashlib
import logging
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_runtime.errors import CheckError, InputError
from edge_runtime.files import write_atomically

log = logging.getLogger(__name__)
_DIGEST_BYTES = 32


@functools.cache
def trt_logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, so that one must never be freed."""
    return trt.Logger(trt.Logger.ERROR)


def build_engine(trt: Any, model: bytes, timings: bytes = b"") -> tuple[bytes, bytes]:
    """A serialised engine, and the timing cache after building it. `trt` is the TensorRT module.

    The network is strongly typed: every precision comes from the ONNX file.
    """
    builder = trt.Builder(trt_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger(trt))
    if not parser.parse(model):
        causes = "; ".join(parser.get_error(n).desc() for n in range(parser.num_errors))
        raise CheckError(f"TensorRT {trt.__version__} cannot read the network: {causes}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # What the export left in FP32 needs all its bits.
    for saved in (timings, b""):
        cache = config.create_timing_cache(saved)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            break
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise CheckError(
            f"TensorRT {trt.__version__} failed to build the engine; its log is above. "
            "Free GPU memory, or export for another target."
        )
    return bytes(engine), bytes(cache.serialize()) if cache is not None else b""


def default_cache_dir() -> Path:
    if systemd := os.environ.get("CACHE_DIRECTORY"):
        return Path(systemd)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edge-biomass"


def _read_sealed(path: Path) -> bytes:
    """Nothing if the file is missing or damaged: TensorRT can crash on a damaged engine."""
    with contextlib.suppress(OSError):
        sealed = path.read_bytes()
        if hashlib.sha256(sealed[_DIGEST_BYTES:]).digest() == sealed[:_DIGEST_BYTES]:
            return sealed[_DIGEST_BYTES:]
    return b""


def _write_sealed(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, hashlib.sha256(data).digest() + data)
    except InputError as error:
        log.warning("%s The engine will be built again at the next start.", error)


def engine_candidates(
    trt: Any, model: bytes, gpu: str, folder: Path, rebuild: bool
) -> Iterator[bytes]:
    """The cached engine if it is whole; then, if the caller asks for another, a new build."""
    versions = f"{trt.__version__} {gpu} {platform.machine()}"
    system = hashlib.sha256(versions.encode()).hexdigest()[:12]
    engine_path = folder / f"{hashlib.sha256(model).hexdigest()[:16]}-{system}.engine"
    timings_path = folder / f"{system}.timings"
    if not rebuild and (engine := _read_sealed(engine_path)):
        yield engine
    log.warning("Building a TensorRT engine for %s. This can take minutes, once.", gpu)
    # Old timings would choose the same kernels as the engine that failed.
    engine, timings = build_engine(trt, model, b"" if rebuild else _read_sealed(timings_path))
    _write_sealed(engine_path, engine)
    _write_sealed(timings_path, timings)
    yield engine
