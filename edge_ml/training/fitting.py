"""Fitting scaler, PCA and learner, each on the integers that the stage before it really gives."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from threadpoolctl import threadpool_limits

from edge_ml.data import Examples
from edge_ml.data.folds import make_folds
from edge_ml.errors import InputError
from edge_ml.features.catalogue import DEFAULT_BANDS
from edge_ml.ir import Floats, Ints
from edge_ml.lowering import lower, transform
from edge_ml.lowering.outputs import AGREEMENT, agreement, answers
from edge_ml.model import Label
from edge_ml.model.normal import Normal
from edge_ml.quantize.value import CALIBRATION_VALUES, Value
from edge_ml.training.learners.job import Job
from edge_ml.training.learners.kinds import TREES, Learner

UNLABELLED = ("ignore", "self-training", "spreading")


@dataclass(frozen=True)
class Recipe:
    """All that decides a model, beside the data."""

    task: str
    learner: Learner
    window: int
    hop: int
    features: tuple[str, ...] | None
    """As `groups_of` takes them; None for raw samples."""
    bands: int
    pca: float | None
    scale: bool | None
    balance: bool
    unlabelled: str
    unknown: float | None
    """The share of known input that may be answered "unknown"."""
    false_alarms: float
    normal: Normal
    seed: int
    states: tuple[int, ...]
    max_examples: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which `train` builds this model again."""
        features = ",".join(self.features or ())
        unusual = {
            "features": features,
            "bands": self.bands != DEFAULT_BANDS and self.bands,
            "pca": self.pca and (self.pca if self.pca < 1 else int(self.pca)),
            "balance": self.balance,
            "unlabelled": self.unlabelled != "ignore" and self.unlabelled,
            "unknown": bool(self.unknown),
            "false_rejections": self.unknown,
            "false_alarms": self.task == "anomaly" and self.false_alarms,
            "normal": self.normal if isinstance(self.normal, Label | None) else ",".join(map(str, self.normal)),
            "max_examples": self.max_examples,
            "seed": self.seed,
        }
        options = {"task": self.task, "window": self.window, "hop": self.hop, "model": self.learner.kind}
        options |= self.learner.options | {
            key: value for key, value in unusual.items() if value or (key == "normal" and value is not None)
        }
        return options | ({} if self.scale is None else {"scale": self.scale})


@dataclass(frozen=True)
class Features:
    """The features of some examples."""

    examples: Examples
    value: Value

    def __getitem__(self, rows: Any) -> "Features":
        return Features(self.examples[rows], self.value.on(rows))


class Fitted(NamedTuple):
    scores: Value
    estimator: Any
    agreement: float | None
    """The share of training examples on which the integer model answers as the float one does."""


@contextmanager
def repeatable() -> Iterator[None]:
    """One thread, so that sums are added in one order."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def prepared(x: Value, recipe: Recipe) -> Value:
    """What the learner reads. Trees read the integers themselves."""
    kind, pca = recipe.learner.kind, recipe.pca
    if recipe.scale is not False and (kind not in TREES or pca is not None):
        scaler, shares = StandardScaler().fit(x.real), slice(x.width - sum(recipe.states), None)
        scaler.mean_[shares], scaler.scale_[shares] = 0, 1
        x = transform(scaler, x)
    if pca is not None:
        if not (0 < pca < 1 or pca in range(1, x.width + 1)):
            raise InputError(
                f"--pca is a share of the variance below 1, or 1 to {x.width} components here, not {pca:g}."
            )
        with np.errstate(invalid="ignore"):  # shares of a variance of 0
            x = transform(PCA(pca if pca < 1 else min(int(pca), len(x.seen)), svd_solver="full").fit(x.real), x)
    return x.derive(x.node) if kind in TREES else x


def guessed(X: Floats, y: Ints, method: str) -> Ints:
    """Labels for the examples that have none (-1), where the method finds one."""
    X = StandardScaler().fit_transform(X)
    if method == "self-training":
        return np.asarray(
            SelfTrainingClassifier(LogisticRegression(max_iter=300), threshold=0.9).fit(X, y).transduction_
        )
    spread = LabelSpreading("knn", n_neighbors=min(10, len(y)), alpha=0.8, max_iter=100).fit(X, y)
    return np.where((y < 0) & (spread.label_distributions_.max(axis=1) > 0.5), spread.transduction_, y)


def balanced(y: Ints) -> Ints:
    """Rows, with those of rare classes repeated: a class a hundred times rarer comes ten times."""
    sizes = np.bincount(y)[y]
    return np.repeat(np.arange(len(y)), np.rint(np.sqrt(sizes.max() / sizes)).astype(int))


def learn(features: Value, y: NDArray[Any], recipe: Recipe, examples: Examples | None = None) -> tuple[Value, Any]:
    """What the learner reads, and the float estimator. One that holds data out splits it by `examples`."""
    with repeatable():
        x, task, rows = prepared(features, recipe), recipe.task, np.arange(len(y))
        X = as_examples(x)
        if task == "classify":
            y = guessed(X.reshape(len(X), -1), y, recipe.unlabelled) if (y < 0).any() else y
            rows = rows[y >= 0][balanced(y[y >= 0])] if recipe.balance else rows[y >= 0]

        def split() -> tuple[Ints, Ints] | None:
            return next(iter(make_folds(examples[rows], y[rows], recipe.seed).pairs), None) if examples else None

        return x, recipe.learner(Job(task, X[rows], y[rows], recipe.seed, () if recipe.pca else recipe.states, split))


def as_examples(x: Value) -> Floats:
    return x.real if x.node.shape[0] == 1 else x.real.reshape(-1, *x.node.shape)


def fit(features: Value, y: NDArray[Any], recipe: Recipe, examples: Examples | None = None) -> Fitted:
    """Weights get 8 bits, or more where 8 would change the answers."""
    task, (x, estimator) = recipe.task, learn(features, y, recipe, examples)
    with repeatable():
        if task == "anomaly":
            return Fitted(lower(estimator, replace(x, bits=8 if recipe.learner.kind in TREES else 16)), estimator, None)
        X, given = as_examples(x), features.on(slice(None)).known
        if X.ndim == 3:  # every layer's values for every window would not fit in memory
            x = replace(x, known=features.on(slice(None, None, 1 + X.size // CALIBRATION_VALUES)).known)
        expected, tried = estimator.predict(X), []
        for bits in (8, 16, 32):
            scores = lower(estimator, replace(x, bits=bits))
            actual = answers(task, scores, int(y.max()) + 1 if task == "classify" else 0, given)
            tried.append(Fitted(scores, estimator, agreement(task, actual, expected).share))
            if (tried[-1].agreement or 0) >= AGREEMENT:
                break
    return max(tried, key=lambda fitted: fitted.agreement or 0)
