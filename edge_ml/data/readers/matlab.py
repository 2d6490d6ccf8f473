"""Reads a MATLAB file's longest arrays as columns."""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers.binary import from_array, numbered_rows
from edge_ml.data.readers.columns import check_width
from edge_ml.data.readers.containers import explaining
from edge_ml.data.readers.files import MAX_FILE_BYTES, File, NoSamplesError, too_large
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

HEADER_BYTES = 128
BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
COMPRESSED = 15
RUN = re.compile(r"X(\d{3})_?(?=[A-Z])")
"""Matches a prefix that differs from file to file, as in X097_DE_time."""
RATE = re.compile(r"(.*\.)?(fs|sr|srate|sampl(e|ing)_?(rate|freq(uency)?))(_?hz)?", re.IGNORECASE)


def unpacked_size(content: bytes) -> int:
    """Adds up the sizes that the compressed variables state at their starts."""
    order = BYTE_ORDERS.get(content[HEADER_BYTES - 2 : HEADER_BYTES])
    total, at = 0, HEADER_BYTES
    while order and at + 8 <= len(content):
        kind, size = struct.unpack_from(f"{order}II", content, at)
        if kind == COMPRESSED:
            tag = zlib.decompressobj().decompress(content[at + 8 : at + 1024], 8)
            total += struct.unpack(f"{order}II", tag)[1]
        at += 8 + size
    return total


def variables_in(file: File) -> dict[str, Any]:
    from scipy.io import loadmat

    content = file.read()
    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{file.source} is in MATLAB's form 7.3, which is not read. Save it with save(name, '-v7').")
    with explaining(file), warnings.catch_warnings(action="ignore"):  # about variables that it skips
        if unpacked_size(content) > MAX_FILE_BYTES:
            raise too_large(file.source)
        found = loadmat(io.BytesIO(content), simplify_cells=True)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def of_own_run(file: File, variables: dict[str, Any]) -> dict[str, Any]:
    """Takes the prefix off the names. Of several runs, the file's name picks one, or else the last counts."""
    prefixes = {name: found for name in variables if (found := RUN.match(name))}
    if not prefixes:
        return variables
    runs = {int(found[1]) for found in prefixes.values()}
    own = max(runs, key=lambda run: (str(run) == file.path.stem, run))
    return {name[found.end() :]: variables[name] for name, found in prefixes.items() if int(found[1]) == own}


def fields(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens structs into names such as `motor.amps`. A struct that is alone adds nothing to the names."""
    for name, value in variables.items():
        if isinstance(value, list) and all(isinstance(each, dict) and "Data" in each for each in value):
            yield from ((each["Name"], each["Data"]) for each in value if isinstance(each.get("Name"), str))
        elif isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}." if len(variables) > 1 else prefix)
        else:
            yield prefix + name, value


def is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1


def is_empty(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def upright(values: NDArray[Any], reading: Reading) -> NDArray[Any]:
    """Turns a matrix so that its longer side, along which time runs, is the rows."""
    is_lying = values.ndim == 2 and len(values) < values.shape[1] and not reading.rows_are_windows
    return values.T if is_lying else values


def columns_of(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {name: values} if values.ndim == 1 else {f"{name}{at + 1}": cells for at, cells in enumerate(values.T)}


def samples_in(file: File, arrays: dict[str, NDArray[Any]], reading: Reading) -> tuple[pd.DataFrame, list[str]]:
    """Makes columns of the arrays that are as long as the longest one asked for, and names the arrays that it used."""
    asked = {folded(name) for name in listed(reading.channels)}
    wanted = [each for name, each in arrays.items() if asked & {folded(name), folded(f"{name}1")}]
    length = max(map(len, wanted or arrays.values()))
    used = {name: each for name, each in arrays.items() if len(each) == length}
    check_width(file.source, sum(each.size // length for each in used.values()), reading)
    columns = {key: cells for name, each in used.items() for key, cells in columns_of(name, each).items()}
    return numbered_rows(pd.DataFrame(columns, copy=False)), list(used)


def read_mat(file: File, reading: Reading) -> pd.DataFrame:
    """Reads the arrays as channels. Of the single values, only a sample rate, a label and a subject are used."""
    variables = variables_in(file)
    own = of_own_run(file, variables)
    found = dict(fields(own))
    singles = {name: value for name, value in found.items() if isinstance(value, str | int | float)}
    others = {name: value for name, value in found.items() if name not in singles}
    arrays = {name: upright(value, reading) for name, value in others.items() if is_numbers(value)}
    flat = {name: each for name, each in arrays.items() if each.ndim < 3}
    if len(arrays) == 1 and own is variables:  # an array that is alone is often named after its file
        frame, used = from_array(file, next(iter(arrays.values())), reading), list(arrays)
    elif flat:
        frame, used = samples_in(file, flat, reading)
    else:
        error = InputError if others else NoSamplesError
        raise error(f"{file.source} has no vector or matrix of numbers. Save a table or a cell array as CSV.")
    for name, value in singles.items():
        if RATE.fullmatch(name) and not isinstance(value, str) and 0 < value < np.inf and "recording" not in frame:
            frame["t [s]"] = np.arange(len(frame)) / value
        elif folded(name) in reading.text_columns:
            frame[name] = value
    if left_out := [name for name, value in others.items() if name not in used and not is_empty(value)]:
        frame.attrs["notes"] = [f"Left out, as they are no arrays of the channels' length: {', '.join(left_out)}."]
    return frame
