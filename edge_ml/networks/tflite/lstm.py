"""TFLite's fused recurrent operators, float or int8, are translated to layers."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.exact.lstm import SHORT, FusedLstm
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.normalise import layout, recurrent
from edge_ml.networks.normalise.arithmetic import clipped
from edge_ml.networks.normalise.recurrent import Curve, Gate
from edge_ml.networks.tflite.bilinear import resize_bytes
from edge_ml.networks.tflite.operands import Operands, grid_of, stored

GATES = "ifco"
OF_ROW, OF_STATE, BIASES = 1, 5, 12
"""An LSTM has four inputs from each of these on, one for each gate."""
PEEPHOLES, NORMALISATION = range(9, 12), range(20, 24)
PROJECTION, HIDDEN, CELL = 16, 18, 19
CURVES: dict[str, Curve] = {
    "NONE": lambda x: x,
    "TANH": recurrent.tanh,
    "RELU": partial(clipped, limits=(0.0, math.inf)),
    "RELU6": partial(clipped, limits=(0.0, 6.0)),
}
CELL_BITS = range(1, 25)


def has(given: Operands, *places: int) -> bool:
    return any(given.operator.input(at) is not None for at in places)


def weights_at(given: Operands, at: int, bias_at: int | None = None) -> Weights:
    tensor = given.tensor(at)
    values = stored(tensor) if given.is_int8 else given.values(at)
    require(values.ndim == 2, f'its weights "{tensor.name}" have the shape {values.shape}')
    bias = np.zeros(len(values), np.int64)
    if bias_at is not None and has(given, bias_at):
        require(not given.is_int8 or given.tensor(bias_at).dtype == "int32", "its bias is not int32")
        bias = given.values(bias_at)
    require(bias.shape == values.shape[:1], "its bias is not one number for each output")
    if not given.is_int8:
        return Weights(values, bias)
    require(tensor.dtype == "int8" and grid_of(tensor).zero == 0, "its weights are not int8 with a zero point of 0")
    return Weights(values, bias, tensor.scales.astype(np.float64))


def gates_of(given: Operands, features: int) -> dict[str, Gate]:
    """Reads the gates. Where there is no input gate, it is 1 less the forget gate, whose sum it thus negates."""
    gates = {
        letter: Gate(weights_at(given, OF_ROW + at, BIASES + at), weights_at(given, OF_STATE + at))
        for at, letter in enumerate(GATES)
        if letter != "i" or has(given, OF_ROW)
    }
    if "i" not in gates:
        gates["i"] = Gate(*(Weights(-part.values, -part.bias) for part in gates["f"]))
    units = len(gates["f"].of_row.values)
    shapes = {(gate.of_row.values.shape, gate.of_state.values.shape) for gate in gates.values()}
    require(shapes == {((units, features), (units, units))}, "its weights do not fit its number of units")
    return gates


def on_bytes(given: Operands, x: Layer) -> Layer:
    """Gives the int8 layer, with just the options that TFLite Micro has."""
    require(has(given, OF_ROW), "an int8 LSTM with coupled input and forget gates (CIFG) is not supported")
    require(given.option("fusedActivationFunction") == "TANH", "an int8 LSTM's activation must be tanh")
    (output,), cell = given.operator.outputs, given.tensor(CELL)
    for tensor in (given.tensor(0), given.tensor(HIDDEN), output):
        require(tensor.dtype == "int8", f"it computes in {tensor.dtype}. Convert the whole network to int8")
    scales = {2.0**-bits: bits for bits in CELL_BITS}
    scale = float(cell.scales[0]) if cell.scales.size else 0.0
    require(cell.dtype == "int16" and scale in scales, "its cell must be int16, with a power of two as its scale")
    limits = SHORT
    if (clip := given.option("cellClip", 0.0)) > 0:
        limit = int(min(clip / scale, SHORT[1]))
        limits = -limit, limit
    gates = gates_of(given, x.shape[2])
    shape = (*x.shape[:2], len(gates["f"].of_row.values))
    hidden = grid_of(given.tensor(HIDDEN))
    return FusedLstm("lstm", (x,), shape, gates, hidden, scales[scale], limits, grid=grid_of(output))


def on_floats(given: Operands, x: Layer) -> Layer:
    activation = given.option("fusedActivationFunction")
    require(activation in CURVES, f"the activation {activation} is not supported")
    gates = gates_of(given, x.shape[2])
    step = recurrent.lstm_step(gates, curve=CURVES[activation], cell_limit=max(0, given.option("cellClip", 0.0)))
    return recurrent.scanned(step, x, [recurrent.zeros(x, len(gates["f"].of_row.values))] * 2)[0]


def sequence_lstm(given: Operands) -> Layer:
    """Translates an LSTM whose states start from 0 for each window, as they did in training."""
    require(not has(given, *PEEPHOLES), "an LSTM with peepholes is not supported")
    require(not has(given, PROJECTION), "an LSTM with a projection is not supported")
    require(not has(given, *NORMALISATION), "an LSTM with layer normalisation inside it is not supported")
    require(not given.option("diagonalRecurrentTensors", False), "diagonal recurrent weights are not supported")
    is_computed = given.tensor(HIDDEN) in given.known or given.tensor(CELL) in given.known
    require(not is_computed, "its first states are computed, which a fused LSTM does not support")
    x = given.layer()
    require(len(x.shape) == 3, f"it takes batch × steps × features, and gets the shape {x.shape}")
    run = on_bytes if given.is_int8 else on_floats
    if given.option("timeMajor", False):
        return layout.transposed(run(given, layout.transposed(x, (1, 0, 2))), (1, 0, 2))
    return run(given, x)


FUSED: dict[str, Callable[[Operands], Layer | Sequence[Layer]]] = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": sequence_lstm,
    "RESIZE_BILINEAR": resize_bytes,
}
"""Each of these checks its own types, and gives its results their grids."""
