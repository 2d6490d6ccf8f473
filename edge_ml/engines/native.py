"""The generated C, built for this host and called in batches."""

import ctypes
import hashlib
import platform
import subprocess
import sys
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

import edge_ml.ir
import firmware_export.codegen
from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Graph, Outputs
from edge_ml.ir.graph import Engine
from edge_ml.model import file_format
from firmware_export.targets.compiler import host_compiler


def library_flags() -> list[str]:
    """On Windows all code is position-independent, and clang refuses -fPIC."""
    flags = ["-std=c99", "-O3", "-shared"]
    return flags if sys.platform == "win32" else [*flags, "-fPIC"]


@cache
def generator_digest() -> bytes:
    folders = Path(firmware_export.codegen.__file__).parent, Path(edge_ml.ir.__file__).parent
    files = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".j2", ".h"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_intact(library: Path) -> bool:
    """Whether a library's content gives the digest in its name. Loading a damaged one would crash the process."""
    try:
        return library.stem.endswith(digest(library.read_bytes()))
    except OSError:
        return False


def build(packed_graph: bytes) -> bytes:
    """Returns a graph's shared library. Another process writes the C, so that a gateway never holds the generator."""
    compiler = host_compiler()
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-m", __name__], input=packed_graph, capture_output=True, cwd=root)
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    with TemporaryDirectory() as scratch:
        source, library = Path(scratch) / "model.c", Path(scratch) / "model.so"
        source.write_bytes(done.stdout)
        compiler.run(*library_flags(), source, "-o", library)
        return library.read_bytes()


def cached_library(graph: Graph) -> Path:
    """Returns the graph's library, built once for each user. Only that user can open the cache: it holds code."""
    folder = user_cache_path("edge-ml")
    packed = file_format.pack({"graph": file_format.describe_graph(graph)})
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = digest(generator_digest() + f"{platform.machine()} {sys.maxsize}".encode() + packed)
    for library in folder.glob(f"{key}-*.so"):
        if is_intact(library):
            return library
        library.unlink(missing_ok=True)
    content = build(packed)
    library = folder / f"{key}-{digest(content)}.so"
    with replacing(library) as draft:
        draft.write_bytes(content)
        draft.chmod(0o700)
    return library


def output_columns(graph: Graph) -> dict[str, slice]:
    """Where each output lies in a row of results, as `run_batch` writes it."""
    ends = accumulate((node.size for node in graph.outputs.values()), initial=0)
    return {name: slice(start, end) for name, (start, end) in zip(graph.outputs, pairwise(ends), strict=True)}


def check_engine(name: str, engine: Engine, graph: Graph, counts: NDArray[Any]) -> None:
    actual, expected = engine(counts), graph.run(counts)
    if not all(np.array_equal(actual[key], expected[key]) for key in expected):
        raise InputError(f"The {name} engine fails this model's check vectors. Use --engine numpy.")


class NativeEngine:
    """Each call brings its own working memory, so that a large model needs no large stack and threads may share it."""

    def __init__(self, graph: Graph) -> None:
        self.input_size = graph.input.size
        self.dtype = np.dtype(f"int{graph.input.op.attributes['bits']}")
        self.columns = output_columns(graph)
        self.width = sum(node.size for node in graph.outputs.values())
        try:
            library = ctypes.CDLL(str(cached_library(graph)))
        except OSError as error:
            raise InputError(f"The native engine cannot be built or loaded: {error}. Use --engine numpy.") from None
        self.work_type = ctypes.c_int32 * library.work_words()
        self.run_batch = library.run_batch
        self.run_batch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p]
        self.run_batch.restype = None

    def __call__(self, counts: NDArray[Any]) -> Outputs:
        windows = np.ascontiguousarray(counts, self.dtype).reshape(len(counts), self.input_size)
        results = np.empty((len(windows), self.width), np.int32)
        self.run_batch(windows.ctypes.data, results.ctypes.data, len(windows), self.work_type())
        rows = results.astype(np.int64)
        return {name: rows[:, columns] for name, columns in self.columns.items()}


if __name__ == "__main__":
    from firmware_export.codegen.source import batch_source

    print(batch_source(file_format.rebuild_graph(file_format.unpack(sys.stdin.buffer.read(), "the graph")[1]["graph"])))
