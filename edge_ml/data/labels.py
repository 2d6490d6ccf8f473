"""Turns labels, however people have spelled them, into indices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.ir import Ints
from edge_ml.model import Label
from edge_ml.model.names import WHOLE, identity


def run_starts(frame: pd.DataFrame) -> Ints:
    """Returns the first row of each run of equal rows. Empty cells count as equal."""
    starts = np.zeros(len(frame), bool)
    starts[:1] = True
    for _, cells in frame.items():
        codes = cells.array.codes if isinstance(cells.array, pd.Categorical) else pd.factorize(cells)[0]
        starts[1:] |= codes[1:] != codes[:-1]
    return np.flatnonzero(starts)


def categorical(cells: NDArray[Any]) -> "pd.Categorical[Any]":
    codes, distinct = pd.factorize(cells)
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object))


def rearranged(answers: pd.DataFrame, rows: int, move: Callable[[NDArray[Any]], NDArray[Any]]) -> pd.DataFrame:
    """Returns the label columns with their rows rearranged by `move`, which must give `rows` rows.

    `move` works on each column's category codes, which take little memory. A code of -1 is an empty cell.
    """
    columns = {}
    for name, cells in answers.items():
        coded = cells.array if isinstance(cells.array, pd.Categorical) else categorical(cells.to_numpy(object))
        columns[name] = pd.Categorical.from_codes(move(coded.codes), dtype=coded.dtype)
    return pd.DataFrame(columns, pd.RangeIndex(rows), copy=False)


def encode_runs(
    cells: "pd.Series[Any]", known: Sequence[Label] = (), from_text: bool = True
) -> tuple[NDArray[np.signedinteger[Any]], tuple[Label, ...]]:
    """Does what `encode` does, but looks up each run of equal labels once, and returns the narrowest integer type."""
    firsts = run_starts(cells.to_frame())
    lengths = np.diff(firsts, append=len(cells))
    codes, labels = encode(cells.iloc[firsts], known, from_text, lengths)
    return codes.astype(np.min_scalar_type(-2 - len(labels))).repeat(lengths), labels


def encode(
    cells: "pd.Series[Any]", known: Sequence[Label] = (), from_text: bool = True, repeats: Ints | None = None
) -> tuple[Ints, tuple[Label, ...]]:
    """Returns each cell's index into the labels (-1 if empty), and the labels: the known ones, then the rest sorted.

    Each label gets its commonest spelling. With `from_text`, labels that are all whole numbers become numbers.
    `repeats` says how many rows each cell stands for.
    """
    codes, distinct = pd.factorize(cells)
    codes += 1  # an empty cell is now 0
    spellings: dict[str, Label] = {}
    for cell in distinct[np.argsort(-np.bincount(codes, repeats, minlength=1)[1:], kind="stable")].tolist():
        spellings.setdefault(identity(cell), cell.strip() if isinstance(cell, str) else cell)
    for key in ("", "nan", *map(identity, known)):
        spellings.pop(key, None)
    numeric = from_text and all(WHOLE.fullmatch(key) for key in spellings)
    new: list[Any] = [int(key) if numeric and isinstance(label, str) else label for key, label in spellings.items()]
    if len({isinstance(label, str) for label in new}) > 1:  # text and numbers cannot be sorted together
        new = [str(label) for label in new]
    labels = (*known, *sorted(new))
    index = {identity(label): at for at, label in enumerate(labels)}
    index |= {str(label): at for at, label in enumerate(labels)}
    places = [index.get(str(cell), index.get(identity(cell), -1)) for cell in distinct.tolist()]
    return np.array([-1, *places], np.int64).take(codes), labels
