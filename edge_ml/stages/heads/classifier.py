"""A classifier's head calibrates its confidence on held-out answers. An open-set one can also answer "unknown"."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from edge_ml.data import Examples
from edge_ml.data.folds import groupings
from edge_ml.errors import InputError
from edge_ml.features.series import front_end_in
from edge_ml.ir import Floats, Ints, Node
from edge_ml.lowering.families.anomaly import above, or_out_of_range
from edge_ml.lowering.outputs import Trust, decide, lead
from edge_ml.model import Task
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.names import identity, listed
from edge_ml.quantize.value import Value
from edge_ml.scoring.conformal import threshold
from edge_ml.scoring.targets import Targets
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.chain import Chain, Encoded, Fitted, Needs, Outcome, Plan
from edge_ml.stages.heads.calibration import calibration
from edge_ml.stages.heads.novelty import Novelty
from edge_ml.stages.heads.supervised import HeldOut, Supervised
from edge_ml.stages.options import USUAL_FALSE_REJECTIONS, ClassifierOptions, UnknownOptions
from edge_ml.stages.turning import turning, windows_and_copies

log = logging.getLogger(__name__)


def pseudo_labels(X: Floats, y: Ints, method: str) -> Ints:
    """Fills in the missing labels (-1) for which a method of semi-supervised learning finds one."""
    X = StandardScaler().fit_transform(X)
    if method == "self-training":
        return np.asarray(
            SelfTrainingClassifier(LogisticRegression(max_iter=300), threshold=0.9).fit(X, y).transduction_
        )
    spread = LabelSpreading("knn", n_neighbors=min(10, len(y)), alpha=0.8, max_iter=100).fit(X, y)
    return np.where((y < 0) & (spread.label_distributions_.max(axis=1) > 0.5), spread.transduction_, y)


def oversampled(y: Ints) -> Ints:
    """Returns the rows, with those of rare classes repeated: a class a hundred times rarer comes ten times."""
    sizes = np.bincount(y)[y]
    return np.repeat(np.arange(len(y)), np.rint(np.sqrt(sizes.max() / sizes)).astype(int))


def measured(held: list[HeldOut], name: str) -> Floats:
    return np.concatenate([fold.measures[name] for fold in held])


@dataclass(frozen=True, kw_only=True)
class Classifier(ClassifierOptions, Supervised):
    task = Task.CLASSIFY
    asked_by: ClassVar[tuple[str, Any]] = ("task", task)

    def planned(self, plan: Plan) -> Plan:
        if not self.turn:
            return plan
        if self.unlabelled != "ignore" or front_end_in(listed(plan.features)) or plan.augmentation:
            raise InputError("--turn copies labelled windows of motion, so it takes no --unlabelled, mel or mfcc.")
        variation = turning(plan.recordings, self.turn)
        return replace(plan, augmentation=Augmentation(partial(windows_and_copies, plan.hop), [variation]))

    def targets(self, examples: Examples) -> Targets:
        """Leaves out the classes that fill no window."""
        y, given, labels = super().targets(examples)
        present = np.unique(y[given])
        if len(present) < 2:
            raise InputError(
                f'{examples.recordings.source} has only the class "{labels[present[0]]}". '
                "A classifier needs examples of two classes or more; --task anomaly learns from one."
            )
        for label in np.delete(np.array(labels, object), present):
            log.warning("Left out %r: it fills no window.", label)
        return Targets(np.where(given, np.searchsorted(present, y), -1), given, tuple(labels[at] for at in present))

    def usable(self, targets: Targets) -> NDArray[np.bool_]:
        return targets.given | (self.unlabelled != "ignore")

    def resampled(self, X: Floats, y: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
        if (y < 0).any():
            y = pseudo_labels(X.reshape(len(X), -1), y, self.unlabelled)
        rows = np.flatnonzero(y >= 0)
        return rows[oversampled(y[rows])] if self.balance else rows, y

    def measures(self, x: Value, fitted: Fitted, targets: Targets, unseen: Value, chain: Chain) -> dict[str, Floats]:
        scores, _ = decide(self.task, fitted.scores, len(targets.labels))
        return {"lead": lead(scores).reals(unseen.known)[:, 0]}

    def calibrated(self, outcome: Outcome, encoded: Encoded, targets: Targets, held: list[HeldOut]) -> Outcome:
        chain = outcome.chain
        # With one channel of states, naive Bayes assumes nothing: its probabilities are the frequencies it counted.
        only_counts = (chain.kind, chain.contract.window, chain.states) == ("naive-bayes", 1, (encoded.value.width,))
        # A network that mixes is validated on clean takes, which say nothing of its confidence in noise.
        if not held or only_counts or chain.mixes:
            return outcome._replace(trust=Trust())
        right = np.concatenate([fold.predicted == targets.y[fold.rows] for fold in held])
        return outcome._replace(trust=Trust(calibration(measured(held, "lead"), right)))


def novelty_of(row: Value, targets: Targets, chain: Chain) -> Novelty:
    return Novelty.fitted(row, targets.y, len(targets.labels), chain.seed)


def typical_limit(held: list[HeldOut], examples: Examples, share: float) -> float:
    """Returns the distance that this share of a typical subject's windows exceeds, so that no odd one sets the limit.

    Without subjects that are large enough to show that share, the folds stand in for them, and else all windows.
    """
    distances = measured(held, "strangeness")
    splits = [[fold.measures["strangeness"] for fold in held]]
    if (subjects := dict(groupings(examples)).get("subjects")) is not None:
        subjects = subjects[np.concatenate([fold.rows for fold in held])]
        splits.insert(0, [distances[subjects == subject] for subject in np.unique(subjects)])
    parts = next((split for split in splits if len(split) > 1 and min(map(len, split)) * share >= 1), [distances])
    return float(np.median([threshold(part, share) for part in parts]))


def rejecting(trust: Trust, novelty: Novelty, limit: float, targets: Targets) -> Trust:
    """Adds the test for unknown input, in the form in which `scoring.rejection` finds its limit."""

    def is_strange(prediction: Node) -> Node:
        distance = or_out_of_range(novelty.distance(prediction), np.inf, novelty.row)
        return above(distance, max(limit, distance.step[0]))

    return trust._replace(is_strange=is_strange, unknown=[*map(identity, targets.labels), UNKNOWN].index(UNKNOWN))


@dataclass(frozen=True, kw_only=True)
class OpenSetClassifier(UnknownOptions, Classifier):
    """It answers "unknown" where the encoder's row lies far from those of the class that it would predict."""

    asked_by = ("unknown", True)
    needs = Needs(tasks=(Task.CLASSIFY,))

    def is_wanted(self, plan: Plan) -> bool:
        return self.unknown or self.false_rejections is not None

    def measures(self, x: Value, fitted: Fitted, targets: Targets, unseen: Value, chain: Chain) -> dict[str, Floats]:
        novelty = novelty_of(chain.encoder.row(x, fitted), targets, chain)
        distance = novelty.distance(decide(self.task, fitted.scores, len(targets.labels))[1]["prediction"])
        return super().measures(x, fitted, targets, unseen, chain) | {"strangeness": distance.reals(unseen.known)[:, 0]}

    def calibrated(self, outcome: Outcome, encoded: Encoded, targets: Targets, held: list[HeldOut]) -> Outcome:
        if not held:
            raise InputError("--unknown sets its limit on examples that are held out, and there are too few.")
        outcome = super().calibrated(outcome, encoded, targets, held)
        share = self.false_rejections or USUAL_FALSE_REJECTIONS
        limit = typical_limit(held, encoded.examples, share)
        row = outcome.chain.encoder.row(encoded.value, outcome.fitted).on(slice(None))
        trust = rejecting(outcome.trust or Trust(), novelty_of(row, targets, outcome.chain), limit, targets)
        return outcome._replace(trust=trust, facts=outcome.facts | {"false_rejections": share})

    def sketched_trust(self, row: Value, targets: Targets, chain: Chain) -> Trust:
        return rejecting(Trust(), novelty_of(row, targets, chain), 1, targets)
