"""A float ONNX network, lowered node by node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from edge_ml.errors import InputError
from edge_ml.interchange.exported import OPENING
from edge_ml.interchange.runtimes import MAX_FILE_BYTES, explaining, format_of, read_network
from edge_ml.ir import Ints, build
from edge_ml.ir.node import require
from edge_ml.lowering.families import networks
from edge_ml.model import Label
from edge_ml.quantize.activations import ACTIVATIONS
from edge_ml.quantize.dense import for_dense, linear
from edge_ml.quantize.value import Value

MAX_NODES = 1000
MOVES = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Slice", "Gather"}
"""Ops that only move elements. They run on the elements' numbers, and cost nothing."""
ON_CONSTANTS = MOVES | {"Constant", "ConstantOfShape", "Shape", "Concat", "Cast", "Add", "Sub", "Mul", "Div"}
DECISIONS = {"Softmax", "LogSoftmax", "Sigmoid", "ArgMax"}
AFTER_DECISION = {
    "ArgMax",
    "ArrayFeatureExtractor",
    "ZipMap",
    "Cast",
    "Concat",
    "Sub",
    "Reshape",
    "Identity",
    "Squeeze",
}
ONLY = {
    **dict.fromkeys(AFTER_DECISION, "it may only follow a closing Softmax, Sigmoid or ArgMax"),
    **dict.fromkeys(DECISIONS, "it may only end a network"),
    "Concat": "it may only join constants. Merge branches with Add, and pad with Pad",
    "ConstantOfShape": "its shape may not depend on the data",
}
"""Why an op that is known is refused among the layers."""
ANY_RANK = {"Gemm", "MatMul", "Add", "Sub", "Mul", "Div", "ReduceMax", "ReduceMean", "Pad"}
"""Layers that also take a tensor whose first axis is not the batch."""


@dataclass(frozen=True)
class Placed:
    """An ONNX tensor: for each of its elements, which of a value's it is. Later examples of a batch count on."""

    value: Value
    where: Ints

    def matrix(self, order: NDArray[Any]) -> Value:
        """The elements numbered in `order`, as a value of that shape."""
        x, (rows, columns) = self.value, order.shape
        require(order.max() < x.node.size, "it mixes the examples of a batch")
        if x.node.shape == order.shape and (order.ravel() == np.arange(order.size)).all():
            return x
        x = networks.flattened(x)[order.ravel()]
        if rows > 1 and (
            np.ptp(x.step.reshape(order.shape), axis=0).any() or np.ptp(x.zero.reshape(order.shape), axis=0).any()
        ):
            x = x.comparable()
        return x if rows == 1 else x.derive(build.reshape(x.node, rows, columns), x.step[:columns], x.zero[:columns])

    def signal(self) -> Value:
        """From batch × channels × time."""
        require(sum(length > 1 for length in self.where.shape[2:]) <= 1, "it is not one-dimensional")
        return self.matrix(self.where[0].reshape(self.where.shape[1], -1).T)

    def numbered(self, x: Value) -> Ints:
        return np.arange(len(self.where) * x.node.size, dtype=np.int64).reshape(-1, *x.node.shape)

    def as_signal(self, x: Value, axis: int = 0) -> "Placed":
        shape = [x.node.shape[0] if at == axis else 1 for at in range(self.where.ndim - 2)]
        return Placed(x, self.numbered(x).transpose(0, 2, 1).reshape(-1, x.width, *shape))

    def by_column(self, constant: Any) -> "tuple[Placed, NDArray[Any]]":
        """This tensor, laid out so that a constant that broadcasts with it has one number for each column."""
        spread, columns = np.broadcast_to(constant, self.where.shape)[0], self.where[0] % self.value.width
        numbers = np.ones(self.value.width)
        numbers[columns] = spread
        if (numbers[columns] == spread).all():
            return self, numbers
        flat = self.matrix(self.where[:1].reshape(1, -1))
        return Placed(flat, self.numbered(flat).reshape(self.where.shape)), spread.ravel()

    def affine(self, times: Any, plus: Any) -> "Placed":
        placed = self.by_column(times)[0].by_column(plus)[0]
        return replace(
            placed, value=networks.affine(placed.value, placed.by_column(times)[1], placed.by_column(plus)[1])
        )


