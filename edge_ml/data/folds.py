"""Makes folds for cross-validation that keep subjects apart, or else recordings, or else stretches of time."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_ml.data.clips import COPY, MOST_COPIES
from edge_ml.data.windows import Examples
from edge_ml.ir import Ints

FOLDS = 4


class Folds(NamedTuple):
    pairs: list[tuple[Ints, Ints]]
    """Each fold is a pair: the examples to train on, and those to hold out."""
    apart: str
    """Names what the folds keep apart, in the plural, such as "subjects"."""
    by_time: list[int]
    """These classes had too few groups, so they were split by time instead."""


def groupings(examples: Examples) -> Iterator[tuple[str, Ints]]:
    """Yields each way to group the examples, the strictest first: its name, and each example's group."""
    about = examples.about
    if "subject" in about:
        subjects = about["subject"].astype("string").str.strip().str.casefold()
        yield "subjects", pd.factorize(subjects.fillna(about["file"].astype("string")))[0]
    yield "recordings", about["take"].to_numpy()


def by_group(groups: Ints, y: Ints, seed: int) -> Ints:
    """Returns each example's fold. A group stays in one fold, and the folds get similar shares of each class."""
    fold = np.zeros(len(y), np.int64)
    from sklearn.model_selection import StratifiedGroupKFold

    y = y - y.min()
    count = min(FOLDS, len(np.unique(groups)), np.bincount(y).max())
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # about rare classes, which the caller looks after
        for number, (_, held) in enumerate(splitter.split(y, y, groups)):
            fold[held] = number
    return fold


def clear_of(examples: Examples, held: Ints) -> Ints:
    """Returns the examples that lie at least a window's length clear of every held-out one of their recording."""
    timed = examples.window > 1 or "t" in examples.recordings.origins
    reach = 2 * examples.window if timed else 1
    if COPY in examples.recordings.origins:
        reach = (MOST_COPIES + 1) * examples.window
    place = examples.places + examples.about["take"].to_numpy(np.int64) * reach
    taken = np.sort(place[held])
    return np.flatnonzero(np.searchsorted(taken, place - reach, "right") == np.searchsorted(taken, place + reach))


def train_and_held(examples: Examples, y: Ints, held: Ints) -> tuple[Ints, Ints]:
    """Returns the two sides of one fold. A class too short to be on both sides of a gap is only trained on."""
    while True:
        train = clear_of(examples, held)
        untrained_classes = np.setdiff1d(y, y[train])
        if not len(untrained_classes):
            return train, held
        given_back = np.isin(y[held], untrained_classes)
        held = held[~given_back] if given_back.any() else held[:0]


def make_folds(examples: Examples, y: Ints, seed: int) -> Folds:
    classes = np.unique(y)
    apart = "stretches of time"
    fold = np.zeros(len(y), np.int64)
    for name, groups in groupings(examples):
        if any(len(np.unique(groups[y == label])) > 1 for label in classes):
            apart = name
            fold = by_group(groups, y, seed)
            break
    count = fold.max() + 1 if fold.any() else FOLDS
    confined = [int(label) for label in classes if len(np.unique(fold[y == label])) == 1]
    for label in confined:
        members = np.flatnonzero(y == label)
        members = members[np.argsort(examples.places[members])]
        fold[members] = np.arange(len(members)) * count // len(members)
    pairs = []
    for number in range(count):
        train, held = train_and_held(examples, y, np.flatnonzero(fold == number))
        if COPY in examples.recordings.origins:
            held = held[~examples[held].about[COPY].to_numpy()]
        if len(held):
            pairs.append((train, held))
    if len(confined) == len(classes):
        return Folds(pairs, "stretches of time", [])
    return Folds(pairs, apart, confined)
