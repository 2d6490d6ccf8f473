"""The generated C, built for this host and called in batches."""

import ctypes
import hashlib
import platform
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Graph, Outputs
from firmware_export.compiler import host_compiler
from firmware_export.source import batch_source, split_results

FLAGS = ("-std=c99", "-O3", "-shared", "-fPIC")


def cached_library(source: str) -> Path:
    """Built once for each user. The cache is closed to others, since what lies in it gets run."""
    folder = user_cache_path("edge-ml")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = hashlib.sha256(repr((source, FLAGS, platform.machine(), platform.architecture()[0])).encode()).hexdigest()
    library = folder / f"{key[:32]}.so"
    if not library.exists():
        with TemporaryDirectory() as scratch, replacing(library) as draft:
            (Path(scratch) / "model.c").write_text(source)
            host_compiler().run(*FLAGS, Path(scratch) / "model.c", "-o", draft)
    return library


class NativeEngine:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.dtype = f"int{graph.input.op.attributes['bits']}"
        self.width = sum(node.size for node in graph.outputs.values())
        try:
            self.run_batch = ctypes.CDLL(str(cached_library(batch_source(graph)))).run_batch
        except OSError as error:
            raise InputError(f"The native engine cannot be built or loaded: {error}. Use --engine numpy.") from None
        self.run_batch.argtypes, self.run_batch.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32], None

    def __call__(self, counts: NDArray[Any]) -> Outputs:
        windows = np.ascontiguousarray(counts, self.dtype).reshape(len(counts), self.graph.input.size)
        results = np.empty((len(windows), self.width), np.int32)
        self.run_batch(windows.ctypes.data, results.ctypes.data, len(windows))
        return split_results(self.graph, results.astype(np.int64))
