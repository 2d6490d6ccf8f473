"""An ONNX file is loaded within limits on its size, and onnxruntime runs it once its loops are known to end."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, inliner, numpy_helper

from edge_ml.errors import InputError
from edge_ml.interchange.exported import OPENING
from edge_ml.interchange.runtimes import MAX_FILE_BYTES, RuntimeSession, explaining, open_onnx, read_network
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.networks.file import NO_SESSION, OWN_EVALUATION, End, NetworkFile
from edge_ml.networks.layers import Layer, Sizes
from edge_ml.networks.network import refusing
from edge_ml.networks.onnx import recurrent
from edge_ml.networks.onnx.batches import with_batch_first
from edge_ml.networks.onnx.graphs import DOMAINS, Graph, all_nodes, inner_graphs, refusal_of
from edge_ml.networks.onnx.operators import attributes_of, place_of
from edge_ml.networks.translation import MAX_OPERATIONS, Known, needed_for

MAX_GROWTH = 1024
"""A tensor in or before a loop may be this many times as large as the input."""


def check_size(model: onnx.ModelProto, path: Path) -> None:
    """Counts the nodes of inner graphs too, and those of functions, of which a few can inline to very many."""
    functions = {(function.domain, function.name): function for function in model.functions}
    pending = list(model.graph.node)
    for _ in range(MAX_OPERATIONS):
        if not pending:
            return
        node = pending.pop()
        for inner in filter(None, [functions.get((node.domain, node.op_type)), *inner_graphs(node).values()]):
            pending += inner.node[: max(0, MAX_OPERATIONS + 1 - len(pending))]
    if pending:
        raise InputError(f"{path} has over {MAX_OPERATIONS:,} nodes, with those of its loops and functions.")


def load(path: Path) -> onnx.ModelProto:
    """Returns the checked network, with its functions inlined and its external weights loaded."""
    if OPENING.search(content := read_network(path)):
        raise InputError(f"{path} was exported by edge-ml. Use its .edgeml file, or give it to predict or gateway.")
    with explaining(path):
        model = onnx.load_model_from_string(content)
        check_size(model, path)
        if model.functions:
            model = inliner.inline_local_functions(model)
        for node in all_nodes(model.graph.node):
            if node.domain not in DOMAINS or not (node.domain or onnx.defs.has(node.op_type)):
                raise InputError(f"{path}: {place_of(node)} {refusal_of(node)}.")
        beside = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        if sum(int(entry.value) for entry in beside if entry.key == "length") > MAX_FILE_BYTES:
            raise InputError(f"{path} has over {MAX_FILE_BYTES:,} bytes of weights.")
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
    return model


def end_of(value: onnx.ValueInfoProto) -> End:
    lengths = (each.dim_value for each in value.type.tensor_type.shape.dim)
    return End(value.name, tuple(length if length > 0 else None for length in lengths))


def bounded(session: RuntimeSession, graph: Graph, loops: list[str], path: Path) -> RuntimeSession:
    """Translates a file's loops before the runtime gets an input, which refuses any that run too long or grow."""

    @cache
    def check(*shapes: Sizes) -> None:
        given = {name: Layer("input", (), shape) for name, shape in zip(graph.inputs, shapes, strict=True)}
        known = Known(path, given)
        known.translate(needed_for(graph.operations, loops))
        for layer in known.work.settled.values():
            with refusing(path, layer.place):
                fits = not layer.inputs or layer.size <= max(MAX_ELEMENTS, MAX_GROWTH * sum(map(math.prod, shapes)))
                require(fits, f"its result has the shape {layer.shape}")

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        check(*(batch.shape for batch in batches))
        return session.run(*batches)

    return replace(session, run=run)


def read_onnx(path: Path) -> NetworkFile:
    return file_of(load(path), path)


def file_of(model: onnx.ModelProto, path: Path) -> NetworkFile:
    """If the network takes the greatest of some scores itself, those scores are made an output too."""
    nodes, outputs = model.graph.node, model.graph.output
    ranked = next((node.input[0] for node in nodes if node.op_type == "ArgMax"), None)
    if ranked and ranked not in (output.name for output in outputs):
        outputs.append(helper.make_empty_tensor_value_info(ranked))
    with explaining(path):
        opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        graph = Graph(model.graph, opset)
        runtime, session = OWN_EVALUATION, NO_SESSION  # onnxruntime has no recurrent layers with the batch first
        if not any(node.op_type in recurrent.FORMS and attributes_of(node).get("layout") for node in all_nodes(nodes)):
            runtime, session = "onnxruntime", open_onnx(model.SerializeToString(), path, as_written=True)
            loops = [name for node in nodes if inner_graphs(node) for name in node.output]
            session = bounded(session, graph, loops, path)
        tables = (graph.stored.get(node.input[0]) for node in nodes if node.op_type == "ArrayFeatureExtractor")
        file = NetworkFile(
            path,
            runtime,
            session,
            inputs={given.name: end_of(given) for given in model.graph.input if given.name in graph.inputs},
            outputs={output.name: end_of(output) for output in outputs},
            operations=graph.operations,
            labels=next((tuple(numpy_helper.to_array(table.tensor).tolist()) for table in tables if table), ()),
            ranked=ranked,
        )
        return with_batch_first(file, nodes)
