"""Calls onnxruntime, LiteRT and tflite-runtime through one interface."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Timer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError

MAX_FILE_BYTES = 2**28
FORMATS = ("onnx", "tflite")
ONNX_FLOATS = {"float": "float32", "double": "float64"}
"""These element types have other names in NumPy than in ONNX."""
ONNX_LOOP = b'"\x04Loop'
"""A file holds these bytes if one of its nodes is a Loop."""
LOOP_SECONDS, LOOP_BYTES = 30, 2**30
"""A network with a loop, which may never end, gets this much time for a batch, and this much memory."""

FreeShape = tuple[int | None, ...]
"""This shape has None where a length is free."""


@dataclass(frozen=True)
class RuntimeSession:
    """Runs a network. Quantized inputs and outputs are real numbers here."""

    shapes: tuple[FreeShape, ...]
    """These are the shapes of the inputs."""
    run: Callable[..., dict[str, Any]]
    """This function takes a batch for each input, and gives the outputs under their names."""
    has_variables: bool = False
    """This is true if the network has resource variables. `run` gives them their first values for each call."""

    @property
    def shape(self) -> FreeShape:
        """Returns the shape of the first input."""
        return self.shapes[0]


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


@cache
def share_bounded_memory() -> None:
    """Gives the sessions that ask for onnxruntime's shared allocator one of `LOOP_BYTES`."""
    import onnxruntime as runtime

    memory = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, runtime.OrtArenaCfg({"max_mem": LOOP_BYTES}))


@contextmanager
def in_time(source: object) -> Iterator[Any]:
    """Gives the options for a run of onnxruntime that is stopped after `LOOP_SECONDS`."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    timer = Timer(LOOP_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield options
    except Exception:
        if options.terminate:
            raise InputError(f"{source} has a loop that did not end within {LOOP_SECONDS:g} seconds.") from None
        raise
    finally:
        timer.cancel()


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
    if has_loop := ONNX_LOOP in (read_network(network) if isinstance(network, Path) else network):
        share_bounded_memory()
        options.add_session_config_entry("session.use_env_allocators", "1")
    with explaining(source):
        session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        inputs = session.get_inputs()
        names = [output.name for output in session.get_outputs()]
        elements = [given.type.removeprefix("tensor(").removesuffix(")") for given in inputs]
        dtypes = [np.dtype(ONNX_FLOATS.get(element, element)) for element in elements]

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        feeds = {given.name: batch.astype(dtype) for given, batch, dtype in zip(inputs, batches, dtypes, strict=True)}
        with explaining(source), in_time(source) if has_loop else nullcontext() as limits:
            return dict(zip(names, session.run(names, feeds, limits), strict=True))

    shapes = (tuple(length if isinstance(length, int) else None for length in given.shape) for given in inputs)
    return RuntimeSession(tuple(shapes), run)


def as_stored(batch: NDArray[Any], tensor: dict[str, Any]) -> NDArray[Any]:
    """Returns real numbers in the type of a TFLite tensor, quantized if that is."""
    step, zero = tensor["quantization"]
    if step:
        batch = np.rint(batch / step + zero).clip(np.iinfo(tensor["dtype"]).min, np.iinfo(tensor["dtype"]).max)
    return batch.astype(tensor["dtype"])


def open_tflite(network: bytes | Path, source: object) -> RuntimeSession:
    package = "tflite_runtime" if find_spec("tflite_runtime") and not find_spec("ai_edge_litert") else "ai_edge_litert"
    runtime = import_module(f"{package}.interpreter")
    content = read_network(network) if isinstance(network, Path) else network
    plain_kernels = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES

    def fresh() -> Any:
        return runtime.Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=plain_kernels)

    with explaining(source):
        interpreter = fresh()
        inputs = interpreter.get_input_details()
        outputs = interpreter.get_output_details()
        has_resources = any(tensor["dtype"] == np.object_ for tensor in interpreter.get_tensor_details())
    allocated: list[tuple[int, ...]] = []

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        """Runs from a fresh state, so that no window sees what a recurrent layer kept of another."""
        nonlocal interpreter, allocated
        if has_resources:  # `reset_all_variables` leaves these as they are
            interpreter = fresh()
            allocated = []
        with explaining(source):
            if (given_shapes := [batch.shape for batch in batches]) != allocated:
                for given, shape in zip(inputs, given_shapes, strict=True):
                    interpreter.resize_tensor_input(given["index"], shape)
                interpreter.allocate_tensors()
                allocated = given_shapes
            interpreter.reset_all_variables()
            for given, batch in zip(inputs, batches, strict=True):
                interpreter.set_tensor(given["index"], as_stored(batch, given))
            interpreter.invoke()
        results = {}
        for output in outputs:
            values = interpreter.get_tensor(output["index"])
            step, zero = output["quantization"]
            results[output["name"]] = (values.astype(np.float32) - zero) * step if step else values
        return results

    signatures = (given["shape_signature"].tolist() for given in inputs)
    shapes = (tuple(None if length < 0 else length for length in signature) for signature in signatures)
    return RuntimeSession(tuple(shapes), run, has_variables=has_resources)


OPENERS: dict[str, Callable[[bytes | Path, object], RuntimeSession]] = {"onnx": open_onnx, "tflite": open_tflite}
