"""An ONNX file is loaded within limits on its size, and each of its nodes becomes an operation."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import helper, inliner, numpy_helper

from edge_ml.errors import InputError
from edge_ml.interchange.exported import OPENING
from edge_ml.interchange.runtimes import MAX_FILE_BYTES, explaining, format_of, open_onnx, read_network
from edge_ml.networks.file import End, NetworkFile
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.onnx import operators, preprocessing, quantized
from edge_ml.networks.translation import MAX_OPERATIONS, UNKNOWN, Known, Operation

TRANSLATIONS = operators.TRANSLATIONS | quantized.TRANSLATIONS | preprocessing.TRANSLATIONS
DYNAMIC = (
    "is not supported. It finds a new scale for each input. Import the float network, or quantize it with "
    "quantize_static"
)
REFUSALS = {
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul"), DYNAMIC),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "ConvInteger"), DYNAMIC),
}


def check_inlined_size(model: onnx.ModelProto, path: Path) -> None:
    """Refuses functions that would inline to too many nodes, as a few that call each other can."""
    functions = {(function.domain, function.name): function for function in model.functions}
    pending = list(model.graph.node)
    count = 0
    while pending and count <= 2 * MAX_OPERATIONS:
        node = pending.pop()
        count += 1
        if function := functions.get((node.domain, node.op_type)):
            pending += function.node
    if pending:
        raise InputError(f"{path} has over {MAX_OPERATIONS:,} nodes, with those of its functions.")


def load(path: Path) -> onnx.ModelProto:
    """Returns the checked network, with its functions inlined and its external weights loaded."""
    if format_of(path) == "tflite":
        raise InputError(f"{path} is TFLite. Import it with from_tflite.")
    if OPENING.search(content := read_network(path)):
        raise InputError(f"{path} was exported by edge-ml. Use its .edgeml file, or give it to predict or gateway.")
    with explaining(path):
        model = onnx.load_model_from_string(content)
        if model.functions:
            check_inlined_size(model, path)
            model = inliner.inline_local_functions(model)
        beside = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        weight_bytes = sum(int(entry.value) for entry in beside if entry.key == "length")
        if weight_bytes > MAX_FILE_BYTES:
            raise InputError(f"{path} has over {MAX_FILE_BYTES:,} bytes of weights.")
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
    return model


def operation(node: onnx.NodeProto, stored: Mapping[str, onnx.TensorProto], opset: int) -> Operation:
    def translate(known: Known) -> Layer:
        attributes = operators.attributes_of(node)
        inputs = [
            constant(numpy_helper.to_array(stored[name])) if name in stored else known[name] if name else None
            for name in node.input
        ]
        return TRANSLATIONS[node.op_type](attributes | {"opset": opset}, *inputs)

    outputs = list(filter(None, node.output))
    place = operators.place_of(node)
    refusal = "" if node.op_type in TRANSLATIONS else REFUSALS.get(node.op_type, UNKNOWN)
    return Operation(place, node.input, outputs, translate, refusal)


def end_of(value: onnx.ValueInfoProto) -> End:
    return End(value.name, tuple(each.dim_value or None for each in value.type.tensor_type.shape.dim))


def read_onnx(path: Path) -> NetworkFile:
    return file_of(load(path), path)


def file_of(model: onnx.ModelProto, path: Path) -> NetworkFile:
    """If the network takes the greatest of some scores itself, those scores are made an output too."""
    graph = model.graph
    if len(graph.node) > MAX_OPERATIONS:
        raise InputError(f"{path} has over {MAX_OPERATIONS:,} nodes.")
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t")
    }
    ranked = next((node.input[0] for node in graph.node if node.op_type == "ArgMax"), None)
    if ranked and ranked not in (output.name for output in graph.output):
        graph.output.append(helper.make_empty_tensor_value_info(ranked))
    session = open_onnx(model.SerializeToString(), path, as_written=True)
    with explaining(path):
        opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        tables = (stored.get(node.input[0]) for node in graph.node if node.op_type == "ArrayFeatureExtractor")
        return NetworkFile(
            path,
            "onnxruntime",
            session,
            inputs={given.name: end_of(given) for given in graph.input if given.name not in stored},
            outputs={output.name: end_of(output) for output in graph.output},
            operations=[operation(node, stored, opset) for node in graph.node if stored.keys().isdisjoint(node.output)],
            labels=next((tuple(numpy_helper.to_array(table).tolist()) for table in tables if table is not None), ()),
            ranked=ranked,
        )
