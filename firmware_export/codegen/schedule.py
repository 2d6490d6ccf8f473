"""Which nodes get a buffer, and where it lies.

Most nodes get none: an element is computed where it is used, inside its consumer's loop. A node is stored only if
its kernel fills a whole block, or if its elements would otherwise be computed more than once.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Frames, Input, Reshape, Take
from edge_ml.ir.ops.reductions import Reduction, Smallest
from edge_ml.ir.ops.spectral import FftBands
from firmware_export.codegen.fusion import Sweep, Trees

BLOCKS = (Concat, Smallest, Trees, Sweep, FftBands)
"""Ops whose kernels fill a buffer. Every other kernel gives one element."""
SINGLE_PASS = (Reduction, Smallest, Concat, Sweep, FftBands)
"""Ops that read each element of their input once."""
REPEATED, IN_MEMORY = "repeated", "in memory"


class Buffer(NamedTuple):
    dtype: str
    offset: int


@dataclass(frozen=True)
class Schedule:
    buffers: dict[Node, Buffer]
    """The stored nodes, in the order of their stages."""
    arenas: dict[str, int]
    """Elements for each type. Types share no memory, so C's aliasing rules hold."""


def is_view(node: Node) -> bool:
    """Whether a node only renumbers the rows or columns of its input."""
    flipped = isinstance(node.op, Reshape) and 1 in node.shape and node.shape[::-1] == node.inputs[0].shape
    return flipped or isinstance(node.op, Take)


def stored_nodes(outputs: Mapping[str, Node]) -> list[Node]:
    """Follows, from the outputs back, the loops in which each node is wanted."""
    wanted: defaultdict[Node, set[object]] = defaultdict(set)
    for name, node in outputs.items():
        wanted[node].add(("output", name))
    stored = []
    for node in reversed(ordered(outputs.values())):
        op, loops = node.op, wanted[node]
        once = len(loops) == 1 and not loops & {REPEATED, IN_MEMORY}
        if isinstance(op, Frames) and IN_MEMORY in loops:
            stored.append(node)
        if isinstance(op, Frames) or (isinstance(op, Reshape) and (IN_MEMORY in loops or not is_view(node))):
            wanted[node.inputs[0]].add(IN_MEMORY)
            continue
        if isinstance(op, Input | Constant):
            continue
        if isinstance(op, BLOCKS) or (IN_MEMORY in loops if is_view(node) else not once):
            stored.append(node)
            loops, once = {node}, True
        for place, x in enumerate(node.inputs):
            if isinstance(op, Elementwise) and x.shape == node.shape:
                wanted[x] |= loops
            elif is_view(node):
                distinct = not isinstance(op, Take) or len(set(op.indices)) == len(op.indices)
                wanted[x].add((node, place) if once and distinct else REPEATED)
            elif isinstance(op, SINGLE_PASS) or (isinstance(op, Dense) and node.shape[1] == 1):
                wanted[x].add((node, place))
            else:
                wanted[x].add(REPEATED)
    return stored[::-1]


def schedule(outputs: Mapping[str, Node]) -> Schedule:
    """Gives each buffer the lowest place that is free from its stage until its last reader's."""
    stored = stored_nodes(outputs)
    last_read: dict[Node, int] = {}
    for time, roots in enumerate([*(node.inputs for node in stored), tuple(outputs.values())]):
        inlined = ordered(roots, known=set(stored))
        last_read |= dict.fromkeys([*roots, *(x for node in inlined for x in node.inputs)], time)
    buffers: dict[Node, Buffer] = {}
    arenas: dict[str, int] = {}
    for time, node in enumerate(stored):
        dtype, offset = narrowest(*node.bounds, among=("int16", "int32")), 0
        live = [(at.offset, x.size) for x, at in buffers.items() if at.dtype == dtype and last_read[x] >= time]
        for start, size in sorted(live):
            if offset + node.size > start:
                offset = max(offset, start + size)
        buffers[node] = Buffer(dtype, offset)
        arenas[dtype] = max(arenas.get(dtype, 0), offset + node.size)
    return Schedule(buffers, arenas)
