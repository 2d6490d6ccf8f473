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
REPEATED = "repeated"
"""Stands for the loops of a reader that wants some element more than once."""
IN_MEMORY = "in memory"
"""Stands for a reader that counts the elements in other rows, and so needs them in a buffer."""


class Slot(NamedTuple):
    """A stored node's place in the arena of its type."""

    dtype: str
    offset: int


@dataclass(frozen=True)
class Schedule:
    buffers: dict[Node, Slot]
    """The stored nodes, in the order of their stages."""
    arenas: dict[str, int]
    """Elements for each type. Types share no memory, so C's aliasing rules hold."""


def is_view(node: Node) -> bool:
    """Whether a node only renumbers the rows or columns of its input."""
    flipped = isinstance(node.op, Reshape) and 1 in node.shape and node.shape[::-1] == node.inputs[0].shape
    return flipped or isinstance(node.op, Take)


def is_flat_view(node: Node) -> bool:
    """Whether a node is its input's memory, counted in other rows."""
    return isinstance(node.op, Frames) or (isinstance(node.op, Reshape) and not is_view(node))


def loops_for_input(node: Node, place: int, loops: set[object], read_once: bool) -> set[object]:
    """The loops in which a node, itself wanted in `loops`, wants its input at that place."""
    op, own_loop = node.op, (node, place)
    if isinstance(op, Elementwise) and node.inputs[place].shape == node.shape:
        return loops
    if is_view(node):
        takes_none_twice = not isinstance(op, Take) or len(set(op.indices)) == len(op.indices)
        return {own_loop if read_once and takes_none_twice else REPEATED}
    has_one_output = isinstance(op, Dense) and node.shape[1] == 1
    return {own_loop if isinstance(op, SINGLE_PASS) or has_one_output else REPEATED}


def stored_nodes(outputs: Mapping[str, Node]) -> list[Node]:
    """Follows, from the outputs back, the loops in which each node is wanted. One loop needs no buffer."""
    wanted: defaultdict[Node, set[object]] = defaultdict(set)
    for name, node in outputs.items():
        wanted[node].add(("output", name))
    stored = []
    for node in reversed(ordered(outputs.values())):
        op, loops = node.op, wanted[node]
        if isinstance(op, Input | Constant):
            continue
        if is_flat_view(node) or (isinstance(op, Reshape) and IN_MEMORY in loops):
            if isinstance(op, Frames) and IN_MEMORY in loops:  # frames overlap, so they are not their input's memory
                stored.append(node)
            wanted[node.inputs[0]].add(IN_MEMORY)
            continue
        read_once = len(loops) == 1 and not loops & {REPEATED, IN_MEMORY}
        needs_buffer = IN_MEMORY in loops if is_view(node) else not read_once
        if needs_buffer or isinstance(op, BLOCKS):
            stored.append(node)
            loops = {node}
            read_once = True
        for place, x in enumerate(node.inputs):
            wanted[x] |= loops_for_input(node, place, loops, read_once)
    return stored[::-1]


def last_reads(stored: list[Node], outputs: Mapping[str, Node]) -> dict[Node, int]:
    """For each node, the number of the last stage that reads it. The outputs are read after all stages."""
    found: dict[Node, int] = {}
    known = set(stored)
    for stage, roots in enumerate([*(node.inputs for node in stored), tuple(outputs.values())]):
        inlined = ordered(roots, known)
        found |= dict.fromkeys([*roots, *(x for node in inlined for x in node.inputs)], stage)
    return found


def schedule(outputs: Mapping[str, Node]) -> Schedule:
    """Gives each buffer the lowest place that is free from its stage until its last reader's."""
    stored = stored_nodes(outputs)
    last_read = last_reads(stored, outputs)
    buffers: dict[Node, Slot] = {}
    arenas: dict[str, int] = {}
    for stage, node in enumerate(stored):
        dtype = narrowest(*node.bounds, among=("int16", "int32"))
        live = [(slot.offset, x.size) for x, slot in buffers.items() if slot.dtype == dtype and last_read[x] >= stage]
        offset = 0
        for start, size in sorted(live):
            if offset + node.size > start:
                offset = max(offset, start + size)
        buffers[node] = Slot(dtype, offset)
        arenas[dtype] = max(arenas.get(dtype, 0), offset + node.size)
    return Schedule(buffers, arenas)
