"""A schedule says which nodes get a buffer, and where each buffer lies.

Most nodes get none: an element is computed where it is used, inside its consumer's loop. A node is stored only if its
writer fills a whole block, or if its elements would otherwise be computed more than once.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.fixed_point import Requantize, Softmax
from edge_ml.ir.ops.kernels import KernelShares
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Frames, Input, Reshape, Take, Transpose
from edge_ml.ir.ops.mel import LogMel
from edge_ml.ir.ops.reductions import Reduction, Smallest
from edge_ml.ir.ops.sliding import Sliding
from edge_ml.ir.ops.spectral import FftBands
from edge_ml.ir.scan import Scan
from firmware_export.codegen.byte_layers import ByteLayer, Scratch, beneath_reshapes, fits_bytes
from firmware_export.codegen.fusion import Sweep, Trees
from firmware_export.codegen.in_place import overlap
from firmware_export.codegen.placement import Lifetime, Overlap, arena_size, placed
from firmware_export.codegen.rings import Accumulate, Delayed, Rotated

BLOCKS = (Concat, Smallest, Trees, Sweep, FftBands, ByteLayer, Softmax, Transpose, KernelShares, LogMel, Scan, Delayed)
"""The writers of these ops fill a buffer. Every other writer gives one element."""
FROM_MEMORY = (Sliding, ByteLayer, Transpose)
"""These ops index their input in their own way, so it must lie in memory."""
SINGLE_PASS = (Reduction, Smallest, Concat, Sweep, FftBands, Scan, Delayed)
"""These ops read each element of their input once."""
REPEATED = "repeated"
"""This stands for the loops of a reader that wants some element more than once."""
IN_MEMORY = "in memory"
"""This stands for a reader that counts the elements in other rows, and so needs them in a buffer."""
ALIGNMENTS = {"int8": 4, "int16": 1, "int32": 1}
"""These alignments are in elements. Bytes are read a word at a time, which is faster at a word's address."""


class ArenaPlace(NamedTuple):
    """This is where a stored node lies, in the arena of its type."""

    dtype: str
    offset: int


@dataclass(frozen=True, eq=False)
class Schedule:
    buffers: dict[Node, ArenaPlace]
    """It holds the stored nodes, in the order of their stages. A delay line lies in its state, and in no arena."""
    scratch: dict[Node, list[ArenaPlace]]
    arenas: dict[str, int]
    """It holds the number of elements for each type. Types share no memory, so C's aliasing rules hold."""

    def moved(self, dtype: str, by: int) -> "Schedule":
        """Returns the schedule in which all of one type's arena lies `by` elements higher."""

        def higher(slot: ArenaPlace) -> ArenaPlace:
            return ArenaPlace(dtype, slot.offset + by) if slot.dtype == dtype else slot

        buffers = {node: higher(slot) for node, slot in self.buffers.items()}
        scratch = {node: list(map(higher, slots)) for node, slots in self.scratch.items()}
        return Schedule(buffers, scratch, self.arenas | {dtype: self.arenas[dtype] + by}) if by else self


def scratch_of(node: Node) -> list[Scratch]:
    if isinstance(node.op, Accumulate):
        rows, columns = node.inputs[0].shape
        size = node.op.waiting_levels(rows) * columns
        return [Scratch("waiting", "int32", size)] if size else []
    return node.op.scratch if isinstance(node.op, ByteLayer) else []


def is_view(node: Node) -> bool:
    """Tells whether a node only renumbers the rows or columns of its input."""
    flipped = isinstance(node.op, Reshape) and 1 in node.shape and node.shape[::-1] == node.inputs[0].shape
    return flipped or isinstance(node.op, Take | Rotated)


def is_flat_view(node: Node) -> bool:
    """Tells whether a node is its input's memory, read in rows of another width."""
    return isinstance(node.op, Frames) or (isinstance(node.op, Reshape) and not is_view(node))


def joins_numbers(node: Node) -> bool:
    """Tells whether a node puts single numbers together. Its stage has no loop, so what they share needs no buffer."""
    return isinstance(node.op, Concat) and all(x.size == 1 for x in node.inputs)


