"""A scan's C stores only the rows that are read, and reads its own where they lie."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.ir import Function, Graph, GraphError, Update, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import state
from firmware_export.codegen.source import batch_source
from tests.support.chips import run_sanitized

STEPS, WIDTH = 41, 4


def scan(x, gives_state=True):
    """Its two states read each other, so that neither may change before both are computed."""
    row, first, second = Input(1, WIDTH, 16)(), *(state(name, (1, WIDTH), -999, 999, 5) for name in "ab")
    mixed = Dense(np.arange(WIDTH**2).reshape(WIDTH, WIDTH) - 7, np.arange(WIDTH))(first)
    new = build.clamp(build.shift(build.add(build.add(mixed, row), second), 5), -999, 999)
    result = new if gives_state else build.sub(new, second)
    return Scan(Function({"row": row}, {"y": result}, [first, second], {first: Update(new), second: Update(first)}))(x)


def rows(x, *indices):
    return build.take(x, indices, axis=0)


def reverse(x):
    return rows(x, *range(STEPS)[::-1])


ONE_ROW = {
    "last": lambda x: rows(scan(x), STEPS - 1),
    "earlier": lambda x: rows(scan(x), 7),
    "no state": lambda x: rows(scan(x, gives_state=False), STEPS - 1),
    "scaled": lambda x: rows(build.mul(scan(x), np.arange(STEPS)[:, None] + 1), STEPS - 1),
    "both ways": lambda x: rows(build.concat([scan(x), reverse(scan(reverse(x)))], axis=1), STEPS - 1),
}
MORE_ROWS = {
    "two rows": lambda x: rows(scan(x), 3, STEPS - 1),
    "two readers": lambda x: build.sub(rows(y := scan(x), 3), rows(y, 9)),
    "stacked": lambda x: rows(scan(reverse(scan(build.shift(x, 1)))), STEPS - 1),
    "scattered": lambda x: scan(rows(x, 5, 1, 1, 8)),
}


def test_it_equals_the_reference(tmp_path):
    window = Input(STEPS, WIDTH, 16)()
    for group in (ONE_ROW, MORE_ROWS):
        graph = Graph(window, {f"y{at}": make(window) for at, make in enumerate(group.values())})
        counts = extreme_counts(window)
        found = run_sanitized(graph, counts, tmp_path)
        for name, expected in graph.run(counts).items():
            assert_array_equal(found[name], expected)


@pytest.mark.parametrize("name", ONE_ROW)
def test_no_buffer_grows_with_the_steps_if_one_row_is_read(name):
    window = Input(STEPS, WIDTH, 16)()
    source = batch_source(Graph(window, {"y": ONE_ROW[name](window)}), True)
    sizes = [int(size) for size in re.findall(r"^ +int\d+_t \w+\[(\d+)\];", source, re.MULTILINE)]
    assert max(sizes) < STEPS
    assert "current" not in source and "places" not in source


def test_a_scan_that_is_too_long_says_how_long_it_may_be():
    with pytest.raises(GraphError, match=r"it has 100,000 steps, and may have [\d,]+"):
        scan(Input(100_000, WIDTH, 16)())
