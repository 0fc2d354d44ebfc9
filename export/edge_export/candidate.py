"""A model on its way to a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from onnx import ModelProto

from edge_export.emulation import EmulatedRunner
from edge_runtime.arrays import Named
from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.backends.runner import Runner, run_stages
from edge_runtime.bundle import StageKind
from edge_train.timing import median_ms


@dataclass(frozen=True)
class Candidate:
    step: str  # what made it from the one before
    network: ModelProto | None
    head: bytes | None
    emulated: bool = False  # It is for TensorRT, so a CPU gives its values but not its speed.

    def files(self) -> dict[StageKind, bytes]:
        files: dict[StageKind, bytes] = {}
        if self.network:
            files["network"] = self.network.SerializeToString()
        return files | {"head": self.head} if self.head else files

    @cached_property
    def stages(self) -> list[Runner]:
        """On the CPU."""
        return [
            EmulatedRunner(self.network)
            if kind == "network" and self.network and self.emulated
            else CpuRunner(model)
            for kind, model in self.files().items()
        ]


def latencies_ms(contenders: Sequence[tuple[Sequence[Runner], Named]]) -> list[float]:
    return median_ms([partial(run_stages, stages, inputs) for stages, inputs in contenders])
