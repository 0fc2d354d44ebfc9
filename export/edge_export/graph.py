"""From a torch network to ONNX that TensorRT 10.3 and JetPack's onnxruntime can read."""

import onnx

from edge_calibration.graphs import rebuilt, rewired
from edge_runtime.arrays import Named
from edge_train.nets.network import Network
from edge_train.nets.tracing import trace


def to_onnx(network: Network, example: Named, output: str) -> onnx.ModelProto:
    """A graph with fixed shapes and a batch of one, which is what a CUDA graph needs."""
    model = trace(network, example, output)
    # Copying the nodes drops their stack traces, which hold paths from this machine.
    nodes = [rewired(node, node.input, node.output) for node in model.graph.node]
    constants = list(model.graph.initializer)
    for constant in constants:
        del constant.metadata_props[:]
    return rebuilt(model, nodes, constants)
