"""A fused int8 LSTM is lowered with the arithmetic of TFLite Micro, which is what chips run. LiteRT's differs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints, Node, Update, build
from edge_ml.ir.ops.fixed_point import OddCurve
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.state import state
from edge_ml.networks.exact.rounding import grid_of
from edge_ml.networks.exact.scans import scanned
from edge_ml.networks.layers import Grid, Layer, Weights
from edge_ml.networks.normalise.recurrent import Gate
from edge_ml.quantize.multipliers import requantize

SHORT = (-(2**15), 2**15 - 1)
SUM_BITS, GATE_BITS = 12, 15
"""A gate's weighted sum and its value have this many bits after the point."""
GATE_NAMES = {"i": "input_gate", "f": "forget_gate", "c": "cell_gate", "o": "output_gate"}


@dataclass(frozen=True, eq=False)
class FusedLstm(Layer):
    """This layer takes batch × steps × features, and gives the bytes of its hidden state after each step."""

    gates: Mapping[str, Gate] = field(repr=False)
    hidden: Grid
    """The recurrent weights read the bytes on this grid. A converter may give the layer's own another."""
    cell_bits: int
    """The cell has 16 bits, of which this many follow the point."""
    cell_limits: tuple[int, int]


def knots() -> Ints:
    """Returns 2^16 (sigmoid(k / 24) - 1/2), which is also 2^15 tanh(k / 48), for 256 values of k.

    Each is raised by half of what a straight line between two knots falls short, and the last is all but 1.
    """

    def curve(k: NDArray[np.number]) -> Floats:
        return np.asarray(2**15 * np.tanh(k / 48))

    k = np.arange(255)
    shortfall = curve(k) - (curve(k - 0.5) + curve(k + 0.5)) / 2
    return build.ints([*(curve(k) + shortfall / 2), SHORT[1]])


def logistic(x: Node) -> Node:
    return build.add(OddCurve(knots(), 9, 10)(build.mul(x, 3)), 2 ** (GATE_BITS - 1))


def tanh(x: Node, bits: int = SUM_BITS) -> Node:
    """Takes the tanh of numbers that have so many bits after the point."""
    places = build.shift(build.mul(x, 3 << max(SUM_BITS - bits, 0)), max(bits - SUM_BITS, 0))
    return OddCurve(knots(), 8, 8)(places)


def weighted(x: Node, grid: Grid, weights: Weights) -> Node:
    """Returns one part of a gate's sum. It is rounded and saturated before the other part is added."""
    values = weights.values.astype(np.int64)
    sums = Dense(values, weights.bias - grid.zero * values.sum(axis=1))(x)
    return requantize(sums, grid.scale * weights.scales * 2**SUM_BITS, 0, *SHORT)


def lstm(layer: FusedLstm, x: Node) -> Node:
    batch, _, units = layer.shape
    given, own = grid_of(layer.inputs[0]), layer.hidden
    hidden = state("hidden", (batch, units), own.lo, own.hi, own.zero, bits=8)
    cell = state("cell", (batch, units), *layer.cell_limits)

    def step(row: Node) -> tuple[Node, dict[Node, Update]]:
        def gate(letter: str) -> Node:
            of_row, of_state = layer.gates[letter]
            total = build.clamp(build.add(weighted(row, given, of_row), weighted(hidden, own, of_state)), *SHORT)
            return (tanh if letter == "c" else logistic)(total).named(GATE_NAMES[letter])

        kept = requantize(build.mul(gate("f"), cell), 2.0**-GATE_BITS, 0, *SHORT)
        taken = requantize(build.mul(gate("i"), gate("c")), 2.0 ** (layer.cell_bits - 2 * GATE_BITS), 0, *SHORT)
        new_cell = build.clamp(build.add(kept, taken), *layer.cell_limits).named("cell")
        shown = build.mul(gate("o"), tanh(new_cell, layer.cell_bits))
        new_hidden = requantize(shown, 2.0 ** (-2 * GATE_BITS) / own.scale, own.zero).named("hidden")
        return new_hidden, {hidden: Update(new_hidden), cell: Update(new_cell)}

    return scanned(step, x, layer.inputs[0].shape)