def loops_for_input(node: Node, place: int, loops: set[object], read_once: bool) -> set[object]:
    """Returns the loops in which a node reads its input at that place, if the node itself is read in `loops`."""
    op, own_loop = node.op, (node, 0 if joins_numbers(node) else place)
    if isinstance(op, FROM_MEMORY):
        return {IN_MEMORY}
    if isinstance(op, Elementwise) and node.inputs[place].shape == node.shape:
        return loops
    if is_view(node):
        takes_none_twice = not isinstance(op, Take) or len(set(op.indices)) == len(op.indices)
        return {own_loop if read_once and takes_none_twice else REPEATED}
    has_one_output = isinstance(op, Dense) and node.shape[1] == 1
    return {own_loop if isinstance(op, SINGLE_PASS) or has_one_output else REPEATED}


def stored_nodes(outputs: Mapping[str, Node], in_arena: bool) -> list[Node]:
    """Returns the nodes that need a buffer.

    It follows, from the outputs back, the loops in which each node is read. A node that only one loop reads needs none.
    """
    wanted: defaultdict[Node, set[object]] = defaultdict(set)
    for name, node in outputs.items():
        wanted[node].add(IN_MEMORY if in_arena else ("output", name))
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
    """Returns for each node the number of the last stage that reads it. The outputs are read after all stages."""
    found: dict[Node, int] = {}
    known = set(stored)
    for stage, roots in enumerate([*(node.inputs for node in stored), tuple(outputs.values())]):
        inlined = ordered(roots, known)
        found |= dict.fromkeys([*roots, *(x for node in inlined for x in node.inputs)], stage)
    return found


def storage_types(outputs: Mapping[str, Node], stored: list[Node]) -> dict[Node, str]:
    """Returns each stored node's type.

    Only an int8 network's values are bytes, since all other code is fastest on 16 bits.
    """
    in_network: set[Node] = set()
    for node in ordered(outputs.values()):
        has_bytes = isinstance(node.op, Requantize | ByteLayer) or (isinstance(node.op, Input) and node.op.bits == 8)
        if has_bytes or in_network.intersection(node.inputs):
            in_network.add(node)
        if isinstance(node.op, ByteLayer):
            in_network.add(beneath_reshapes(node.inputs[0]))
    return {
        node: "int8"
        if node in in_network and fits_bytes(*node.bounds)
        else narrowest(*node.bounds, among=("int16", "int32"))
        for node in stored
    }


def schedule(outputs: Mapping[str, Node], window: Node | None = None, outside: Collection[Node] = ()) -> Schedule:
    """Returns the schedule that computes these outputs.

    With a `window`, that input lies in the arena too, and the outputs stay there. The outputs that are `outside` fill
    memory of their own, and have no place in the arena.
    """
    stored = stored_nodes(outputs, in_arena=window is not None)
    stored = [node for node in stored if node not in outside]
    last_read = last_reads(stored, outputs)
    lives: defaultdict[str, dict[Hashable, Lifetime]] = defaultdict(dict)
    held = [window, *stored] if window else stored
    dtypes = storage_types(outputs, held)
    if window:
        dtypes[window] = f"int{window.op.attributes['bits']}"
        lives[dtypes[window]][window] = Lifetime(window.size, -1, last_read.get(window, -1))
    lines = [node for node in stored if isinstance(node.op, Delayed)]
    for stage, node in enumerate(stored):
        if node in lines:
            dtypes[node] = f"int{node.inputs[0].op.attributes['bits']}"
            continue
        lives[dtypes[node]][node] = Lifetime(node.size, stage, last_read[node])
        for each in scratch_of(node):
            lives[each.dtype][node, each] = Lifetime(each.size, stage, stage)

    overlaps: dict[tuple[Hashable, Hashable], Overlap] = {}
    for x in held:
        if 0 <= last_read.get(x, -1) < len(stored):
            reader = stored[last_read[x]]
            if (allowed := overlap(reader, x, dtypes)) is not None:
                overlaps[reader, x] = allowed

    slots: dict[Hashable, ArenaPlace] = {node: ArenaPlace(dtypes[node], 0) for node in lines}
    arenas = {}
    for dtype, of_type in lives.items():
        offsets = placed(of_type, overlaps, ALIGNMENTS[dtype])
        slots |= {key: ArenaPlace(dtype, offset) for key, offset in offsets.items()}
        arenas[dtype] = arena_size(offsets, of_type)
    scratch = {node: [slots[node, each] for each in scratch_of(node)] for node in stored}
    return Schedule({node: slots[node] for node in held}, scratch, arenas)
