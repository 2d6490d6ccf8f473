"""Writes primitives as a TFLite file of builtin ops, without TensorFlow."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edge_ml.interchange.expansion import Expanded
from edge_ml.interchange.primitives import Tensor, stored

PLAIN = {
    "add": "ADD",
    "sub": "SUB",
    "mul": "MUL",
    "min": "MINIMUM",
    "max": "MAXIMUM",
    "abs": "ABS",
    "floor_div": "FLOOR_DIV",
}
REDUCERS = {"sum": "SUM", "least": "REDUCE_MIN", "greatest": "REDUCE_MAX"}
OPTIONS = dict.fromkeys(REDUCERS.values(), "Reducer") | {
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "ARG_MAX": "ArgMax",
    "GATHER": "Gather",
    "CONCATENATION": "Concatenation",
}


def record(kind: str, **fields: Any) -> Any:
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class TfliteWriter:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers = [record("Buffer")]
        self.codes: dict[str, int] = {}
        self.tables: dict[tuple[Any, ...], int] = {}

    def buffer(self, content: bytes) -> int:
        self.buffers.append(record("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.buffers) - 1

    def tensor(self, shape: Sequence[int], dtype: str = "int32", buffer: int = 0) -> int:
        """Adds a tensor, and returns its index. A first length of -1 is the batch."""
        kind = getattr(schema.TensorType, dtype.upper())
        name = f"t{len(self.tensors)}"
        self.tensors.append(
            record(
                "Tensor", shape=np.abs(shape).tolist(), shapeSignature=list(shape), type=kind, buffer=buffer, name=name
            )
        )
        return len(self.tensors) - 1

    def operator(self, op: str, inputs: Sequence[int], output: int, **options: Any) -> int:
        operator = record(
            "Operator", opcodeIndex=self.codes.setdefault(op, len(self.codes)), inputs=list(inputs), outputs=[output]
        )
        if op in OPTIONS:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{OPTIONS[op]}Options")
            operator.builtinOptions = record(f"{OPTIONS[op]}Options", **options)
        self.operators.append(operator)
        return output

    def node(self, op: str, shape: Sequence[int], *inputs: int, dtype: str = "int32", **options: Any) -> int:
        return self.operator(op, inputs, self.tensor([-1, *shape], dtype), **options)

    def integers(self, values: Any) -> int:
        narrow: NDArray[Any] = stored(np.asarray(values))
        if (key := (narrow.shape, narrow.dtype, narrow.tobytes())) not in self.tables:
            table = self.tensor(narrow.shape, narrow.dtype.name, self.buffer(narrow.tobytes()))
            self.tables[key] = (
                table if narrow.dtype == np.int32 else self.operator("CAST", [table], self.tensor(narrow.shape))
            )
        return self.tables[key]

    def reshape(self, x: int, *shape: int) -> int:
        return self.node("RESHAPE", shape, x, self.integers([-1, *shape]))

    def copy_before_reshaping(self, outputs: Sequence[int]) -> None:
        """Gives a RESHAPE a copy of any tensor that has other readers.

        LiteRT lets a RESHAPE share its input's memory, and lets ADD, SUB and MUL work in place. Along a chain of such
        ops it counts the readers of only the first tensor and the last, so it can overwrite one that is still needed.
        """
        operators, self.operators = self.operators, []
        readers = Counter([*outputs, *(x for operator in operators for x in operator.inputs)])
        for operator in operators:
            x = operator.inputs[0]
            if operator.opcodeIndex == self.codes.get("RESHAPE") and readers[x] > 1:
                operator.inputs[0] = self.operator("MAXIMUM", [x, x], self.tensor(self.tensors[x].shapeSignature))
            self.operators.append(operator)

    def write(self, t: Tensor, *x: int) -> int:
        node = self.node
        shape = t.shape
        axis = t.axis + 1  # after the batch
        match t.op:
            case "input":
                return self.tensor([-1, *shape])
            case "constant":
                return self.integers(t.values)
            case "greater":
                return node("CAST", shape, node("GREATER", shape, *x, dtype="bool"))
            case "sum" | "least" | "greatest":
                return node(REDUCERS[t.op], shape, *x, self.integers([axis]), keepDims=True)
            case "argmax":
                flat = shape[: t.axis] + shape[t.axis + 1 :]
                return self.reshape(
                    node("ARG_MAX", flat, *x, self.integers([axis]), outputType=schema.TensorType.INT32), *shape
                )
            case "take":
                return node("GATHER", shape, *x, self.integers(t.values), axis=axis)
            case "lookup":
                return node("GATHER", shape, self.integers(t.values), *x)
            case "pick":
                return node("GATHER", shape, *x, axis=1, batchDims=1)
            case "reshape":
                return self.reshape(*x, *shape)
            case "concat":
                return node("CONCATENATION", shape, *x, axis=axis)
            case "matmul":  # FULLY_CONNECTED refuses int32
                rows, width = t.inputs[0].shape
                weights = self.integers(np.asarray(t.values)[None, None])
                products = node("MUL", (*shape, width), self.reshape(x[0], rows, 1, width), weights)
                return node("SUM", shape, products, self.integers([3]))
        return node(PLAIN[t.op], shape, *x)


def write(program: Expanded, metadata: dict[str, str]) -> bytes:
    writer = TfliteWriter()
    numbers: dict[Tensor, int] = {}
    for tensor in program.tensors:
        numbers[tensor] = writer.write(tensor, *(numbers[x] for x in tensor.inputs))
    ends = []
    for name, tensor in [*program.inputs.items(), *program.outputs.items()]:
        writer.tensors[numbers[tensor]].name = name
        ends.append(record("TensorMap", name=name, tensorIndex=numbers[tensor]))
    given, results = ends[: len(program.inputs)], ends[len(program.inputs) :]
    inputs, outputs = ([end.tensorIndex for end in side] for side in (given, results))
    writer.copy_before_reshaping(outputs)
    codes = [getattr(schema.BuiltinOperator, op) for op in writer.codes]
    model = record(
        "Model",
        version=3,
        description="edge-ml",
        operatorCodes=[
            record("OperatorCode", builtinCode=c, deprecatedBuiltinCode=min(c, 127), version=1) for c in codes
        ],
        subgraphs=[
            record("SubGraph", tensors=writer.tensors, operators=writer.operators, inputs=inputs, outputs=outputs)
        ],
        signatureDefs=[record("SignatureDef", signatureKey="serving_default", inputs=given, outputs=results)],
        metadata=[record("Metadata", name=key, buffer=writer.buffer(text.encode())) for key, text in metadata.items()],
        buffers=writer.buffers,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
