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
from edge_ml.ir import Graph, Ints, Outputs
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


def split_results(graph: Graph, rows: Ints) -> Outputs:
    """From rows of outputs, as `run_batch` and NAME_run write them, to each output by its name."""
    ends = list(accumulate(node.size for node in graph.outputs.values()))
    return {name: rows[:, start:end] for name, (start, end) in zip(graph.outputs, pairwise([0, *ends]), strict=True)}


class NativeEngine:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.dtype = f"int{graph.input.op.attributes['bits']}"
        self.width = sum(node.size for node in graph.outputs.values())
        try:
            self.run_batch = ctypes.CDLL(str(cached_library(graph))).run_batch
        except OSError as error:
            raise InputError(f"The native engine cannot be built or loaded: {error}. Use --engine numpy.") from None
        self.run_batch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32]
        self.run_batch.restype = None

    def __call__(self, counts: NDArray[Any]) -> Outputs:
        windows = np.ascontiguousarray(counts, self.dtype).reshape(len(counts), self.graph.input.size)
        results = np.empty((len(windows), self.width), np.int32)
        self.run_batch(windows.ctypes.data, results.ctypes.data, len(windows))
        return split_results(self.graph, results.astype(np.int64))


if __name__ == "__main__":
    from firmware_export.codegen.source import batch_source

    print(batch_source(file_format.rebuild_graph(file_format.unpack(sys.stdin.buffer.read(), "the graph")["graph"])))
