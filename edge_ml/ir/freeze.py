"""Turns states into constants, and folds the constants that follow from them."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from edge_ml.ir import build
from edge_ml.ir.graph import rewritten
from edge_ml.ir.node import Node
from edge_ml.ir.ops.layout import Constant


def frozen(outputs: Mapping[str, Node], values: Mapping[Node, NDArray[Any]]) -> dict[str, Node]:
    """Returns the outputs rebuilt with each state in `values` replaced by a constant."""

    def rule(old: Node, node: Node) -> Node:
        if old in values:
            return build.constant(values[old])
        if node is not old and all(isinstance(x.op, Constant) for x in node.inputs):
            return build.constant(node.op.run(*(x.op.run() for x in node.inputs))[0])
        return node

    return rewritten(outputs, rule)
