"""Reads NumPy and CBOR files into named columns, each through its library."""

import io
import math
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.columns import check_width, nameless
from edge_ml.data.readers.containers import explaining, opened_zip
from edge_ml.data.readers.files import MAX_FILE_BYTES, File, NoSamplesError, too_many_values
from edge_ml.data.readers.json_text import from_document
from edge_ml.errors import InputError
from edge_ml.model import Contract
from edge_ml.model.names import folded, name_and_unit
from edge_ml.time.clocks import is_clock

NPZ_NAMES = {"x": "y", "x_train": "y_train", "arr_0": "arr_1"}
"""Maps the usual names of an .npz file's samples to those of the labels that go with them."""


def numbered_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def with_timed_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers the rows. An index of times, or one that is named as a clock, becomes a column unless there is one."""
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    name = str(index.name or "time")
    is_time = index.dtype.kind in "mM" or (index.name and is_clock(name_and_unit(name)[0]))
    frame = frame.reset_index(drop=True)
    if is_time and folded(name) not in (folded(str(header)) for header in frame.columns):
        return frame.assign(**{name: index})
    return frame


def as_channels(values: NDArray[Any], names: list[str] | None = None) -> pd.DataFrame:
    """Makes a frame of samples, of samples × channels, or of recordings × samples × channels.

    In an array of images × height × width × channels, each image is a recording, and its pixels are the samples.
    """
    rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    frame = numbered_rows(pd.DataFrame(rows, columns=names or nameless(rows.shape[1])))
    return frame.assign(recording=np.arange(len(values)).repeat(len(rows) // len(values))) if values.ndim > 2 else frame


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def header_in(stream: IO[bytes]) -> ArrayHeader:
    is_first_version = npy.read_magic(stream) == (1, 0)
    return ArrayHeader(*(npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream))


def array_in(file: File, stream: IO[bytes], size: int) -> NDArray[Any]:
    """Reads one array. Its header's shape is first checked against `size`, in bytes, as NumPy allocates by it."""
    with explaining(file):
        header = header_in(stream)
        if header.size > (held := size - stream.tell()) and not header.dtype.hasobject:
            raise InputError(
                f"{file.source} is cut off, or its header is false: the shape {header.shape} takes {header.size:,} "
                f"bytes, but it holds {held:,}. Save it again."
            )
        if math.prod(header.shape) * len(header.dtype.names or [0]) > MAX_VALUES:
            raise too_many_values(file.source)
        stream.seek(0)
        values = npy.read_array(stream, allow_pickle=False)
        return values.astype(values.dtype.newbyteorder("="), copy=False)


def whole_rows(file: File, content: bytes) -> tuple[bytes, list[str]]:
    """Gives an .npy that was cut off a header for the rows that it holds, with a note. Any other stays as it is."""
    with explaining(file):
        header = header_in(stream := io.BytesIO(content))
    held = len(content) - stream.tell()
    if not held < header.size <= MAX_FILE_BYTES or not header.shape or header.by_columns or header.dtype.hasobject:
        return content, []
    rows = held * header.shape[0] // header.size
    stated = {"descr": npy.dtype_to_descr(header.dtype), "fortran_order": False, "shape": (rows, *header.shape[1:])}
    npy.write_array_header_2_0(mended := io.BytesIO(), stated)
    note = f"{file.source} is cut off after {rows:,} of its {header.shape[0]:,} rows. That part is read."
    return mended.getvalue() + stream.read(), [note]


def from_array(file: File, values: NDArray[Any], reading: Reading) -> pd.DataFrame:
    """Makes a frame of a file's array of numbers, or of its records with named fields."""
    if values.dtype.names:
        with explaining(file):
            return numbered_rows(pd.DataFrame(values))
    if not values.size:
        raise NoSamplesError(f"{file.source} is empty.")
    if values.ndim not in (1, 2, 3, 4) or values.dtype.kind not in "biuf":
        raise InputError(
            f"{file.source} holds {values.dtype} of shape {values.shape}. Save numbers, as samples × channels."
        )
    channels = values.shape[-1] if values.ndim > 1 else 1
    check_width(file.source, channels, reading)
    tensor = reading.known_tensor  # an array's channels are taken to be in an int8 network's order
    return as_channels(values, tensor.names if tensor and len(tensor.names) == channels else None)


def as_input(values: NDArray[Any], tensor: Contract | None) -> NDArray[Any]:
    """Turns an int8 network's own input tensors into windows of real values. Leaves other arrays alone."""
    if not tensor or values.dtype.kind not in "biuf":
        return values
    values = tensor.as_windows(values)
    values = tensor.reals(values) if tensor.holds_counts(values) else values
    return values[:, 0] if tensor.window == 1 and values.shape[1:] == (1, len(tensor.channels)) else values


def read_npy(file: File, reading: Reading) -> pd.DataFrame:
    if not (content := file.read()):
        raise NoSamplesError(f"{file.source} is empty.")
    content, notes = whole_rows(file, content)
    x = as_input(array_in(file, io.BytesIO(content), len(content)), reading.known_tensor)
    frame = from_array(file, x, reading)
    frame.attrs["notes"] = notes
    return frame


def as_labels(file: File, y: NDArray[Any], examples: int) -> NDArray[Any]:
    """Returns one label or target for each example. One-hot rows become their indices."""
    if y.shape[:1] == (examples,) and y.size == examples:
        return y.ravel()
    if y.shape[:-1] == (examples,) and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    raise InputError(f"{file.source} has {examples:,} examples, but labels of shape {y.shape}. Save one for each.")


def read_npz(file: File, reading: Reading) -> pd.DataFrame:
    """Reads an .npz file's only array, or a pair of samples and labels from `NPZ_NAMES`."""
    archive = opened_zip(file, file.read())
    members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    samples = next(iter(members)) if len(members) == 1 else next((key for key in NPZ_NAMES if key in members), None)
    if samples is None:
        raise NoSamplesError(f"{file.source} has no array named x. Save it with numpy.savez(path, x=X, y=labels).")
    wanted = [archive.getinfo(members[key]) for key in (samples, NPZ_NAMES.get(samples)) if key in members]
    with explaining(file):
        x, *labels = [array_in(file, archive.open(member), member.file_size) for member in wanted]
    x = as_input(x, reading.known_tensor)
    frame = from_array(file, x, reading)
    if labels:
        y = as_labels(file, labels[0], len(x))
        cells = np.repeat(y.astype(object) if y.dtype.kind == "U" else y, len(frame) // len(x))  # rows share a text
        frame["label"] = pd.Series(cells, frame.index, cells.dtype)
    return frame


def holds_more_than(document: Any, most: int) -> bool:
    """Says whether a document has over `most` items. One that stands in several places counts for each."""
    pending: list[Any] = [[document]]
    while pending and most >= 0:
        items = pending.pop()
        most -= len(items)
        pending += [x.values() if isinstance(x, dict) else x for x in items if isinstance(x, (dict, list))]
    return most < 0


def read_cbor(file: File, _reading: Reading) -> pd.DataFrame:
    import cbor2

    with explaining(file):
        document = cbor2.loads(content := file.read())
    if b"\xd8\x1d" in content and holds_more_than(document, len(content)):  # the tag of a reference
        raise InputError(f"{file.source} repeats its values by reference. Save it with each value written out.")
    return from_document(file.source, document, len(content))
