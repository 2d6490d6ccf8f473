"""Fits the scaler, the PCA and the learner, each on the integers that the stage before it really gives."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from edge_ml.data import Examples
from edge_ml.features.kernels import kernel_columns
from edge_ml.ir import Floats, Ints, Node, evaluate
from edge_ml.lowering import lower
from edge_ml.lowering.outputs import AGREEMENT, agreement, answers
from edge_ml.model import Contract, Task
from edge_ml.quantize.formats import FormatTrial, NumberFormat, widen
from edge_ml.quantize.value import CALIBRATION_VALUES, Value
from edge_ml.stages.chain import Chain, Fitted
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.heads.learners.kinds import TREES


def integers_of(
    node: Node, window: Node, examples: Examples, contract: Contract, known: Mapping[Node, NDArray[Any]] | None = None
) -> NDArray[Any]:
    """Computes a node's values on each example, in 16 bits if they fit. The `known` nodes are not computed again."""
    fits_16_bits = node.bounds.peak.max() <= np.iinfo(np.int16).max
    values = np.empty((len(examples), *node.shape), np.int16 if fits_16_bits else np.int32)
    done = 0
    for counts in examples.counts(contract):
        rows = slice(done, done + len(counts))
        given = {other: integers[rows] for other, integers in (known or {}).items()}
        values[rows] = evaluate([node], {window: counts} | given)[0]
        done += len(counts)
    return values


@contextmanager
def repeatable() -> Iterator[None]:
    """Limits the libraries to one thread, so that sums are always added in one order."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def scaler_for(x: Value, chain: Chain) -> Any:
    """Fits a standard scaler that leaves the shares of states as they are.

    A kernel that hardly varies is not scaled up in full, as its weight would be huge.
    """
    scaler = StandardScaler().fit(x.real)
    state_shares = slice(x.width - sum(chain.states), None)
    scaler.mean_[state_shares] = 0
    scaler.scale_[state_shares] = 1
    if (kernels := kernel_columns(x)).any():
        scaler.scale_[kernels] = np.maximum(scaler.scale_[kernels], np.median(scaler.var_[kernels]) ** 0.5 / 4)
    return scaler


def learn(
    encoded: Value, y: NDArray[Any], chain: Chain, examples: Examples | None = None, features: Sequence[str] = ()
) -> tuple[Value, Any]:
    """Returns what the learner reads, and the float estimator. `examples` and `features` are as in a `Job`."""
    with repeatable():
        x = chain.encoder.prepared(encoded, chain)
        X = as_examples(x)
        rows, y = chain.head.resampled(X, y)
        if chain.contract.hold_seconds and chain.task is Task.CLASSIFY and not chain.keywords.get("balance"):
            rows = distinct(X, y, rows)

        states, features = ((), ()) if x.origin else (chain.states, features)  # PCA mixes the columns
        if not np.array_equal(rows, np.arange(len(X))):
            X = X[rows]  # rebound, so that the matrix is not held twice
        job = Job(
            chain=chain, X=X, y=y[rows], states=states, examples=examples[rows] if examples else None, features=features
        )
        return x, chain.encoder.learners(chain.task)[chain.kind](job, **chain.head.hyperparameters)


def distinct(X: Floats, y: NDArray[Any], rows: Ints) -> Ints:
    """Keeps one of each set of equal examples. A reading that holds for hours gives thousands, and says no more."""
    examples = np.column_stack([X[rows].reshape(len(rows), -1), y[rows]])
    return rows[np.sort(np.unique(examples, axis=0, return_index=True)[1])]


def as_examples(x: Value) -> Floats:
    return x.real if x.node.shape[0] == 1 else x.real.reshape(-1, *x.node.shape)


def fit(
    encoded: Value, y: NDArray[Any], chain: Chain, examples: Examples | None = None, features: Sequence[str] = ()
) -> Fitted:
    """Fits the learner and lowers it to integers. Weights get 8 bits, or more where 8 would change the answers."""
    task = chain.task
    x, estimator = learn(encoded, y, chain, examples, features)
    with repeatable():
        if task is Task.ANOMALY:  # there are no answers to agree on yet: the threshold is set on the integer scores
            bits = 8 if chain.kind in TREES else 16
            return Fitted(lower(estimator, replace(x, bits=bits)), estimator, None)
        X = as_examples(x)
        if X.ndim == 3:  # every layer's values for every window would not fit in memory
            x = replace(x, known=encoded.on(slice(None, None, 1 + X.size // CALIBRATION_VALUES)).known)
        every_example = encoded.on(slice(None)).known
        classes = int(y.max()) + 1 if task is Task.CLASSIFY else 0
        expected = estimator.predict(X)

        def attempt(number_format: NumberFormat) -> FormatTrial[Value]:
            scores = lower(estimator, number_format.applied_to(x))
            share = agreement(task, answers(task, scores, classes, every_example), expected).share
            return FormatTrial(scores, share, good_enough=share >= AGREEMENT)

        chosen = widen(chain.encoder.formats, attempt)
    return Fitted(chosen.result, estimator, chosen.agreement)
