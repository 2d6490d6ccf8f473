"""A Keras file becomes a `NetworkFile`. No runtime here can run one, so our own evaluation gives its answers."""

import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import FreeShape
from edge_ml.ir.node import require
from edge_ml.networks.ends import fixed
from edge_ml.networks.file import NO_SESSION, OWN_EVALUATION, End, NetworkFile
from edge_ml.networks.keras import operators, recurrent, weights
from edge_ml.networks.keras.graph import MAX_OUTPUTS, Graph, Tensor
from edge_ml.networks.keras.layers import LAYERS, MERGES
from edge_ml.networks.keras.parts import MODELS, Part, shown
from edge_ml.networks.keras.storage import opened
from edge_ml.networks.keras.wiring import leaves
from edge_ml.networks.layers import Layer, variable
from edge_ml.networks.network import refusing
from edge_ml.networks.translation import MAX_OPERATIONS, Known

KINDS = {*LAYERS, *MERGES, *MODELS, *recurrent.RECURRENT, *recurrent.CELLS, "TimeDistributed", "InputLayer"}
CONVERT = "Convert the model to TFLite or ONNX, and import that"
CAUSES = {
    "Lambda": f"holds Python code, which is never run here. {CONVERT}",
    "Masking": "makes later layers skip steps, and a window has no steps to skip. Build the model without it",
    ".*Attention": "is attention, which is not supported",
    "Embedding": "looks up tokens, and a model here takes measurements",
    "Quantize.*": "is from quantization-aware training. Convert the model to int8 TFLite, and import that",
    "PruneLowMagnitude": "is from pruning. Call strip_pruning, and save the model again",
}
UNKNOWN = f"is a custom layer, or is not supported. docs/networks.md lists the layers that are. {CONVERT}"
DAMAGED = (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)
"""HDF5 and zipfile raise these for a damaged file. JSON that is nested too deep raises a RuntimeError."""


def check_kinds(path: Path, model: Part) -> None:
    """Refuses any part that is not known. Its weights could not be told from those of its neighbours."""
    if model.kind not in MODELS:
        raise InputError(f"{path} is a {shown(model.kind)}, whose code is not in the file. {CONVERT}.")
    parts = list(model.walk())
    require(sum(len(part.calls) or 1 for part in parts) <= 2 * MAX_OPERATIONS, f"it has over {MAX_OPERATIONS:,} layers")
    unknown = [
        part
        for part in parts
        if part.is_custom
        or not (operators.name_of(part) in operators.OPERATORS if part.is_operator else part.kind in KINDS)
    ]
    causes = [(part, cause) for kind, cause in CAUSES.items() for part in unknown if re.fullmatch(kind, part.kind)]
    if unknown:
        part, cause = causes[0] if causes else (unknown[0], UNKNOWN)
        raise InputError(f"{path}: {part} {cause}.")


def declared_shape(part: Part) -> FreeShape:
    """Returns the shape of a model's input, which older files keep in its first layer. Any batch will do."""
    for key in ("batch_shape", "batch_input_shape", "build_input_shape"):
        if shape := part.option(key, None):
            require(all(each is None or each > 0 for each in shape), f"it takes the shape {shown(shape)}")
            return (None, *(each and int(each) for each in shape[1:]))
    inner = part.members or part.children
    require(inner, "it does not say what shape it takes. Start the model with keras.Input, and save it again")
    return declared_shape(inner[0])


def with_shapes(graph: Graph, inputs: dict[str, End], outputs: dict[str, End]) -> dict[str, End]:
    """Adds the outputs' shapes, by which an output that feeds an input is known. Free lengths may leave them open."""
    given = {end.key: Layer("input", (), fixed(end.shape)) for end in inputs.values()}
    known = Known(graph.source, given | {state.before: variable(state.shape) for state in graph.states})
    with suppress(InputError):
        known.translate(graph.operations)
        return {name: End(end.key, known[end.key].shape) for name, end in outputs.items()}
    return outputs


def network_file(path: Path, model: Part) -> NetworkFile:
    graph = Graph(path)
    if model.kind == "Sequential":
        takes, gives = {"input": model}, ["output"]
    else:
        wiring = graph.wiring(model)
        parts = {part.name: part for part in model.members}
        takes = {shown(source.layer): parts[source.layer] for source in leaves(wiring.inputs)}
        gives = [shown(source.layer) for source in leaves(wiring.outputs)]
        require(max(len(takes), len(gives)) <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS:,} inputs or outputs")
        gives = [name if gives.count(name) == 1 else f"{name}:{at}" for at, name in enumerate(gives)]
    keys = [Tensor() for _ in takes]
    inputs = {name: End(key, declared_shape(part)) for key, (name, part) in zip(keys, takes.items(), strict=True)}
    outputs = {name: End(key, ()) for name, key in zip(gives, graph.model(model, keys), strict=True)}
    if len(inputs) > 1 and len(outputs) > 1:
        outputs = with_shapes(graph, inputs, outputs)
    return NetworkFile(path, OWN_EVALUATION, NO_SESSION, inputs, outputs, graph.operations, states=graph.states)


def read_keras(path: Path) -> NetworkFile:
    try:
        with refusing(path, "the model"):
            with opened(path) as (model, entries):
                check_kinds(path, model)
                weights.fill(model, entries)
            return network_file(path, model)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except DAMAGED:
        raise InputError(f"{path} is damaged, or is no Keras file. Copy or save it again.") from None
