"""Each operator of a .tflite file becomes an operation, and LiteRT gives the answers that a float network has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from edge_ml.networks.file import NO_SESSION, OWN_EVALUATION, Carried, End, NetworkFile
from edge_ml.networks.layers import Grid
from edge_ml.networks.network import refusing
from edge_ml.networks.tflite import lists
from edge_ml.networks.tflite.exactness import arrival_grid, needs_reals, on_bytes, readers_of
from edge_ml.networks.tflite.graphs import Graphs, within_loops
from edge_ml.networks.tflite.keeping import KEEPING
from edge_ml.networks.tflite.operands import grid_of, real_values
from edge_ml.networks.tflite.records import IDENTIFIER, Operator, TfliteModel, TfliteTensor, read_model
from edge_ml.networks.tflite.refusals import unknown
from edge_ml.networks.tflite.variables import State, without_variables
from edge_ml.networks.translation import Operation

Grids = Mapping[TfliteTensor, Grid | None]


def hybrid_weights(operator: Operator) -> dict[int, TfliteTensor]:
    """Returns the quantized constants of an operator that gives floats, under their places among its inputs."""
    if operator.kind in KEEPING or not operator.outputs or operator.outputs[0].dtype != "float32":
        return {}
    return {at: x for at, x in enumerate(operator.inputs) if x and x.is_quantized and x.data is not None}


def for_litert(read: TfliteModel) -> bytes:
    """Returns the file with outputs whose names differ, and with the real values of any int8 weights.

    Given int8 weights, LiteRT also rounds each layer's input to 8 bits, at a scale that it finds anew for each example.
    That noise is no part of the network, and no fixed scale can follow it.
    """
    outputs = read.graphs[0].outputs
    is_hybrid = any(hybrid_weights(operator) for graph in read.graphs for operator in graph.operators)
    if not is_hybrid and len({tensor.name for tensor in outputs}) == len(set(outputs)):
        return read.content
    model = schema.ModelT.InitFromPackedBuf(read.content)
    for buffer in model.buffers:
        if buffer.offset > 1:  # its bytes follow the flatbuffer
            buffer.data = np.frombuffer(read.content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for graph, written in zip(read.graphs, model.subgraphs, strict=True):
        pairs = zip(graph.operators, written.operators or (), strict=True)
        hybrid = {each.inputs[at]: x for operator, each in pairs for at, x in hybrid_weights(operator).items()}
        for number, weights in hybrid.items():
            stored = written.tensors[number]
            stored.type = schema.TensorType.FLOAT32
            stored.quantization = None
            stored.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(real_values(weights).astype("<f4").tobytes(), np.uint8)
    for number in model.subgraphs[0].outputs:
        model.subgraphs[0].tensors[number].name = str(number)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def session_of(model: TfliteModel, path: Path) -> RuntimeSession:
    """Runs the file at its own batch size. LiteRT first sees it when it is run, which an int8 network never is."""
    main = model.graphs[0]

    @cache
    def opened() -> RuntimeSession:
        with explaining(path):
            return open_tflite(for_litert(model), path)

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        with explaining(path):
            given = dict(zip(model.inputs.values(), batches, strict=True))
            values = opened().run(*(given[tensor] for tensor in main.inputs)).values()
            results = dict(zip(dict.fromkeys(main.outputs), values, strict=True))
            return {name: results[tensor] for name, tensor in model.outputs.items()}

    return RuntimeSession(tuple(map(free_shape, model.inputs.values())), run)


def free_shape(tensor: TfliteTensor) -> FreeShape:
    """Returns a tensor's shape, with the file's own batch."""
    return tuple(None if at and at in tensor.free_axes else size for at, size in enumerate(tensor.shape))


def exact_grids(model: TfliteModel, operators: Sequence[Operator], states: Sequence[State]) -> Grids | None:
    """Returns the grids of the inputs and the states, or None if the network cannot be lowered exactly.

    Of several inputs, one that is float arrives on the grid to which it is rounded. So does a float state.
    """
    readers = readers_of(operators)
    sources = [*model.inputs.values(), *(state.before for state in states)]
    grids = {x: arrival_grid(x, readers) if x.dtype == "float32" else grid_of(x) for x in sources}
    if len(sources) == 1 and sources[0].dtype == "float32":
        return {}
    return grids if all(grids.values()) else None


def input_of(given: TfliteTensor, grids: Grids | None) -> End:
    require(given.is_quantized or given.dtype == "float32", f"it is {given.dtype}, and must be float32 or int8")
    if grids is None:
        return End(given, free_shape(given))
    require(given.free_axes in ((), (0,)), "its shape is not fixed. Convert it with a fixed one")
    return End(given, free_shape(given), grids.get(given))


def carried(state: State, grids: Grids | None) -> Carried:
    before, after, first = state
    grid = grids[before] if grids else None
    return Carried(before, after, first.shape, grid, grid.nearest(real_values(first)) if grid else real_values(first))


def refused(state: State) -> Operation:
    """Refuses a state of another type, if an output needs it. None needs the seeds that Keras's dropout leaves."""
    refusal = f"is {state.before.dtype}, and must be float32 or int8"
    return Operation("its state", (), (state.before,), lambda _known: (), refusal)


