"""Fused LSTMs written by hand, and a plain statement of what TFLite Micro computes for an int8 one."""

import math
from types import SimpleNamespace

import numpy as np

from tests.support.tflite_files import Writer


def lstm_operator(net, inputs, shape, grid=(None, 0), dtype="float32", **options):
    """`inputs` holds the tensors under their places, of which 18 and 19 are the states."""
    for place in (18, 19):
        net.graph.tensors[inputs[place].index].isVariable = True
    options = {"fusedActivationFunction": "TANH", **options}
    listed, kind = [inputs.get(place) for place in range(24)], "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return net.add(kind, listed, *grid, "UnidirectionalSequenceLSTM", dtype=dtype, shape=shape, **options)


def random_int8_lstm(seed):
    """The numbers of a layer. Its gates stand in the order input, forget, cell, output."""
    rng = np.random.default_rng(seed)
    batch, steps, features, units = (int(rng.integers(1, most + 1)) for most in (2, 12, 9, 9))
    units += 35 * (seed % 5 == 1)  # more sums than C holds at once

    def scales(lo, hi, count=None):
        return np.float32(np.exp(rng.uniform(np.log(lo), np.log(hi), count))).tolist()

    return SimpleNamespace(
        shape=(batch, steps, features),
        time_major=bool(rng.integers(2)),
        given=(scales(0.002, 0.05), int(rng.integers(-128, 128))),
        hidden=(scales(0.003, 0.01), int(rng.integers(-30, 30))),
        of_row=rng.integers(-128, 128, (4, units, features)),
        of_state=rng.integers(-128, 128, (4, units, units)),
        row_scales=scales(0.001, 0.03, 4),
        state_scales=scales(0.001, 0.05, 4),
        bias=rng.integers(-5000, 5000, (4, units)),
        cell_bits=int(rng.integers(9, 16)),
        clip=float(rng.choice([0, 0.7, 10])),
    )


def int8_network(lstm):
    batch, steps, features = lstm.shape
    units = lstm.bias.shape[1]
    leading = (steps, batch) if lstm.time_major else (batch, steps)
    net = Writer((*leading, features), *lstm.given)
    inputs = {0: net.input}
    for gate in range(4):
        inputs[1 + gate] = net.constant(lstm.of_row[gate], lstm.row_scales[gate], dtype="int8")
        inputs[5 + gate] = net.constant(lstm.of_state[gate], lstm.state_scales[gate], dtype="int8")
        inputs[12 + gate] = net.constant(lstm.bias[gate], lstm.given[0] * lstm.row_scales[gate])
    inputs[18] = net.tensor((batch, units), *lstm.hidden)
    inputs[19] = net.tensor((batch, units), 2.0**-lstm.cell_bits, dtype="int16")
    options = {"cellClip": lstm.clip, "timeMajor": lstm.time_major}
    lstm_operator(net, inputs, (*leading, units), lstm.hidden, "int8", **options)
    return net


def sigmoid_table():
    def exact(k):
        return 65536 / (1 + np.exp(-k / 24))

    k = np.arange(255)
    return np.append(np.rint(1.5 * exact(k) - (exact(k - 0.5) + exact(k + 0.5)) / 4), 65535).astype(np.int64)


def on_table(x, bits):
    table = sigmoid_table()
    at, rest = np.divmod(abs(x), 2**bits)
    inside = at.clip(0, 254)
    return np.where(at < 255, table[inside] * (2**bits - rest) + table[inside + 1] * rest, 65535 * 2**bits)


def sigmoid(x):
    height = on_table(3 * x, 9)
    return np.where(x >= 0, height + 512, 2**25 - height + 511) >> 10


def tanh(x, bits):
    x = 3 * x * 2 ** (12 - bits) if bits <= 12 else (3 * x + 2 ** (bits - 13)) >> (bits - 12)
    height = on_table(x, 8) - 2**23
    return np.where(x >= 0, height + 128, 127 - height) >> 8


def scaled(x, factor):
    fraction, exponent = math.frexp(factor)
    high = (x * 2 ** max(exponent, 0) * math.floor(fraction * 2**31 + 0.5) + 2**30) >> 31
    divisor = 2 ** max(-exponent, 0)
    return np.sign(high) * ((abs(high) + divisor // 2) // divisor)


def short(x):
    return x.clip(-32768, 32767)


def stated_bytes(lstm, inputs):
    """A row for each input."""
    inputs = np.asarray(inputs, np.int64)
    step_axis = 1 if lstm.time_major else 2
    (scale, zero), (hidden_scale, hidden_zero) = lstm.given, lstm.hidden
    cell = np.zeros((len(inputs), lstm.shape[0], lstm.bias.shape[1]), np.int64)
    hidden, rows = cell + hidden_zero, []
    for row in np.moveaxis(inputs, step_axis, 0):
        sums = []
        for k in range(4):
            of_row = scaled((row - zero) @ lstm.of_row[k].T + lstm.bias[k], scale * lstm.row_scales[k] * 4096)
            of_state = scaled((hidden - hidden_zero) @ lstm.of_state[k].T, hidden_scale * lstm.state_scales[k] * 4096)
            sums.append(short(short(of_row) + short(of_state)))
        taken = short(scaled(sigmoid(sums[0]) * tanh(sums[2], 12), 2.0 ** (lstm.cell_bits - 30)))
        cell = short(short(scaled(sigmoid(sums[1]) * cell, 2.0**-15)) + taken)
        if lstm.clip:
            limit = min(int(float(np.float32(lstm.clip)) * 2**lstm.cell_bits), 32767)
            cell = cell.clip(-limit, limit)
        shown = scaled(sigmoid(sums[3]) * tanh(cell, lstm.cell_bits), 2.0**-30 / hidden_scale)
        rows.append(hidden := (shown + hidden_zero).clip(-128, 127))
    return np.stack(rows, step_axis).reshape(len(inputs), -1)


def random_float_network(seed, more=()):
    """The inputs whose places are in `more` get a vector too."""
    rng = np.random.default_rng(seed)
    steps, features, units = (int(rng.integers(2, most + 1)) for most in (12, 6, 9))
    is_coupled, time_major = rng.integers(2, size=2).astype(bool).tolist()
    leading = (steps, 1) if time_major else (1, steps)
    net = Writer((*leading, features), dtype="float32")
    shapes = dict.fromkeys(range(1, 5), (units, features)) | dict.fromkeys(range(5, 9), (units, units))
    shapes |= dict.fromkeys([*range(12, 16), *more], (units,))
    absent = (1, 5, 12) if is_coupled else ()
    inputs = {at: net.constant(rng.normal(0, 0.4, shapes[at]), dtype="float32") for at in shapes if at not in absent}
    inputs |= {0: net.input, 18: net.tensor((1, units), dtype="float32"), 19: net.tensor((1, units), dtype="float32")}
    options = {"cellClip": float(rng.choice([0, 0.5]))}
    options["fusedActivationFunction"] = str(rng.choice(["TANH", "RELU", "RELU6"]))
    lstm_operator(net, inputs, (*leading, units), timeMajor=time_major, **options)
    return net
