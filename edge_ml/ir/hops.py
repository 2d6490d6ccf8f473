"""Rebuilds a graph for a window that follows another by a hop, so that it computes only its newest columns.

The older columns that it still reads are states. They are columns of the window before, and depend on nothing else.
"""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import build
from edge_ml.ir.function import Function, Graph
from edge_ml.ir.graph import rewritten
from edge_ml.ir.node import Node, narrowest
from edge_ml.ir.state import Update, state
from edge_ml.ir.timelines import SlidingPart, varying_inputs


class Hops(NamedTuple):
    """Both functions take a whole window, give the graph's outputs, and leave the same states."""

    start: Function
    """This takes any window, and reads no state."""
    follow: Function
    """This takes a window that lies a hop after the one that left the states."""


def old_columns(part: SlidingPart) -> dict[Node, range]:
    """Returns each node's columns that are read, and that the window before had too. All later ones are new."""
    first_read = dict(part.ends)
    found = {}
    for node in reversed(part.nodes[1:]):
        own, first = part.timelines[node], first_read[node]
        found[node] = range(first, max(first, own.columns - part.hop // own.period))
        reads_from = own.slide.first + found[node].stop * own.slide.stride
        for x in varying_inputs(node):
            first_read[x] = min(reads_from, first_read.get(x, reads_from))
    return found


def state_like(node: Node, rows: int, name: str) -> Node:
    bits = 8 * np.dtype(narrowest(*node.bounds, among=("int8", "int16", "int32"))).itemsize
    lo, hi = node.bounds.lo.min(axis=0), node.bounds.hi.max(axis=0)
    return state(name, (rows, node.shape[1]), lo, hi, start=lo, bits=bits)


def hops_of(graph: Graph, part: SlidingPart) -> Hops:
    """Raises a GraphError if the graph's proofs rest on bounds that differ from column to column."""
    old = old_columns(part) | {graph.input: range(0)}
    series = {graph.input: graph.input}  # each holds a node's columns from the first that is read

    def columns(node: Node, wanted: range) -> Node:
        return part.columns_of(node, series[node], np.subtract(wanted, old[node].start).clip(0))

    at_start: dict[Node, Update] = {}
    at_hop: dict[Node, Update] = {}
    for node in part.nodes[1:]:
        own = part.timelines[node]
        reads_from = own.slide.first + old[node].stop * own.slide.stride
        inputs = {x: (series[x], reads_from - old[x].start) for x in varying_inputs(node)}
        series[node] = part.applied(node, inputs, own.columns - old[node].stop)
        if count := len(old[node]):
            kept = state_like(node, count * part.depth(node), f"columns{len(at_hop) + 1}")
            series[node] = build.concat([kept, series[node]], axis=0)
            newest = range(own.columns - count, own.columns)
            at_start[kept] = Update(part.columns_of(node, node, newest))
            at_hop[kept] = Update(columns(node, newest))
    ends = {node: columns(node, range(part.timelines[node].columns)) for node in part.ends}
    outputs = rewritten(graph.outputs, lambda node, copy: ends.get(node, copy))
    states = tuple(at_hop)
    return Hops(
        Function(graph.inputs, graph.outputs, states, at_start), Function(graph.inputs, outputs, states, at_hop)
    )
