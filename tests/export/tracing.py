"""Tracing takes seconds, and tests export one trained network many times."""

import copy
import hashlib

import pytest

_GRAPHS = {}


@pytest.fixture(autouse=True)
def trace_each_network_once(monkeypatch):
    """The same layers, weights and input shapes get the graph of their first trace."""
    from edge_export import graph

    def cached(network, example, output):
        shapes = [(name, array.shape, array.dtype) for name, array in example.items()]
        key = hashlib.sha256(repr((network, shapes, output)).encode())
        for tensor in network.state_dict().values():
            key.update(tensor.cpu().numpy().tobytes())
        if key.digest() not in _GRAPHS:
            _GRAPHS[key.digest()] = trace(network, example, output)
        return copy.deepcopy(_GRAPHS[key.digest()])

    trace = graph.trace
    monkeypatch.setattr(graph, "trace", cached)
