"""`--viterbi` follows a lasting state by all the scores, and by which states follow which in the recordings."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from edge_ml.data import Examples
from edge_ml.data.windows import cut_for
from edge_ml.errors import InputError
from edge_ml.features.series import TimeSeries
from edge_ml.ir import Floats, Ints
from edge_ml.model import Model, Task
from edge_ml.model.viterbi import MOST_COST, MOST_EVIDENCE, MOST_LABELS, MOST_SCORE, NAT, ViterbiFilter
from edge_ml.stages.chain import Decision, Needs, Training
from edge_ml.stages.options import ViterbiOptions

log = logging.getLogger(__name__)

UNSEEN = 0.1
"""A change that the recordings never show counts as if they showed it this often."""
TYPICAL_WINDOWS = 1000
REACHES = np.unique(np.geomspace(1, MOST_SCORE, 240).astype(np.int64))


def changes_in(examples: Examples, model: Model) -> Ints:
    """Counts how often a window of the row's label is followed by one of the column's."""
    labels = len(model.labels)
    examples = examples[np.argsort(examples.starts)]
    y = examples.labels(model.labels)[0]
    is_known = (y >= 0) & (y < labels)
    stretches = np.searchsorted(examples.recordings.stretches, examples.starts, "right")
    follows = is_known[:-1] & is_known[1:] & (np.diff(stretches) == 0)
    return np.bincount(y[:-1][follows] * labels + y[1:][follows], minlength=labels**2).reshape(labels, labels)


def reach_of(scores: Ints, confidence: Floats) -> int:
    """Returns the scale at which the scores' softmax is most like the confidence, which held-out answers calibrated.

    So any kind of model gives probabilities. A window with no confidence, such as an unknown one, says nothing of them.
    """
    behind = (scores.max(axis=1, keepdims=True) - scores)[confidence > 0].astype(float)
    confidence = confidence[confidence > 0].clip(max=0.995)

    def cross_entropy(reach: int) -> float:
        sure = softmax(-MOST_EVIDENCE / NAT * (behind / reach).clip(max=1), axis=1).max(axis=1)
        return float(-(confidence * np.log(sure) + (1 - confidence) * np.log1p(-sure)).sum())

    return int(min(REACHES, key=cross_entropy))


def with_filter(model: Model, reach: int, seen: NDArray[Any]) -> Model:
    if len(model.labels) > MOST_LABELS:
        raise InputError(f"--viterbi follows up to {MOST_LABELS} classes, and there are {len(model.labels):,}.")
    chances = (seen + UNSEEN) / (seen + UNSEEN).sum(axis=1, keepdims=True)
    costs = np.rint(-NAT * np.log(chances)).clip(0, MOST_COST).astype(int)
    return replace(model, viterbi=ViterbiFilter(reach, tuple(map(tuple, costs.tolist()))))


@dataclass(frozen=True, kw_only=True)
class Viterbi(ViterbiOptions, Decision):
    asked_by = ("viterbi", True)
    needs = Needs(
        tasks=(Task.CLASSIFY,),
        without=("events", "adaptive"),
        reason="It follows lasting states, among classes that training has seen follow each other.",
        stream=True,
    )

    def sketched(self, model: Model, series: TimeSeries, counts: NDArray[Any]) -> Model:
        return with_filter(model, MOST_SCORE // 3, np.eye(len(model.labels)))

    def finished(self, model: Model, training: Training) -> Model:
        examples = cut_for(model.contract, training.recordings)
        seen = changes_in(examples, model)
        if not seen.any():
            raise InputError(
                f"--viterbi learns which states follow which, and {training.recordings.source} has no two labelled "
                "windows in a row. Give longer recordings, or a shorter --window or --hop."
            )
        if seen.sum() == seen.trace():
            log.warning("No recording changes its label, so --viterbi cannot learn which states follow which.")
        outputs = examples[:: 1 + len(examples) // TYPICAL_WINDOWS].run(model.contract, model.graph.run)
        return with_filter(model, reach_of(outputs["scores"], outputs["confidence"][:, 0] / 100), seen)
