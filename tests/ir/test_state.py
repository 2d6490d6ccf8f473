"""Functions with state: their proofs, their scan over time, and their files."""

from itertools import accumulate

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.engines.native import NativeEngine
from edge_ml.ir import Function, Graph, GraphError, Node, Program, Update, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Sum
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import state
from edge_ml.model import file_format
from tests.support.families import assert_same_outputs
from tests.support.random_graphs import random_graph

ROW = Node(Input(1, 2, 16), name="row")
MEAN = state("mean", (1, 2), -(2**15), 2**15 - 1, start=[5, -5])


def running_mean():
    mean = build.clamp(build.add(MEAN, build.shift(build.sub(ROW, MEAN), 2)), -(2**15), 2**15 - 1)
    return Function({"row": ROW}, {"mean": mean}, [MEAN], {MEAN: Update(mean)})


def ring_of_rows():
    """It keeps the last three rows, refuses one whose first value is negative, and gives their sums before it."""
    ring, place = state("ring", (3, 2), -(2**15), 2**15 - 1), state("place", (1, 1), 0, 2)
    updates = {ring: Update(ROW, place), place: Update(build.lookup([1, 2, 0], place))}
    return Function({"row": ROW}, {"sums": Sum(0)(ring)}, [ring, place], updates, build.take(ROW, [0], axis=1))


def saved_and_loaded(**functions):
    content = file_format.pack(Program(functions).description())
    return Program.described(file_format.unpack(content, "")[1]).functions


def test_a_scan_starts_anew_for_each_window():
    window = Input(9, 2, 16)()
    counts = np.random.default_rng(0).integers(-999, 999, (4, 9, 2))
    means = [list(accumulate(rows, lambda mean, x: mean + (x - mean + 2) // 4, initial=[5, -5]))[1:] for rows in counts]
    assert_array_equal(Graph(window, {"y": Scan(running_mean())(window)}).run(counts)["y"], np.reshape(means, (4, -1)))


@pytest.mark.parametrize("engine", [lambda function: function.run, NativeEngine], ids=["numpy", "native"])
def test_each_owner_has_its_own_state_and_a_refusal_changes_none(engine):
    function, rng = saved_and_loaded(run=ring_of_rows())["run"], np.random.default_rng(0)
    rows, owners = rng.integers(-20, 99, (60, 2)), rng.integers(4, size=60)
    kept, expected = {owner: [[0, 0]] for owner in range(5)}, []
    for row, owner in zip(rows, owners, strict=True):
        expected.append(np.sum(kept[owner][-3:], axis=0))
        kept[owner] += [row] * int(row[0] >= 0)
    states, run = function.layout.start(5), engine(function)
    halves = [run(rows[half], states=states, owners=owners[half])["sums"] for half in (slice(25), slice(25, None))]
    assert_array_equal(np.concatenate(halves), expected)
    assert states[:, -1].tolist() == [(len(kept[owner]) - 1) % 3 for owner in range(5)]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (Update(build.add(MEAN, 1)), "could leave the bounds of mean"),
        (Update(build.take(ROW, [0], axis=1)), "does not fit the shape"),
        (Update(ROW, build.constant(1)), "could miss mean"),
        (Update(Input(1, 2, 8)()), "reads what it is not given"),
    ],
)
def test_an_update_that_is_not_proved_is_refused(update, message):
    with pytest.raises(GraphError, match=message):
        Function({"row": ROW}, {}, [MEAN], {MEAN: update})


@pytest.mark.parametrize(("fault", "message"), [({"start": 9}, "starts outside"), ({"bits": 8}, "do not fit its bits")])
def test_a_state_holds_to_its_bounds_from_the_start(fault, message):
    with pytest.raises(GraphError, match=message):
        state("level", (1, 1), -200, 5, **fault)


def test_a_scan_is_refused_if_a_row_could_overflow_or_it_would_take_too_long():
    with pytest.raises(GraphError, match="could overflow the input"):
        Scan(running_mean())(Input(4, 2, 32)())
    with pytest.raises(GraphError, match="too long"):
        Scan(running_mean())(Input(2**21, 2, 16)())


def test_functions_that_share_a_state_still_do_in_a_file():
    functions = saved_and_loaded(step=running_mean(), read=Function({}, {"mean": MEAN}, [MEAN]))
    assert functions["step"].states == functions["read"].states


def test_a_graph_with_a_scan_is_saved_whole():
    graphs = [graph for graph in map(random_graph, range(12)) if any(isinstance(x.op, Scan) for x in graph.nodes)]
    assert len(graphs) > 3
    for graph in graphs:
        counts = extreme_counts(graph.input)
        assert_same_outputs(saved_and_loaded(run=graph)["run"].run(counts), graph.run(counts))
