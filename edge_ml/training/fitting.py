"""Fitting scaler, PCA and learner, each on the integers that the stage before it really gives."""

import warnings
from collections.abc import Iterator, Mapping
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
from edge_ml.features.kernels import kernel_columns
from edge_ml.ir import Floats, Ints, Node, evaluate
from edge_ml.lowering import lower, transform
from edge_ml.lowering.outputs import AGREEMENT, agreement, answers
from edge_ml.model import Contract, Task
from edge_ml.quantize.formats import INT8, WEIGHT_FORMATS, FormatTrial, NumberFormat, widen
from edge_ml.quantize.value import CALIBRATION_VALUES, Value
from edge_ml.training.learners.job import Job
from edge_ml.training.learners.kinds import TREES
from edge_ml.training.recipe import Recipe


@dataclass(frozen=True)
class Features:
    """The features of some examples."""

    examples: Examples
    value: Value

    def __getitem__(self, rows: Any) -> "Features":
        return Features(self.examples[rows], self.value.on(rows))


def integers_of(
    node: Node, window: Node, examples: Examples, contract: Contract, known: Mapping[Node, NDArray[Any]] | None = None
) -> NDArray[Any]:
    """A node's values on each example, in 16 bits if they fit. Those of the `known` nodes are not computed again."""
    fits_16_bits = node.bounds.peak.max() <= np.iinfo(np.int16).max
    values = np.empty((len(examples), *node.shape), np.int16 if fits_16_bits else np.int32)
    done = 0
    for counts in examples.counts(contract):
        rows = slice(done, done + len(counts))
        given = {other: integers[rows] for other, integers in (known or {}).items()}
        values[rows] = evaluate([node], {window: counts} | given)[0]
        done += len(counts)
    return values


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


def scaler_for(x: Value, recipe: Recipe) -> Any:
    """Shares of states stay as they are. A kernel that hardly varies is not blown up, as its weight would be huge."""
    scaler = StandardScaler().fit(x.real)
    state_shares = slice(x.width - sum(recipe.states), None)
    scaler.mean_[state_shares] = 0
    scaler.scale_[state_shares] = 1
    if (kernels := kernel_columns(x)).any():
        scaler.scale_[kernels] = np.maximum(scaler.scale_[kernels], np.median(scaler.var_[kernels]) ** 0.5 / 4)
    return scaler


def prepared(x: Value, recipe: Recipe) -> Value:
    """What the learner reads. Trees read the integers themselves."""
    on_trees = recipe.learner.kind in TREES
    pca = recipe.pca
    if recipe.scale is not False and (not on_trees or pca is not None):
        x = transform(scaler_for(x, recipe), x)
    if pca is not None:
        if not (0 < pca < 1 or pca in range(1, x.width + 1)):
            raise InputError(
                f"--pca is a share of the variance below 1, or 1 to {x.width} components here, not {pca:g}."
            )
        with np.errstate(invalid="ignore"):  # shares of a variance of 0
            x = transform(PCA(pca if pca < 1 else min(int(pca), len(x.seen)), svd_solver="full").fit(x.real), x)
    return x.derive(x.node) if on_trees else x


def pseudo_labels(X: Floats, y: Ints, method: str) -> Ints:
    """Semi-supervised learning: fills in the missing labels (-1) for which the method finds one."""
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


def learn(features: Value, y: NDArray[Any], recipe: Recipe, examples: Examples | None = None) -> tuple[Value, Any]:
    """Returns what the learner reads, and the float estimator. A learner that holds data out splits `examples`."""
    with repeatable():
        x = prepared(features, recipe)
        X = as_examples(x)
        rows = np.arange(len(y))
        if recipe.task is Task.CLASSIFY:
            if (y < 0).any():
                y = pseudo_labels(X.reshape(len(X), -1), y, recipe.unlabelled)
            rows = rows[y >= 0]
            if recipe.balance:
                rows = rows[oversampled(y[rows])]

        def split() -> tuple[Ints, Ints] | None:
            return next(iter(make_folds(examples[rows], y[rows], recipe.seed).pairs), None) if examples else None

        states = () if recipe.pca else recipe.states
        X = X[rows]  # rebound, so that the matrix is not held twice
        job = Job(task=recipe.task, X=X, y=y[rows], seed=recipe.seed, states=states, split=split)
        return x, recipe.learner(job)


def as_examples(x: Value) -> Floats:
    return x.real if x.node.shape[0] == 1 else x.real.reshape(-1, *x.node.shape)


def fit(features: Value, y: NDArray[Any], recipe: Recipe, examples: Examples | None = None) -> Fitted:
    """Weights get 8 bits, or more where 8 would change the answers."""
    task = recipe.task
    x, estimator = learn(features, y, recipe, examples)
    with repeatable():
        if task is Task.ANOMALY:  # there are no answers to agree on yet: the threshold is set on the integer scores
            bits = 8 if recipe.learner.kind in TREES else 16
            return Fitted(lower(estimator, replace(x, bits=bits)), estimator, None)
        X = as_examples(x)
        if X.ndim == 3:  # every layer's values for every window would not fit in memory
            x = replace(x, known=features.on(slice(None, None, 1 + X.size // CALIBRATION_VALUES)).known)
        every_example = features.on(slice(None)).known
        classes = int(y.max()) + 1 if task is Task.CLASSIFY else 0
        expected = estimator.predict(X)

        def attempt(number_format: NumberFormat) -> FormatTrial[Value]:
            scores = lower(estimator, number_format.applied_to(x))
            share = agreement(task, answers(task, scores, classes, every_example), expected).share
            return FormatTrial(scores, share, good_enough=share >= AGREEMENT)

        chosen = widen((INT8, *WEIGHT_FORMATS) if X.ndim == 3 else WEIGHT_FORMATS, attempt)
    return Fitted(chosen.result, estimator, chosen.agreement)
