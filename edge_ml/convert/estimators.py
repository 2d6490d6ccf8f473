"""From the user's own fitted estimator to an integer model that answers as it does."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.convert.boosters import as_estimator
from edge_ml.errors import InputError
from edge_ml.ir import Floats, GraphError
from edge_ml.ir.ops.layout import Take
from edge_ml.lowering import lower
from edge_ml.lowering.outputs import AGREEMENT, Agreement, against, agreement, answers, assemble
from edge_ml.lowering.registry import lowers, transform_with_truth, transformed, transforms
from edge_ml.lowering.wrappers import stages
from edge_ml.model import Channel, Contract, Label, Model
from edge_ml.model.guard import fit_guard, level_margin
from edge_ml.model.interface import MAX_LABELS
from edge_ml.quantize.counts import counts_of, fit_contract, spanning
from edge_ml.quantize.value import Value

FORMATS = ((16, 8), (16, 16), (32, 8), (32, 16), (32, 32))
"""Bits of the counts and of the weights, from the cheapest up."""
PROBES = 1500


def in_fitted_order(estimator: Any, X: Any) -> Any:
    """A DataFrame's columns as the estimator was fitted on them. LightGBM writes a space in a name as _."""
    fitted_on = [str(name).replace(" ", "_") for name in getattr(estimator, "feature_names_in_", ())]
    columns = {str(name).replace(" ", "_"): name for name in getattr(X, "columns", ())}
    if fitted_on and len(set(fitted_on)) == len(fitted_on) and set(fitted_on) <= set(columns):
        return X[[columns[name] for name in fitted_on]]
    return X


def read_rows(estimator: Any, X: Any) -> tuple[list[str], Floats]:
    """The channels' names, and X as an array of our own."""
    fitted_on = [*getattr(estimator, "feature_names_in_", ())]
    table = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    if table.ndim != 2 or not table.size or table.shape[1] != getattr(estimator, "n_features_in_", table.shape[1]):
        raise InputError(
            f"X must be rows of the features that the estimator was fitted on, not of shape {table.shape}."
        )
    given = [name for name in getattr(X, "columns", fitted_on) if isinstance(name, str)]
    names = given if len(given) == table.shape[1] else [f"ch{column + 1}" for column in range(table.shape[1])]
    for name, column in zip(names, table.T, strict=True):
        try:
            finite = np.abs(column.astype(np.float64)) < 2.0**127
        except (TypeError, ValueError):
            raise InputError(f'"{name}" holds text or categories, which conversion does not support.') from None
        if not finite.all():
            raise InputError(f'"{name}" is NaN or infinite in row {finite.argmin()}. Missing values are not supported.')
    return names, table.astype(np.float32 if table.dtype == np.float32 else np.float64)


def probes(rows: Floats) -> Iterator[Floats]:
    """Rows moved towards others, along the data, and at random. A model is surer of its own rows than of new ones."""
    rng = np.random.default_rng(0)
    own, towards, away = rows[rng.integers(len(rows), size=(3, PROBES))]
    for direction in (towards - own, towards - away, rng.permuted(towards - away, axis=0)):
        moved = (own + rng.uniform(0, 0.5, (PROBES, 1)) * direction).clip(rows.min(axis=0), rows.max(axis=0))
        yield np.asarray(np.where((rows == np.rint(rows)).all(axis=0), np.rint(moved), moved), rows.dtype)


def without_outliers(rows: Floats) -> Floats:
    """A few wild rows may be given up, if their range leaves too few bits for all the others."""
    distances = np.abs(rows - np.median(rows, axis=0))
    wildness = (distances / np.quantile(distances, 0.98, axis=0).clip(1e-30)).max(axis=1)
    return np.asarray(rows[wildness <= np.quantile(wildness, 0.997, method="higher")])


def own_answers(estimator: Any, X: Any) -> NDArray[Any]:
    """The estimator is given a copy, since it may overwrite its input."""
    try:
        answers = estimator.predict(copy.deepcopy(X))
    except ValueError as error:
        raise InputError(f"{type(estimator).__name__} does not take X: {' '.join(str(error).split())[:300]}") from None
    return np.asarray(answers.toarray() if hasattr(answers, "toarray") else answers)


