"""A recurrent layer is a scan, whose every row holds one step of the whole batch."""

from collections.abc import Callable, Mapping

from edge_ml.ir import Function, Node, Update, build
from edge_ml.ir.ops.layout import Input, Transpose
from edge_ml.ir.scan import Scan
from edge_ml.networks.exact.layout import matrix
from edge_ml.networks.layers import Sizes

Step = Callable[[Node], tuple[Node, Mapping[Node, Update]]]
"""A step takes bytes as batch × features. It gives its result as batch × width, and the updates of its states."""


def swapped(x: Node, *sizes: int) -> Node:
    """Swaps the first two of a tensor's three axes."""
    return x if 1 in sizes[:2] else Transpose(build.ints(sizes), build.ints([1, 0, 2]))(x)


def scanned(step: Step, x: Node, shape: Sizes) -> Node:
    """Runs a step down x, whose shape is batch × steps × features. Each result has a row, as batch × steps."""
    batch, steps, features = shape
    row = Node(Input(1, batch * features, 8), name="row")
    result, updates = step(build.reshape(row, batch, features))
    body = Function({"row": row}, {"result": build.reshape(result, 1, result.size)}, tuple(updates), updates)
    rows = Scan(body)(build.reshape(swapped(x, *shape), steps, row.size))
    width = result.shape[1]
    return matrix(swapped(rows, steps, batch, width), (batch, steps, width))
