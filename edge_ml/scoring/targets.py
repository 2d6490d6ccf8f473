"""Reads each example's true answer from the columns of labels or targets, for each task."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.labels import encode
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model import Label, Task
from edge_ml.model.interface import MAX_LABELS
from edge_ml.model.names import folded, identity

MAX_CLASSES = 256
YES_NO = dict.fromkeys(("1", "true", "yes", "y", "on", "x"), 1) | dict.fromkeys(("0", "false", "no", "n", "off"), 0)
DETECTIONS = ("anomaly", "normal")
EMPTY = -1
NEITHER = -2
"""This is the code of a cell that says neither yes nor no."""


class Targets(NamedTuple):
    y: NDArray[Any]
    given: NDArray[np.bool_]
    """Marks the examples that have an answer."""
    labels: tuple[Label, ...]

    def of_rows(self, rows: NDArray[Any]) -> "Targets":
        return Targets(self.y[rows], self.given[rows], self.labels)


def numbers(cells: "pd.Series[Any]") -> Floats:
    values = np.asarray(pd.to_numeric(cells, errors="coerce"), np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def refuse(examples: Examples, cells: "pd.Series[Any]", faulty: Any, problem: str) -> None:
    if np.any(faulty):
        at = int(np.argmax(faulty))
        raise InputError(f'{examples.recordings.place(at)}: "{cells.name}" is "{str(cells.iloc[at])[:40]}", {problem}.')


def guess_task(examples: Examples) -> Task:
    """Guesses the task from the answers. Numbers with fractions, or many different whole ones, mean a regression."""
    columns = [cells for _, cells in examples.answers.items()]
    distinct = [pd.Series(cells.dropna().unique()) for cells in columns]
    if len(columns) > 1:
        all_flags = all(identity(cell) in YES_NO for cells in distinct for cell in cells)
        return Task.MULTILABEL if all_flags else Task.REGRESS
    values = numbers(distinct[0])
    if not len(values) or np.isnan(values).mean() > 0.5:
        return Task.CLASSIFY
    count = len(values)
    half_the_rows = columns[0].count() / 2
    fractions = (np.nan_to_num(values) % 1).any()
    if folded(str(columns[0].name)) == "label":  # the name speaks for classes, so it takes more to overrule it
        continuous = count > MAX_CLASSES or (fractions and count > min(10, half_the_rows))
    else:
        continuous = fractions or count > 30 or count > max(3, half_the_rows)
    return Task.REGRESS if continuous else Task.CLASSIFY


def classes(examples: Examples, known: Sequence[Label]) -> Targets:
    y, labels = examples.labels(known)
    if len(labels) - len(known) > MAX_CLASSES:
        source = examples.recordings.source
        raise InputError(
            f"{source} has {len(labels):,} different labels; the limit is {MAX_CLASSES}. Is --label right?"
        )
    return Targets(y, y >= 0, labels)


def values(examples: Examples, _known: Sequence[Label]) -> Targets:
    """Reads the targets of a regression. A window's target is the mean over its samples."""
    columns = []
    for _, cells in examples.answers.items():
        column = numbers(cells)
        missing = cells.isna() | cells.astype(str).str.strip().str.lower().isin(["", "nan"])
        refuse(examples, cells, np.isnan(column) & ~missing, "which is no number")
        means = pd.Series(column).rolling(examples.window).mean().to_numpy()
        columns.append(means[examples.starts + examples.window - 1])
    y = np.stack(columns, axis=1)
    return Targets(y[:, 0] if len(columns) == 1 else y, ~np.isnan(y).any(axis=1), tuple(examples.answers.columns))


def flags(examples: Examples, known: Sequence[Label]) -> Targets:
    """Reads multilabel answers from a column of 0 and 1 for each label, or one that lists them, as in `leak|worn`."""
    answers = examples.answers
    if answers.shape[1] == 1:
        codes, lists = pd.factorize(answers.iloc[:, 0].astype("string").fillna(""))
        parts = pd.Series([re.split(r"[|;,+]", text) for text in lists]).explode()
        members, labels = encode(parts, known)
        table = np.zeros((len(lists), len(labels) + 1), np.int64)
        table[parts.index, members] = 1
        columns = [table[codes, at] for at in range(min(len(known or labels), MAX_LABELS + 1))]
        labels = tuple(known) or labels
    else:
        labels, columns = tuple(answers.columns), []
        for _, cells in answers.items():
            codes, distinct = pd.factorize(cells)
            meanings = [YES_NO.get(identity(cell), NEITHER) for cell in distinct]
            empty = EMPTY if 0 in meanings else 0  # in a column that holds only ticks, an empty cell means no
            columns.append(np.array([*meanings, empty])[codes])
            refuse(examples, cells, columns[-1] == NEITHER, "which is neither 0 nor 1")
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(f"--task multilabel takes 2 to {MAX_LABELS} labels, not {len(labels):,}.")
    y = np.stack(list(map(examples.commonest, columns)), axis=1)
    return Targets(y, y.min(axis=1) >= 0, labels)


def label_names(examples: Examples) -> tuple[Label, ...]:
    """Returns the data's labels, or nothing if it has none."""
    return classes(examples, ()).labels if examples.recordings.answers.shape[1] else ()


def normality(examples: Examples, normal: Sequence[Label]) -> Targets:
    """Returns 0 for an anomaly and 1 for the rest, as a detector predicts them. What has no label counts as normal."""
    if not examples.recordings.answers.shape[1]:
        return Targets(np.ones(len(examples), np.int64), np.zeros(len(examples), bool), DETECTIONS)
    y, given, labels = classes(examples, ())
    is_normal = np.array([*(label in normal for label in labels), True])[y]
    return Targets(is_normal.astype(np.int64), given, DETECTIONS)


SUPERVISED: dict[str, Callable[[Examples, Sequence[Label]], Targets]] = {
    Task.CLASSIFY: classes,
    Task.REGRESS: values,
    Task.MULTILABEL: flags,
}
"""Maps each supervised task to the function that reads its targets, from the examples and the known labels."""


def strata(task: Task, y: NDArray[Any]) -> Ints:
    """Returns the strata that every fold must hold some of: each example's class or, of several labels, its rarest."""
    if task is Task.MULTILABEL:
        return np.asarray(np.where(y.any(axis=1), (y / y.sum(axis=0)).argmax(axis=1), -1))
    return y if task is Task.CLASSIFY else np.zeros(len(y), np.int64)
