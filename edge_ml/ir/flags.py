"""Writes decisions in a graph, which has no branches. A flag is a node that is 0 or 1."""

from edge_ml.ir import build
from edge_ml.ir.build import Operand
from edge_ml.ir.node import Node
from edge_ml.ir.ops.elementwise import Abs


def above(x: Node, limit: Operand) -> Node:
    return build.clamp(build.sub(x, limit), 0, 1)


def negated(flag: Node) -> Node:
    return build.sub(build.constant(1), flag)


def equal(x: Node, y: Operand) -> Node:
    return negated(build.clamp(Abs()(build.sub(x, y)), 0, 1))


def choice(flag: Node, if_set: Operand, otherwise: Node) -> Node:
    return build.add(build.mul(flag, if_set), build.mul(negated(flag), otherwise))


def select(flag: Node, if_set: Operand, otherwise: Operand) -> Node:
    """Chooses as `choice` does, and clamps the result to its two values' bounds, so that it can update a state."""
    a, b = (x if isinstance(x, Node) else build.constant(x) for x in (if_set, otherwise))
    chosen = build.add(build.mul(flag, build.sub(a, otherwise)), otherwise)
    return build.clamp(chosen, min(a.bounds.lo.min(), b.bounds.lo.min()), max(a.bounds.hi.max(), b.bounds.hi.max()))
