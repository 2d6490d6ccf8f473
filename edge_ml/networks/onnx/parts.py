"""A part of an ONNX model is a model of its own, so onnxruntime can run each stage of a pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from edge_ml.interchange.runtimes import RuntimeSession, open_onnx
from edge_ml.ir.node import require
from edge_ml.networks.onnx.graphs import inner_graphs


def part_of(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], inputs: Sequence[Any], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Makes a model of those of the nodes that lead from the inputs to the outputs."""
    given = {each.name for each in inputs}
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output) and given.isdisjoint(node.output):
            needed.update(node.input)
            kept.append(node)
    stored = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    unread = {tensor.name for tensor in model.graph.initializer} - needed
    gives = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(kept[::-1], "part", [each for each in inputs if each.name not in unread], gives, stored)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def stage_of(
    model: onnx.ModelProto,
    inputs: Sequence[str],
    outputs: Sequence[str],
    path: Path,
    element: int = onnx.TensorProto.FLOAT,
) -> RuntimeSession:
    """Opens the part between some matrices and some later tensors. It may hold no loop, as nothing has bounded one."""
    takes = [helper.make_tensor_value_info(name, element, [None, None]) for name in inputs]
    part = part_of(model, model.graph.node, takes, outputs)
    require(not any(map(inner_graphs, part.graph.node)), "it holds a loop")
    return open_onnx(part.SerializeToString(), path)
