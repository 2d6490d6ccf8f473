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
from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.data.readers.forms import read_frame
from edge_ml.data.readers.naming import Naming, any_naming, labels_of, namings, subjects_of
from edge_ml.data.readers.paths import find_files, paths_in
from edge_ml.data.readers.table import Table, interpret
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

log = logging.getLogger(__name__)

LIKE_LABELS = {"class", "labels", "activity", "gesture", "category", "fault", "anomaly"}
"""If a column has one of these names, labels come from paths only with --label-from."""

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrayLike


def some(items: Sequence[str], most: int) -> str:
    """Lists the first `most` items, and counts the rest."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def read_files(paths: list[Path], reading: Reading) -> dict[File, Table]:
    found = find_files(paths)
    skipped = list(found.skipped)
    tables = {}
    size = 0
    for file in found.files:
        try:
            table = interpret(file.source, read_frame(file, reading), reading)
        except NoSamplesError:
            if file in found.named:
                raise
            skipped.append(file)
            continue
        tables[file] = table
        size += len(table) * len(table.channels)
        if size > MAX_VALUES:
            raise InputError(
                f"With {file.source}, the files hold over {MAX_VALUES:,} values. Take fewer files or --channels."
            )
    if skipped:
        log.warning(
            "Skipped, as they are not recordings: %s.", some([repr(file.source) for file in dict.fromkeys(skipped)], 5)
        )
    if not tables:
        raise InputError(
            f"There are no recordings in {some(list(map(str, paths)), 3)}. docs/recordings.md lists the forms that are read."
        )
    return tables


def other_naming_hint(files: list[Path], taken: Naming, reading: Reading) -> str:
    """Tells the user how to get the other labels that the paths could mean.

    The paths alone cannot decide: ann/idle.csv and bob/run.csv look just like idle/monday.csv and run/friday.csv.
    """
    if reading.known_labels is None:
        likely, _ = namings(files)
        for other in likely:
            if other.origin != taken.origin and other.tells_apart and other.labels != taken.labels:
                names = some([repr(label) for label in sorted(set(other.labels))], 4)
                return f" If the classes are {names} instead, pass --label-from {other.origin}."
    return " If that is wrong, pass --label-from column, folder or file."


def labels_are_in_paths(tables: list[Table], reading: Reading) -> bool:
    if reading.label_from:
        return reading.label_from in ("folder", "file")
    columns = {folded(name) for table in tables for name in (*table.channels, *table.texts)}
    return not any(table.answers for table in tables) and not columns & LIKE_LABELS


def add_labels(tables: list[Table], files: list[Path], naming: Naming, reading: Reading) -> None:
    for table, label in zip(tables, naming.labels, strict=True):
        table.answers["label"] = np.full(len(table), label, object)
    counts = [
        f"{label!r} ({n:,} {'files' if n > 1 else 'file'})" for label, n in sorted(Counter(naming.labels).items())
    ]
    way_out = "" if reading.label_from else other_naming_hint(files, naming, reading)
    log.warning("Labels are taken from the %s names: %s.%s", naming.origin, some(counts, 12), way_out)


def add_subjects(tables: list[Table], files: list[Path], labels: list[str]) -> None:
    subjects = subjects_of(files, labels)
    if subjects and not any("subject" in table.about for table in tables):
        for table, subject in zip(tables, subjects, strict=True):
            table.about["subject"] = np.full(len(table), subject, object)
        log.warning("Subjects are taken from the paths: %s.", some(sorted(set(subjects)), 5))


def name_tables(by_path: dict[File, Table], paths: list[Path], reading: Reading) -> str | None:
    """Adds the labels and subjects that only the paths tell. Returns where the labels come from."""
    files = [file.path.parent.resolve() / file.path.name for file in by_path]
    tables = list(by_path.values())
    naming = None
    if labels_are_in_paths(tables, reading):
        naming = labels_of(files, reading.label_from, reading.known_labels)
        if not naming and reading.needs_label:
            naming = any_naming(files, paths)
    if naming:
        add_labels(tables, files, naming, reading)
        add_subjects(tables, files, naming.labels)
        return naming.origin
    add_subjects(tables, files, [])
    return "column" if any(table.answers for table in tables) else None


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


def answers_from(y: Any, frame: pd.DataFrame, examples: int) -> pd.DataFrame:
    """Returns `y` with a row for each row of `frame`, under column names that `frame` does not have."""
    if np.ndim(y) not in (1, 2) or len(answers := pd.DataFrame(y)) != examples:
        raise InputError(f"X has {examples:,} examples, but y has the shape {np.shape(y)}.")
    if not all(isinstance(name, str) and name not in frame for name in answers):
        count = answers.shape[1]
        answers.columns = pd.Index(["y"] if count == 1 else [f"y{n + 1}" for n in range(count)])
    window = len(frame) // examples
    return answers.iloc[np.arange(len(frame)) // window].reset_index(drop=True)


def read_tables(data: Source, y: ArrayLike | None, reading: Reading) -> tuple[list[Table], str | None]:
    """The tables, and where their labels come from: a `column`, the `folder`, the `file` or nowhere."""
    if paths := paths_in(data):
        if y is not None:
            raise InputError("Files hold their labels in a column; y goes with an array or a DataFrame.")
        tables = read_files(paths, reading)
        return list(tables.values()), name_tables(tables, paths, reading)
    X = data if isinstance(data, pd.DataFrame) else as_array(data)
    if isinstance(X, pd.DataFrame):
        frame = X.reset_index(drop=True)
    else:
        frame = from_array(X, listed(reading.channels))
        reading = replace(reading, channels=[name for name in frame.columns if name != "recording"])
    if y is not None:
        answers = answers_from(y, frame, len(X))
        frame = frame.assign(**{name: answers[name] for name in answers.columns})
        reading = replace(reading, label=list(answers.columns))
    table = interpret("X", frame, replace(reading, label_from=None))
    return [table], "column" if table.answers else None
