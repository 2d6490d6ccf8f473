"""Calls onnxruntime, LiteRT and tflite-runtime through one interface."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError

MAX_FILE_BYTES = 2**28
FORMATS = ("onnx", "tflite")
ONNX_FLOATS = {"float": "float32", "double": "float64"}
"""These element types have other names in NumPy than in ONNX."""


@dataclass(frozen=True)
class RuntimeSession:
    """Runs a network with one input. Quantized inputs and outputs are real numbers here."""

    shape: tuple[int | None, ...]
    """This is the input's shape, with None where a length is free."""
    run: Callable[[NDArray[Any]], dict[str, Any]]


def format_of(path: Path) -> str | None:
    return suffix if (suffix := path.suffix.lower()[1:]) in FORMATS else None


def read_network(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} has over {MAX_FILE_BYTES:,} bytes, which is more than a network may have here.")
        return file.read(MAX_FILE_BYTES)


@contextmanager
def explaining(source: object) -> Iterator[None]:
    """Turns a runtime's errors, which have types of their own and several lines, into a one-line `InputError`."""
    try:
        yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise InputError(f"{source} is damaged, or cannot run here: {' '.join(str(error).split())[:300]}") from None


def one_input(inputs: list[Any], source: object) -> Any:
    if len(inputs) != 1:
        raise InputError(f"{source} has {len(inputs)} inputs; only networks with one are supported.")
    return inputs[0]


def open_onnx(network: bytes | Path, source: object, as_written: bool = False) -> RuntimeSession:
    """Opens a network in onnxruntime. Given a path, the runtime finds weights that lie beside the file.

    `as_written` turns off the rewriting of quantized networks, which is faster but changes their answers.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads spin, which costs a gateway several times the CPU
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 products saturate on some CPUs
    if as_written:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.disable_double_qdq_remover", "1")
    with explaining(source):
        session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        given = one_input(session.get_inputs(), source)
        names = [output.name for output in session.get_outputs()]
        element = given.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype(ONNX_FLOATS.get(element, element))

    def run(batch: NDArray[Any]) -> dict[str, Any]:
        with explaining(source):
            return dict(zip(names, session.run(names, {given.name: batch.astype(dtype)}), strict=True))

    return RuntimeSession(tuple(length if isinstance(length, int) else None for length in given.shape), run)


def open_tflite(network: bytes | Path, source: object) -> RuntimeSession:
    package = "tflite_runtime" if find_spec("tflite_runtime") and not find_spec("ai_edge_litert") else "ai_edge_litert"
    runtime = import_module(f"{package}.interpreter")
    content = read_network(network) if isinstance(network, Path) else network
    plain_kernels = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES

    def fresh() -> Any:
        return runtime.Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=plain_kernels)

    with explaining(source):
        interpreter = fresh()
        given = one_input(interpreter.get_input_details(), source)
        outputs = interpreter.get_output_details()
        has_resources = any(tensor["dtype"] == np.object_ for tensor in interpreter.get_tensor_details())
    allocated: tuple[int, ...] = ()

    def run(batch: NDArray[Any]) -> dict[str, Any]:
        """Runs from a fresh state, so that no window sees what a recurrent layer kept of another."""
        nonlocal interpreter, allocated
        if has_resources:  # `reset_all_variables` leaves these as they are
            interpreter = fresh()
            allocated = ()
        step, zero = given["quantization"]
        if step:
            batch = np.rint(batch / step + zero).clip(np.iinfo(given["dtype"]).min, np.iinfo(given["dtype"]).max)
        with explaining(source):
            if batch.shape != allocated:
                interpreter.resize_tensor_input(given["index"], allocated := batch.shape)
                interpreter.allocate_tensors()
            interpreter.reset_all_variables()
            interpreter.set_tensor(given["index"], batch.astype(given["dtype"]))
            interpreter.invoke()
        results = {}
        for output in outputs:
            values = interpreter.get_tensor(output["index"])
            step, zero = output["quantization"]
            results[output["name"]] = (values.astype(np.float32) - zero) * step if step else values
        return results

    return RuntimeSession(tuple(None if length < 0 else int(length) for length in given["shape_signature"]), run)


OPENERS: dict[str, Callable[[bytes | Path, object], RuntimeSession]] = {"onnx": open_onnx, "tflite": open_tflite}
