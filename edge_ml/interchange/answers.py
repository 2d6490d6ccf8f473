"""Works out which output of a user's own network is its answer, and reads it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Outputs
from edge_ml.model import Label
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.names import WHOLE, identity

log = logging.getLogger(__name__)

Results = dict[str, NDArray[Any]]
"""Maps each output's name to its values, with a row for each example."""
SUM_TOLERANCE = 0.05
"""Scores are probabilities if they sum to 1 within this, which allows for an 8-bit output's rounding."""


def typed(names: Sequence[str]) -> tuple[Label, ...]:
    """Reads names as a column of labels is read: if all are whole numbers, they become numbers."""
    keys = list(map(identity, names))
    if len(set(keys)) < len(keys):
        raise InputError(f'--labels names "{max(keys, key=keys.count)}" twice. Give each output a name of its own.')
    return tuple(map(int, keys)) if all(map(WHOLE.fullmatch, keys)) else tuple(names)


def scoring(results: Results) -> Results:
    """Returns the outputs that may be scores: the float ones or, if there are none, those with several columns."""
    floats = {name: rows for name, rows in results.items() if rows.dtype.kind == "f"}
    return floats or {name: rows for name, rows in results.items() if rows.shape[1] > 1}


def widths(results: Results) -> str:
    return ", ".join(f'"{name}" of {rows.shape[1]}' for name, rows in results.items())


def fitting(source: object, results: Results, count: int) -> str | None:
    """Names the output with a score for each of `count` labels, if there is one. For two, a single score will do."""
    found = {name: rows for name, rows in scoring(results).items() if rows.shape[1] == count}
    found = found or {name: rows for name, rows in scoring(results).items() if (rows.shape[1], count) == (1, 2)}
    if len(found) > 1:  # logits and their probabilities are one answer: the same one is the greatest in both
        has_one_score = next(iter(found.values())).shape[1] == 1
        axis = 0 if has_one_score else 1  # a single score can only be compared across the examples
        best = [rows == rows.max(axis=axis, keepdims=True) for rows in found.values()]
        if not np.logical_and.reduce(best).any(axis=axis).all():
            raise InputError(f"{source} has several outputs that fit the labels: {widths(found)}. Export it with one.")
    return next(iter(found), None)


@dataclass(frozen=True)
class AnswerReader:
    """Reads a classifier's answer: the greatest of its `scores`, unless the output `names` has to give the class."""

    labels: tuple[Label, ...]
    scores: str | None
    squashed: bool
    """This is true if a single score is the second class's probability, and false if it is its logit."""
    names: str | None = None
    index: dict[str, int] = field(default_factory=dict)
    """Maps each value of the output `names` to the index of its label."""
    strangers: set[str] = field(default_factory=set)
    """These are the first answers that no label stands for. They are kept so that the warning comes only once."""

    @classmethod
    def of(cls, source: object, probed: Results, labels: tuple[Label, ...], has_table: bool) -> "AnswerReader":
        """Works out how to read the answer from the results for noise.

        Whole numbers are indices, unless `has_table`.
        """
        scores = fitting(source, probed, len(labels))
        names = next((name for name, rows in probed.items() if rows.dtype.kind != "f" and rows.shape[1] == 1), None)
        squashed = scores is not None and not ((probed[scores] < 0) | (probed[scores] > 1)).any()
        reader = cls(labels, scores, squashed)
        if names is None:
            if scores is None:
                raise InputError(f"{source} gives {widths(probed)} scores, but --labels names {len(labels)} classes.")
            return reader
        column = probed[names][:, 0]
        known = list(map(identity, labels))
        seen = list(map(identity, np.unique(column)))
        is_text = column.dtype.kind in "OU"
        if scores is not None and not (is_text and set(seen) <= set(known)):
            pairs = set(zip(column, reader.read(probed)["prediction"][:, 0], strict=True))
            if len(pairs) == len(seen) == len({at for _, at in pairs}):  # not so for an SVM's scores of pairs
                return reader
        if not (is_text or has_table):
            known = list(map(str, range(len(labels))))
        elif len(seen) == len(labels) and set(seen) != set(known):
            known = seen
        if unknown := [name for name in seen if name not in known]:
            raise InputError(f'{source} answers "{unknown[0]}", which --labels does not name. List all its classes.')
        return cls((*labels, UNKNOWN), scores, reader.squashed, names, {name: at for at, name in enumerate(known)})

    def read(self, results: Results) -> Outputs:
        answers: dict[str, NDArray[Any]] = {}
        if self.scores is not None:
            scores = np.nan_to_num(results[self.scores]).astype(np.float64)
            if scores.shape[1] == 1:
                scores = np.hstack([1 - scores if self.squashed else 0 * scores, scores])
            are_shares = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) < SUM_TOLERANCE)
            softmax = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
            percent = np.rint(100 * np.where(are_shares, scores.max(axis=1), softmax)).clip(0, 100)
            answers = {"prediction": scores.argmax(axis=1), "confidence": percent}
        if self.names is not None:
            names = list(map(identity, results[self.names][:, 0]))
            if not self.strangers and (strangers := set(names) - set(self.index)):
                self.strangers.update(strangers)
                log.warning("The network answers %r, which --labels lacks. It is given as %s.", min(strangers), UNKNOWN)
            answers["prediction"] = np.array([self.index.get(name, len(self.index)) for name in names])
        return {name: values.astype(np.int64)[:, None] for name, values in answers.items()}
