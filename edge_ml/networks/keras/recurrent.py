"""Keras's recurrent layers run one cell, or a stack of them, in one direction or in both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import require
from edge_ml.networks.keras.activations import curve_of
from edge_ml.networks.keras.parts import Part, unsupported
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise import recurrent as cells
from edge_ml.networks.normalise.arithmetic import scaled

GATES = {
    **dict.fromkeys(("LSTM", "LSTMCell", "CuDNNLSTM"), "ifco"),
    **dict.fromkeys(("GRU", "GRUCell", "CuDNNGRU"), "zrh"),
    **dict.fromkeys(("SimpleRNN", "SimpleRNNCell"), "h"),
}
"""Each kind of cell has the weights of its gates in this order."""
RECURRENT = ("LSTM", "GRU", "SimpleRNN", "CuDNNLSTM", "CuDNNGRU", "RNN", "Bidirectional")
CELLS = ("LSTMCell", "GRUCell", "SimpleRNNCell", "StackedRNNCells")


class Run(NamedTuple):
    outputs: list[Layer]
    """These are the layer's outputs without its states."""
    states: list[Layer]
    """These are the states after the last step."""


def directions_of(part: Part) -> list[Part]:
    directions = part.children if part.kind == "Bidirectional" else [part]
    require(all(each.kind in RECURRENT[:-1] for each in directions), "it wraps a layer that is not recurrent")
    return directions


def cells_of(direction: Part) -> list[Part]:
    cell = direction.wrapped.get("cell", direction)
    found = cell.members or [cell]
    require(all(each.kind in GATES for each in found), "its cell is not an LSTM, a GRU or a simple one")
    return found


def widths_of(cell: Part) -> list[int]:
    units = len(cell.weights["recurrent"])
    require(units == cell.option("units"), "its weights do not fit its number of units")
    return [units] * (2 if "LSTM" in cell.kind else 1)


def state_widths(part: Part) -> list[int]:
    return [width for each in directions_of(part) for cell in cells_of(each) for width in widths_of(cell)]


def shared_option(part: Part, name: str) -> bool:
    """Returns an option on which both directions must agree."""
    values = {bool(each.option(name, False)) for each in directions_of(part)}
    require(len(values) == 1, f"its two directions differ in {name}")
    return values.pop()


def from_cudnn(kernel: NDArray[Any], gates: int) -> NDArray[Any]:
    """cuDNN reads the memory of each gate's matrix as that of its transpose."""
    return np.hstack([each.reshape(each.shape[::-1]).T for each in np.hsplit(kernel, gates)])


def step_of(cell: Part) -> cells.Step:
    order = GATES[cell.kind]
    kernels = [cell.weights["kernel"], cell.weights["recurrent"]]
    if is_cudnn := cell.kind.startswith("CuDNN"):
        kernels = [from_cudnn(kernel, len(order)) for kernel in kernels]
    has_two_biases = is_cudnn or (order == "zrh" and cell.option("reset_after", False))
    biases = np.zeros((2, kernels[0].shape[1]))
    if cell.option("use_bias", True):
        biases[: 1 + has_two_biases] = cell.weights["bias"].reshape(1 + has_two_biases, biases.shape[1])
    gates = cells.gates_of(Weights(kernels[0].T, biases[0]), Weights(kernels[1].T, biases[1]), order)
    if order == "h":
        return cells.simple_step(gates["h"], curve_of(cell))
    curves = (cells.logistic, cells.tanh) if is_cudnn else (curve_of(cell, "recurrent_activation"), curve_of(cell))
    return cells.gru_step(gates, has_two_biases, *curves) if order == "zrh" else cells.lstm_step(gates, *curves)


def one_way(direction: Part, x: Layer, starts: list[Layer]) -> tuple[Layer, list[Layer]]:
    """Returns the output at each step, in the order of the steps, and the last states. It uses up its `starts`."""
    if direction.option("go_backwards"):
        x = cells.in_reverse(x)
    states = []
    for cell in cells_of(direction):
        sequences = cells.scanned(step_of(cell), x, [starts.pop(0) for _ in widths_of(cell)])
        x = sequences[0]
        states += [cells.at_step(each, -1) for each in sequences]
    return x, states


def both_ways(part: Part, forward: Layer, backward: Layer) -> list[Layer]:
    match mode := part.option("merge_mode"):
        case "concat":
            return [layout.joined([forward, backward], -1)]
        case "sum":
            return [cells.plus(forward, backward)]
        case "ave":
            return [scaled(cells.plus(forward, backward), 0.5)]
        case "mul":
            return [cells.times(forward, backward)]
    require(mode is None, unsupported("merge_mode", mode))
    return [forward, backward]


def run(part: Part, x: Layer, given: Sequence[Layer]) -> Run:
    """Runs a layer from the given states, or else from zeros."""
    widths = state_widths(part)
    starts = list(given) or [cells.zeros(x, width) for width in widths]
    require([start.shape[1:] for start in starts] == [(width,) for width in widths], "its initial_state does not fit")
    is_stack = any(len(cells_of(each)) > 1 for each in directions_of(part))
    shows_states = given or shared_option(part, "return_state")
    require(not (is_stack and shows_states) or part.version >= (2, 3), "old Keras orders a stack's states in two ways")
    ways = [one_way(direction, x, starts) for direction in directions_of(part)]
    outputs = [sequence for sequence, _ in ways]
    if shared_option(part, "return_sequences"):
        outputs[1:] = map(cells.in_reverse, outputs[1:])
    else:
        outputs = [cells.at_step(sequence, -1) for sequence in outputs]
    return Run(both_ways(part, *outputs) if outputs[1:] else outputs, [each for _, states in ways for each in states])
