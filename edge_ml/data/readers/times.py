"""Recognises and reads a column of written times. pandas reads ISO 8601, and `edge_ml.time.parsing` all the rest."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.time.parsing import ISO, Parsed, Written, from_texts, kind_of_text

JUDGED_CELLS = 9
COMPACT = re.compile(r"\d{8}[T_ -]?\d{6}(\.\d+)?Z?")


def some_texts(cells: NDArray[Any]) -> list[str]:
    """Returns a few cells that are not empty, from all over the column."""
    some = cells[:: max(1, len(cells) // JUDGED_CELLS)]
    return [str(cell).strip() for cell in some[~pd.isna(some)]]


def kind_of(cells: NDArray[Any]) -> Written | None:
    """Says whether most cells hold a date, a time of day or both. Returns None if they hold none of these."""
    if cells.dtype.kind in "mM":
        return Written.BOTH
    if cells.dtype.kind in "bf":
        return None
    texts = some_texts(cells)
    kinds = [kind for kind in map(kind_of_text, texts) if kind]
    if 2 * len(kinds) <= len(texts):
        return None
    return Written.BOTH if Written.BOTH in kinds else max(kinds, key=kinds.count)


def from_iso(cells: Any) -> Floats:
    stamps = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601").as_unit("us")
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)


def from_written(cells: NDArray[Any], order: str | None, place: str) -> Parsed:
    """Returns seconds since 1970 (since midnight, with no date), or NaN where a cell is no time. No zone means UTC."""
    if cells.dtype.kind == "m":
        return Parsed(np.asarray(cells / np.timedelta64(1, "s"), np.float64))
    if cells.dtype.kind == "M":
        return Parsed(from_iso(cells))
    texts = some_texts(cells)
    if all(map(COMPACT.fullmatch, texts)):
        stripped = (str(cell).strip() for cell in cells)
        return Parsed(from_iso([f"{text[:8]}T{text[8:].lstrip('T_ -')}" for text in stripped]))
    if all(map(ISO.fullmatch, texts)):  # many times faster
        seconds = from_iso(cells)
        if np.array_equal(np.isnan(seconds), pd.isna(cells)):
            return Parsed(seconds)
    codes, distinct = pd.factorize(cells)
    return from_texts(map(str, distinct), codes, order, place)
