"""Lowers a fitted estimator in the cheapest number format in which it keeps its answers."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, GraphError, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.layout import Take
from edge_ml.lowering.outputs import AGREEMENT, Agreement, against, agreement, answers, assemble
from edge_ml.lowering.registry import lower, transform_with_truth, transformed
from edge_ml.model import Channel, Contract, Label, Model, Task
from edge_ml.model.guard.fitting import fit_guard, level_margin
from edge_ml.model.metadata import Facts
from edge_ml.quantize.counts import counts_of, fit_contract, spanning
from edge_ml.quantize.formats import FormatTrial, NumberFormat, widen
from edge_ml.quantize.value import Value

FORMATS = (
    NumberFormat(count_bits=16, weight_bits=8),
    NumberFormat(count_bits=16, weight_bits=16),
    NumberFormat(count_bits=32, weight_bits=8),
    NumberFormat(count_bits=32, weight_bits=16),
    NumberFormat(count_bits=32, weight_bits=32),
)
"""The number formats are tried in this order, from the cheapest up."""
LAST_RESORT = NumberFormat(count_bits=32, weight_bits=32, saturates_outliers=True)
PROBES = 1500
"""This many rows of each kind are synthesised, to test a format on input that it was not calibrated on."""
PROBE_MARGIN = 0.001
"""A wider format must agree on this much more of the probes to be worth its cost."""
SPREAD_QUANTILE = 0.98
"""A column's spread is this quantile of its distances from the median, so that outliers do not set it."""
KEPT_SHARE = 0.997
"""This share of rows does not count as outliers. The rest is less than the share on which a model may disagree."""
FLOAT32_LIMIT = 2.0**127


def probes(rows: Floats) -> Iterator[Floats]:
    """Makes up test rows, since a model is surer of its training rows than of new ones.

    Yields three sets: rows moved towards other rows, along the data's own directions, and in random directions.
    """
    rng = np.random.default_rng(0)
    own, towards, away = rows[rng.integers(len(rows), size=(3, PROBES))]
    for direction in (towards - own, towards - away, rng.permuted(towards - away, axis=0)):
        moved = (own + rng.uniform(0, 0.5, (PROBES, 1)) * direction).clip(rows.min(axis=0), rows.max(axis=0))
        yield np.asarray(np.where((rows == np.rint(rows)).all(axis=0), np.rint(moved), moved), rows.dtype)


def without_outliers(rows: Floats) -> Floats:
    """Drops the few most extreme rows, whose range may leave too few bits for all the others."""
    distances = np.abs(rows - np.median(rows, axis=0))
    wildness = (distances / np.quantile(distances, SPREAD_QUANTILE, axis=0).clip(1e-30)).max(axis=1)
    return np.asarray(rows[wildness <= np.quantile(wildness, KEPT_SHARE, method="higher")])


def own_answers(estimator: Any, X: Any) -> NDArray[Any]:
    """Calls the estimator's `predict` on a copy of X, since it may overwrite its input."""
    try:
        answers = estimator.predict(copy.deepcopy(X))
    except ValueError as error:
        raise InputError(f"{type(estimator).__name__} does not take X: {' '.join(str(error).split())[:300]}") from None
    return np.asarray(answers.toarray() if hasattr(answers, "toarray") else answers)


def quantized(contract: Contract, rows: Floats) -> NDArray[Any]:
    return contract.quantize(rows.reshape(len(rows), contract.window, -1))


