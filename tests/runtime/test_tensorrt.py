"""Engines are really built, with tensorrt-rtx. Running one needs a GPU, so that is mocked here.

These build a tiny graph. The recipes' own networks are built in end_to_end/test_recipes.py.
"""

import ctypes
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edge_runtime.backends import engines, tensorrt
from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.bundle import read_bundle
from edge_runtime.errors import CheckError, InputError
from edge_runtime.predictor import Predictor

rtx = pytest.importorskip("tensorrt_rtx")
gpu = pytest.importorskip("edge_runtime.backends.gpu")


@pytest.fixture(scope="module")
def bundle():
    """A stored `bmp-net`, marked for TensorRT."""
    stored = read_bundle(Path(__file__).parents[1] / "formats/1/cloud.bundle")
    return replace(stored, manifest=stored.manifest.model_copy(update={"target": "trt-fp32"}))


@pytest.fixture(scope="module")
def tiny():
    parser = pytest.importorskip("onnx.parser")
    header = '<ir_version: 8, opset_import: ["": 17]>'
    graph = "square (float[1, 4] x) => (float[1, 4] y) { y = Mul(x, x) }"
    return parser.parse_model(header + graph).SerializeToString()


def test_the_engine_cache_is_reused_until_it_is_damaged_or_stale(tiny, tmp_path, caplog):
    def built(gpu_name="Orin"):
        caplog.clear()
        assert len(next(engines.engine_candidates(rtx, tiny, gpu_name, tmp_path, False))) > 1000
        return "Building" in caplog.text

    assert [built(), built()] == [True, False]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert [built(), built(), built("Thor"), built()] == [True, False, True, False]


def test_a_graph_that_tensorrt_cannot_read_is_reported():
    with pytest.raises(CheckError, match="cannot read"):
        engines.build_engine(rtx, b"not onnx")


def test_without_tensorrt_nothing_falls_back(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(InputError, match=r"needs TensorRT.*--backend cpu"):
        Predictor(bundle)
    assert "CPU" in Predictor(bundle, backend="cpu").backend
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="8.6.2"))
    with pytest.raises(InputError, match="too old"):
        Predictor(bundle)


class MockStream:
    """Device memory is host memory, and a graph is the function that was recorded."""

    handle = 1

    def __init__(self):
        self.memory = {}

    def allocate(self, shape, dtype):
        device = np.empty(shape, dtype)
        self.memory[device.ctypes.data] = device
        return gpu.Buffer(np.full(shape, 99_999, dtype), device.ctypes.data)

    def upload(self, buffer):
        self.memory[buffer.device][...] = buffer.host

    def download(self, buffer):
        buffer.host[...] = self.memory[buffer.device]

    def record(self, enqueue):
        enqueue()
        return enqueue

    def replay(self, graph):
        graph()


class MockEngine:
    """An engine and its context, computing with onnxruntime, times `gain`."""

    def __init__(self, bundle, gain):
        self.runner, self.gain, self.views = CpuRunner(bundle.files["network.onnx"]), gain, {}
        self.tensors = {name: stack[:1] for name, stack in bundle.reference().items()}
        self.num_io_tensors = len(self.tensors)
        self.get_tensor_name = list(self.tensors).__getitem__
        self.get_tensor_shape = lambda name: self.tensors[name].shape
        self.get_tensor_dtype = lambda name: getattr(rtx, self.tensors[name].dtype.name)
        self.create_execution_context = lambda: self

    def get_tensor_mode(self, name):
        return rtx.TensorIOMode.OUTPUT if name == "values" else rtx.TensorIOMode.INPUT

    def set_tensor_address(self, name, address):
        like = self.tensors[name]
        memory = (ctypes.c_byte * like.nbytes).from_address(address)
        self.views[name] = np.frombuffer(memory, like.dtype).reshape(like.shape)
        return True

    def execute_async_v3(self, _):
        self.views["values"][...] = self.runner.run(self.views)["values"] * self.gain
        return True


@pytest.mark.parametrize(
    ("loads", "serves"),
    [([1], True), ([None, 1], True), ([1.3, 1], True), ([1.3, 1.3], False), ([np.nan] * 2, False)],
    ids=["cached", "will not load", "wrong once", "wrong after a rebuild", "not finite"],
)
def test_with_a_mock_gpu_only_a_correct_engine_serves(
    bundle, tiny, tmp_path, monkeypatch, loads, serves
):
    def build(trt, model, timings):
        built.append(model)
        return real_build(trt, tiny, timings)

    real_build, built = engines.build_engine, []
    monkeypatch.setattr(engines, "build_engine", build)
    next(engines.engine_candidates(rtx, bundle.files["network.onnx"], "mock", tmp_path, False))
    gains = iter(loads)

    def deserialize(_):
        gain = next(gains)
        return gain and MockEngine(bundle, gain)

    monkeypatch.setattr(
        rtx, "Runtime", lambda _: SimpleNamespace(deserialize_cuda_engine=deserialize)
    )
    monkeypatch.setattr(tensorrt, "load_tensorrt", lambda: (rtx, "mock"))
    monkeypatch.setattr(gpu, "Stream", MockStream)
    if serves:
        assert Predictor(bundle, cache_dir=tmp_path).agreement[0].rms < 0.01
    else:
        with pytest.raises(CheckError, match="reference outputs"):
            Predictor(bundle, cache_dir=tmp_path)
    assert list(gains) == []
    assert built == [bundle.files["network.onnx"]] * len(loads)
