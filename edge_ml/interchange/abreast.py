"""Like ops that do not depend on each other, such as a cell's gates, become one op on their inputs side by side.

An export repeats a scan's body for each step, and these ops take most of its primitives.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.fixed_point import OddCurve, Requantize


def likeness(node: Node) -> Hashable:
    """Returns what the ops that may be joined have in common, or None for an op that is left alone."""
    op = node.op
    if isinstance(op, Requantize) and len(op.multipliers) == 1:
        return node.shape[0], op.roundings, op.zero, op.lo, op.hi
    return (node.shape[0], op.knots.tobytes(), op.step_bits, op.dropped_bits) if isinstance(op, OddCurve) else None


def joined(nodes: Sequence[Node]) -> list[Node]:
    """Returns like nodes as parts of one."""
    op, widths = nodes[0].op, [node.shape[1] for node in nodes]
    if isinstance(op, Requantize):
        multipliers, shifts = (
            np.hstack([np.broadcast_to(node.op.attributes[name], (1, node.shape[1])) for node in nodes])
            for name in ("multipliers", "shifts")
        )
        op = replace(op, multipliers=multipliers, shifts=shifts)
    whole = op(build.concat([node.inputs[0] for node in nodes], axis=1))
    return [build.take(whole, columns, axis=1) for columns in np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])]


def abreast(outputs: Sequence[Node]) -> list[Node]:
    """Rebuilds the outputs in rounds. Each round ends with the ops that may be joined, whose inputs are then ready."""
    rounds: dict[Node, int] = {}
    for node in ordered(outputs):
        rounds[node] = max((rounds[x] + (likeness(x) is not None) for x in node.inputs), default=0)
    groups = defaultdict(list)
    for node in sorted(rounds, key=lambda node: (rounds[node], likeness(node) is not None)):
        groups[rounds[node], likeness(node) or node].append(node)
    new: dict[Node, Node] = {}
    for group in groups.values():
        copies = [node.on(tuple(new[x] for x in node.inputs)) for node in group]
        new.update(zip(group, joined(copies) if len(group) > 1 else copies, strict=True))
    return [new[node] for node in outputs]
