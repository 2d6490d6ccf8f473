"""An HDF5 file is read without following it to any other file, and within limits on its size."""

import math
from collections.abc import Iterable
from itertools import count, takewhile
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import require

MAX_ENTRIES = 20_000
MAX_VALUES = 2**24
OWN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_LZF}
"""For any other filter, HDF5 would look for a plugin."""
ELSEWHERE = "it links to data elsewhere, which no file of Keras does"

Entries = dict[str, Any]
"""These are a file's groups and datasets, under their paths."""


def entries_of(file: h5py.File) -> Entries:
    """Lists what a file holds. Keras on Windows joins some paths with backslashes."""
    found: Entries = {}
    pending = [("", file)]
    for prefix, group in pending:
        for name in group:
            require(isinstance(group.get(name, getlink=True), h5py.HardLink), ELSEWHERE)
            path = prefix + name.replace("\\", "/")
            found[path] = entry = group[name]
            pending += [(f"{path}/", entry)] if isinstance(entry, h5py.Group) else []
            require(len(pending) < MAX_ENTRIES and len(found) < MAX_ENTRIES, f"it has over {MAX_ENTRIES:,} entries")
            require(len(path) < 2000, "its groups are nested too deep")
    return found


def arrays_of(datasets: Iterable[h5py.Dataset]) -> list[NDArray[Any]]:
    """Reads datasets, once all of them are known to be plain and small enough."""
    datasets = list(datasets)
    for dataset in datasets:
        require(not dataset.is_virtual and not dataset.external, ELSEWHERE)
        storage = dataset.id.get_create_plist()
        filters = {storage.get_filter(at)[0] for at in range(storage.get_nfilters())}
        require(filters <= OWN_FILTERS, "its weights are compressed in an unknown way")
        require(dataset.dtype.kind in "fiu", "its weights are no plain numbers. Save the model in float32")
    values = sum(max(math.prod(each.shape), math.prod(each.chunks or ())) for each in datasets)
    require(values <= MAX_VALUES, f"it has over {MAX_VALUES:,} weights")
    require(all(each.id.get_storage_size() or not each.size for each in datasets), "some weights were never written")
    return [np.asarray(dataset[()], np.float64) for dataset in datasets]


def text_of(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def names_in(group: h5py.Group, key: str) -> list[str]:
    """Returns an attribute that lists names. Keras splits a long one into numbered pieces."""
    pieces = [key] if key in group.attrs else takewhile(group.attrs.__contains__, (f"{key}{at}" for at in count()))
    return [text_of(name) for piece in pieces for name in group.attrs[piece]]
