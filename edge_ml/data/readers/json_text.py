"""From JSON to named columns: Edge Impulse's format, JSON Lines, or an array of rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data.readers.text import NoSamplesError
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS

JSON = re.compile(r'(.*\n){0,3}?\s*+\[?\s*+\{\s*["}]')
"""Matches the start of JSON, even below a few other lines, so that the error can name those lines."""
FILLED = re.compile(r"\S")
MAX_DEPTH = 8
MAX_INT64_DIGITS = 18
MAX_CELLS_PER_CHARACTER = 16
"""Rows that each have keys of their own would make a table far larger than the file."""


def parse_integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= MAX_INT64_DIGITS else float(digits)


def documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, with the line where it begins."""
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
            raise InputError(f"{path}, line {place}: the JSON is broken ({error.msg}). Mend or remove it.") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: the JSON nests over {MAX_DEPTH} deep.") from None
        yield line, document


def cells(place: str, record: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """`{"acc": {"x": 1}}` gives the column `acc.x`."""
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
            yield name + key, int(value) if isinstance(value, bool) else value


def from_edge_impulse(path: Path, payload: dict[str, Any]) -> pd.DataFrame:
    try:
        units = [str(sensor.get("units") or "").replace("N/A", "") for sensor in payload["sensors"]]
        names = [f"{s['name'].strip()} [{unit}]" for s, unit in zip(payload["sensors"], units, strict=True)]
        values = np.array(payload["values"], np.float64).reshape(len(payload["values"]), len(names))
        interval = float(payload["interval_ms"])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f'{path}: Edge Impulse JSON needs "interval_ms", "sensors" with names, and "values" with a number for each.'
        ) from None
    frame = pd.DataFrame(values, columns=names, index=pd.RangeIndex(1, len(values) + 1, name="row"))
    return frame.assign(**{"t [ms]": np.arange(len(values)) * interval}) if interval > 0 else frame


def read_json(path: Path, text: str) -> pd.DataFrame:
    """The rows, indexed by line or, where the file is one value, by their number."""
    found = list(documents(path, text))
    counted = "line"
    if len(found) == 1:
        whole = found[0][1]
        payload = whole.get("payload", whole) if isinstance(whole, dict) else None
        if isinstance(payload, dict) and "values" in payload:
            return from_edge_impulse(path, payload)
        if isinstance(whole, list):
            found = list(enumerate(whole, 1))
            counted = "row"
        elif not re.search(r"\.(jsonl|ndjson)", path.name.lower()):
            raise NoSamplesError(f"{path} is neither Edge Impulse JSON, nor JSON Lines, nor an array of rows.")
    rows = [dict(cells(f"{path}, {counted} {at}", record)) for at, record in found]
    keys = set[str]().union(*rows)
    if len(keys) > MAX_CHANNELS or len(keys) * len(rows) > MAX_CELLS_PER_CHARACTER * len(text):
        raise InputError(f"{path} has {len(keys):,} different keys. Give all rows the same, {MAX_CHANNELS:,} at most.")
    return pd.DataFrame(rows, index=pd.Index([at for at, _ in found], name=counted))