class Sliding(NamedTuple):
    axis: int
    size: int
    stride: int
    pads: tuple[int, int]
    dilation: int


def sliding(x: Placed, with_: dict[str, Any], kernel: Any) -> Sliding:
    """A window's settings along the one axis that has a length; exporters write 1-D layers as flat 2-D ones too."""
    axes = len(kernel)
    axis = int(np.argmax(x.where.shape[2:]))
    stride, dilation = (with_.get(key, [1] * axes)[axis] for key in ("strides", "dilations"))
    pads, size, length = with_.get("pads", [0] * 2 * axes), kernel[axis], x.where.shape[2 + axis]
    require(np.prod(kernel) == size and sum(pads) == sum(pads[axis::axes]), "it is not one-dimensional")
    before, after = pads[axis::axes]
    if (mode := with_.get("auto_pad", b"").decode()).startswith("SAME"):
        total = max(0, (length - 1) // stride * stride + (size - 1) * dilation + 1 - length)
        before, after = (total // 2, total - total // 2)[:: 1 if mode == "SAME_UPPER" else -1]
    return Sliding(axis, size, stride, (before, after), dilation)


def conv(with_: dict[str, Any], x: Placed, weights: Any, bias: Any = None) -> Placed:
    axis, size, stride, pads, dilation = sliding(x, with_, weights.shape[2:])
    bias = np.zeros(len(weights)) if bias is None else bias
    convolved = networks.convolution(x.signal(), weights.reshape(len(weights), -1, size), bias, stride, pads, dilation)
    return x.as_signal(convolved, axis)


def pool(with_: dict[str, Any], x: Placed, average: bool) -> Placed:
    axis, size, stride, (before, after), dilation = sliding(x, with_, with_.get("kernel_shape", x.where.shape[2:]))
    same = with_.get("auto_pad", b"").startswith(b"SAME")
    require(dilation == 1 or not same, "runtimes differ on a dilation with auto_pad SAME. Export it with explicit pads")
    length, span = x.where.shape[2 + axis], (size - 1) * dilation + 1
    starts = np.arange(-before, length + after - span + (stride if with_.get("ceil_mode") else 1), stride)
    starts = starts[starts < length]
    pads = before, max(0, starts[-1] + span - length)
    if not average:
        return x.as_signal(networks.max_pool(x.signal(), size, stride, pads, dilation), axis)
    require(dilation == 1, "it has a dilation")
    first, end = (-before, length + after) if with_.get("count_include_pad") else (0, length)
    counts = np.minimum(starts + size, end) - np.maximum(starts, first)
    return x.as_signal(networks.average_pool(x.signal(), size, stride, pads, counts), axis)


def counted(with_: dict[str, Any], x: Placed, axes: Any) -> Ints:
    """A node's axes (by default all) among those of x, which has one more if its batch axis was put back."""
    rank: int = with_["rank"]
    return np.array(range(rank) if axes is None else axes, np.int64) % rank + x.where.ndim - rank


def pad(with_: dict[str, Any], x: Placed, pads: Any = None, filler: Any = None, axes: Any = None) -> Placed:
    pairs = np.reshape(with_["pads"] if pads is None else pads, (2, -1)).T.tolist()
    mode, filler = with_.get("mode", b"constant").decode(), with_.get("value", 0.0) if filler is None else filler
    for axis, (before, after) in zip(counted(with_, x, axes), pairs, strict=True):
        require(axis > 0 or before == after == 0, "it pads the batch")
        x = replace(x, where=x.where.take(range(max(0, -before), x.where.shape[axis] + min(0, after)), axis))
        if not any(sides := (max(0, before), max(0, after))):
            continue
        along = np.moveaxis(x.where, axis, 1)
        if mode == "constant":
            value = networks.padded_with(for_dense(x.matrix(along[0].reshape(along.shape[1], -1))), sides, filler)
            x = Placed(value, x.numbered(value).reshape(len(along), -1, *along.shape[2:]))
        else:
            x = replace(x, where=along[:, np.pad(np.arange(along.shape[1]), sides, mode)])
        x = replace(x, where=np.moveaxis(x.where, 1, axis))
    return x


def reduced(with_: dict[str, Any], x: Placed, axes: Any, average: bool) -> Placed:
    axes = sorted(counted(with_, x, with_.get("axes") if axes is None else axes))
    require(axes[0] > 0, "it reduces over the batch")
    kept = x.where[:1].sum(axis=tuple(axes), keepdims=bool(with_.get("keepdims", 1)))
    value = x.matrix(np.moveaxis(x.where[:1], axes, range(len(axes))).reshape(-1, kept.size))
    pooled = (networks.average_pool if average else networks.max_pool)(value, value.node.shape[0], 1)
    return Placed(pooled, x.numbered(pooled).reshape(-1, *kept.shape[1:]))


def dense(x: Placed, weights: Any, bias: Any = 0.0) -> Placed:
    """Weights are outputs × inputs."""
    order = x.where[0].reshape(-1, x.where.shape[-1])
    if len(order) == 1:  # the weights are put in the value's order, which costs the chip nothing
        order, weights = np.sort(order), weights[:, np.argsort(order[0])]
    result = linear(x.matrix(order), weights, np.ravel(bias))
    return Placed(result, x.numbered(result).reshape(*x.where.shape[:-1], -1))


def gemm(with_: dict[str, Any], x: Placed, weights: Any, bias: Any = None) -> Placed:
    require(not with_.get("transA"), "it transposes the batch")
    weights = with_.get("alpha", 1) * (weights if with_.get("transB") else weights.T)
    return dense(x, weights, 0.0 if bias is None else with_.get("beta", 1) * bias)


def add(_with: dict[str, Any], a: Any, b: Any) -> Placed:
    if not isinstance(a, Placed) or not isinstance(b, Placed):
        return a.affine(1.0, b) if isinstance(a, Placed) else b.affine(1.0, a)
    require(a.where.shape == b.where.shape and a.where[0].size == a.value.node.size, "its two inputs differ in shape")
    order = b.where[0].ravel()[np.argsort(a.where[0], axis=None)].reshape(a.value.node.shape)
    return replace(a, value=networks.plus(a.value, b.matrix(order)))


def batch_norm(with_: dict[str, Any], x: Placed, gain: Any, bias: Any, mean: Any, variance: Any) -> Placed:
    gain, shape = gain / np.sqrt(variance + with_.get("epsilon", 1e-5)), (-1, *[1] * (x.where.ndim - 2))
    return x.affine(gain.reshape(shape), (bias - mean * gain).reshape(shape))


def activation(name: str) -> Callable[..., Placed]:
    return lambda _with, x: replace(x, value=ACTIVATIONS[name](x.value).named("layer"))


LAYERS: dict[str, Callable[..., Placed]] = {
    "Conv": conv,
    "Pad": pad,
    "Gemm": gemm,
    "MatMul": lambda _with, x, weights: dense(x, weights.T),
    "Add": add,
    "Sub": lambda _with, x, constant: x.affine(1.0, -constant),
    "Mul": lambda _with, x, constant: x.affine(constant, 0.0),
    "Div": lambda _with, x, constant: x.affine(1 / constant, 0.0),
    "Scaler": lambda with_, x: x.affine(1.0, -np.array(with_["offset"])).affine(np.array(with_["scale"]), 0.0),
    "BatchNormalization": batch_norm,
    "Relu": activation("relu"),
    "Tanh": activation("tanh"),
    "Sigmoid": activation("logistic"),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), lambda with_, x: pool(with_, x, average=False)),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), lambda with_, x: pool(with_, x, average=True)),
    "ReduceMax": lambda with_, x, axes=None: reduced(with_, x, axes, average=False),
    "ReduceMean": lambda with_, x, axes=None: reduced(with_, x, axes, average=True),
    **dict.fromkeys(("Dropout", "Cast"), lambda _with, x, *_: x),
}


