"""Each node of an ONNX graph becomes an operation. Loop, Scan and If translate the graphs that they hold."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import numpy_helper

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.loops import holds, looped
from edge_ml.networks.normalise import layout
from edge_ml.networks.onnx import (
    normalising,
    operators,
    pointwise,
    preprocessing,
    quantized,
    recurrent,
    resizing,
    sequences,
)
from edge_ml.networks.onnx.operators import Attributes, attributes_of, place_of
from edge_ml.networks.translation import UNKNOWN, Known, Operation, needed_for

MODULES = (operators, pointwise, normalising, resizing, recurrent, sequences, quantized, preprocessing)
TRANSLATIONS = ChainMap(*(module.TRANSLATIONS for module in MODULES))
DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
DYNAMIC = (
    "is not supported. It finds a new scale for each input. Import the float network, or quantize it with "
    "quantize_static"
)
REFUSALS = {
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), DYNAMIC),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "ConvInteger"), DYNAMIC),
    **dict.fromkeys(("Attention", "MultiHeadAttention"), "is attention, which is not supported"),
}

Body = Callable[..., list[Layer]]
"""A body translates an inner graph for these inputs, and gives its outputs."""


def inner_graphs(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields the nodes, and those of the graphs within them."""
    for node in nodes:
        yield node
        for graph in inner_graphs(node).values():
            yield from all_nodes(graph.node)


def piled(items: Sequence[Layer], axis: int) -> Layer:
    """Stacks what each step of a loop gave. It is joined along the second axis, since the first is the batch."""
    require(items, "it takes no steps")
    joined_along = min(1, len(items[0].shape))
    order = [at for at in range(len(items[0].shape) + 1) if at != joined_along]
    order.insert(layout.axis_in(len(order) + 1, axis), joined_along)
    return layout.transposed(layout.stacked(items, joined_along), order)


def loop(attributes: Attributes, trips: Layer | None, condition: Layer | None, *starts: Layer) -> list[Layer]:
    body: Body = attributes["body"]
    scanned: list[list[Layer]] = []

    def goes_on(carried: Sequence[Layer]) -> Layer:
        if trips and not isinstance(trips, Constant):
            return trips
        if isinstance(trips, Constant) and len(scanned) >= trips.data.item():
            return constant(False)
        return carried[0]

    def step(carried: Sequence[Layer]) -> list[Layer]:
        outputs = body(constant(np.int64(len(scanned))), *carried)
        scanned.append(outputs[len(carried) :])
        return outputs[: len(carried)]

    _, *lasts = looped([condition or constant(True), *starts], goes_on, step)
    return [*lasts, *(piled(items, 0) for items in zip(*scanned, strict=True))]


def scan(attributes: Attributes, *inputs: Layer) -> list[Layer]:
    require(attributes["opset"] > 8, "its form in opset 8 is not supported. Export it with a later opset")
    count = attributes["num_scan_inputs"]
    axes, backwards = (attributes.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
    sources = list(zip(inputs[-count:], axes, backwards, strict=True))
    (steps,) = {x.shape[axis] for x, axis, _ in sources}
    scanned: list[list[Layer]] = []

    def step(carried: Sequence[Layer]) -> list[Layer]:
        at = len(scanned)
        rows = [layout.taken(x, axis, np.array(~at if is_backward else at)) for x, axis, is_backward in sources]
        outputs: list[Layer] = attributes["body"](*carried, *rows)
        scanned.append(outputs[len(carried) :])
        return outputs[: len(carried)]

    lasts = looped(inputs[:-count], lambda _carried: constant(len(scanned) < steps), step)
    axes, backwards = (attributes.get(f"scan_output_{key}", [0] * len(scanned[0])) for key in ("axes", "directions"))
    outputs = zip(zip(*scanned, strict=True), axes, backwards, strict=True)
    return [*lasts, *(piled(items[::-1] if is_backward else items, axis) for items, axis, is_backward in outputs)]


def branch(attributes: Attributes, condition: Layer) -> list[Layer]:
    require(isinstance(condition, Constant), "its condition depends on the data, and must be fixed")
    body: Body = attributes["then_branch" if holds(condition) else "else_branch"]
    return body()


CONTROL: dict[str, Callable[..., list[Layer]]] = {"Loop": loop, "Scan": scan, "If": branch}


def refusal_of(node: onnx.NodeProto) -> str:
    if node.domain not in DOMAINS:
        return (
            f'is a custom operator of "{node.domain}", and its code is not in the file. Export the network without it'
        )
    return "" if node.op_type in TRANSLATIONS or node.op_type in CONTROL else REFUSALS.get(node.op_type, UNKNOWN)


class Weight:
    """A stored tensor is read when it is first needed, and then serves every step of a loop."""

    def __init__(self, tensor: onnx.TensorProto) -> None:
        self.tensor = tensor

    @cached_property
    def layer(self) -> Constant:
        return constant(numpy_helper.to_array(self.tensor))


class Graph:
    """Holds a graph's operations. An inner graph also reads the weights and the tensors of the graphs around it."""

    def __init__(self, graph: onnx.GraphProto, opset: int, outer: Mapping[str, Weight] | None = None) -> None:
        stated = [node for node in graph.node if node.op_type == "Constant" and node.attribute]
        tensors = {node.output[0]: node.attribute[0].t for node in stated if node.attribute[0].HasField("t")}
        tensors |= {tensor.name: tensor for tensor in graph.initializer}
        self.stored = ChainMap({name: Weight(tensor) for name, tensor in tensors.items()}, outer or {})  # type: ignore[arg-type]
        self.opset = opset
        self.inputs = [given.name for given in graph.input if given.name not in tensors]
        self.outputs = [output.name for output in graph.output]
        self.operations = [self.operation(node) for node in graph.node if tensors.keys().isdisjoint(node.output)]

    @cached_property
    def needed(self) -> list[Operation]:
        return needed_for(self.operations, self.outputs)

    @cached_property
    def captured(self) -> list[str]:
        """Lists the computed tensors that the graph reads from outside."""
        own = {"", *self.inputs, *(name for operation in self.needed for name in operation.outputs)}
        read = [*self.outputs, *(str(name) for operation in self.needed for name in operation.inputs)]
        return [name for name in dict.fromkeys(read) if name not in own and name not in self.stored]

    def tensor(self, known: Known, name: str) -> Layer:
        return known[name] if name in known else self.stored[name].layer

    def body(self, around: Known) -> Body:
        def translate(*inputs: Layer) -> list[Layer]:
            given = {name: around[name] for name in self.captured} | dict(zip(self.inputs, inputs, strict=True))
            known = around.within({name: around.settle(x, "") for name, x in given.items()})
            known.translate(self.needed)
            return [self.tensor(known, name) for name in self.outputs]

        return translate

    def operation(self, node: onnx.NodeProto) -> Operation:
        graphs = {name: Graph(graph, self.opset, self.stored) for name, graph in inner_graphs(node).items()}

        def translate(known: Known) -> Layer | Sequence[Layer]:
            attributes = attributes_of(node) | {name: graph.body(known) for name, graph in graphs.items()}
            attributes |= {"opset": self.opset, "outputs": len(node.output)}
            inputs = [self.tensor(known, name) if name else None for name in node.input]
            return (CONTROL.get(node.op_type) or TRANSLATIONS[node.op_type])(attributes, *inputs)

        read = [*filter(None, node.input), *(name for graph in graphs.values() for name in graph.captured)]
        return Operation(place_of(node), read, node.output, translate, refusal_of(node))
