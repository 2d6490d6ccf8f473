"""This pass gives a graph's states the form in which C keeps them from one window to the next.

Each state takes its narrowest type. One that only ever drops its oldest rows for new ones becomes a delay line, which
has room for the new rows too. It is moved in its own memory and read there, so it needs no second buffer.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Graph, Node, evaluate
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.layout import Concat, Input, Reshape, Take
from edge_ml.ir.state import state
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.columns import bits_for
from firmware_export.codegen.rings import Delayed


class Kept(NamedTuple):
    """This is a graph as C steps it."""

    states: dict[Node, Node]
    """For each of the graph's states, it holds the one that C keeps, whose last elements are the same."""
    nodes: dict[str, Node]
    """These are the outputs, and then the next values of states. Computing them all also moves the delay lines."""
    targets: dict[str, Node]
    """For the name of each next value, it holds the state that gets it."""


def joined_line(graph: Graph, old: Node, readers: Counter[Node]) -> Node | None:
    """Returns the node that appends new elements to a state, if its end is the next state and only it reads the old."""
    value = both = graph.updates[old].value
    while isinstance(both.op, Reshape | Take):
        (both,) = both.inputs
    if not isinstance(both.op, Concat) or len(both.inputs) != 2 or (both.op.axis and both.shape[0] > 1):
        return None
    first = both.inputs[0]
    while isinstance(first.op, Reshape) and readers[first] == 1:
        (first,) = first.inputs
    if first is not old or readers[old] > 1:
        return None
    places = np.arange(both.size)
    (taken,) = evaluate([value], {both: places.reshape(1, *both.shape)})
    return both if np.array_equal(taken.ravel(), places[-old.size :]) else None


def kept_form(old: Node, both: Node) -> Node:
    """Returns a state of as many elements as `both`, which ends with those of the old state."""
    shape = (both.size, 1) if isinstance(both.op, Concat) and both.op.axis else both.shape
    lo, hi = (end.ravel()[: both.size - old.size] for end in both.bounds)
    start = np.broadcast_to(old.op.attributes["start"], old.shape).ravel()
    heads, tails = (lo, hi, np.clip(start[0], lo, hi)), (*old.bounds, start)
    least, greatest, first = (np.append(head, tail).reshape(shape) for head, tail in zip(heads, tails, strict=True))
    return state(old.name, shape, least, greatest, first, max(bits_for(old), bits_for(both)))


def shaped(node: Node, shape: tuple[int, int]) -> Node:
    return node if node.shape == shape else Reshape(*shape)(node)


def held_apart(value: Node) -> Node:
    """Returns a next value as a view of a buffer, since no state may change before all those values are computed."""
    needs_copy = value.size == 1 or isinstance(beneath_reshapes(value).op, Input)
    return Reshape(*value.shape)(Concat(0)(value) if needs_copy else value)


def kept(graph: Graph) -> Kept:
    ends = [*graph.outputs.values(), *graph.changes]
    readers = Counter([*ends, *(x for node in graph.nodes for x in node.inputs)])
    joins = {old: joined_line(graph, old, readers) for old in graph.states}
    states = {old: kept_form(old, both or old) for old, both in joins.items()}
    lines = {both: states[old] for old, both in joins.items() if both}
    others = {old: states[old] for old, both in joins.items() if not both}

    def rule(old: Node, node: Node) -> Node:
        if line := lines.get(old):
            new = node.inputs[1]
            new = shaped(new, (new.size // line.shape[1], line.shape[1]))
            return shaped(shaped(node, line.shape).restated(Delayed(), (line, new), line.name), node.shape)
        return others.get(old, node)

    names = {f"next_state{at + 1}": old for at, old in enumerate(others)}
    nexts = {name: held_apart(graph.updates[old].value) for name, old in names.items()}
    return Kept(states, rewritten({**graph.outputs, **nexts}, rule), {name: states[old] for name, old in names.items()})
