"""Builds the generated C for this host, and calls it in batches."""

import ctypes
import hashlib
import logging
import platform
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

import edge_ml.ir
import firmware_export
from edge_ml.engines.processor import usable_sets
from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Function, Ints, Outputs, Program, Words
from edge_ml.ir.extremes import check_values
from edge_ml.ir.function import NEEDS_STATES
from edge_ml.ir.graph import Engine
from edge_ml.model import file_format
from firmware_export.kernels.instruction_sets import InstructionSet
from firmware_export.targets.compiler import Compiler, host_compiler

log = logging.getLogger(__name__)


def library_flags() -> list[str]:
    """On Windows all code is position-independent, and clang refuses -fPIC."""
    flags = ["-std=c99", "-O3", "-shared"]
    return flags if sys.platform == "win32" else [*flags, "-fPIC"]


@cache
def generator_digest() -> bytes:
    generator = Path(firmware_export.__file__).parent
    folders = generator / "codegen", generator / "kernels", Path(edge_ml.ir.__file__).parent
    files = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".j2", ".h"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_intact(library: Path) -> bool:
    """Says whether a library's content gives the digest in its name. Loading a damaged one would crash the process."""
    try:
        return library.stem.endswith(digest(library.read_bytes()))
    except OSError:
        return False


def build_for(instructions: InstructionSet, packed_function: bytes, compiler: Compiler) -> bytes:
    """Returns a shared library. Another process writes the C, so that a gateway never holds the generator."""
    flags = instructions.flags_for(compiler)
    with TemporaryDirectory() as scratch:
        source, library = Path(scratch) / "model.c", Path(scratch) / "model.so"
        if instructions.condition:  # a compiler that cannot serve says so before any C is generated
            source.write_text(f"#if !({instructions.condition})\n#error\n#endif\n")
            compiler.run(*flags, "-E", source)
        generator = [sys.executable, "-m", "firmware_export.codegen", instructions.name]
        done = subprocess.run(generator, input=packed_function, capture_output=True, cwd=Path(__file__).parents[2])
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        source.write_bytes(done.stdout)
        compiler.run(*library_flags(), *flags, source, "-o", library)
        return library.read_bytes()


def build(packed_function: bytes, choices: Sequence[InstructionSet]) -> bytes:
    """Builds for the first instruction set that the compiler can. An old one may lack some, as one for 32 bits does."""
    compiler = host_compiler()
    for instructions in choices[:-1]:
        try:
            return build_for(instructions, packed_function, compiler)
        except InputError as error:
            log.debug("The native engine does without %s. %s", instructions.name, error)
    return build_for(choices[-1], packed_function, compiler)


def cached_library(function: Function) -> Path:
    """Returns the function's library, built once for each user. Only that user can open the cache: it holds code.

    The key names the processor's instruction sets, since a disk may move to another computer.
    """
    folder = user_cache_path("edge-ml")
    packed = file_format.pack(Program({"run": function}).description())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    choices = usable_sets()
    host = platform.machine(), sys.maxsize, [each.name for each in choices], library_flags()
    key = digest(generator_digest() + repr(host).encode() + packed)
    for library in folder.glob(f"{key}-*.so"):
        if is_intact(library):
            return library
        library.unlink(missing_ok=True)
    content = build(packed, choices)
    library = folder / f"{key}-{digest(content)}.so"
    with replacing(library) as draft:
        draft.write_bytes(content)
        draft.chmod(0o700)
    return library


def output_columns(function: Function) -> dict[str, slice]:
    """Returns where each output lies in a row of results, as `run_batch` writes it."""
    ends = accumulate((node.size for node in function.outputs.values()), initial=0)
    return {name: slice(start, end) for name, (start, end) in zip(function.outputs, pairwise(ends), strict=True)}


def checked(name: str, engine: Engine, function: Function) -> Engine:
    """Returns the engine, once it has given the reference's outputs and states for some extreme arguments."""
    arguments = [check_values(node) for node in function.inputs.values()]

    def results(run: Engine) -> list[NDArray[Any]]:
        if not function.states:
            outputs = run(*arguments)
            return [outputs[key] for key in function.outputs]
        states = function.layout.start(1)
        return [*run(*arguments, states=states, owners=np.zeros(len(arguments[0]), np.int64)).values(), states]

    if not all(map(np.array_equal, results(engine), results(function.run))):
        raise InputError(f"The {name} engine fails this model's check vectors. Use --engine numpy.")
    return engine


def address_of(array: NDArray[Any]) -> int:
    """Returns where a contiguous array starts. The quicker way does not serve one that is read-only or empty."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


class NativeEngine:
    """Each call has its own working memory, so that a large model needs no large stack and threads may share it."""

    def __init__(self, function: Function) -> None:
        self.layout = function.layout
        self.inputs = [(np.dtype(f"int{node.op.attributes['bits']}"), node.size) for node in function.inputs.values()]
        self.columns = output_columns(function)
        self.width = sum(node.size for node in function.outputs.values())
        try:
            library = ctypes.CDLL(str(cached_library(function)))
        except OSError as error:
            raise InputError(f"The native engine cannot be built or loaded: {error}. Use --engine numpy.") from None
        self.work_type = ctypes.c_int32 * library.work_words()
        self.spare_work: list[ctypes.Array[ctypes.c_int32]] = []
        """Calls leave their memory here for later ones, since clearing new memory would take as long as a layer."""
        self.run_batch = library.run_batch
        pointers = [ctypes.c_void_p] * (len(self.inputs) + 2 * bool(function.states))
        self.run_batch.argtypes = [*pointers, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p]
        self.run_batch.restype = None

    def __call__(self, *arguments: NDArray[Any], states: Words | None = None, owners: Ints | None = None) -> Outputs:
        count = len(arguments[0])
        pairs = zip(arguments, self.inputs, strict=True)
        arrays = [np.ascontiguousarray(x, dtype).reshape(count, size) for x, (dtype, size) in pairs]
        if self.layout.states:
            assert states is not None and owners is not None, NEEDS_STATES
            assert (
                states.flags.carray and states.dtype == self.layout.dtype and states.shape[1:] == (self.layout.words,)
            )
            arrays += [states, np.arange(len(states), dtype=np.int32)[owners].reshape(count)]
        results = np.empty((count, self.width), np.int32)
        try:
            work = self.spare_work.pop()
        except IndexError:
            work = self.work_type()
        self.run_batch(*map(address_of, arrays), address_of(results), count, work)
        self.spare_work.append(work)
        rows = results.astype(np.int64)
        return {name: rows[:, columns] for name, columns in self.columns.items()}
