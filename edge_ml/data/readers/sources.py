"""Reads files, DataFrames and arrays as tables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from edge_ml.data.options import Reading
from edge_ml.data.readers.binary import as_channels, as_input, with_timed_index
from edge_ml.data.readers.infer import read_alike
from edge_ml.data.readers.labelling import label_from_files, label_from_paths, mark_excluded, some
from edge_ml.data.readers.paths import find_files, in_test_folder, paths_in
from edge_ml.data.readers.table import Table, interpret
from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError
from edge_ml.model.names import listed

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrayLike | Recordings


class Tables(NamedTuple):
    tables: list[Table]
    label_from: str | None
    """The labels come from a `column`, a `folder`, a `file` or a `label file`."""
    decisions: list[str]
    files: int = 0


def read_files(paths: list[Path], reading: Reading, known_pattern: str | None) -> Tables:
    found = find_files(paths)
    contents = read_alike(found, reading)
    takes, decisions = contents.takes, list(dict.fromkeys(contents.decisions))
    if skipped := [repr(file.source) for file in dict.fromkeys(found.skipped + contents.skipped)]:
        decisions.insert(0, f"Skipped, as they are not recordings: {some(skipped, 5)}.")
    if not takes:
        problem = f"There are no recordings in {some(list(map(str, paths)), 3)}."
        raise InputError(" ".join([problem, *decisions, "docs/recordings.md lists the forms that are read."]))

    label_from: str | None = "label file"
    if not label_from_files(takes, found.label_lists, contents.ranges, reading, decisions):
        label_from = label_from_paths(takes, paths, reading, known_pattern, decisions)
    mark_excluded(takes, contents.ranges, reading)
    held_out = in_test_folder([take.file.path for take in takes], paths)
    if any(held_out):
        for take, is_held_out in zip(takes, held_out, strict=True):
            take.table.about["held_out"] = take.table.throughout(is_held_out, bool)
    return Tables([take.table for take in takes], label_from, decisions, sum(take.files for take in takes))


def as_array(X: Any) -> Any:
    try:
        return np.asarray(X)
    except ValueError:
        raise InputError("X is not an array: its examples differ in length.") from None


def from_array(values: Any, names: list[str]) -> pd.DataFrame:
    """Turns examples × channels into rows, or examples × window × channels into a recording for each example."""
    if values.ndim not in (2, 3, 4) or not values.size or (names and values.shape[-1] != len(names)):
        channels = f"{len(names)} channels" if names else "channels"
        raise InputError(f"X is examples × {channels} or examples × window × {channels}, not {values.shape}.")
    return as_channels(values, names).reset_index(drop=True)


def answers_from(y: Any, frame: pd.DataFrame, examples: int) -> pd.DataFrame:
    """Returns `y` with a row for each row of `frame`, under column names that `frame` does not have."""
    if np.ndim(y) not in (1, 2) or len(answers := pd.DataFrame(y)) != examples:
        raise InputError(f"X has {examples:,} examples, but y has the shape {np.shape(y)}.")
    if not all(isinstance(name, str) and name not in frame for name in answers):
        count = answers.shape[1]
        answers.columns = pd.Index(["y"] if count == 1 else [f"y{n + 1}" for n in range(count)])
    window = len(frame) // examples
    return answers.iloc[np.arange(len(frame)) // window].reset_index(drop=True)


def read_tables(data: Source, y: ArrayLike | None, reading: Reading, known_pattern: str | None = None) -> Tables:
    """Reads data as tables. `known_pattern` is a model's --label-pattern, which is used if it fits every path."""
    if paths := paths_in(data):
        if y is not None:
            raise InputError("Files hold their labels in a column; y goes with an array or a DataFrame.")
        return read_files(paths, reading, known_pattern)
    X = data if isinstance(data, pd.DataFrame) else as_input(as_array(data), reading.known_tensor)
    if isinstance(X, pd.DataFrame):
        frame = with_timed_index(X)
    else:
        frame = from_array(X, listed(reading.channels))
        reading = replace(reading, channels=[name for name in frame.columns if name != "recording"])
    if y is not None:
        answers = answers_from(y, frame, len(X))
        frame = frame.assign(**{name: answers[name] for name in answers.columns})
        reading = replace(reading, label=list(answers.columns))
    table = interpret("X", frame, replace(reading, label_from=None))
    return Tables([table], "column" if table.answers else None, [])
