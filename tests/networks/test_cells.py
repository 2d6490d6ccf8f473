"""A calibrated cell, state or curve gives what our float evaluation gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ml import InputError
from edge_ml.ir import Graph
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.scan import Scan
from edge_ml.networks.encoder import lower
from edge_ml.networks.evaluation import CURVES, evaluate, in_turns
from edge_ml.networks.layers import Layer, Weights, constant, variable
from edge_ml.networks.network import Network
from edge_ml.networks.normalise import arithmetic, layout, recurrent, sliding
from edge_ml.quantize.value import Value

STEP = 2**-10


def counts_of(reals, bits=16, activation_bits=16):
    node = Input(*reals.shape[1:], 16)()
    width = reals.shape[2]
    return Value(
        node,
        np.full(width, STEP),
        np.zeros(width),
        {node: np.rint(reals / STEP).astype(np.int64)},
        bits,
        activation_bits,
    )


def error_of(output, x, reals, bits=16, activation_bits=16):
    """Returns the largest error on new examples, as a share of the largest output."""
    half = len(reals) // 2
    value = counts_of(reals[:half], bits, activation_bits)
    y = lower(Network("net", x, output), value).value
    new = np.rint(reals[half:] / STEP)
    batch = np.broadcast_to(new[:, None] * STEP, (len(new), *x.shape))
    expected = evaluate([output], {x: batch})[0][:, 0].reshape(len(new), -1)
    return np.abs(y.reals({value.node: new.astype(np.int64)}) - expected).max() / np.abs(expected).max(), y


def step_of(kind, features, units, rng):
    order = {"lstm": "ifco", "simple": "h"}.get(kind, "zrh")
    rows = units * len(order)
    weights = (Weights(rng.normal(size=(rows, n)) / 2 / n**0.5, rng.normal(size=rows) / 4) for n in (features, units))
    gates = recurrent.gates_of(*weights, order)
    if kind == "lstm":
        return recurrent.lstm_step(gates), 2
    return recurrent.simple_step(gates["h"]) if kind == "simple" else recurrent.gru_step(gates, kind == "gru"), 1


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    kinds=st.lists(st.sampled_from(["lstm", "gru", "early_gru", "simple"]), min_size=1, max_size=2),
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 4), st.integers(1, 5)),
    start=st.sampled_from(["zero", "constant", "computed"]),
    is_reversed=st.booleans(),
    is_last=st.booleans(),
)
def test_cells_follow_their_float_form(kinds, sizes, start, is_reversed, is_last):
    batch, steps, features, units = sizes
    rng = np.random.default_rng(sizes)
    y = x = Layer("input", (), (batch, steps, features))
    first = {
        "zero": recurrent.zeros(x, units),
        "constant": constant(np.tile(rng.normal(size=units), (batch, 1))),
        "computed": arithmetic.dense(
            recurrent.at_step(x, -1), Weights(rng.normal(size=(units, features)), np.ones(units))
        ),
    }[start]
    for kind in kinds:
        step, count = step_of(kind, y.shape[2], units, rng)
        y = recurrent.scanned(step, recurrent.in_reverse(y) if is_reversed else y, [first] * count)[0]
    y, reals = recurrent.at_step(y, -1) if is_last else y, rng.normal(size=(200, steps, features))
    assert error_of(y, x, reals)[0] < 0.01
    assert error_of(y, x, reals, bits=32, activation_bits=24)[0] < 0.0005


def test_both_states_of_a_cell_come_from_one_scan():
    rng = np.random.default_rng(0)
    x = Layer("input", (), (1, 6, 2))
    states = recurrent.scanned(step_of("lstm", 2, 3, rng)[0], x, [recurrent.zeros(x, 3)] * 2)
    error, y = error_of(
        layout.joined([recurrent.at_step(each, -1) for each in states], 1), x, rng.normal(size=(200, 6, 2))
    )
    window = next(node for node in y.known if type(node.op) is Input)
    assert error < 0.005 and sum(isinstance(node.op, Scan) for node in Graph(window, {"y": y.node}).nodes) == 1


def test_a_state_between_calls_follows_its_float_form():
    rng = np.random.default_rng(0)
    x = Layer("input", (), (1, 1, 3))
    held = [variable((1, 4), 0.25), variable((1, 4))]
    new = step_of("lstm", 3, 4, rng)[0](recurrent.at_step(x, 0), *held)
    network = Network("net", x, new[0], updates=dict(zip(held, new, strict=True)))
    value = counts_of(rng.normal(size=(300, 1, 3)))
    y, updates = lower(network, value)
    graph = Graph(value.node, {"y": y.node}, updates)
    counts, streams = np.rint(rng.normal(size=(90, 1, 3)) / STEP).astype(np.int64), np.arange(90) // 40
    actual = graph.run(counts, states=graph.layout.start(3), owners=streams)["y"] * y.step + y.zero
    expected = in_turns(network.output, x, network.updates, counts[:, None] * STEP, streams)[:, 0]
    assert np.abs(actual - expected).max() < 0.002 < np.abs(expected).max() / 100


@pytest.mark.parametrize("kind", CURVES)
def test_a_curve_follows_its_formula(kind):
    x = Layer("input", (), (1, 5, 2))
    reals = np.random.default_rng(0).uniform(0.05 if "sqrt" in kind else -8, 8, (400, 5, 2))
    assert error_of(arithmetic.activated(kind, x), x, reals)[0] < 0.002


@pytest.mark.parametrize("steps", [1, 7])
def test_layer_normalisation_serves_examples_of_tenfold_loudness(steps):
    rng = np.random.default_rng(0)
    x = Layer("input", (), (1, steps, 8))
    reals = rng.normal(size=(400, steps, 8)) * 10 ** rng.uniform(-0.3, 0.7, (400, steps, 1))
    assert error_of(arithmetic.standardized(x, [2], 1e-5), x, reals, bits=32)[0] < 0.01


def test_a_divisor_that_can_be_negative_is_refused():
    x = Layer("input", (), (1, 1, 2), place="its input")
    quotient = Layer("div", (constant(1.0), x), x.shape, place="the quotient")
    with pytest.raises(InputError, match=r"the quotient cannot be imported: it divides by"):
        error_of(quotient, x, np.random.default_rng(0).normal(size=(50, 1, 2)))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    kind=st.sampled_from(["conv", "same", "max_pool", "average_pool"]),
    sides=st.lists(st.tuples(st.integers(5, 8), st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=2),
)
def test_a_window_slides_over_each_of_several_images_of_an_example(kind, sides):
    rng = np.random.default_rng(0)
    lengths, sizes, strides = zip(*sides, strict=True)
    x = Layer("input", (), (1, 3 * int(np.prod(lengths)), 2))
    images, window = layout.reshaped(x, (3, *lengths, 2)), sliding.sides_over(lengths, sizes, strides, [1] * len(sides))
    if "pool" in kind:
        y = sliding.pool(kind, images, window)
    else:
        window = list(map(sliding.with_same_padding, window)) if kind == "same" else window
        y = sliding.conv(images, window, Weights(rng.normal(size=(3, *sizes, 2)), rng.normal(size=3)))
    assert error_of(layout.reshaped(y, (1, -1)), x, rng.normal(size=(60, *x.shape[1:])) + 1)[0] < 0.005


def test_a_wide_cell_resolves_quiet_examples_beside_very_loud_ones():
    rng = np.random.default_rng(0)
    x = Layer("input", (), (1, 12, 3))
    weights = (Weights(rng.normal(size=(5, n)) / 3, np.zeros(5)) for n in (3, 5))
    step = recurrent.simple_step(recurrent.Gate(*weights), lambda each: arithmetic.clipped(each, (0, np.inf)))
    (y,) = recurrent.scanned(step, x, [recurrent.zeros(x, 5)])
    reals = rng.normal(size=(40, 12, 3)) / 100
    reals[0] *= 500
    assert error_of(y, x, reals, bits=32, activation_bits=24)[0] < 0.005 < error_of(y, x, reals, bits=32)[0]
