"""Each operator of a .tflite file becomes an operation, and LiteRT gives the answers that a float network has."""

from functools import cache
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import FreeShape, RuntimeSession, explaining, open_tflite
from edge_ml.ir.node import require
from edge_ml.networks.file import End, NetworkFile
from edge_ml.networks.network import refusing
from edge_ml.networks.tflite.operands import Operands, grid_of, real_values
from edge_ml.networks.tflite.operators import COMPUTING, KEEPING, is_fused, translated
from edge_ml.networks.tflite.records import IDENTIFIER, Operator, TfliteModel, TfliteTensor, read_model
from edge_ml.networks.tflite.variables import without_variables
from edge_ml.networks.translation import UNKNOWN, Operation

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def computes_on_integers(model: TfliteModel) -> bool:
    """Returns whether it does so, rather than only keeping its weights as integers."""
    main = model.graphs[0]
    computed = [*main.inputs, *(tensor for operator in main.operators for tensor in operator.outputs)]
    return any(tensor.dtype in ("int8", "uint8", "int16") and tensor.scales.size for tensor in computed)


def wrong_type(operator: Operator, is_int8: bool) -> str:
    """Says which of an operator's types does not belong in its network, if one does not."""
    if is_fused(operator.kind, is_int8):
        return ""
    types = [tensor.dtype for tensor in operator.outputs]
    if not is_int8:
        odd = [dtype for dtype in types if dtype not in ("float32", "int32", "int64")]
        return f"it computes in {odd[0]}, and not in float32" if odd else ""
    if operator.kind in KEEPING:
        return ""
    types += [tensor.dtype for tensor in operator.inputs if tensor]
    if odd := [dtype for dtype in types if dtype in ("float32", "uint8", "int16")]:
        return f"it computes in {odd[0]}. Convert the whole network to int8"
    weights = operator.input(1) if operator.kind in (*WEIGHTED, "TRANSPOSE_CONV") else None
    return f"its weights are {weights.dtype}, and only int8 is taken" if weights and weights.dtype != "int8" else ""


def operation(operator: Operator, is_int8: bool) -> Operation:
    refusal = wrong_type(operator, is_int8)
    return Operation(
        str(operator),
        operator.inputs,
        operator.outputs,
        lambda known: translated(Operands(operator, known, is_int8)),
        refusal and f"cannot be imported: {refusal}",
    )


def for_litert(read: TfliteModel) -> bytes:
    """Returns the file with its ends as they are read here, and with the real values of any int8 weights.

    Given int8 weights, LiteRT also rounds each layer's input to 8 bits, at a scale that it finds anew for each example.
    That noise is no part of the network, and no fixed scale can follow it.
    """
    model = schema.ModelT.InitFromPackedBuf(read.content)
    for buffer in model.buffers:
        if buffer.offset > 1:  # its bytes follow the flatbuffer
            buffer.data = np.frombuffer(read.content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for graph, written in zip(read.graphs, model.subgraphs, strict=True):
        for operator in graph.operators:
            if operator.kind in WEIGHTED and (weights := operator.input(1)) and weights.dtype != "float32":
                stored = written.tensors[written.operators[operator.number].inputs[1]]
                stored.type = schema.TensorType.FLOAT32
                stored.quantization = None
                stored.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = np.frombuffer(real_values(weights).astype("<f4").tobytes(), np.uint8)
    main, written = read.graphs[0], model.subgraphs[0]
    written.inputs = [written.inputs[main.inputs.index(tensor)] for tensor in read.inputs.values()]
    for name, tensor in read.outputs.items():
        written.tensors[written.outputs[main.outputs.index(tensor)]].name = name
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def session_of(model: TfliteModel, path: Path) -> RuntimeSession:
    """Runs the file at its own batch size. LiteRT first sees it when it is run, which an int8 network never is."""

    @cache
    def opened() -> RuntimeSession:
        with explaining(path):
            return open_tflite(for_litert(model), path)

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        with explaining(path):
            results = opened().run(*batches)
            return {name: results[name] for name in model.outputs}

    return RuntimeSession(tuple(map(free_shape, model.inputs.values())), run)


def free_shape(tensor: TfliteTensor) -> FreeShape:
    """Returns a tensor's shape, with the file's own batch."""
    return tuple(None if at and at in tensor.free_axes else size for at, size in enumerate(tensor.shape))


def input_of(given: TfliteTensor, is_int8: bool) -> End:
    require(is_int8 or given.dtype == "float32", f"it is {given.dtype}, and must be float32 or int8")
    require(not is_int8 or given.free_axes in ((), (0,)), "its shape is not fixed. Convert it with a fixed one")
    return End(given, free_shape(given), None if given.dtype == "float32" else grid_of(given))


def read_tflite(path: Path, content: bytes | None = None) -> NetworkFile:
    """Reads a file. An unknown operator is refused first, even one that no output needs, as it may set a state."""
    model = read_model(path, content)
    is_int8 = computes_on_integers(model)
    with refusing(path, "its state"):
        operators, states = without_variables(model.graphs)
    for operator in operators:
        if operator.kind not in COMPUTING and operator.kind not in KEEPING and not is_fused(operator.kind, is_int8):
            raise InputError(f"{path}: {operator} {UNKNOWN}.")
    with refusing(path, "its input"):
        inputs = {name: input_of(tensor, is_int8) for name, tensor in model.inputs.items()}
    outputs = {name: End(tensor, free_shape(tensor)) for name, tensor in model.outputs.items()}
    operations = [operation(operator, is_int8) for operator in operators]
    return NetworkFile(path, "LiteRT", session_of(model, path), inputs, outputs, operations, is_int8, states)
