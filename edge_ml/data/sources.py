"""Files, DataFrames and arrays as tables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from edge_ml.data.delimited import read_delimited
from edge_ml.data.reading import Reading, listed
from edge_ml.data.table import Table, interpret
from edge_ml.errors import InputError

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrayLike


def paths_in(data: Any) -> list[Path]:
    """Each file once, or it would validate on itself."""
    items = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    return list({Path(item).resolve(): Path(item) for item in items}.values())


def as_array(X: Any) -> Any:
    try:
        return np.asarray(X)
    except ValueError:
        raise InputError("X is not an array: its examples differ in length.") from None


def from_array(values: Any, names: list[str]) -> pd.DataFrame:
    """examples × channels as rows, or examples × window × channels as a recording for each example."""
    if values.ndim not in (2, 3) or not values.size or (names and values.shape[-1] != len(names)):
        channels = f"{len(names)} channels" if names else "channels"
        raise InputError(f"X is examples × {channels} or examples × window × {channels}, not {values.shape}.")
    names = names or [f"ch{column + 1}" for column in range(values.shape[-1])]
    frame = pd.DataFrame(values.reshape(-1, len(names)), columns=names)
    return frame.assign(recording=np.arange(len(frame)) // values.shape[1]) if values.ndim == 3 else frame


def read_tables(data: Source, y: ArrayLike | None, reading: Reading) -> list[Table]:
    if paths := paths_in(data):
        if y is not None:
            raise InputError("Files hold their labels in a column; y goes with an array or a DataFrame.")
        return [interpret(str(path), read_delimited(path, reading.text_columns), reading) for path in paths]
    X = data if isinstance(data, pd.DataFrame) else as_array(data)
    frame = X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else from_array(X, listed(reading.channels))
    if not isinstance(X, pd.DataFrame):
        reading = replace(reading, channels=[name for name in frame.columns if name != "recording"])
    if y is not None:
        if np.ndim(y) not in (1, 2) or len(answers := pd.DataFrame(y)) != len(X):  # type: ignore[arg-type]
            raise InputError(f"X has {len(X):,} examples, but y has the shape {np.shape(y)}.")
        if not all(isinstance(name, str) and name not in frame for name in answers):
            answers.columns = pd.Index(
                ["y"] if answers.shape[1] == 1 else [f"y{n + 1}" for n in range(answers.shape[1])]
            )
        repeated = answers.iloc[np.arange(len(frame)) // (len(frame) // len(X))].reset_index(drop=True)
        frame, reading = frame.assign(**dict(repeated.items())), replace(reading, label=list(answers.columns))  # type: ignore[arg-type]
    return [interpret("X", frame, reading)]
