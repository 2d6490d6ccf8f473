"""Chains of like steps become recurrent layers, and no result changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from edge_ml.networks.evaluation import evaluate
from edge_ml.networks.layers import Dense, Layer, Recurrence, Weights, constant
from edge_ml.networks.network import Network
from edge_ml.networks.normalise import layout, recurrent
from edge_ml.networks.normalise.arithmetic import dense
from edge_ml.networks.normalise.recurrent import at_step, plus, tanh
from edge_ml.networks.rolling.network import rolled

STEPS, WIDTH = 9, 3


def weights(rng, outputs=WIDTH):
    return Weights(rng.normal(size=(outputs, WIDTH)) / 2, rng.normal(size=outputs) / 2)


def random_cell(rng):
    """Returns a step, its number of states and its number of dense layers."""
    order = rng.choice(["h", "zrh", "ifco"])
    gates = recurrent.gates_of(weights(rng, WIDTH * len(order)), weights(rng, WIDTH * len(order)), order)
    if order == "zrh":
        resets_after = rng.random() < 0.5
        return recurrent.gru_step(gates, resets_after), 1, 2 + resets_after
    return (recurrent.simple_step(gates["h"]), 1, 1) if order == "h" else (recurrent.lstm_step(gates), 2, 1)


def unrolled(steps, x, states):
    results = []
    for at, step in enumerate(steps):
        states = step(at_step(x, at), *states)
        results.append(states[0])
    return layout.stacked(results, 1)


def checked(given, output):
    """Rolls a network, and holds it to what it gave before."""
    network = rolled(Network("net", given, output))
    examples = {given: np.random.default_rng(0).normal(size=(20, *given.shape))}
    assert_allclose(evaluate([network.output], examples)[0], evaluate([output], examples)[0], atol=1e-12)
    return network


def lengths(network):
    return sorted({layer.cell: layer.shape[1] for layer in network.layers if isinstance(layer, Recurrence)}.values())


@pytest.mark.parametrize("seed", range(30))
def test_stacked_cells_of_any_kind_direction_and_start_keep_their_weights_once(seed):
    rng = np.random.default_rng(seed)
    batch = int(rng.integers(1, 3))
    x = given = Layer("input", (), (batch, STEPS, WIDTH))
    dense_layers = 0
    for _ in range(rng.integers(1, 4)):
        step, states, count = random_cell(rng)
        dense_layers += count
        starts = [constant(np.zeros((batch, WIDTH))), constant(rng.normal(size=(batch, WIDTH))), tanh(at_step(x, 4))]
        x = recurrent.in_reverse(x) if rng.random() < 0.5 else x
        x = unrolled([step] * STEPS, x, [starts[rng.integers(3)] for _ in range(states)])
    network = checked(given, x if rng.random() < 0.5 else at_step(x, -1))
    assert set(lengths(network)) == {STEPS} and len(network.layers) < 60
    cells = [network.cell_of(layer) for layer in network.layers if isinstance(layer, Recurrence)]
    assert (
        len({layer for each in (network, *cells) for layer in each.layers if isinstance(layer, Dense)}) == dense_layers
    )


def simple_step(of_row, of_state):
    return lambda row, hidden: [tanh(plus(dense(row, of_row), dense(hidden, of_state)))]


@pytest.mark.parametrize("odd", range(STEPS))
def test_a_step_with_one_other_weight_is_not_taken_for_the_rest(odd):
    rng = np.random.default_rng(0)
    of_row, of_state = weights(rng), weights(rng)
    steps = [simple_step(of_row, Weights(of_state.values.copy(), of_state.bias)) for _ in range(STEPS)]
    steps[odd] = simple_step(of_row, Weights(of_state.values + np.diag([0, 0, 1e-3]), of_state.bias))
    given = Layer("input", (), (1, STEPS, WIDTH))
    found = lengths(checked(given, unrolled(steps, given, [constant(np.ones((1, WIDTH)))])))
    assert found and sum(found) < STEPS


@pytest.mark.parametrize(("error", "steps"), [(0, STEPS), (1e-3, STEPS - 1)])
def test_a_simplified_first_step_joins_the_chain_only_if_it_gives_what_zeros_give(error, steps):
    rng = np.random.default_rng(0)
    of_row, of_state = weights(rng), weights(rng)

    def first(row, _hidden):
        return [tanh(dense(row, Weights(of_row.values, of_row.bias + of_state.bias + error)))]

    given = Layer("input", (), (1, STEPS, WIDTH))
    output = unrolled([first, *[simple_step(of_row, of_state)] * (STEPS - 1)], given, [None])
    assert lengths(checked(given, output)) == [steps]


def test_a_layer_that_is_repeated_for_each_step_keeps_its_weights_once():
    head = weights(np.random.default_rng(0), 2)
    given = Layer("input", (), (1, STEPS, WIDTH))
    output = layout.stacked([tanh(dense(at_step(given, at), head)) for at in reversed(range(STEPS))], 1)
    network = checked(given, output)
    assert lengths(network) == [STEPS] and not any(isinstance(layer, Dense) for layer in network.layers)


def test_steps_whose_rows_come_from_earlier_results_stay_right():
    rng = np.random.default_rng(0)
    step = simple_step(weights(rng), weights(rng))
    given = Layer("input", (), (1, WIDTH))
    results = [given, tanh(given), tanh(tanh(given))]
    for _ in range(STEPS):
        results += step(results[-3], results[-1])
    checked(given, results[-1])