def with_rounded_inputs(file: NetworkFile, model: TfliteModel, graphs: Graphs) -> NetworkFile:
    """A calibrated network takes real numbers, so it rounds them itself where the file takes bytes."""
    reals = {name: replace(x, dtype="float32") for name, x in model.inputs.items() if x.is_quantized}
    first = [graphs.operation(Operator("QUANTIZE", 0, (x,), (model.inputs[name],), {})) for name, x in reals.items()]
    inputs = {name: end._replace(key=reals.get(name, end.key)) for name, end in file.inputs.items()}
    return replace(file, inputs=inputs, operations=[*first, *file.operations])


def for_own_evaluation(file: NetworkFile) -> NetworkFile:
    """A batch of 1 is made free, so that many examples are evaluated at once."""
    free = {
        name: end._replace(shape=(None, *end.shape[1:])) for name, end in file.inputs.items() if end.shape[:1] == (1,)
    }
    return replace(file, runtime=OWN_EVALUATION, session=NO_SESSION, inputs={**file.inputs, **free})


def read_tflite(path: Path, content: bytes | None = None) -> NetworkFile:
    """Reads a file. An unknown operator is refused first, even one that no output needs, as it may set a state."""
    model = read_model(path, content)
    with refusing(path, "its state"):
        operators, variables = without_variables(model.graphs)
        states = [state for state in variables if state.can_be_kept]
    with refusing(path, "its loops"):
        inner = within_loops(model.graphs)
    computed = [*model.inputs.values(), *(tensor for operator in (*operators, *inner) for tensor in operator.outputs)]
    is_quantized = any(tensor.is_quantized for tensor in computed)
    for operator in (*operators, *inner):
        if refusal := unknown(operator, is_quantized):
            raise InputError(f"{path}: {operator} {refusal}.")
    with refusing(path, "its input"):
        whole = on_bytes(operators)
        is_on_bytes = is_quantized and not any(map(needs_reals, (*whole, *inner)))
        grids = exact_grids(model, whole, states) if is_on_bytes else None
        inputs = {name: input_of(tensor, grids) for name, tensor in model.inputs.items()}
    with refusing(path, "its state"):
        kept = [carried(state, grids) for state in states]
    is_int8 = grids is not None
    graphs = Graphs(model.graphs, is_int8, rounds=is_quantized and not is_int8 and not inner)
    operations = [refused(state) for state in variables if not state.can_be_kept]
    operations += map(graphs.operation, whole if is_int8 else operators)
    outputs = {name: End(tensor, free_shape(tensor)) for name, tensor in model.outputs.items()}
    file = NetworkFile(path, "LiteRT", session_of(model, path), inputs, outputs, operations, is_int8, kept)
    has_lists = any(operator.kind in lists.TRANSLATIONS for operator in (*operators, *inner))
    has_noisy_loop = is_quantized and not is_int8 and bool(inner)  # no calibration can follow its rounding at each step
    if has_lists or has_noisy_loop:
        return for_own_evaluation(file)
    return with_rounded_inputs(file, model, graphs) if graphs.rounds else file
