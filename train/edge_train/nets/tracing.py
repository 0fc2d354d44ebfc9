"""From a torch network to ONNX."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from edge_runtime.arrays import Named
from edge_train.heads import IR_VERSION, OPSET
from edge_train.nets.network import Network, collate


class _Positional(nn.Module):
    def __init__(self, network: Network, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = self.network(dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def trace(network: Network, example: Named, output: str) -> onnx.ModelProto:
    """With fixed shapes, a batch of one, and only the inputs that the network reads."""
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Positional(network, list(example), [output, *network.maps]).eval(),
            tuple(collate([example]).values()),
            input_names=list(example),
            output_names=[output, *network.maps],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    used = {name for node in model.graph.node for name in node.input}
    for tensor in [tensor for tensor in model.graph.input if tensor.name not in used]:
        model.graph.input.remove(tensor)
    return model
