"""Defines the op that runs a function with state down the rows of a window, as a recurrent layer does."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.function import Function
from edge_ml.ir.graph import evaluate
from edge_ml.ir.node import MAX_ELEMENTS, Bounds, Ints, Node, Op, Shape, require

MAX_VALUES, MAX_OPS = 8 * MAX_ELEMENTS, 2**19
"""Over all its steps, a scan may compute this many values, in this many ops."""


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """Runs `body` on each row in turn, and gives its outputs as rows. Its states start anew for each window."""

    body: Function

    @property
    def row(self) -> Node:
        (node,) = self.body.inputs.values()
        return node

    @property
    def result(self) -> Node:
        (node,) = self.body.outputs.values()
        return node

    @property
    def nexts(self) -> list[Node]:
        """Returns the value that each state has after a step."""
        updates = self.body.updates
        return [updates[state].value if state in updates else state for state in self.body.states]

    def values(self, rows: int) -> int:
        """Returns how many values it computes on the way down so many rows."""
        return rows * sum(node.size for node in self.body.nodes)

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        body = self.body
        require(self.row.shape == (1, columns) and self.result.shape[0] == 1, "a scan's body takes and gives one row")
        is_plain = body.status is None and not any(update.block for update in body.updates.values())
        require(body.states and is_plain, "a scan's body has states, and replaces them whole")
        require(not any(isinstance(node.op, Scan) for node in body.nodes), "a scan holds another")
        most = min(MAX_VALUES // self.values(1), MAX_OPS // len(body.nodes))
        require(rows <= most, f"a scan is too long for its body: it has {rows:,} steps, and may have {most:,}")
        return rows, self.result.shape[1]

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        lo, hi = self.row.bounds
        require((lo <= x.lo).all() and (x.hi <= hi).all(), "a row could overflow the input of a scan's body")
        return self.result.bounds

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        count, rows, _ = x.shape
        layout, wanted = self.body.layout, [self.result, *self.nexts]
        states = layout.parts(layout.start(count))
        results = np.empty((count, rows, self.result.size), np.int64)
        for at in range(rows):
            results[:, at : at + 1], *nexts = evaluate(wanted, {self.row: x[:, at : at + 1], **states})
            states = dict(zip(states, nexts, strict=True))
        return results
