"""A detector's normal examples set its threshold."""

import logging
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.folds import make_folds
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model import Contract
from edge_ml.model.metadata import Facts, Validation
from edge_ml.model.normal import normal_for_training
from edge_ml.networks.importing.options import ImportOptions
from edge_ml.scoring import metrics, targets
from edge_ml.scoring.conformal import threshold
from edge_ml.scoring.metrics import describe_folds
from edge_ml.stages.heads.detector import FEWEST_NORMAL, glitches

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.01
LEAST_SATURATED = 2
"""This many normal windows may always saturate the counts: those with the least and the greatest sample."""


@dataclass(frozen=True)
class Normality:
    """This says which examples are normal. Labelled anomalies only go into the scores that are reported."""

    examples: Examples
    is_normal: NDArray[np.bool_]
    false_alarms: float
    labels: Facts
    """These facts say which of the recordings' labels are normal, and which are anomalies."""

    @classmethod
    def of(cls, examples: Examples, options: ImportOptions) -> "Normality":
        source = examples.recordings.source
        names = targets.label_names(examples)
        normal = normal_for_training(names, options.normal) if names else []
        if options.normal is not None and not names:
            log.warning("%s has no labels for --normal to choose among, so all of it is taken for normal.", source)
        is_normal = targets.normality(examples, normal).y == 1
        if is_normal.sum() < FEWEST_NORMAL:
            raise InputError(f"{source} has too few normal examples to set a threshold on.")
        extremes = [np.hstack([batch.min(axis=1), batch.max(axis=1)]) for batch in examples[is_normal].batches()]
        kept = np.ones(len(examples), bool)
        kept[is_normal] = ~glitches(np.concatenate(extremes))
        false_alarms = options.false_alarms or FALSE_ALARMS
        if (kept & is_normal).sum() < 1 / false_alarms - 1:
            log.warning("There are too few normal examples for so few false alarms; expect more.")
        labels = Facts(normal=list(map(str, normal)), anomalies=[str(name) for name in names if name not in normal])
        return cls(examples[kept], is_normal[kept], false_alarms, labels)

    @property
    def normal(self) -> Examples:
        return self.examples[self.is_normal]

    @property
    def normal_samples(self) -> NDArray[Any]:
        """Returns each sample of the normal windows, once."""
        normal = self.normal
        values = normal.recordings.values
        edges = np.zeros(len(values) + 1, np.int64)
        np.add.at(edges, normal.starts, 1)
        np.add.at(edges, normal.starts + normal.window, -1)
        return np.asarray(values[edges.cumsum()[:-1] > 0])

    def threshold(self, scores: Floats) -> float:
        return threshold(scores[self.is_normal], self.false_alarms)

    def ranked(self, scores: Floats, beyond: NDArray[np.bool_]) -> Floats:
        """Puts the examples that are beyond the range at the top, so that their alarms count among the false ones."""
        return np.where(beyond, np.maximum(scores, scores[self.is_normal].max()), scores)

    def alarming_ends(self, contract: Contract) -> Ints:
        """Returns each channel's low and high count that raise an alarm, which are those at which it saturates.

        An int8 network's range ends where its training data did, so a few normal windows reach an end, and become
        false alarms. An end that more of them reach is moved out of reach.
        """
        lo, hi = contract.limits
        reached = np.concatenate(
            [np.hstack([c.min(axis=1) == lo, c.max(axis=1) == hi]) for c in self.normal.counts(contract)]
        )
        allowed = max(LEAST_SATURATED, self.false_alarms * len(reached) / 2)
        order = np.argsort(reached.sum(axis=0), kind="stable")
        alarms = np.logical_or.accumulate(reached[:, order], axis=1).sum(axis=0)
        is_usual = (alarms > allowed)[np.argsort(order)].reshape(2, -1)
        if is_usual.any():
            log.warning(
                "In %d of %d channels, normal input lies at an end of the network's int8 range, so a value beyond "
                "that end raises no alarm by itself. DATA must hold real values, in the network's units.",
                is_usual.any(axis=0).sum(),
                len(contract.channels),
            )
        return np.where(is_usual, [[lo - 1], [hi + 1]], [[lo], [hi]])

    def validation(self, scores: Floats, beyond: NDArray[np.bool_]) -> Validation:
        """Cross-validates the threshold.

        Each fold is judged by the other folds' threshold, or the rate of false alarms would be the wanted one by
        construction.
        """
        normal = np.flatnonzero(self.is_normal)
        anomalies = np.flatnonzero(~self.is_normal)
        folds = make_folds(self.normal, np.zeros(len(normal), np.int64), seed=0)
        if len(folds.pairs) < 2:
            return Validation(examples=0)
        parts = []
        for fold, (others, held) in enumerate(folds.pairs):
            rows = np.concatenate([normal[held], anomalies[fold :: len(folds.pairs)]])
            alarms = beyond[rows] | (scores[rows] > threshold(scores[normal[others]], self.false_alarms))
            parts.append((self.is_normal[rows].astype(np.int64), alarms, scores[rows]))
        report = metrics.detection(*map(np.concatenate, zip(*parts, strict=True)))
        return cast(Validation, report | describe_folds(folds, ()))
