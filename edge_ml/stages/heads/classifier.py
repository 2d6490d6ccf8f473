"""A classifier's head calibrates its confidence on held-out answers. An open-set one can also answer "unknown"."""

import logging
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.lowering.families.anomaly import above, or_out_of_range
from edge_ml.lowering.outputs import Trust, decide, lead
from edge_ml.model import Task
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.names import identity
from edge_ml.quantize.value import Value
from edge_ml.scoring.conformal import threshold
from edge_ml.scoring.targets import Targets
from edge_ml.stages.chain import Chain, Fitted, Needs, Outcome, Plan
from edge_ml.stages.heads.calibration import calibration, strangeness
from edge_ml.stages.heads.supervised import HeldOut, Supervised
from edge_ml.stages.options import USUAL_FALSE_REJECTIONS, ClassifierOptions, UnknownOptions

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

    def calibrated(self, outcome: Outcome, x: Value, targets: Targets, held: list[HeldOut]) -> Outcome:
        chain = outcome.chain
        # With one channel of states, naive Bayes assumes nothing: its probabilities are the frequencies it counted.
        if not held or (chain.kind, chain.contract.window, chain.states) == ("naive-bayes", 1, (x.width,)):
            return outcome._replace(trust=Trust())
        right = np.concatenate([fold.predicted == targets.y[fold.rows] for fold in held])
        return outcome._replace(trust=Trust(calibration(measured(held, "lead"), right)))


@dataclass(frozen=True, kw_only=True)
class OpenSetClassifier(UnknownOptions, Classifier):
    """It answers "unknown" where the encoder's row lies far from those of all its classes."""

    asked_by = ("unknown", True)
    needs = Needs(tasks=(Task.CLASSIFY,))

    def is_wanted(self, plan: Plan) -> bool:
        return self.unknown or self.false_rejections is not None

    def measures(self, x: Value, fitted: Fitted, targets: Targets, unseen: Value, chain: Chain) -> dict[str, Floats]:
        row = chain.encoder.row(x, fitted)
        distance = or_out_of_range(strangeness(row, targets.y, chain.seed), np.inf, row)
        return super().measures(x, fitted, targets, unseen, chain) | {"strangeness": distance.reals(unseen.known)[:, 0]}

    def calibrated(self, outcome: Outcome, x: Value, targets: Targets, held: list[HeldOut]) -> Outcome:
        if not held:
            raise InputError("--unknown sets its limit on examples that are held out, and there are too few.")
        outcome = super().calibrated(outcome, x, targets, held)
        share = self.false_rejections or USUAL_FALSE_REJECTIONS
        limit = threshold(measured(held, "strangeness"), share)
        row = outcome.chain.encoder.row(x, outcome.fitted)
        distance = or_out_of_range(strangeness(row.on(slice(None)), targets.y, outcome.chain.seed), limit, row)
        index = [*map(identity, targets.labels), UNKNOWN].index(UNKNOWN)
        trust = (outcome.trust or Trust())._replace(strange=above(distance, limit), unknown=index)
        return outcome._replace(trust=trust, facts=outcome.facts | {"false_rejections": share})

    def sketched_trust(self, row: Value, targets: Targets, chain: Chain) -> Trust:
        distance = strangeness(row, targets.y, chain.seed)
        limit = float(distance.real.max())
        return Trust(None, above(or_out_of_range(distance, limit, row), limit), len(targets.labels))
