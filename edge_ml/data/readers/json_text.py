"""Reads JSON into named columns: Edge Impulse's format, JSON Lines, or an array of rows."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.columns import MAX_CELLS_PER_BYTE
from edge_ml.data.readers.files import NoSamplesError
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import folded, listed

JSON = re.compile(r'(.*\n){0,3}?\s*+(\[\s*+){0,2}\{\s*["}]')
"""Matches the start of JSON, even below a few other lines, so that the error can name those lines."""
FILLED = re.compile(r"\S")
MAX_DEPTH = 8
MAX_INT64_DIGITS = 18


def parse_integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= MAX_INT64_DIGITS else float(digits)


def documents(source: str, text: str) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value in the text, with the line where it begins."""
    decoder = json.JSONDecoder(parse_int=parse_integer)
    line = 1
    start = end = 0
    while found := FILLED.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = line if "\n" not in text[start : error.pos].strip() else error.lineno
            raise InputError(f"{source}, line {place}: the JSON is broken ({error.msg}). Mend or remove it.") from None
        except RecursionError:
            raise InputError(f"{source}, line {line}: the JSON nests over {MAX_DEPTH} deep.") from None
        yield line, document


def cells(place: str, record: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Flattens a row's nested objects into named cells: `{"acc": {"x": 1}}` gives the column `acc.x`."""
    if depth > MAX_DEPTH:
        raise InputError(f"{place}: the JSON nests over {MAX_DEPTH} deep.")
    if not isinstance(record, dict):
        raise InputError(f'{place}: a row is a JSON object, such as {{"t": 0.02, "ax": 1.5}}.')
    for key, value in record.items():
        if isinstance(value, dict):
            yield from cells(place, value, f"{name}{key}.", depth + 1)
        elif isinstance(value, list):
            raise InputError(f'{place}: "{name}{key}" is a list. Give each sample a row, and each channel a key.')
        else:
            yield f"{name}{key}", int(value) if isinstance(value, bool) else value


def from_edge_impulse(source: str, payload: dict[str, Any]) -> pd.DataFrame:
    try:
        units = [str(sensor.get("units") or "").replace("N/A", "") for sensor in payload["sensors"]]
        names = [f"{s['name'].strip()} [{unit}]" for s, unit in zip(payload["sensors"], units, strict=True)]
        rows = [row if isinstance(row, list) else [row] for row in payload["values"]]  # one axis needs no list
        if len(rows) * len(names) > MAX_VALUES or any(len(row) != len(names) for row in rows):
            raise ValueError
        values = np.fromiter(chain.from_iterable(rows), np.float64).reshape(len(rows), len(names))
        interval = float(payload["interval_ms"])
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(
            f'{source}: Edge Impulse JSON needs "interval_ms", "sensors" with names, '
            'and "values" with a number for each.'
        ) from None
    frame = pd.DataFrame(values, columns=names, index=pd.RangeIndex(1, len(values) + 1, name="row"))
    return frame.assign(**{"t [ms]": np.arange(len(values)) * interval}) if 0 < interval < np.inf else frame


def from_rows(source: str, records: list[tuple[int, Any]], counted: str, size: int) -> pd.DataFrame:
    """Makes a frame of numbered JSON objects. `counted` says what the numbers count, and `size` is the file's."""
    rows = [dict(cells(f"{source}, {counted} {at}", record)) for at, record in records]
    keys = set[str]().union(*rows)
    if len(keys) > MAX_CHANNELS or len(keys) * len(rows) > MAX_CELLS_PER_BYTE * size:
        raise InputError(
            f"{source} has {len(keys):,} different keys. Give all rows the same, {MAX_CHANNELS:,} at most."
        )
    return pd.DataFrame(rows, index=pd.Index([at for at, _ in records], name=counted))


def from_document(source: str, document: Any, size: int) -> pd.DataFrame:
    """Reads a file that is one value: in Edge Impulse's format, or an array of rows."""
    payload = document.get("payload", document) if isinstance(document, dict) else None
    if isinstance(payload, dict) and "values" in payload:
        return from_edge_impulse(source, payload)
    if isinstance(document, list):
        rows = (
            row for each in document for row in (each if isinstance(each, list) else [each])
        )  # a list for each entity
        return from_rows(source, list(enumerate(rows, 1)), "row", size)
    raise NoSamplesError(f"{source} is neither Edge Impulse's format, nor JSON Lines, nor an array of rows.")


def read_json(source: str, text: str, reading: Reading) -> pd.DataFrame:
    """Returns the rows, indexed by line or, where the file is one value, by their number.

    A lone object is a row only if it has a channel that is asked for. Otherwise it is more likely to hold settings.
    """
    found = list(documents(source, text))
    first = found[0][1]
    asked = {folded(name).partition(".")[0] for name in listed(reading.channels)}
    if len(found) > 1 or (isinstance(first, dict) and any(folded(key).partition(".")[0] in asked for key in first)):
        return from_rows(source, found, "line", len(text))
    return from_document(source, first, len(text))
