"""A float network is calibrated on examples, in the cheapest number format in which it keeps its answers."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.lowering.outputs import AGREEMENT, Agreement
from edge_ml.model import Contract, Model
from edge_ml.networks.encoder import Lowered, Updates, lower
from edge_ml.networks.importing.original import Original, on_grid, timed_as
from edge_ml.networks.layers import Conv, Dense, Variable
from edge_ml.networks.network import Network
from edge_ml.quantize.counts import fit_contract
from edge_ml.quantize.formats import INT8, WIDE, FormatTrial, NumberFormat, widen
from edge_ml.quantize.value import CALIBRATION_VALUES, Value

LEAST_CALIBRATED = 10
"""Calibration needs this many examples: half of them set the ranges, and half are held out to check them."""
LEAST_EXAMPLES = 50
"""This many examples can stand for a network's input, as a threshold or a range guard needs them to."""
HEADROOM = 4
"""The ranges are calibrated for input this many times louder than the recordings."""
WIDE_HEADROOM = 16
"""This takes the place of `HEADROOM` if the recordings are few, or lack some classes."""
QUIETER = 4
"""If no format agrees, the network is calibrated once more with this many times less headroom, for finer steps."""
RUNAWAY_HEADROOMS = (2, 1)
"""These are tried where a state can run away, since its range grows exponentially with the input's loudness."""
ENOUGH_EXAMPLES = 400
"""With fewer examples, the held-out half cannot show that 8-bit weights fail only one time in 200."""
MARGIN = 0.003
"""A wider format is taken if it agrees this much better, since new data will agree a little less."""


@dataclass(frozen=True)
class Calibration:
    """This data sets the ranges of a network's integers."""

    examples: Examples
    recorded: NDArray[Any]
    """These windows, and louder copies of them, set the range of each layer."""
    values: NDArray[Any]
    """The counts must reach these samples."""
    headroom: int
    held_out: NDArray[np.bool_]
    """This says for each example whether it was left out of `recorded`."""
    checks_bytes: bool
    """This is true if the examples are enough to show whether 8-bit weights will do."""

    @cached_property
    def centre(self) -> NDArray[Any]:
        return np.asarray(np.quantile(self.values, 0.5, axis=0, method="lower"))

    @cached_property
    def windows(self) -> NDArray[Any]:
        return with_headroom(self.recorded, self.centre, self.headroom) if self.headroom > 1 else self.recorded

    @cached_property
    def samples(self) -> NDArray[Any]:
        """Returns the samples that set the range of the counts. Those of single rows have the usual room anyway."""
        has_room = self.examples.window == 1 and self.headroom <= HEADROOM
        return np.asarray(self.centre + (self.values - self.centre) * (1 if has_room else max(2, self.headroom)))


class DisagreementError(InputError):
    """No number format keeps a network's answers."""


class CheckedModel(NamedTuple):
    """Holds the model in one number format, with its agreement on all examples and on the held-out ones."""

    model: Model
    overall: Agreement
    held_out: Agreement

    @property
    def worst(self) -> Agreement:
        return min(self.overall, self.held_out)


class NetworkHead(Protocol):
    """A head turns a network's output into the answers of a task."""

    @property
    def network(self) -> Network:
        """Returns the part of the network whose output the head reads."""

    def calibration(self) -> Calibration:
        """Returns the data on which a float network is calibrated for this head."""

    def model(self, contract: Contract, x: Value, y: Value, updates: Updates | None = None) -> Model:
        """Builds the model around the network's input x and its output y."""

    def checked(self, contract: Contract, x: Value, y: Lowered, calibration: Calibration) -> CheckedModel:
        """Builds the model, and compares its answers with the network's own."""


def with_headroom(windows: NDArray[Any], centre: NDArray[Any], times: int) -> NDArray[Any]:
    """Adds a quarter of the windows again, with each channel up to `times` times louder, in either direction.

    Over many channels such gains cancel, so in another eighth all channels are half as many times louder.
    """
    gains = np.random.default_rng(0).uniform(-times, times, (len(windows[::4]), 1, len(centre)))
    uneven = centre + (windows[::4] - centre) * gains
    even = centre + (windows[2::8] - centre) * times / 2
    return np.concatenate([windows, uneven, even])


def check_enough(examples: Examples, noun: str, least: int = LEAST_CALIBRATED) -> None:
    source = examples.recordings.source
    if len(examples) < least:
        raise InputError(
            f"{source} has {len(examples)} {noun}, and it takes {least} to find the network's "
            "ranges and check them. Give more recordings."
        )


