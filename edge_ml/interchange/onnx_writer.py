"""Writes primitives as an ONNX file of standard ops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edge_ml.interchange.expansion import Expanded
from edge_ml.interchange.primitives import Tensor, stored

OPSET = 17
IR_VERSION = 8
PLAIN = {"add": "Add", "sub": "Sub", "mul": "Mul", "min": "Min", "max": "Max", "abs": "Abs"}


class OnnxWriter:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.tables: dict[tuple[Any, ...], TensorProto] = {}

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def table(self, values: NDArray[Any]) -> str:
        key = values.dtype, values.shape, values.tobytes()
        return self.tables.setdefault(key, numpy_helper.from_array(values, f"c{len(self.tables)}")).name

    def integers(self, values: Any) -> str:
        name = self.table(narrow := stored(values))
        return name if narrow.dtype == np.int32 else self.node("Cast", name, to=TensorProto.INT32)

    def write(self, t: Tensor, *x: str) -> str:
        node = self.node
        axis = t.axis + 1  # after the batch
        match t.op:
            case "constant":
                return self.integers(t.values)
            case "floor_div":  # Div rounds towards zero
                return node("Div", node("Sub", x[0], node("Mod", *x)), x[1])
            case "greater":
                return node("Cast", node("Greater", *x), to=TensorProto.INT32)
            case "sum":
                return node("ReduceSum", *x, self.table(np.array([axis], np.int64)))
            case "least" | "greatest":
                return node("ReduceMin" if t.op == "least" else "ReduceMax", *x, axes=[axis])
            case "argmax":
                return node("Cast", node("ArgMax", *x, axis=axis), to=TensorProto.INT32)
            case "take":
                return node("Gather", *x, self.integers(t.values), axis=axis)
            case "lookup":
                return node("Gather", self.integers(t.values), *x)
            case "pick":
                return node("GatherElements", *x, axis=1)
            case "reshape":
                return node("Reshape", *x, self.table(np.array([-1, *t.shape], np.int64)))
            case "concat":
                return node("Concat", *x, axis=axis)
            case "matmul":
                return node("MatMul", *x, self.integers(np.asarray(t.values).T))
        return node(PLAIN[t.op], *x)


def write(program: Expanded, metadata: dict[str, str]) -> bytes:
    writer = OnnxWriter()
    names = {tensor: name for name, tensor in program.inputs.items()}
    for tensor in program.tensors:
        if tensor not in names:
            names[tensor] = writer.write(tensor, *(names[x] for x in tensor.inputs))
    writer.nodes += [helper.make_node("Identity", [names[t]], [name]) for name, t in program.outputs.items()]
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name, TensorProto.INT32, ["batch", *map(int, t.shape)])
            for name, t in ends.items()
        ]
        for ends in (program.inputs, program.outputs)
    )
    graph = helper.make_graph(writer.nodes, "edge-ml", inputs, outputs, list(writer.tables.values()))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, producer_name="edge-ml", opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())
