"""An int8 network, operator by operator, as nodes of the integer graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge_ml.convert.tflite import activations, arithmetic, layers, layout, picking
from edge_ml.convert.tflite.file import MALFORMED, NetworkFile, Operator, Tensor
from edge_ml.convert.tflite.operands import Activation, Quantization, Sizes, Step
from edge_ml.convert.tflite.shapes import SHAPE_RULES
from edge_ml.errors import InputError
from edge_ml.ir import GraphError, Ints, Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.program import MAX_NODES, MAX_TOTAL_ELEMENTS
from edge_ml.model import Contract
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.quantize.value import Value


class Rule(NamedTuple):
    lower: Callable[[Step], Activation]
    stage: str
    """What the generated C calls it."""
    only_moves: bool = False
    """Whether it keeps every element as it is, so that it may also work on the floats or uint8 at the ends."""


RULES = {
    "CONV_2D": Rule(layers.conv, "conv"),
    "DEPTHWISE_CONV_2D": Rule(layers.depthwise, "depthwise"),
    "TRANSPOSE_CONV": Rule(layers.transpose_conv, "transpose_conv"),
    "FULLY_CONNECTED": Rule(layers.dense, "dense"),
    "AVERAGE_POOL_2D": Rule(layers.average_pool, "average_pool"),
    "MAX_POOL_2D": Rule(layers.max_pool, "max_pool"),
    "ADD": Rule(arithmetic.add, "add"),
    "SUB": Rule(arithmetic.sub, "sub"),
    "MUL": Rule(arithmetic.mul, "mul"),
    "PRELU": Rule(arithmetic.prelu, "prelu"),
    "MAXIMUM": Rule(arithmetic.maximum, "maximum"),
    "MINIMUM": Rule(arithmetic.minimum, "minimum"),
    "MEAN": Rule(arithmetic.mean, "mean"),
    "SUM": Rule(arithmetic.total, "sum"),
    "REDUCE_MAX": Rule(arithmetic.reduce_max, "reduce_max"),
    "REDUCE_MIN": Rule(arithmetic.reduce_min, "reduce_min"),
    "RELU": Rule(activations.relu, "relu"),
    "RELU6": Rule(activations.relu, "relu"),
    "RELU_N1_TO_1": Rule(activations.relu, "relu"),
    "LEAKY_RELU": Rule(activations.leaky_relu, "leaky_relu"),
    "HARD_SWISH": Rule(activations.hard_swish, "hard_swish"),
    "LOGISTIC": Rule(activations.logistic, "logistic"),
    "TANH": Rule(activations.tanh, "tanh"),
    "SOFTMAX": Rule(activations.softmax, "softmax"),
    "QUANTIZE": Rule(activations.quantize, "quantize", only_moves=True),
    "DEQUANTIZE": Rule(activations.dequantize, "dequantize", only_moves=True),
    "RESHAPE": Rule(layout.reshape, "reshape", only_moves=True),
    "EXPAND_DIMS": Rule(layout.expand_dims, "reshape", only_moves=True),
    "SQUEEZE": Rule(layout.squeeze, "reshape", only_moves=True),
    "TRANSPOSE": Rule(layout.transpose, "transpose", only_moves=True),
    "STRIDED_SLICE": Rule(picking.strided_slice, "slice", only_moves=True),
    "SLICE": Rule(picking.plain_slice, "slice", only_moves=True),
    "GATHER": Rule(picking.gather, "gather", only_moves=True),
    "TILE": Rule(picking.tile, "tile", only_moves=True),
    "RESIZE_NEAREST_NEIGHBOR": Rule(picking.resize_nearest, "resize"),
    "CONCATENATION": Rule(layout.concatenation, "concat"),
    "PAD": Rule(layout.pad, "pad"),
    "PADV2": Rule(layout.pad, "pad"),
    "SPACE_TO_BATCH_ND": Rule(picking.space_to_batch, "space_to_batch"),
    "BATCH_TO_SPACE_ND": Rule(picking.batch_to_space, "batch_to_space"),
}
RECURRENT = ("LSTM", "RNN", "SVDF", "WHILE", "VAR_HANDLE", "CALL_ONCE")
"""Parts of the names of the operators that loop or keep a state."""
MAX_OUTPUTS = 2**18
SPARE_NODES = 100
"""Left for what the task adds to the network's output."""


def gives_shape(operator: Operator) -> bool:
    return len(operator.outputs) == 1 and operator.outputs[0].dtype in ("int32", "int64")


def computes(operator: Operator) -> bool:
    return not gives_shape(operator) and not RULES[operator.kind].only_moves


def unsupported(file: NetworkFile, operator: Operator, page: str = "docs/tflite.md") -> InputError:
    if any(part in operator.kind for part in RECURRENT):
        reason = "Recurrent layers, loops and state cannot be imported"
    else:
        reason = f"{page} lists the operators that can be imported"
    return InputError(f"{file.path}: {operator} is not supported. {reason}.")


