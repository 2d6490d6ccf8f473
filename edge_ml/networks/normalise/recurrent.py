"""A recurrent layer is a cell that `scanned` runs down the steps. The usual cells are written here once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Cell, Constant, Layer, Recurrence, Weights, constant, variable
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import activated, binary, clipped, dense
from edge_ml.networks.normalise.folding import as_constant

Curve = Callable[[Layer], Layer]
Step = Callable[..., Sequence[Layer]]
"""A step takes a row of the input and then the states, each as batch × width, and gives the next states."""


def tanh(x: Layer) -> Layer:
    return activated("tanh", x)


def logistic(x: Layer) -> Layer:
    return activated("logistic", x)


def plus(a: Layer, b: Layer) -> Layer:
    return binary("add", a, b)


def times(a: Layer, b: Layer) -> Layer:
    return binary("mul", a, b)


def at_step(x: Layer, step: int) -> Layer:
    return layout.taken(x, 1, np.array(step))


def in_reverse(x: Layer) -> Layer:
    return layout.sliced(x, [layout.WHOLE, slice(None, None, -1)])


def scanned(step: Step, x: Layer, starts: Sequence[Layer]) -> list[Layer]:
    """Runs a step down x, of batch × steps × features. Returns each state after each step, as batch × steps × width.

    A cell's variables start from constants. So a start that is computed comes in with the rows: it stands beside the
    first, zeros stand beside the others, and it is added to a variable that starts from 0.
    """
    require(len(x.shape) == 3, f"it takes batch × steps × features, and gets the shape {x.shape}")
    batch, steps, features = x.shape
    starts = [as_constant(start) or start for start in starts]
    require(all(len(start.shape) == 2 and start.shape[0] == batch for start in starts), "its states do not fit")
    if steps == 1:
        return [layout.expanded(state, [1]) for state in step(at_step(x, 0), *starts)]
    computed = [start for start in starts if not isinstance(start, Constant)]
    only_first = np.array([[0, 0], [0, steps - 1], [0, 0]])
    if computed:
        x = layout.joined([x, *(layout.padded(layout.expanded(start, [1]), only_first) for start in computed)], 2)
    row = Layer("input", (), (batch, x.shape[2]), grid=x.grid)
    first, *added = layout.split(row, 1, [features, *(start.shape[1] for start in computed)])
    variables = [variable(start.shape, start.data if isinstance(start, Constant) else 0.0) for start in starts]
    states = [
        held if isinstance(start, Constant) else plus(held, added.pop(0))
        for held, start in zip(variables, starts, strict=True)
    ]
    cell = Cell(row, dict(zip(variables, step(first, *states), strict=True)))
    return [Recurrence("recurrence", (x,), (batch, steps, new.shape[1]), cell, new) for new in cell.updates.values()]


class Gate(NamedTuple):
    """A gate is a weighted sum of a row and of a state. Each part has its own bias."""

    of_row: Weights
    of_state: Weights


def summed(gates: Sequence[Gate], row: Layer, state: Layer) -> Layer:
    """Computes several gates side by side, as one dense layer."""
    values = np.block([[gate.of_row.values, gate.of_state.values] for gate in gates])
    bias = np.concatenate([gate.of_row.bias + gate.of_state.bias for gate in gates])
    return dense(layout.joined([row, state], 1), Weights(values, bias))


def gates_of(of_row: Weights, of_state: Weights, order: str) -> dict[str, Gate]:
    """Splits weights that hold one gate after another. `order` has a letter for each, under which it is returned."""
    units = of_state.values.shape[-1]
    shapes = {(each.values.shape[:-1], each.bias.shape) for each in (of_row, of_state)}
    fits = shapes == {((units * len(order),),) * 2}
    require(fits, "its weights do not fit its number of units")
    spans = (slice(at * units, (at + 1) * units) for at in range(len(order)))
    parts = ([Weights(each.values[span], each.bias[span]) for each in (of_row, of_state)] for span in spans)
    return {letter: Gate(*part) for letter, part in zip(order, parts, strict=True)}


def simple_step(gate: Gate, curve: Curve = tanh) -> Step:
    return lambda row, hidden: [curve(summed([gate], row, hidden))]


def lstm_step(
    gates: dict[str, Gate], gating: Curve = logistic, curve: Curve = tanh, cell_limit: float | None = None
) -> Step:
    """The gates are "i" for input, "f" for forget, "c" for the cell and "o" for output. The states are h, then c."""

    def step(row: Layer, hidden: Layer, cell: Layer) -> list[Layer]:
        units = hidden.shape[1]
        shares, new = layout.split(summed([gates[letter] for letter in "ifoc"], row, hidden), 1, [3 * units, units])
        taken, kept, shown = layout.split(gating(shares), 1, [units] * 3)
        cell = plus(times(kept, cell), times(taken, curve(new)))
        if cell_limit:
            cell = clipped(cell, (-cell_limit, cell_limit))
        return [times(shown, curve(cell)), cell]

    return step


def gru_step(gates: dict[str, Gate], resets_after: bool, gating: Curve = logistic, curve: Curve = tanh) -> Step:
    """The gates are "z" for update, "r" for reset and "h". The reset works before or after the state's weights."""

    def step(row: Layer, hidden: Layer) -> list[Layer]:
        kept, reset = layout.split(gating(summed([gates["z"], gates["r"]], row, hidden)), 1, [hidden.shape[1]] * 2)
        of_row, of_state = gate = gates["h"]
        if resets_after:
            new = curve(plus(dense(row, of_row), times(reset, dense(hidden, of_state))))
        else:
            new = curve(summed([gate], row, times(reset, hidden)))
        return [plus(new, times(kept, binary("sub", hidden, new)))]

    return step


def zeros(x: Layer, units: int) -> Layer:
    """Returns the usual first state for an input."""
    return constant(np.zeros((x.shape[0], units), np.float32))