def calibrate(examples: Examples, values: NDArray[Any], has_every_class: bool, checks_bytes: bool) -> Calibration:
    """Splits the examples. `values` holds the samples that the counts must reach."""
    window = examples.window
    affordable = max(LEAST_EXAMPLES // 2, CALIBRATION_VALUES // (window * values.shape[1]))
    held_out = np.random.default_rng(0).permutation(len(examples)) >= min(len(examples) // 2, affordable)
    is_typical = has_every_class and len(examples) >= LEAST_EXAMPLES
    recorded = np.concatenate(list(examples[~held_out].batches()))
    return Calibration(examples, recorded, values, HEADROOM if is_typical else WIDE_HEADROOM, held_out, checks_bytes)


def formats_to_try(network: Network, calibration: Calibration) -> list[NumberFormat]:
    """Lists the formats from the cheapest up. 8 bits are left out where the examples cannot check them."""
    widest_counts = 32 if calibration.examples.window == 1 or network.rounds else 16
    formats = [
        NumberFormat(weight_bits=8),
        NumberFormat(weight_bits=16),
        NumberFormat(weight_bits=32, count_bits=widest_counts),
    ]
    if not network.rounds and any(isinstance(layer, Variable) for layer in network.all_layers):
        formats.append(WIDE)
    weighted = [layer for layer in network.all_layers if isinstance(layer, Conv | Dense)]
    if network.rounds and all(layer.weights.were_quantized for layer in weighted):
        return formats  # 8 bits hold the file's own integers
    if not calibration.checks_bytes:
        return formats[1:]
    return [INT8, *formats] if any(isinstance(layer, Conv) for layer in weighted) else formats


def contract_for(original: Original, calibration: Calibration, count_bits: int) -> Contract:
    examples = calibration.examples
    contract = fit_contract(examples.recordings.channels, calibration.samples, examples.window, count_bits)
    if grid := original.network.input_grid:
        contract = on_grid(contract, grid, original.scaling)
    return timed_as(replace(contract, hop=examples.hop), examples.recordings)


def cheapest_model(original: Original, head: NetworkHead) -> Model:
    calibration = head.calibration()
    usual = calibration.headroom, calibration.headroom // QUIETER
    first, second = RUNAWAY_HEADROOMS if head.network.can_run_away else usual
    try:
        return cheapest_for(original, head, replace(calibration, headroom=first))
    except DisagreementError:
        return cheapest_for(original, head, replace(calibration, headroom=second))


def cheapest_for(original: Original, head: NetworkHead, calibration: Calibration) -> Model:
    @cache
    def attempt(number_format: NumberFormat) -> FormatTrial[CheckedModel]:
        contract = contract_for(original, calibration, number_format.count_bits)
        x = number_format.applied_to(original.input_of(contract))
        x.known[x.node] = contract.quantize(calibration.windows)
        checked = head.checked(contract, x, lower(head.network, x), calibration)
        return FormatTrial(checked, checked.worst.share, good_enough=checked.worst.share >= AGREEMENT + MARGIN)

    def eligible(tried: list[FormatTrial[CheckedModel]]) -> list[FormatTrial[CheckedModel]]:
        """Returns the acceptable trials that are about as good as the best one. Refuses if there are none."""
        best = max(trial.agreement for trial in tried)
        acceptable = [trial for trial in tried if trial.result.worst.acceptable]
        if acceptable and best < AGREEMENT:  # a regression that passes only by its mean error gains little by widening
            return acceptable[:1]
        if found := [trial for trial in acceptable if trial.agreement >= best - MARGIN]:
            return found
        raise DisagreementError(
            f"{original.file.path}: the widest integer formats agree with {original.file.runtime} on only {best:.1%} "
            f"of the examples, and {AGREEMENT:.1%} is needed. Are these recordings what the network was trained on, in "
            "the same units?"
        )

    def can_be_built(number_format: NumberFormat) -> bool:
        """A wide cell takes more operations, so only it may be too large for a long window."""
        try:
            attempt(number_format)
        except InputError:
            if number_format != WIDE:
                raise
            return False
        return True

    formats = filter(can_be_built, formats_to_try(original.network, calibration))
    chosen = widen(formats, attempt, eligible=eligible, margin=MARGIN).result
    return replace(chosen.model, facts=chosen.model.facts | {"float_agreement": chosen.overall.share})