@contextmanager
def refusing(file: NetworkFile, place: object) -> Iterator[None]:
    """Gives whatever is wrong at one place in the network as one message."""
    try:
        with np.errstate(all="ignore"):  # scales may overflow float32, as they do in LiteRT
            yield
    except InputError:
        raise
    except GraphError as error:
        raise InputError(f"{file.path}: {place} cannot be imported: {error}.") from None
    except (*MALFORMED, ZeroDivisionError):
        raise InputError(f"{file.path} is damaged: {place} is malformed. Copy or convert it again.") from None


@dataclass(frozen=True)
class Int8Network:
    """The operators that lead from a file's one input to its one output."""

    file: NetworkFile
    operators: tuple[Operator, ...]

    @staticmethod
    def of(file: NetworkFile) -> "Int8Network":
        """Refuses an unknown operator before any work is done."""
        for operator in file.operators:
            if operator.kind not in (SHAPE_RULES if gives_shape(operator) else RULES):
                raise unsupported(file, operator)
        if (len(file.inputs), len(file.outputs)) != (1, 1):
            raise InputError(
                f"{file.path} must have one input and one output, and has {len(file.inputs)} and {len(file.outputs)}. "
                "Convert it with one of each."
            )
        needed: set[Tensor | None] = set(file.outputs)
        operators = []
        for operator in reversed(file.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                operators.append(operator)
        return Int8Network(file, tuple(reversed(operators)))

    @property
    def input_shape(self) -> Sizes:
        return self.file.inputs[0].shape

    @property
    def input_quantization(self) -> Quantization:
        """That of the input tensor, or of the QUANTIZE that reads it if it is float."""
        tensor = self.file.inputs[0]
        with refusing(self.file, "its input"):
            require(tensor.free_axes in ((), (0,)), "its shape is not fixed. Convert it with a fixed one")
            if tensor.dtype != "float32":
                return Quantization.of(tensor)
            floats = {tensor}
            found = set()
            for operator in self.operators:
                if operator.kind == "QUANTIZE" and operator.input(0) in floats:
                    found.add(Quantization.of(operator.outputs[0]))
                elif operator.input(0) in floats:
                    self.check_types(operator)
                    floats.update(operator.outputs)
            require(len(found) == 1, "it is float, and is not quantized with one scale")
            return found.pop()

    @property
    def ending(self) -> str:
        """The kind of the last operator that computes, such as "SOFTMAX"."""
        return next((each.kind for each in reversed(self.operators) if computes(each)), "")

    def check_types(self, operator: Operator) -> None:
        with refusing(self.file, operator):
            require(len(operator.outputs) == 1, "it must have one output")
            if not computes(operator):
                return
            for tensor in (*operator.inputs, *operator.outputs):
                if tensor is not None and tensor.dtype in ("float32", "uint8", "int16"):
                    require(False, f"it computes in {tensor.dtype}. Convert the whole network to int8")

    def lowered(self, contract: Contract) -> Activation:
        """The output tensor, as one row under the name `OUTPUT_TENSOR`. The contract's counts are the input tensor."""
        window = contract.input()
        known: dict[Tensor, Activation | Ints] = {
            self.file.inputs[0]: Activation(window, self.input_shape, self.input_quantization)
        }
        nodes = {window}
        stages = 0
        for operator in self.operators:
            self.check_types(operator)
            with refusing(self.file, operator):
                if gives_shape(operator):
                    known[operator.outputs[0]] = SHAPE_RULES[operator.kind](Step(operator, known))
                    continue
                rule = RULES[operator.kind]
                result = rule.lower(Step(operator, known))
                if result.node not in nodes:
                    stages += 1
                    result = replace(result, node=result.node.named(f"{rule.stage}{stages}"))
                    nodes.update(ordered([result.node], nodes))
                    check_size(nodes)
            known[operator.outputs[0]] = result
        with refusing(self.file, "its output"):
            output = known.get(self.file.outputs[0])
            require(isinstance(output, Activation) and window in ordered([output.node]), "it ignores the input")
            assert isinstance(output, Activation)
            require(output.node.size <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS:,} values")
            row = (
                build.reshape(output.node, 1, output.node.size)
                if output.node.inputs
                else Reshape(1, window.size)(window)
            )
            return replace(output, node=row.named(OUTPUT_TENSOR))

    def output(self, contract: Contract) -> Value:
        """The same, as the real numbers for which it stands."""
        output = self.lowered(contract)
        steps = np.full(output.node.size, output.scale)
        return Value(output.node, steps, -output.zero * steps, known={})


def check_size(nodes: set[Node]) -> None:
    fits = len(nodes) <= MAX_NODES - SPARE_NODES and sum(node.size for node in nodes) <= MAX_TOTAL_ELEMENTS
    require(fits, f"the network is too large: up to here, its layers hold over {MAX_TOTAL_ELEMENTS:,} values")
