"""A detector's head learns from the normal examples, and sets its threshold on those that were held out."""

import logging
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.folds import make_folds
from edge_ml.errors import InputError
from edge_ml.features.kernels import kernel_columns
from edge_ml.ir import Floats
from edge_ml.lowering.families.anomaly import or_out_of_range
from edge_ml.lowering.outputs import against
from edge_ml.model import Model, Task
from edge_ml.model.metadata import Facts, Validation
from edge_ml.model.normal import normal_for_training
from edge_ml.quantize.value import Value
from edge_ml.scoring import metrics
from edge_ml.scoring.conformal import threshold
from edge_ml.scoring.targets import Targets, label_names, normality
from edge_ml.stages.chain import Chain, Encoded, Head, Outcome, Plan, Training
from edge_ml.stages.fitting import fit
from edge_ml.stages.heads.watching import Watched, with_alarm
from edge_ml.stages.options import DetectorOptions

log = logging.getLogger(__name__)

FEWEST_NORMAL = 8
"""A detector's threshold is set on no fewer examples than this."""
GLITCH_FACTOR = 20
"""A glitch lies this many times as far from the median as 99% of the normal examples do."""


def glitches(normal: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the rows to leave out, since one absurd reading among the normal ones would blind a detector."""
    if len(normal) < 100:  # too few for a 99th percentile
        return np.zeros(len(normal), bool)
    distances = np.abs(normal - np.median(normal, axis=0))
    usual = np.quantile(distances, 0.99, axis=0, method="lower")
    if (wild := ((distances > GLITCH_FACTOR * usual) & (usual > 0)).any(axis=1)).any():
        log.warning("Left out %d examples that lie far outside the other normal ones.", wild.sum())
    return np.asarray(wild)


def range_checked(score: Value, limit: float, normal: Value) -> Value:
    """Kernels are not checked, since a share has no absurd values, and many are 0 on all but a few normal windows."""
    others = np.flatnonzero(~kernel_columns(normal))
    return or_out_of_range(score, limit, normal[others]) if len(others) else score


def anomaly_scores(score: Value, x: Value, rows: Any) -> Floats:
    return score.reals(x.on(rows).known)[:, 0]


@dataclass(frozen=True, kw_only=True)
class Detector(DetectorOptions, Head):
    asked_by = ("task", Task.ANOMALY)

    @property
    def implied_task(self) -> Task | None:
        return None if self.normal is None else Task.ANOMALY

    def planned(self, plan: Plan) -> Plan:
        if self.normal is not None and not plan.recordings.answers.shape[1]:
            source = plan.recordings.source
            log.warning("%s has no labels for --normal to choose among, so all of it is taken for normal.", source)
        return plan

    def named(self, examples: Examples) -> tuple[list[Any], list[Any]]:
        """Returns the labels that mean normal, and the others."""
        names = label_names(examples)
        normal = normal_for_training(names, self.normal) if names else []
        return normal, [name for name in names if name not in normal]

    def targets(self, examples: Examples) -> Targets:
        return normality(examples, self.named(examples)[0])

    def typical(self, examples: Examples, targets: Targets) -> Examples:
        return examples[targets.y == 1] if (targets.y == 1).any() else examples

    def fit(self, encoded: Encoded, targets: Targets, chain: Chain, jobs: int) -> Outcome:
        """Fits on the normal examples and sets the threshold. Labelled anomalies only go into the reported scores."""
        normal, anomalies = np.flatnonzero(targets.y == 1), np.flatnonzero(targets.y == 0)
        if len(normal):
            normal = normal[~glitches(encoded.value.on(normal).seen[:, ~kernel_columns(encoded.value)])]
        one_class = np.zeros(len(normal), np.int64)
        folds = make_folds(encoded.examples[normal], one_class, chain.seed) if len(normal) >= FEWEST_NORMAL else None
        if not folds or len(folds.pairs) < 2:
            raise InputError(f"{encoded.examples.recordings.source} has too few normal examples to set a threshold on.")

        x, kept = chain.encoder.selected(encoded.value, targets.y, normal, chain)
        features = list(compress(encoded.features, kept))
        scores = [
            fit(x.on(normal[train]), one_class[train], chain, features=features).scores for train, _ in folds.pairs
        ]
        held = [anomaly_scores(score, x, normal[rest]) for score, (_, rest) in zip(scores, folds.pairs, strict=True)]
        limit = threshold(np.concatenate(held), self.false_alarms)
        if sum(map(len, held)) < 1 / self.false_alarms - 1:
            log.warning("There are too few normal examples for so few false alarms; expect more.")

        parts = []
        for fold, (score, (train, rest)) in enumerate(zip(scores, folds.pairs, strict=True)):
            # Each fold is judged by the other folds' threshold, or the rate would be the wanted one by construction.
            others_limit = threshold(np.concatenate(held[:fold] + held[fold + 1 :]), self.false_alarms)
            guarded = range_checked(score, others_limit, x.on(normal[train]))
            found = anomaly_scores(guarded, x, np.append(normal[rest], anomalies[fold :: len(held)]))
            is_normal = (np.arange(len(found)) < len(rest)).astype(np.int64)
            parts.append((is_normal, found > others_limit, found))
        report = metrics.detection(*map(np.concatenate, zip(*parts, strict=True))) | metrics.describe_folds(folds, ())
        facts = Facts(threshold=limit, false_alarms=self.false_alarms, validation=cast(Validation, report))
        fitted = fit(x.on(normal), one_class, chain, features=features)
        decision = against(range_checked(fitted.scores, limit, x.on(normal)), limit)
        return Outcome(chain, fitted._replace(scores=decision), targets.labels, facts, kept)

    def finished(self, model: Model, training: Training) -> Model:
        normal, anomalies = (list(map(str, names)) for names in self.named(training.examples))
        model = replace(model, facts=model.facts | Facts(normal=normal, anomalies=anomalies))
        healthy = training.examples[training.targets.y == model.labels.index("normal")]
        watched = Watched.of(model, healthy, self.watch)
        return with_alarm(model, watched) if watched else model
