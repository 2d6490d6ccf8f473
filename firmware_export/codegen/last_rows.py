"""Where only one row of a scan is read, the scan stops at that row and stores no other."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import Bounds, Shape
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Take
from edge_ml.ir.scan import Scan


@dataclass(frozen=True, eq=False)
class LastRow(Scan, abstract=True):
    """This scan takes only so many steps, and gives the result of the last."""

    kind = "last_row"
    steps: int

    def shape(self, *inputs: Shape) -> Shape:
        return self.result.shape

    def run(self, *inputs: Ints) -> Ints:
        return super().run(inputs[0][:, : self.steps])[:, -1:]

    def bounds(self, *inputs: Bounds) -> Bounds:
        return self.result.bounds


def picks_rows(node: Node) -> bool:
    return isinstance(node.op, Take) and node.op.axis == 0


def works_row_by_row(node: Node) -> bool:
    """Tells whether each row of a node comes from that same row of its inputs, and in the same way."""
    op = node.op
    if isinstance(op, Take | Concat):
        return op.axis == 1
    return len(op.multipliers) == 1 if isinstance(op, Requantize) else isinstance(op, Elementwise | Dense)


def only_rows(outputs: Mapping[str, Node]) -> dict[Node, int]:
    """Finds the scans, and the nodes after them, of which just one row is read. Returns that row for each."""
    nodes = ordered(outputs.values())
    follows_scan: set[Node] = set()
    for node in nodes:
        keeps_rows = picks_rows(node) or works_row_by_row(node)
        if type(node.op) is Scan or (keeps_rows and follows_scan.intersection(node.inputs)):
            follows_scan.add(node)
    read: defaultdict[Node, set[int | None]] = defaultdict(set, {node: {None} for node in outputs.values()})
    found = {}
    for node in reversed(nodes):
        rows = {0} if node.shape[0] == 1 else read[node]
        row = next(iter(rows)) if len(rows) == 1 and node in follows_scan else None
        if row is not None:
            found[node] = row
        for x in node.inputs:
            if row is None or isinstance(node.op, Scan):
                read[x].add(None)
            else:
                read[x].add(int(node.op.attributes["indices"][row]) if picks_rows(node) else row)
    return found


def with_last_rows(outputs: Mapping[str, Node]) -> dict[str, Node]:
    """Returns the outputs, with each node that `only_rows` finds cut down to its row."""
    rows = only_rows(outputs)
    new: dict[Node, Node] = {}

    def row_of(x: Node, row: int) -> Node:
        if x in rows or x.shape[0] == 1:
            return new[x]
        return build.constant(x.op.values[row]) if isinstance(x.op, Constant) else build.take(new[x], [row], axis=0)

    for node in ordered(outputs.values()):
        if node not in rows:
            new[node] = node.on(tuple(new[x] for x in node.inputs))
        elif isinstance(node.op, Scan):
            new[node] = Node(LastRow(node.op.body, rows[node] + 1), (new[node.inputs[0]],), node.name)
        elif picks_rows(node):
            new[node] = row_of(node.inputs[0], int(node.op.attributes["indices"][rows[node]]))
        else:
            new[node] = Node(node.op, tuple(row_of(x, rows[node]) for x in node.inputs), node.name)
    return {name: new[node] for name, node in outputs.items()}
