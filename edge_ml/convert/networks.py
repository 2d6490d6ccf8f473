"""Builds a float network in an integer format, and compares the model's answers with the network's own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.convert.calibration import Calibration
from edge_ml.convert.onnx_quantized import Grid, has_quantized_weights
from edge_ml.convert.reference import FloatNetwork, Reference
from edge_ml.convert.scaling import Scaling
from edge_ml.errors import InputError
from edge_ml.ir import GraphError, build
from edge_ml.lowering.outputs import AGREEMENT, Agreement, agreement, assemble
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.quantize.counts import counts_of, fit_contract
from edge_ml.quantize.formats import INT8, Format, Trial
from edge_ml.quantize.value import SAFE, Value

MARGIN = 0.003
"""A wider format is taken if it agrees this much better, since new data will agree a little less."""
TIE_PARTS = 16
"""Breaking a tie moves a score by less than one in this many parts of its step."""
ENOUGH_EXAMPLES = 400
"""With fewer, the held-out half cannot show that 8-bit weights fail only one time in 200."""


def formats_to_try(original: FloatNetwork, reference: Reference, has_every_class: bool) -> list[Format]:
    """Lists the formats from the cheapest up. 8 bits are left out where the examples cannot check them.

    A regression shows the size of its error on every example, so a few are enough.
    """
    network = original.network
    widest_counts = 32 if original.foreign.window == 1 or network.rounds else 16
    formats = [Format(weight_bits=16), Format(weight_bits=32, count_bits=widest_counts)]
    if network.rounds and has_quantized_weights(network.nodes):
        return [Format(weight_bits=8), *formats]  # the file's own integers
    if reference.task == Task.REGRESS or (has_every_class and len(original.examples) >= ENOUGH_EXAMPLES):
        formats.insert(0, Format(weight_bits=8))
        if any(node.op_type in ("Conv", "ConvTranspose") for node in network.nodes):
            formats.insert(0, INT8)
    return formats


def on_grid(contract: Contract, grid: Grid, scaling: Scaling) -> Contract:
    """Makes the counts the network's own bytes, so that the input is rounded only once."""
    offsets, steps = (values.astype(np.float32).tolist() for values in (scaling.mean, scaling.std * grid.scale))
    channels = (
        replace(channel, offset=offset, step=step, zero=int(grid.zero) - grid.middle)
        for channel, offset, step in zip(contract.channels, offsets, steps, strict=True)
    )
    return replace(contract, channels=tuple(channels), bits=8)


def with_ties_broken(scores: Value) -> Value:
    """Rounded scores are often equal. This keeps the first of them the greatest, wherever they are moved."""
    parts = TIE_PARTS * scores.width
    if np.ptp(scores.step) or scores.node.bounds.peak.max() > SAFE // 2 // parts:
        return scores
    node = build.sub(build.mul(scores.node, parts), np.arange(scores.width))
    return replace(scores.derive(node, scores.step / parts, scores.zero), probabilities=scores.probabilities)


class Imported(NamedTuple):
    """The network in one number format."""

    model: Model
    overall: Agreement
    worst: Agreement
    """The lower of the agreements on all examples and on the held-out ones."""


@dataclass(frozen=True)
class Importer:
    """Builds one network in any number format, and compares its answers with the network's own."""

    original: FloatNetwork
    reference: Reference
    calibration: Calibration

    def contract(self, count_bits: int) -> Contract:
        examples = self.original.examples
        recordings = examples.recordings
        contract = fit_contract(recordings.channels, self.calibration.samples, self.original.foreign.window, count_bits)
        if grid := self.original.network.input_grid:
            contract = on_grid(contract, grid, self.original.scaling)
        rate = recordings.stated_rate or recordings.rate_hz
        return replace(contract, hop=examples.hop, rate_hz=rate, gap_seconds=recordings.gap_seconds)

    def scores(self, contract: Contract, number_format: Format) -> Value:
        """Lowers the input's scaling and the network's layers."""
        network = self.original.network
        foreign = self.original.foreign
        scaling = self.original.scaling
        counts = number_format.applied_to(counts_of(contract))
        counts.known[counts.node] = contract.quantize(self.calibration.windows)
        x = counts.scaled(1 / scaling.std, -scaling.mean / scaling.std)
        batch = foreign.session.shape[0] or 1
        positions = foreign.arranged(np.arange(batch * x.node.size).reshape(batch, *x.node.shape))
        scores = network.lowered(x, positions, decided=self.reference.task != Task.REGRESS)
        width = self.reference.width
        if scores.width != width and (scores.width, width) != (1, 2):
            raise InputError(
                f"{network.path} gives {width} values in {network.runtime}, but {scores.width} by its layers' shapes."
            )
        return scores

    def model(self, number_format: Format, order: NDArray[Any]) -> Model:
        """`order` holds the network's output for each of the model's labels."""
        reference = self.reference
        contract = self.contract(number_format.count_bits)
        scores = self.scores(contract, number_format)
        if not np.array_equal(order, np.arange(len(order))):
            if self.original.network.rounds:
                scores = with_ties_broken(scores)
            scores = -scores if scores.width == 1 else scores[order]
        classes = reference.expected.ravel() if reference.task == Task.CLASSIFY else None
        guard = fit_guard(contract, self.original.examples.counts(contract), classes, reference.task)
        try:
            return assemble(contract, reference.task, [reference.names[at] for at in order], scores, {}, guard=guard)
        except GraphError as error:
            raise InputError(f"{self.original.network.path} does not fit an integer graph: {error}.") from None

    def attempt(self, number_format: Format) -> Trial[Imported]:
        reference = self.reference
        # A model's class indices follow its sorted labels.
        order = np.argsort(reference.names) if reference.task == Task.CLASSIFY else np.arange(len(reference.names))
        model = self.model(number_format, order)
        outputs = self.original.examples.run(model.contract, model.graph.run)
        actual = order[outputs["prediction"]] if model.chooses else model.answers(outputs)
        if reference.truth:
            score = reference.truth.score(actual)
            model = replace(model, facts={"r2": score} if reference.truth.measure == "r2" else {"accuracy": score})
        held_out = self.calibration.held_out
        overall = agreement(reference.task, actual, reference.expected)
        worst = min(overall, agreement(reference.task, actual[held_out], reference.expected[held_out]))
        return Trial(Imported(model, overall, worst), worst.share, good_enough=worst.share >= AGREEMENT + MARGIN)

    def eligible(self, tried: list[Trial[Imported]]) -> list[Trial[Imported]]:
        """Returns the acceptable trials that are about as good as the best one. Refuses if there are none."""
        best = max(trial.agreement for trial in tried)
        acceptable = [trial for trial in tried if trial.result.worst.acceptable]
        if acceptable and best < AGREEMENT:  # a regression that passes only by its mean error gains little by widening
            return acceptable[:1]
        if found := [trial for trial in acceptable if trial.agreement >= best - MARGIN]:
            return found
        network = self.original.network
        raise InputError(
            f"{network.path}: the widest integer formats agree with {network.runtime} on only {best:.1%} of "
            f"the examples, and {AGREEMENT:.1%} is needed. Are these recordings what the network was trained on, in "
            "the same units?"
        )
