"""Writing .tflite files by hand, and running them in LiteRT's reference kernels."""

from copy import copy
from dataclasses import dataclass, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edge_ml.ir import evaluate
from edge_ml.model.metadata import OUTPUT_TENSOR

OPTION_WORDS = {"padding": schema.Padding, "fusedActivationFunction": schema.ActivationFunctionType}


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    scale: float | None
    zero: int


class Writer:
    """A network in the making. Its first tensor is the input, and the last operator's result is the output."""

    def __init__(self, shape, scale=None, zero=0, dtype="int8"):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], [0]
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs, self.model.operatorCodes = 3, [self.graph], []
        self.model.buffers = [schema.BufferT()]
        self.input = self.tensor(shape, scale, zero, dtype)

    def tensor(self, shape, scale=None, zero=0, dtype="int8", axis=0):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}"
        tensor.shape = [int(length) for length in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.full(np.size(scale), zero, np.int64)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1, tuple(tensor.shape), scale, zero)

    def constant(self, values, scale=None, zero=0, dtype="int32", axis=0):
        tensor = self.tensor(np.shape(values), scale, zero, dtype, axis)
        self.graph.tensors[-1].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(np.asarray(values, dtype).tobytes(), np.uint8)
        return tensor

    def add(self, kind, inputs, scale=None, zero=0, table=None, *, dtype="int8", shape=None, **options):
        """Adds an operator, with its options in the schema's `table`. LiteRT finds the shape, unless it is given."""
        output = self.tensor(shape or (), scale, zero, dtype)
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no first version of that
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if x is None else x.index for x in inputs]
        operator.outputs = self.graph.outputs = [output.index]
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
        for name, value in options.items():
            assert hasattr(operator.builtinOptions, name)
            setattr(
                operator.builtinOptions, name, getattr(OPTION_WORDS[name], value) if name in OPTION_WORDS else value
            )
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        if shape is None:
            interpreter = reference_interpreter(self.content())
            interpreter.invoke()
            shape = self.graph.tensors[output.index].shape = list(interpreter.get_tensor(output.index).shape)
        return replace(output, shape=tuple(shape))

    def add_several(self, kind, inputs, like, table=None, **options):
        """Adds an operator with an output for each of `like`, which holds the arguments of `tensor`."""
        self.add(kind, inputs, table=table, shape=(), **options)
        outputs = [self.tensor(*each) for each in like]
        self.graph.operators[-1].outputs = self.graph.outputs = [each.index for each in outputs]
        return outputs

    def inner(self, like):
        """Starts another subgraph, and returns its writer and its inputs. Its operators must be given their shapes."""
        writer = copy(self)
        writer.graph = schema.SubGraphT()
        writer.graph.tensors, writer.graph.operators, writer.graph.inputs = [], [], list(range(len(like)))
        writer.graph.outputs, writer.number = [], len(self.model.subgraphs)
        self.model.subgraphs.append(writer.graph)
        return writer, [writer.tensor(*each) for each in like]

    def like(self, x):
        dtypes = {number: name for name, number in vars(schema.TensorType).items()}
        return x.shape, x.scale, x.zero, dtypes[self.graph.tensors[x.index].type]

    def loop(self, carried, condition, step):
        """Adds a WHILE. Each function takes a writer and what is carried, and returns that graph's outputs."""
        like = list(map(self.like, carried))
        numbers = []
        for function in (condition, step):
            writer, inputs = self.inner(like)
            writer.graph.outputs = [x.index for x in function(writer, *inputs)]
            numbers.append(writer.number)
        return self.add_several(
            "WHILE", carried, like, "While", condSubgraphIndex=numbers[0], bodySubgraphIndex=numbers[1]
        )

    def custom(self, name, inputs, shape, dtype):
        output = self.add("CUSTOM", inputs, dtype=dtype, shape=shape)
        self.model.operatorCodes[-1].customCode = name
        return output

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.content())
        return path


def reference_interpreter(content):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    return interpreter


def litert_outputs(content, inputs):
    """A row for each input."""
    interpreter = reference_interpreter(content)
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    rows = []
    for x in inputs:
        interpreter.set_tensor(entry["index"], np.asarray(x, entry["dtype"]).reshape(entry["shape"]))
        interpreter.invoke()
        rows.append(interpreter.get_tensor(result["index"]).ravel())
    return np.array(rows)


def output_tensors(model, counts):
    """A row for each input, from the NumPy reference."""
    (node,) = (node for node in model.graph.nodes if node.name == OUTPUT_TENSOR)
    return evaluate([node], {model.graph.input: counts.reshape(-1, *model.graph.input.shape)})[0][:, 0]