def check_inlined_size(model: onnx.ModelProto, path: Path) -> None:
    """Functions that call each other can stand for very many nodes."""
    functions = {(function.domain, function.name): function for function in model.functions}
    pending, count = list(model.graph.node), 0
    while pending and count <= 2 * MAX_NODES:
        node = pending.pop()
        count += 1
        if function := functions.get((node.domain, node.op_type)):
            pending += function.node
    if pending:
        raise InputError(f"{path} has over {MAX_NODES:,} nodes, with those of its functions.")


class Network:
    def __init__(self, path: Path) -> None:
        self.path = path
        if format_of(path) == "tflite":
            raise InputError(
                f"{path} is TFLite, and import reads only ONNX. Convert the float network with tf2onnx, "
                "or give this file to predict or gateway as it is."
            )
        if OPENING.search(content := read_network(path)):
            raise InputError(f"{path} was exported by edge-ml. Use its .edgeml file, or give it to predict or gateway.")
        with explaining(path):
            self.model = onnx.load_model_from_string(content)
            if self.model.functions:
                check_inlined_size(self.model, path)
                self.model = inliner.inline_local_functions(self.model)
            beside = (entry for tensor in self.model.graph.initializer for entry in tensor.external_data)
            if (
                len(self.model.graph.node) > MAX_NODES
                or sum(int(e.value) for e in beside if e.key == "length") > MAX_FILE_BYTES
            ):
                raise InputError(f"{path} has over {MAX_NODES:,} nodes or {MAX_FILE_BYTES:,} bytes of weights.")
            onnx.load_external_data_for_model(self.model, str(path.parent))
            onnx.checker.check_model(self.model)
            self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}
        graph = self.model.graph
        self.nodes = list(graph.node)
        tables = (self.constants.get(node.input[0]) for node in self.nodes if node.op_type == "ArrayFeatureExtractor")
        self.labels: tuple[Label, ...] = next((tuple(t.tolist()) for t in tables if t is not None), ())
        """Those that the file itself names."""
        self.ranked = next((node.input[0] for node in self.nodes if node.op_type == "ArgMax"), None)
        """The scores of which the network takes the greatest itself. They are made an output."""
        self.chooses = bool(self.ranked)
        if self.ranked and self.ranked not in (output.name for output in graph.output):
            graph.output.append(helper.make_empty_tensor_value_info(self.ranked))

    def end_at(self, output: str) -> None:
        """Keeps only the nodes that this output needs."""
        needed, self.output = {output}, output
        for node in reversed(self.nodes):
            needed |= set(filter(None, node.input)) if needed & set(node.output) else set()
        self.nodes = [node for node in self.nodes if needed & set(node.output)]
        if unknown := [node for node in self.nodes if node.op_type not in {*LAYERS, *ON_CONSTANTS, *ONLY}]:
            raise self.refusal(unknown[0], f"these are: {', '.join(sorted({*LAYERS, *MOVES, *DECISIONS}))}")
        for node in self.nodes:
            if not all(np.isfinite(values).all() for values in self.weights_of(node)):
                raise InputError(
                    f'{self.path}: {node.op_type} (node "{node.name or node.output[0]}") has a weight that is NaN or '
                    "infinite. Its training may have diverged; train it again."
                )
        closing = [node for node in self.nodes if node.op_type in DECISIONS and self.is_last(node)]
        self.decision = closing[0] if len(closing) == 1 else None
        if self.decision:  # two classes' probabilities are made of one Sigmoid by a Concat
            ending = {node.op_type for node in (self.decision, *self.following(self.decision))}
            self.chooses |= bool(ending & {"Softmax", "LogSoftmax", "Concat"})

    def weights_of(self, node: onnx.NodeProto) -> list[NDArray[Any]]:
        """The float constants that a node reads, or is."""
        arrays = [self.constants[name] for name in node.input if name in self.constants]
        arrays += [numpy_helper.to_array(attribute.t) for attribute in node.attribute if attribute.HasField("t")]
        arrays += [np.array([attribute.f, *attribute.floats]) for attribute in node.attribute]
        return [array for array in arrays if array.dtype.kind == "f"]

    def refusal(self, node: onnx.NodeProto, why: str) -> InputError:
        return InputError(
            f'{self.path}: {node.op_type} (node "{node.name or node.output[0]}") is not supported; {why}.'
        )

    def following(self, first: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        reached = set(first.output)
        for node in self.nodes:
            if reached & set(node.input):
                reached |= set(node.output)
                yield node

    def is_last(self, node: onnx.NodeProto) -> bool:
        return all(later.op_type in AFTER_DECISION for later in self.following(node))

    def evaluated(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        opsets = {entry.domain: entry.version for entry in self.model.opset_import}
        given = {
            name: x.where if isinstance(x, Placed) else x for name, x in zip(node.input, inputs, strict=True) if name
        }
        inputs, outputs = (list(map(helper.make_empty_tensor_value_info, names)) for names in (given, node.output))
        alone = helper.make_graph([node], "one node", inputs, outputs)  # a bare node would be run at the newest opset
        return np.asarray(ReferenceEvaluator(alone, opsets=opsets).run(None, given)[0])  # type: ignore[index]

    def step(self, node: onnx.NodeProto, inputs: list[Any], batch: int) -> Any:
        op, variable = node.op_type, [at for at, x in enumerate(inputs) if isinstance(x, Placed)]
        if op == "Shape" or (op in ON_CONSTANTS and not variable):
            return self.evaluated(node, inputs)
        require(op in LAYERS or op in MOVES, ONLY.get(op, ""))
        if op == "Mul" and variable == [1]:
            inputs, variable = inputs[::-1], [0]
        require(variable == [0] or op == "Add", "only its first input may depend on the data")
        if op in MOVES:
            return replace(inputs[0], where=self.evaluated(node, inputs))
        with_ = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        require(op != "Cast" or with_["to"] in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE), "it rounds")
        wide: list[Any] = [
            x.astype(np.float64) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x for x in inputs
        ]
        with_["rank"] = inputs[variable[0]].where.ndim
        # After a squeeze or a reshape, the batch axis is put back for the time of one layer.
        lost = [at for at in variable if op in ANY_RANK and (wide[at].where.ndim < 2 or len(wide[at].where) != batch)]
        for at in lost:
            wide[at] = replace(wide[at], where=wide[at].where.reshape(batch, -1, *wide[at].where.shape[1:]))
        result = LAYERS[op](with_, *wide)
        return replace(result, where=result.where.reshape(-1, *result.where.shape[2:])) if lost == variable else result

    def lowered(self, x: Value, where: Ints, decided: bool) -> Value:
        """The scores. If they are to be `decided` on, they are those before a closing softmax or sigmoid."""
        graph, tensors = self.model.graph, dict[str, Any](self.constants)
        tensors[next(given.name for given in graph.input if given.name not in tensors)] = Placed(x, where)
        last = self.decision.input[0] if decided and self.decision else self.output
        for node in self.nodes:
            if last not in tensors:
                try:
                    inputs = [tensors[name] if name else None for name in node.input]
                    tensors[node.output[0]] = self.step(node, inputs, len(where))
                except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
                    raise self.refusal(node, str(error)) from None
        if not isinstance(scores := tensors[last], Placed):
            raise InputError(f"{self.path} has an output that does not depend on its input.")
        row = scores.matrix(scores.where.reshape(len(where), -1)[:1])
        return networks.as_scores(row) if decided else row