@dataclass(frozen=True)
class OriginalEstimator:
    """Holds the stages that the user's estimator consists of. They take a window as one row, sample after sample."""

    steps: list[Any]
    learner: Any
    task: Task
    labels: tuple[Label, ...]
    threshold: float = 0.0
    """A detector's score is an anomaly's above this."""

    def as_answers(self, predicted: NDArray[Any]) -> NDArray[Any]:
        """Turns predicted labels into class indices, as `outputs.answers` gives them."""
        if self.task in (Task.REGRESS, Task.MULTILABEL):
            return predicted
        return np.asarray((predicted.reshape(-1, 1) == np.array(self.labels)).argmax(axis=1))

    def predict_from(self, first_step: int, rows: Floats) -> NDArray[Any]:
        """Returns the answers that the stages from `first_step` on give for these rows."""
        for step in self.steps[first_step:]:
            rows = transformed(step, rows)
        return self.as_answers(own_answers(self.learner, rows))

    def lowered(self, contract: Contract, bits: int, rows: Floats) -> list[Value]:
        """Lowers the estimator. Returns the counts, what each step makes of them, and the scores."""
        counts = counts_of(contract)
        counts.known[counts.node] = quantized(contract, rows)
        steps, zeros = (np.tile(each, contract.window) for each in (counts.step, counts.zero))
        row = counts.derive(build.reshape(counts.node, 1, counts.node.size), steps, zeros)
        values = [replace(row, bits=bits, truth=rows)]
        for step in self.steps:
            values.append(transform_with_truth(step, values[-1]))
        scores = lower(self.learner, values[-1])
        if self.task == Task.ANOMALY:
            scores = against(scores, self.threshold)
        return [*values, scores]


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number + 1}" for number in range(count))


def channels_of(x: Value) -> list[int]:
    """Returns the input channel of each column, or nothing if the columns are computed from the channels."""
    node = x.node
    columns = np.arange(x.width)
    while isinstance(take := node.op, Take):
        node = node.inputs[0]
        columns = take.indices[columns]
    return [] if node.inputs else columns.tolist()


def only_compares(x: Value) -> bool:
    """Says whether x holds plain channels and went into trees, so that it is only compared with thresholds."""
    return bool(x.splits and channels_of(x))


def for_thresholds(contract: Contract, x: Value, bits: int, rows: Floats, guarded: bool) -> Contract:
    """Scales the counts to span the trees' thresholds, not the data. If `guarded`, they span the guard's limits too."""
    columns = channels_of(x)
    found: list[list[float]] = [[] for _ in contract.channels]
    for feature, thresholds, _ in x.splits:
        channel = contract.channels[columns[feature]]
        raw = (thresholds - x.zero[feature]) / x.step[feature] * channel.step + channel.offset
        found[columns[feature]] += raw[np.abs(raw) < FLOAT32_LIMIT].tolist()
    integers = (rows % 1 == 0).min(axis=0)
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    limits = np.stack([low - level_margin(low, high), high + level_margin(low, high)], axis=1).tolist()
    channels = [
        spanning(channel, found[at], bits, integers[at], limits[at] if guarded else ()) if found[at] else channel
        for at, channel in enumerate(contract.channels)
    ]
    return replace(contract, channels=tuple(channels), bits=bits)


def blame(original: OriginalEstimator, values: list[Value], rows: Floats) -> str:
    """Names the first stage whose rounding changes the answers, even if all later stages run in float."""
    names = ["quantizing X to 32-bit counts", *(type(step).__name__ for step in original.steps)]
    expected = original.predict_from(0, rows)
    for done, (name, value) in enumerate(zip(names, values, strict=False)):
        if not agreement(original.task, original.predict_from(done, value.real), expected).acceptable:
            return name
    return type(original.learner).__name__


class Conversion(NamedTuple):
    """Holds the estimator as lowered in one number format."""

    contract: Contract
    values: list[Value]
    """Lists the counts, what each step makes of them, and the scores."""
    on_rows: Agreement

    @property
    def learner_input(self) -> Value:
        return self.values[-2]

    @property
    def scores(self) -> Value:
        return self.values[-1]

    @property
    def meets_target(self) -> bool:
        """Says whether it agrees on enough of X.

        Trees on plain channels must on all, as nothing forces them to round.
        """
        target = 1.0 if only_compares(self.learner_input) else AGREEMENT
        return self.on_rows.share >= target


