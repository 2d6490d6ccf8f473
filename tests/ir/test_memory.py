import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.ir import Graph, GraphError, build
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.elementwise import Square
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest
from firmware_export.codegen.panes import streamed
from tests.support.memory import peak_bytes

ROWS, CHANNELS = 720, 64


def chain(window, length):
    x = window
    for _ in range(length):
        x = build.add(x, np.arange(CHANNELS))
    return x


def test_bounds_that_are_alike_in_every_row_take_no_memory_for_each_element():
    window = Input(ROWS, CHANNELS, 8)()
    assert peak_bytes(lambda: chain(window, 40)) < 2 * peak_bytes(lambda: chain(window, 2))
    assert_array_equal(chain(window, 2).bounds.hi, np.tile(127 + 2 * np.arange(CHANNELS), (ROWS, 1)))


def test_a_value_is_dropped_after_its_last_use():
    window = Input(8 * ROWS, CHANNELS, 8)()
    short, long = (Graph(window, {"y": chain(window, length)}) for length in (2, 20))
    counts = np.zeros((1, *window.shape), np.int8)
    assert peak_bytes(lambda: long.run(counts)) < 1.5 * peak_bytes(lambda: short.run(counts))


def test_a_stream_takes_no_more_memory_to_plan_where_time_has_many_cuts():
    window = Input(ROWS, CHANNELS, 8)()
    outputs = {"y": Greatest(0)(build.add(window, np.arange(ROWS)[:, None]))}
    one_cut, many_cuts = (peak_bytes(lambda hop=hop: streamed(window, outputs, hop)) for hop in (ROWS - 1, ROWS))
    assert many_cuts < 2 * one_cut


def test_a_node_on_wider_inputs_is_proved_again():
    narrow = Input(4, 2, 8)()
    outputs = {"y": Square()(narrow)}

    def on(window):
        return rewritten(outputs, lambda old, new: window if old is narrow else new)["y"]

    assert on(Input(4, 2, 16)()).bounds.hi.min() == 2**30
    with pytest.raises(GraphError):
        on(Input(4, 2, 32)())
