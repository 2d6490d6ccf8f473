"""A .tflite file is read into plain records of tensors and operators."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import MAX_RANK
from edge_ml.networks.network import MALFORMED
from edge_ml.networks.translation import MAX_OPERATIONS

IDENTIFIER = b"TFL3"
MAX_BYTES = 2**26
MAX_TENSORS = 50_000
MAX_LINKS = 200_000
"""All the operators together have at most this many inputs and outputs."""
MAX_INTERMEDIATES = 16
MAX_NAME = 120


def names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


OPERATOR_NAMES = names_of(schema.BuiltinOperator)
TYPES = {number: name.lower() for number, name in names_of(schema.TensorType).items()}
READABLE_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
NAMED_OPTIONS = {
    "padding": names_of(schema.Padding),
    "fusedActivationFunction": names_of(schema.ActivationFunctionType),
}


@dataclass(frozen=True, eq=False)
class TfliteTensor:
    """If a tensor is quantized, each integer stands for (integer - zero) × scale."""

    name: str
    shape: tuple[int, ...]
    """An axis of free length, such as the batch, has the length 1."""
    dtype: str
    data: NDArray[Any] | None = field(repr=False)
    """These are a constant's values. Any other tensor has None, and so has a constant that is sparse or packed."""
    scales: NDArray[np.float32]
    zeros: Ints
    """`scales` and `zeros` are empty, or have one number, or one for each place along `axis`."""
    axis: int
    free_axes: tuple[int, ...] = ()
    is_variable: bool = False
    """A fused recurrent operator keeps its state in such a tensor."""

    @property
    def is_quantized(self) -> bool:
        return self.dtype in ("int8", "uint8", "int16") and self.scales.size > 0


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    """This is a name such as "CONV_2D". A custom operator has "CUSTOM" and its own name."""
    number: int
    inputs: tuple[TfliteTensor | None, ...]
    """None stands for an optional input that is left out."""
    outputs: tuple[TfliteTensor, ...]
    options: Mapping[str, Any]
    """The options have the schema's names, such as "strideW". Those in `NAMED_OPTIONS` are words, such as "SAME"."""
    intermediates: tuple[TfliteTensor, ...] = ()
    """These hold the scales of a fused operator's inner results."""

    def input(self, at: int) -> TfliteTensor | None:
        return self.inputs[at] if at < len(self.inputs) else None

    def needed(self, at: int) -> TfliteTensor:
        tensor = self.input(at)
        require(tensor is not None, f"it lacks input {at}")
        assert tensor is not None
        return tensor

    def __str__(self) -> str:
        name = f' ("{self.outputs[0].name}")' if self.outputs and self.outputs[0].name else ""
        return f"{self.kind} at node {self.number}{name}"


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The operators stand in the order in which they run."""

    inputs: tuple[TfliteTensor, ...]
    outputs: tuple[TfliteTensor, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, eq=False)
class TfliteModel:
    content: bytes = field(repr=False)
    graphs: tuple[Subgraph, ...]
    """The first is the main one. Operators such as WHILE name the others by their numbers."""
    inputs: Mapping[str, TfliteTensor]
    outputs: Mapping[str, TfliteTensor]
    """The ends have names that differ. They have the signature's names and order, if the file has one."""


def content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_model(path: Path, content: bytes | None = None) -> TfliteModel:
    """`content` is the network, if the file holds it in another form, such as a C array."""
    content = content_of(path) if content is None else content
    if content[4:8] != IDENTIFIER:
        raise InputError(f"{path} is not a TFLite file.")
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, which is the most that can be imported.")
    try:
        return parse(path, content)
    except InputError:
        raise
    except MALFORMED:
        raise InputError(f"{path} is damaged: it is cut off or was changed. Copy or convert it again.") from None


def parse(path: Path, content: bytes) -> TfliteModel:
    model = schema.Model.GetRootAs(content)
    require(0 < model.SubgraphsLength() <= MAX_OPERATIONS, "no subgraph")
    stored = [model.Subgraphs(at) for at in range(model.SubgraphsLength())]
    operators, tensors = sum(each.OperatorsLength() for each in stored), sum(each.TensorsLength() for each in stored)
    require(max(operators, tensors) < len(content), "more parts than bytes")
    if operators > MAX_OPERATIONS or tensors > MAX_TENSORS:
        raise InputError(f"{path} is too large: up to {MAX_OPERATIONS:,} nodes and {MAX_TENSORS:,} tensors are taken.")
    parts = (graph.Operators(at) for graph in stored for at in range(graph.OperatorsLength()))
    links = sum(each.InputsLength() + each.OutputsLength() for each in (*stored, *parts))
    require(links <= MAX_LINKS, "too long a list")
    graphs = tuple(read_subgraph(model, graph, content) for graph in stored)
    main = graphs[0]
    require(main.inputs and main.outputs, "no ends")
    takes, gives = signed_names(model)
    inputs = named(dict(zip(indices(stored[0].InputsAsNumpy()), main.inputs, strict=True)), takes)
    outputs = named(dict(zip(indices(stored[0].OutputsAsNumpy()), main.outputs, strict=True)), gives)
    return TfliteModel(content, graphs, inputs, outputs)


