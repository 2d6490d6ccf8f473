"""Binary forms as named columns, each through its library: NumPy, Parquet and CBOR."""

import io
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES
from edge_ml.data.readers.containers import explaining, opened_zip
from edge_ml.data.readers.files import MAX_FILE_BYTES, File, NoSamplesError, too_large
from edge_ml.data.readers.json_text import from_document
from edge_ml.errors import InputError
from edge_ml.model import Contract

NPZ_NAMES = {"x": "y", "x_train": "y_train", "arr_0": "arr_1"}
"""The names of an .npz file's samples, and of the labels that go with them."""


def numbered_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def as_channels(values: NDArray[Any]) -> pd.DataFrame:
    rows = values.reshape(len(values), -1)
    return numbered_rows(pd.DataFrame(rows, columns=[f"ch{column + 1}" for column in range(rows.shape[1])]))


def array_in(file: File, content: bytes) -> NDArray[Any]:
    with explaining(file):
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        return values.astype(values.dtype.newbyteorder("="), copy=False)


def from_array(file: File, values: NDArray[Any]) -> pd.DataFrame:
    """Samples, samples × channels, recordings × samples × channels, or records with named fields.

    Of images × height × width × channels, each image is a recording, and its pixels are the samples.
    """
    if values.dtype.names:
        with explaining(file):
            return numbered_rows(pd.DataFrame(values))
    if not values.size:
        raise NoSamplesError(f"{file.source} is empty.")
    if values.ndim not in (1, 2, 3, 4) or values.dtype.kind not in "biuf":
        raise InputError(
            f"{file.source} holds {values.dtype} of shape {values.shape}. Save numbers, as samples × channels."
        )
    if values.ndim < 3:
        return as_channels(values)
    frame = as_channels(values.reshape(-1, values.shape[-1]))
    return frame.assign(recording=np.repeat(np.arange(len(values)), len(frame) // len(values)))


def as_input(values: NDArray[Any], tensor: Contract | None) -> NDArray[Any]:
    """For an int8 network: its own tensors as windows of real values."""
    if not tensor or values.dtype.kind not in "biuf":
        return values
    values = tensor.as_windows(values)
    values = tensor.reals(values) if tensor.holds_counts(values) else values
    return values[:, 0] if tensor.window == 1 and values.shape[1:] == (1, len(tensor.channels)) else values


def with_names(frame: pd.DataFrame, tensor: Contract | None) -> pd.DataFrame:
    """An array's channels have no names, so they are taken to be in the network's order."""
    numbered = [f"ch{column + 1}" for column in range(len(tensor.channels))] if tensor else []
    if not tensor or [name for name in frame.columns if name not in ("recording", "label")] != numbered:
        return frame
    return frame.rename(columns=dict(zip(numbered, tensor.names, strict=True)))


def read_npy(file: File, tensor: Contract | None = None) -> pd.DataFrame:
    return with_names(from_array(file, as_input(array_in(file, file.read()), tensor)), tensor)


def as_labels(file: File, y: NDArray[Any], examples: int) -> NDArray[Any]:
    """One label or target for each example. One-hot rows become their indices."""
    if y.shape[:1] == (examples,) and y.size == examples:
        return y.ravel()
    if y.shape[:-1] == (examples,) and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    raise InputError(f"{file.source} has {examples:,} examples, but labels of shape {y.shape}. Save one for each.")


def read_npz(file: File, tensor: Contract | None = None) -> pd.DataFrame:
    """Its only array, or a pair of `NPZ_NAMES`."""
    archive = opened_zip(file, file.read())
    members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    samples = next(iter(members)) if len(members) == 1 else next((key for key in NPZ_NAMES if key in members), None)
    if samples is None:
        raise NoSamplesError(f"{file.source} has no array named x. Save it with numpy.savez(path, x=X, y=labels).")
    with explaining(file):
        arrays = [archive.read(members[key]) for key in (samples, NPZ_NAMES.get(samples)) if key in members]
    x, *labels = (array_in(file, content) for content in arrays)
    x = as_input(x, tensor)
    frame = with_names(from_array(file, x), tensor)
    if labels:
        frame["label"] = np.repeat(as_labels(file, labels[0], len(x)), len(frame) // len(x))
    return frame


def read_parquet(file: File) -> pd.DataFrame:
    from pyarrow import parquet

    with explaining(file):
        stored = parquet.ParquetFile(io.BytesIO(file.read()))
        about = stored.metadata
        if about.num_rows * about.num_columns > MAX_VALUES:
            raise InputError(f"{file.source} holds over {MAX_VALUES:,} values. Split it into several files.")
        if sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)) > MAX_FILE_BYTES:
            raise too_large(file.source)
        frame = stored.read().to_pandas()
    if isinstance(frame.index, pd.DatetimeIndex) or frame.index.name:  # pandas keeps the time there
        frame = frame.reset_index(names=frame.index.name or "time")
    return numbered_rows(frame)


def read_cbor(file: File) -> pd.DataFrame:
    import cbor2

    with explaining(file):
        document = cbor2.loads(content := file.read())
    return from_document(file.source, document, len(content))
