"""How long a compared model takes on one core, as its `cpu-fp32` export would run."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.backends.runner import run_stages
from edge_runtime.bundle import AnyPreprocess
from edge_runtime.files import write_atomically
from edge_runtime.preprocess.base import Preprocess
from edge_train.data.samples import read_sample
from edge_train.fitting import Fitter
from edge_train.model import Model
from edge_train.run import Plan

_PREPROCESS = "preprocess.json"  # written last
_TRAINING_ONLY = {"loss", "contrast", "two_views", "epochs", "batch_size", "learning_rate"}


def graphs_folder(out: Path, plan: Plan) -> Path:
    """Models that differ only in how they were trained share one graph, and so one time."""
    shape = plan.model_dump_json(exclude={"seed": True, "recipe": {"network": _TRAINING_ONLY}})
    return out / "graphs" / hashlib.sha256(shape.encode()).hexdigest()[:8]


def keep_graphs(folder: Path, plan: Plan, fitter: Fitter, row: int, model: Model) -> None:
    if (folder / _PREPROCESS).exists():
        return
    graphs = [model.head] if model.head else []
    if model.network:
        from edge_train.nets.tracing import trace

        example = fitter.preprocess.prepare(fitter.sample(row))
        output = plan.recipe.head_input if model.head else "values"
        graph = trace(copy.deepcopy(model.network).cpu(), example, output)
        graphs.insert(0, graph.SerializeToString())
    for number, data in enumerate(graphs):
        write_atomically(folder / f"{number}.onnx", data)
    write_atomically(folder / _PREPROCESS, fitter.preprocess.model_dump_json().encode())


def prediction_job(folder: Path, plan: Plan, data: Path, row: int) -> Callable[[], object] | None:
    """From a decoded sample to its values. None if the graphs were deleted."""
    if not (folder / _PREPROCESS).exists():
        return None
    codec: TypeAdapter[Preprocess] = TypeAdapter(AnyPreprocess)
    preprocess = codec.validate_json((folder / _PREPROCESS).read_bytes())
    stages = [CpuRunner(path.read_bytes()) for path in sorted(folder.glob("*.onnx"))]
    sample = read_sample(data, plan.rows[row], preprocess, plan.options)
    # A fresh copy each time, because a sample remembers its statistics.
    return lambda: run_stages(stages, preprocess.prepare(dataclasses.replace(sample)))