def task_and_labels(learner: Any, answers: NDArray[Any]) -> tuple[str, tuple[Label, ...]]:
    if hasattr(learner, "cluster_centers_"):
        return "cluster", tuple(range(len(learner.cluster_centers_)))
    if hasattr(learner, "score_samples") and not hasattr(learner, "classes_"):
        return "anomaly", (-1, 1)
    columns = answers.reshape(len(answers), -1).shape[1]
    if not hasattr(learner, "classes_"):
        return "regress", ("target",) if columns == 1 else numbered("target", columns)
    if columns == 1:
        return "classify", tuple(np.asarray(learner.classes_).tolist())
    each = learner.classes_ if isinstance(learner.classes_, list) else [[0, 1]]
    if columns > MAX_LABELS or any(list(classes) != [0, 1] for classes in each):
        raise InputError(
            f"{type(learner).__name__} has several outputs: only up to {MAX_LABELS} of 0 or 1 are supported."
        )
    return "multilabel", numbered("label", columns)


@dataclass(frozen=True)
class Original:
    """The user's estimator, and the stages that it consists of."""

    estimator: Any
    steps: list[Any]
    learner: Any
    task: str
    labels: tuple[Label, ...]

    @classmethod
    def of(cls, estimator: Any, X: Any) -> "Original":
        *steps, learner = stages(estimator)
        for registry, stage in [*((transforms, step) for step in steps), (lowers, learner)]:
            registry[type(stage).__name__]
        if not hasattr(learner, "n_features_in_"):
            raise InputError(f"{type(learner).__name__} is not fitted. Call its fit() first.")
        return cls(estimator, steps, learner, *task_and_labels(learner, own_answers(estimator, X)))

    def as_answers(self, predicted: NDArray[Any]) -> NDArray[Any]:
        """In the terms of `decision.answers`."""
        if self.task in ("regress", "multilabel"):
            return predicted
        return np.asarray((predicted.reshape(-1, 1) == np.array(self.labels)).argmax(axis=1))

    def predict(self, X: Any) -> NDArray[Any]:
        """What the user's own call gives."""
        return self.as_answers(own_answers(self.estimator, X))

    def predict_from(self, first_step: int, rows: Floats) -> NDArray[Any]:
        """What the stages from that one on make of rows."""
        for step in self.steps[first_step:]:
            rows = transformed(step, rows)
        return self.as_answers(own_answers(self.learner, rows))

    def lowered(self, contract: Contract, bits: int, rows: Floats) -> list[Value]:
        """The counts, what each step makes of them, and the scores."""
        counts = counts_of(contract)
        counts.known[counts.node] = contract.quantize(rows)[:, None]
        values = [replace(counts, bits=bits, truth=rows)]
        for step in self.steps:
            values.append(transform_with_truth(step, values[-1]))
        scores = lower(self.learner, values[-1])
        return [*values, against(scores, np.log2(-self.learner.offset_)) if self.task == "anomaly" else scores]


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number + 1}" for number in range(count))


def channels_of(x: Value) -> list[int]:
    """Which channel each column is, if each is nothing but one channel."""
    node, columns = x.node, np.arange(x.width)
    while isinstance(take := node.op, Take):
        node, columns = node.inputs[0], take.indices[columns]
    return [] if node.inputs else columns.tolist()


def only_compares(x: Value) -> bool:
    """Whether x is plain channels, and went into trees."""
    return bool(x.splits and channels_of(x))


def for_thresholds(contract: Contract, x: Value, bits: int, rows: Floats, guarded: bool) -> Contract:
    """Trees only compare, so counts span their thresholds, not the data; if `guarded`, also the guard's limits."""
    columns, found = channels_of(x), [list[float]() for _ in contract.channels]
    for feature, thresholds, _ in x.splits:
        channel = contract.channels[columns[feature]]
        raw = (thresholds - x.zero[feature]) / x.step[feature] * channel.step + channel.offset
        found[columns[feature]] += raw[np.abs(raw) < 2.0**127].tolist()
    integers = (rows % 1 == 0).min(axis=0)
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    limits = np.stack([low - level_margin(low, high), high + level_margin(low, high)], axis=1).tolist()
    channels = [
        spanning(channel, found[at], bits, integers[at], limits[at] if guarded else ()) if found[at] else channel
        for at, channel in enumerate(contract.channels)
    ]
    return replace(contract, channels=tuple(channels), bits=bits)


def blame(original: Original, values: list[Value], rows: Floats) -> str:
    """The first stage after whose integers even the rest of the float pipeline answers differently."""
    names = ["quantizing X to 32-bit counts", *(type(step).__name__ for step in original.steps)]
    expected = original.predict_from(0, rows)
    for done, (name, value) in enumerate(zip(names, values, strict=False)):
        if not agreement(original.task, original.predict_from(done, value.real), expected).acceptable:
            return name
    return type(original.learner).__name__


