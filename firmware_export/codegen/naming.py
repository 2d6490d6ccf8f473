"""This module names things in the C after the node that they compute or serve."""

from collections.abc import Iterable, Mapping

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered

RESULTS = {
    "add": "total",
    "sub": "difference",
    "mul": "product",
    "min": "lesser",
    "max": "greater",
    "shift": "shifted",
    "clamp": "clamped",
    "abs": "size",
    "square": "squared",
    "sqrt": "root",
    "log2": "logarithm",
    "bucketize": "bucket",
    "lookup": "looked_up",
    "argmax": "winner",
    "dense": "weighted_sum",
    "take": "selection",
    "concat": "parts",
    "reshape": "reshaped",
    "smallest": "nearest",
    "constant": "constants",
    "input": "window",
    "conv": "weighted_sum",
    "requantize": "requantized",
}
"""It holds the word for what an op gives, where that is not the op's own name."""
OPERANDS = {
    "add": ("offsets", "What is added"),
    "sub": ("offsets", "The offset in a subtraction"),
    "mul": ("multipliers", "The multiplier"),
    "shift": ("shifts", "The bits to shift by"),
    "min": ("ceilings", "The upper limit"),
    "max": ("floors", "The lower limit"),
}
"""For an op that reads a constant, it holds a word for the constant's table and the start of its comment."""


def result_of(node: Node) -> str:
    return RESULTS.get(node.op.kind, node.op.kind)


def identifier(name: str) -> str:
    """Returns a node's name as the start of a C name. What follows it keeps it from being a keyword."""
    return name if name[0].isalpha() else f"n{name}"


def purposes(outputs: Mapping[str, Node]) -> dict[Node, str]:
    """Returns for each node its own name, or else that of the nearest named node or output that it goes into."""
    found = {node: node.name or name for name, node in outputs.items()}
    for node in reversed(ordered(outputs.values())):
        for x in node.inputs:
            found[x] = x.name or found[node]
    return found


def steps_named(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(node.name for node in nodes if node.name and node.inputs))