def signed_names(model: Any) -> tuple[dict[int, str], dict[int, str]]:
    """Returns the names that the signature gives to the inputs and to the outputs, under their tensors' numbers."""
    if not model.SignatureDefsLength() or (signature := model.SignatureDefs(0)).SubgraphIndex():
        return {}, {}
    require(max(signature.InputsLength(), signature.OutputsLength()) <= MAX_TENSORS, "too long a list")
    takes = map(signature.Inputs, range(signature.InputsLength()))
    gives = map(signature.Outputs, range(signature.OutputsLength()))
    return {x.TensorIndex(): text(x.Name()) for x in takes}, {y.TensorIndex(): text(y.Name()) for y in gives}


def named(ends: Mapping[int, TfliteTensor], signed: Mapping[int, str]) -> dict[str, TfliteTensor]:
    """Names the ends. If the names cannot tell them apart, each also has its place."""
    names = signed if signed.keys() == ends.keys() else {number: tensor.name for number, tensor in ends.items()}
    if len(set(names.values())) < len(names):
        names = {number: f"{name}#{at}" for at, (number, name) in enumerate(names.items())}
    return {name: ends[number] for number, name in names.items()}


def read_subgraph(model: Any, graph: Any, content: bytes) -> Subgraph:
    tensors = {at: read_tensor(model, graph.Tensors(at), content) for at in range(graph.TensorsLength())}
    operators = tuple(read_operator(model, graph.Operators(at), at, tensors) for at in range(graph.OperatorsLength()))
    inputs = tuple(tensors[at] for at in indices(graph.InputsAsNumpy()))
    outputs = tuple(tensors[at] for at in indices(graph.OutputsAsNumpy()))
    return Subgraph(inputs, outputs, operators)


def vector(found: Any) -> NDArray[Any]:
    """The schema's accessors give 0 for a vector that is left out."""
    return found if isinstance(found, np.ndarray) else np.empty(0, np.int64)


def indices(found: Any, most: int = MAX_TENSORS) -> tuple[int, ...]:
    require(len(vector(found)) <= most, "too long a list")
    return tuple(vector(found).tolist())


def text(found: bytes | None) -> str:
    """Returns a name that is fit for a message."""
    return "".join(filter(str.isprintable, (found or b"")[:MAX_NAME].decode(errors="replace")))


def read_buffer(model: Any, number: int, content: bytes) -> NDArray[np.uint8]:
    require(number < model.BuffersLength(), "no such buffer")
    buffer = model.Buffers(number)
    if buffer.Offset() > 1:  # the bytes follow the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return vector(buffer.DataAsNumpy())


def read_tensor(model: Any, tensor: Any, content: bytes) -> TfliteTensor:
    shape = indices(tensor.ShapeAsNumpy(), MAX_RANK)
    require(min(shape, default=0) >= 0, "a negative size")
    signature = indices(tensor.ShapeSignatureAsNumpy(), MAX_RANK)
    dtype = TYPES.get(tensor.Type(), "an unknown type")
    stored = read_buffer(model, tensor.Buffer(), content)
    data = None
    if stored.size and dtype in READABLE_TYPES and tensor.Sparsity() is None:
        data = np.frombuffer(stored, np.dtype(dtype).newbyteorder("<"), math.prod(shape)).reshape(shape)
    scales, zeros, axis = np.empty(0, np.float32), np.empty(0, np.int64), 0
    if (quantization := tensor.Quantization()) and quantization.ScaleLength():
        scales = quantization.ScaleAsNumpy()
        zeros = np.broadcast_to(quantization.ZeroPointAsNumpy(), scales.shape)
        # Some files give a bias the axis of its weights.
        axis = quantization.QuantizedDimension() if len(shape) > 1 else 0
    free_axes = tuple(at for at, length in enumerate(signature) if length < 0)
    return TfliteTensor(
        text(tensor.Name()), shape, dtype, data, scales, zeros, axis, free_axes, bool(tensor.IsVariable())
    )


def read_operator(model: Any, operator: Any, number: int, tensors: Mapping[int, TfliteTensor]) -> Operator:
    require(operator.OpcodeIndex() < model.OperatorCodesLength(), "no such operator")
    code = model.OperatorCodes(operator.OpcodeIndex())
    builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    kind = OPERATOR_NAMES.get(builtin, f"operator {builtin}")
    if kind == "CUSTOM":
        kind += f" {text(code.CustomCode())}"
    table = schema.BuiltinOptionsCreator(operator.BuiltinOptionsType(), operator.BuiltinOptions())
    options = dict(vars(table)) if table else {}
    for option in options.keys() & NAMED_OPTIONS.keys():
        options[option] = NAMED_OPTIONS[option][options[option]]
    inputs = tuple(None if at == -1 else tensors[at] for at in indices(operator.InputsAsNumpy()))
    outputs = tuple(tensors[at] for at in indices(operator.OutputsAsNumpy()))
    intermediates = tuple(tensors[at] for at in indices(operator.IntermediatesAsNumpy(), MAX_INTERMEDIATES))
    return Operator(kind, number, inputs, outputs, options, intermediates)