class Converter:
    """Builds one estimator in any number format, and compares its answers with the original's."""

    def __init__(
        self, original: OriginalEstimator, channels: Sequence[Channel], rows: Floats, expected: NDArray[Any]
    ) -> None:
        self.original = original
        self.channels = channels
        self.rows = rows
        self.expected = expected
        self.probes = [(X, original.predict_from(0, X)) for X in probes(rows)]
        self.first_contract = self.contract_for(rows, bits=16)
        # A first lowering, on a few rows, shows whether the learner is trees and where they split.
        self.learner_input = original.lowered(self.first_contract, 8, rows[:100])[-2]

    def contract_for(self, rows: Floats, bits: int) -> Contract:
        count = len(self.channels)
        return fit_contract(self.channels, rows.reshape(-1, count), rows.shape[1] // count, bits)

    def calibrated(self, number_format: NumberFormat) -> tuple[Contract, Floats]:
        """Returns the input's scales for a format, and the rows on which to calibrate the later stages."""
        bits = number_format.count_bits
        if only_compares(self.learner_input):
            guarded = not number_format.saturates_outliers
            return for_thresholds(self.first_contract, self.learner_input, bits, self.rows, guarded), self.rows
        rows = without_outliers(self.rows) if number_format.saturates_outliers else self.rows
        return self.contract_for(rows, bits), rows

    def attempt(self, number_format: NumberFormat) -> FormatTrial[Conversion]:
        """Builds the estimator in one number format. The trial's agreement is that on the worst set of probes."""
        task = self.original.task
        contract, calibration = self.calibrated(number_format)
        values = self.original.lowered(contract, number_format.weight_bits, calibration)

        (window,) = (node for node in ordered([values[0].node]) if not node.inputs)

        def agreement_on(X: Floats, expected: NDArray[Any]) -> Agreement:
            counts = {window: quantized(contract, X)}
            return agreement(task, answers(task, values[-1], len(self.original.labels), counts), expected)

        conversion = Conversion(contract, values, agreement_on(self.rows, self.expected))
        on_probes = min(agreement_on(X, expected).share for X, expected in self.probes)
        return FormatTrial(conversion, on_probes, good_enough=conversion.meets_target and on_probes >= AGREEMENT)

    def eligible(self, tried: list[FormatTrial[Conversion]]) -> list[FormatTrial[Conversion]]:
        """Returns the trials that meet their target on X, else the acceptable ones. Refuses if there are none."""
        if on_target := [trial for trial in tried if trial.result.meets_target]:
            return on_target
        self.check_thresholds(tried[-1].result.learner_input)
        if acceptable := [trial for trial in tried if trial.result.on_rows.acceptable]:
            return acceptable
        best = max(trial.result.on_rows.share for trial in tried)
        widest = tried[len(FORMATS) - 1].result
        raise InputError(
            f"The widest integer formats agree with the original on only {best:.1%} of X, and {AGREEMENT:.1%} is "
            f"needed. It is lost in {blame(self.original, widest.values, self.rows)}."
        )

    def check_thresholds(self, x: Value) -> None:
        """Refuses trees that split between two values which fall on the same count."""
        if not only_compares(x):
            return
        for split in x.splits:
            if not split.resolved:
                name = self.channels[channels_of(x)[split.column]].name
                raise InputError(
                    f'"{name}" spans too much for 32-bit counts to tell apart the values that the trees do. '
                    "Fit on its logarithm, or clip it."
                )


def convert(original: OriginalEstimator, channels: Sequence[Channel], rows: Floats, expected: NDArray[Any]) -> Model:
    """Returns the model in the cheapest number format that keeps the original's answers."""
    try:
        converter = Converter(original, channels, rows, expected)
        formats = [*FORMATS, LAST_RESORT]
        best = widen(formats, converter.attempt, eligible=converter.eligible, margin=PROBE_MARGIN, sufficient=AGREEMENT)
    except GraphError as error:
        raise InputError(f"{type(original.learner).__name__} does not fit an integer graph: {error}.") from None
    chosen = best.result
    facts: Facts = {
        "kind": type(original.learner).__name__,
        "examples": len(rows),
        "float_agreement": chosen.on_rows.share,
    }
    classes = expected if original.task == Task.CLASSIFY else None
    guard = fit_guard(chosen.contract, [quantized(chosen.contract, rows)], classes, original.task)
    return assemble(chosen.contract, original.task, original.labels, chosen.scores, facts, guard=guard)
