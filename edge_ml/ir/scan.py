"""Defines the op that runs a function with state down the rows of a window, as a recurrent layer does."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.function import Function
from edge_ml.ir.node import MAX_ELEMENTS, Bounds, Ints, Node, Op, Shape, require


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

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        body = self.body
        require(self.row.shape == (1, columns) and self.result.shape[0] == 1, "a scan's body takes and gives one row")
        is_plain = body.status is None and not any(update.block for update in body.updates.values())
        require(body.states and is_plain, "a scan's body has states, and replaces them whole")
        require(not any(isinstance(node.op, Scan) for node in body.nodes), "a scan holds another")
        require(rows * sum(node.size for node in body.nodes) <= 4 * MAX_ELEMENTS, "a scan is too long for its body")
        return rows, self.result.shape[1]

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        lo, hi = self.row.bounds
        require((lo <= x.lo).all() and (x.hi <= hi).all(), "a row could overflow the input of a scan's body")
        return self.result.bounds

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        count, rows, columns = x.shape
        states = self.body.layout.start(count)
        (values,) = self.body.run(x.reshape(-1, columns), states=states, owners=np.arange(count).repeat(rows)).values()
        return values.reshape(count, rows, self.result.size)