def check_same_as_rows(original: Original, expected: NDArray[Any], rows: Floats) -> None:
    """A model takes plain rows and is built from the stages, so together they must give the user's own answers."""
    found = agreement(original.task, original.predict_from(0, rows), expected)
    if not found.acceptable:
        raise InputError(
            f"{type(original.estimator).__name__} gives the same answers for X and for its plain numbers on only "
            f"{found.share:.1%} of the rows. If X is sparse, it takes an absent entry for a missing value, which a "
            "model has none of: fit it on X.toarray()."
        )


def from_sklearn(estimator: Any, X: Any) -> Model:
    """Convert a fitted scikit-learn, XGBoost or LightGBM estimator, Pipeline, search or Booster. X is typical input.

    Number formats are widened until the model agrees with the original on 99.5% of X, and trees on all of it. If
    none does, or anything is not supported, `InputError` names the stage.
    """
    estimator = as_estimator(estimator)
    X = in_fitted_order(estimator, X)
    names, rows = read_rows(estimator, X)
    with warnings.catch_warnings(action="ignore"):  # the libraries' own, about arrays that lack column names
        original = Original.of(estimator, X)
        expected = original.predict(X)
        check_same_as_rows(original, expected, rows)
        try:
            return convert(original, names, rows, expected)
        except GraphError as error:
            raise InputError(f"{type(original.learner).__name__} does not fit an integer graph: {error}.") from None


class Conversion(NamedTuple):
    contract: Contract
    values: list[Value]
    on_rows: Agreement
    on_probes: float


def trials(original: Original, names: list[str], rows: Floats, answers_for_rows: NDArray[Any]) -> Iterator[Conversion]:
    """The model in each number format, from the cheapest up."""
    task, channels = original.task, list(map(Channel, names))
    tests = [(rows, answers_for_rows), *((X, original.predict_from(0, X)) for X in probes(rows))]
    first = fit_contract(channels, rows)
    compared = original.lowered(first, 8, rows[:100])[-2]
    for count_bits, bits, calibration in [*((*bits, rows) for bits in FORMATS), (32, 32, without_outliers(rows))]:
        if only_compares(compared):
            last_resort = calibration is not rows
            contract = for_thresholds(first, compared, count_bits, rows, task == "classify" and not last_resort)
            calibration = rows
        else:
            contract = fit_contract(channels, calibration, bits=count_bits)
        values, shares = original.lowered(contract, bits, calibration), []
        for X, expected in tests:
            actual = answers(task, values[-1], len(original.labels), {values[0].node: contract.quantize(X)[:, None]})
            shares.append(agreement(task, actual, expected))
        yield Conversion(contract, values, shares[0], min(shares[1:]).share)


def convert(original: Original, names: list[str], rows: Floats, expected: NDArray[Any]) -> Model:
    tried = []
    for trial in trials(original, names, rows, expected):
        tried.append(trial)
        wanted = 1 if only_compares(trial.values[-2]) else AGREEMENT
        if trial.on_rows.share >= wanted and trial.on_probes >= AGREEMENT:
            break
    met = [trial for trial in tried if trial.on_rows.share >= wanted and trial.on_rows.acceptable]
    if not met and wanted == 1 and (blurred := [column for column, _, apart in trial.values[-2].splits if not apart]):
        raise InputError(
            f'"{names[channels_of(trial.values[-2])[blurred[0]]]}" spans too much for 32-bit counts to tell apart the '
            "values that the trees do. Fit on its logarithm, or clip it."
        )
    if not (met := met or [trial for trial in tried if trial.on_rows.acceptable]):
        best, stage = max(trial.on_rows.share for trial in tried), blame(original, tried[len(FORMATS) - 1].values, rows)
        raise InputError(
            f"The widest integer formats agree with the original on only {best:.1%} of X, and {AGREEMENT:.1%} is "
            f"needed. It is lost in {stage}."
        )
    enough = min(AGREEMENT, max(trial.on_probes for trial in met) - 0.001)
    contract, values, on_rows, _ = next(trial for trial in met if trial.on_probes >= enough)
    facts = {"kind": type(original.learner).__name__, "examples": len(rows), "float_agreement": on_rows.share}
    guard = fit_guard(contract, [contract.quantize(rows)[:, None]], expected) if original.task == "classify" else None
    return assemble(contract, original.task, original.labels, values[-1], facts, guard=guard)
