"""What every network has in common, and running one."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from edge_runtime.arrays import Named


class Network(nn.Module):
    """An encoder, which export may prune, with a task on top. Named tensors go in and come out.

    All give `embedding`, which a head can take. By itself this is a frozen feature extractor.
    """

    imitated: ClassVar[tuple[str, ...]] = ("embedding",)  # what a pruned copy learns to match
    maps: ClassVar[tuple[str, ...]] = ()  # further outputs that a bundle keeps

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"embedding": self.encoder(inputs)}


class FixedLinear(nn.Linear):
    """A layer whose outputs each have a set meaning, so that pruning keeps them all."""


class Segmenter(Network):
    """Its embedding is the share of each class. Counts of pixels would overflow FP16."""

    imitated = ("embedding", "class_scores")
    maps = ("class_scores",)

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__(encoder)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        scores = self.classifier(self.encoder(inputs))
        return {"embedding": scores.softmax(1).mean((2, 3)), "class_scores": scores}


def collate(samples: Sequence[Named], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    batch = {}
    for name in samples[0]:
        tensor = torch.from_numpy(np.stack([sample[name] for sample in samples])).to(device)
        # Convolutions train much faster with the channels last.
        is_images = tensor.ndim == 4 and len(samples) > 1
        batch[name] = tensor.contiguous(memory_format=torch.channels_last) if is_images else tensor
    return batch


class TorchRunner:
    """A network as a stage, for scores and as the standard that exports are held to."""

    name = "PyTorch"

    def __init__(self, network: Network) -> None:
        self._network = network

    @torch.no_grad()
    def run(self, inputs: Named) -> Named:
        device = self._network.device
        outputs = self._network.eval()(
            {k: torch.from_numpy(v).to(device) for k, v in inputs.items()}
        )
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}
