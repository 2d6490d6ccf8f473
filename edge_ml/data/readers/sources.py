"""Files, DataFrames and arrays as tables."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.delimited import read_delimited
from edge_ml.data.readers.json_text import JSON, read_json
from edge_ml.data.readers.naming import Naming, any_naming, labels_of, namings, subjects_of
from edge_ml.data.readers.paths import find_files
from edge_ml.data.readers.paths import paths_in as paths_in
from edge_ml.data.readers.table import Table, interpret
from edge_ml.data.readers.text import NoSamplesError, read_text
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

log = logging.getLogger(__name__)

LIKE_LABELS = {"class", "labels", "activity", "gesture", "category", "fault", "anomaly"}
"""Beside such a column, a file's name is not taken for the label unasked."""

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrayLike


def some(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def read_files(paths: list[Path], reading: Reading) -> dict[Path, Table]:
    files, named, skipped = find_files(paths)
    tables, size = {}, 0
    for path in files:
        try:
            text = read_text(path)
            frame = read_json(path, text) if JSON.match(text) else read_delimited(path, text, reading.text_columns)
            del text
            tables[path] = table = interpret(str(path), frame, reading)
        except NoSamplesError:
            if path in named:
                raise
            skipped.append(path)
            continue
        if (size := size + len(table) * len(table.channels)) > MAX_VALUES:
            raise InputError(f"With {path}, the files hold over {MAX_VALUES:,} values. Take fewer files or --channels.")
    if skipped:
        log.warning("Skipped, as they are not recordings: %s.", some([repr(str(path)) for path in skipped], 5))
    if not tables:
        raise InputError(f"There are no recordings in {some(list(map(str, paths)), 3)}: CSV or JSON files are needed.")
    return tables


def other_reading(files: list[Path], taken: Naming, reading: Reading) -> str:
    """ann/idle.csv beside bob/run.csv has the very form of idle/monday.csv beside run/friday.csv."""
    for other in namings(files)[0] if reading.known_labels is None else ():
        if other.origin != taken.origin and other.tells_apart and other.labels != taken.labels:
            names = some([repr(label) for label in sorted(set(other.labels))], 4)
            return f" If the classes are {names} instead, pass --label-from {other.origin}."
    return " If that is wrong, pass --label-from column, folder or file."


def name_tables(tables: dict[Path, Table], paths: list[Path], reading: Reading) -> str | None:
    """Adds the labels and subjects that only the paths tell. Gives the labels' origin."""
    files, origin, naming = [path.parent.resolve() / path.name for path in tables], reading.label_from, None
    labelled = any(table.answers for table in tables.values())
    columns = {folded(name) for table in tables.values() for name in (*table.channels, *table.texts)}
    if origin in ("folder", "file") or not (origin or labelled or columns & LIKE_LABELS):
        naming = labels_of(files, origin, reading.known_labels)
        naming = naming or (any_naming(files, paths) if reading.needs_label else None)
    if naming:
        for table, label in zip(tables.values(), naming.labels, strict=True):
            table.answers["label"] = np.full(len(table), label, object)
        counts = [f"{label!r} ({n:,} file{'s' * (n > 1)})" for label, n in sorted(Counter(naming.labels).items())]
        way_out = "" if origin else other_reading(files, naming, reading)
        log.warning("Labels are taken from the %s names: %s.%s", naming.origin, some(counts, 12), way_out)
    subjects = subjects_of(files, naming.labels if naming else [])
    if subjects and not any("subject" in table.about for table in tables.values()):
        for table, subject in zip(tables.values(), subjects, strict=True):
            table.about["subject"] = np.full(len(table), subject, object)
        log.warning("Subjects are taken from the paths: %s.", some(sorted(set(subjects)), 5))
    return naming.origin if naming else "column" if labelled else None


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


def read_tables(data: Source, y: ArrayLike | None, reading: Reading) -> tuple[list[Table], str | None]:
    """The tables, and where their labels come from: a `column`, the `folder`, the `file` or nowhere."""
    if paths := paths_in(data):
        if y is not None:
            raise InputError("Files hold their labels in a column; y goes with an array or a DataFrame.")
        tables = read_files(paths, reading)
        return list(tables.values()), name_tables(tables, paths, reading)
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
    table = interpret("X", frame, replace(reading, label_from=None))
    return [table], "column" if table.answers else None
