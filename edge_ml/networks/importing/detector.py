"""This head makes a detector of an autoencoder. Its score is the mean squared error of the reconstruction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, build, evaluate
from edge_ml.lowering.families.anomaly import raised_above
from edge_ml.lowering.outputs import AGREEMENT, Agreement, against, assemble
from edge_ml.lowering.reconstruction import NormalRange, beyond_range, reconstruction_error
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.metadata import Facts
from edge_ml.model.ranges import training_ranges
from edge_ml.networks.encoder import Lowered, Updates
from edge_ml.networks.importing.calibration import (
    ENOUGH_EXAMPLES,
    LEAST_EXAMPLES,
    Calibration,
    CheckedModel,
    calibrate,
    check_enough,
)
from edge_ml.networks.importing.normality import Normality
from edge_ml.networks.importing.options import ImportOptions
from edge_ml.networks.importing.original import Original
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize.value import Value
from edge_ml.scoring.targets import DETECTIONS

LEAST_THRESHOLD = 1e-20
"""This keeps the scales above 0 for a network that makes no error at all."""
SCORE_TOLERANCE = 0.05
"""A score may be off by this share of the threshold, or of itself if it is greater."""
CLEAR_ALARM = 2
"""Above this many times the threshold, only the verdict must agree."""
TIE = 0.01
"""Within this share of the threshold, either verdict agrees: the threshold is itself one of the scores."""


def agreeing(
    scores: Floats, limit: float, expected: Floats, expected_limit: float, tolerance: float
) -> NDArray[np.bool_]:
    """Returns, for each example, whether the model has the float network's verdict and about its score."""
    is_tie = np.abs(expected - expected_limit) <= TIE * expected_limit
    same_verdict = (scores > limit) == (expected > expected_limit)
    scores, expected = (np.minimum(each, CLEAR_ALARM * expected_limit) for each in (scores, expected))
    is_close = np.abs(scores - expected) <= tolerance * np.maximum(expected, expected_limit)
    return np.asarray(is_close & (same_verdict | is_tie))


def as_window(y: Value, window: int) -> Value:
    """Gives a row of elements the shape of a window if each channel has one scale, which saves tables."""
    steps = y.step.reshape(window, -1)
    zeros = y.zero.reshape(window, -1)
    if np.ptp(steps, axis=0).any() or np.ptp(zeros, axis=0).any():
        return y
    return y.derive(build.reshape(y.node, *steps.shape), steps[0], zeros[0])


@dataclass(frozen=True)
class AutoencoderDetector:
    original: Original
    normality: Normality
    errors: Floats
    """These are the network's own scores for the examples."""

    @staticmethod
    def of(original: Original, options: ImportOptions) -> "AutoencoderDetector":
        inputs, outputs = original.sizes
        if inputs != outputs:
            raise InputError(
                f"--task anomaly is for an autoencoder, whose output has the size of its input. {original.file.path} "
                f"takes {inputs:,} values and gives {outputs:,}."
            )
        if original.network.updates:
            raise InputError(f"{original.file.path} keeps a state between calls, which --task anomaly cannot take.")
        if original.examples is None:
            raise InputError("--task anomaly needs DATA: recordings of normal input, which set the threshold.")
        normality = Normality.of(original.examples, options)
        errors = [((y - x) ** 2).mean(axis=1) for x, y in map(original.run, normality.examples.batches())]
        return AutoencoderDetector(original, normality, np.concatenate(errors))

    @property
    def network(self) -> Network:
        return self.original.network

    def calibration(self) -> Calibration:
        """Only the normal examples set the ranges."""
        normal = self.normality.normal
        check_enough(normal, "normal examples", LEAST_EXAMPLES)
        return calibrate(normal, self.normality.normal_samples, has_every_class=True, checks_bytes=True)

    def normal_range(self) -> NormalRange:
        samples = self.original.scaling(self.normality.normal_samples).astype(np.float64)
        centre = np.median(samples, axis=0)
        limit = max(self.normality.threshold(self.errors), LEAST_THRESHOLD)
        return NormalRange(centre, np.abs(samples - centre).max(axis=0), limit)

    def built(self, contract: Contract, x: Value, y: Value) -> tuple[Model, Floats, NDArray[np.bool_]]:
        """Returns the model, each example's score, and whether a sample's range raises an alarm whatever that score."""
        normality = self.normality
        examples = normality.examples
        if self.network.channels_first:
            y = y[np.arange(y.width).reshape(-1, contract.window).T.ravel()]
        if not self.network.is_int8:
            y = as_window(y, contract.window)
        normal = self.normal_range()
        with refusing(self.network.source, "its reconstruction error"):
            error = reconstruction_error(x, y, normal)
            outside = beyond_range(x, normal, normality.alarming_ends(contract))
        batches = [evaluate([error.node, outside], {x.node: counts}) for counts in examples.counts(contract)]
        whole, beyond = (np.concatenate(parts).ravel() for parts in zip(*batches, strict=True))
        scores = whole * error.step[0]
        ranked = normality.ranked(scores, beyond > 0)
        limit = normality.threshold(ranked) + error.step[0] / 2  # between two integers, so that no rounding moves it
        facts = normality.labels | Facts(
            kind="imported autoencoder",
            examples=len(examples),
            threshold=float(limit),
            false_alarms=normality.false_alarms,
            validation=normality.validation(ranked, beyond > 0),
            ranges=training_ranges(contract, normality.normal.batches(), np.zeros(len(normality.normal), np.int64)),
        )
        guard = fit_guard(contract, examples.counts(contract), normality.is_normal, Task.ANOMALY)
        with refusing(self.network.source, "its reconstruction error"):
            decision = against(raised_above(error, limit, outside), limit)
            return assemble(contract, Task.ANOMALY, DETECTIONS, decision, facts, guard=guard), scores, beyond > 0

    def model(self, contract: Contract, x: Value, y: Value, updates: Updates | None = None) -> Model:
        return self.built(contract, x, y)[0]

    def checked(self, contract: Contract, x: Value, y: Lowered, calibration: Calibration) -> CheckedModel:
        model, scores, beyond = self.built(contract, x, y.value)
        is_normal = self.normality.is_normal
        expected_limit = self.normality.threshold(self.normality.ranked(self.errors, beyond))
        # Few examples have too few near the threshold to check 8 bits, unless every score is well within a tie.
        is_unproven = x.bits == 8 and is_normal.sum() < ENOUGH_EXAMPLES
        tolerance = TIE / 2 if is_unproven else SCORE_TOLERANCE
        agrees = agreeing(scores, model.facts["threshold"], self.errors, expected_limit, tolerance)
        # Beyond the range the model raises an alarm on purpose, whatever the network makes of the window.
        held_out = ~beyond
        held_out[is_normal] &= calibration.held_out
        shares = (float(agrees[rows].mean()) for rows in (~beyond, held_out))
        return CheckedModel(model, *(Agreement(share, share >= AGREEMENT) for share in shares))
