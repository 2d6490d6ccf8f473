"""This pass makes a graph stream. It cuts time into panes, so that every window and every hop is whole panes.

Sums, extremes and Haar bands of what each sample gives by itself are kept for each pane, and a window's are then put
together from its panes'. All else needs the samples, so the channels that it reads are kept in a ring.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Function, GraphError, Ints, Node, Op, Update, build
from edge_ml.ir.graph import ordered, rewritten
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Input, Take
from edge_ml.ir.ops.mel import LogMel
from edge_ml.ir.ops.reductions import Greatest, Least
from edge_ml.ir.ops.spectral import Haar
from edge_ml.ir.state import state
from firmware_export.codegen.fusion import STATISTICS, sweep_for, sweeps_down
from firmware_export.codegen.rings import Accumulate, Rotated

MOST_AT_ONCE = 8
"""At most this many samples wait to be added to their pane. More would make that one call too long for an interrupt."""


def as_range(rows: Ints) -> range | None:
    step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
    found = range(int(rows[0]), int(rows[-1]) + 1, step) if step > 0 else range(0)
    return found if np.array_equal(rows, found) else None


def keeps_rows_apart(op: Op) -> bool:
    if isinstance(op, Requantize):
        return len(op.multipliers) == 1
    return isinstance(op, Elementwise | Dense) or (isinstance(op, Take | Concat) and op.axis == 1)


def samplewise(window: Node, nodes: list[Node]) -> dict[Node, range]:
    """Returns the nodes that apply one formula to each sample by itself, each with the rows of the window that it
    reads.
    """
    found = {window: range(window.shape[0])}
    for node in nodes:
        varying = [x for x in node.inputs if not (isinstance(x.op, Constant) and x.shape[0] == 1)]
        if not varying or any(x not in found for x in varying) or len({found[x] for x in varying}) > 1:
            continue
        rows = found[varying[0]]
        if isinstance(node.op, Take) and node.op.axis == 0:
            if taken := as_range(np.array(rows)[node.op.indices]):
                found[node] = taken
        elif keeps_rows_apart(node.op) and all(x.shape[0] == len(rows) for x in varying):
            found[node] = rows
    return found


def can_start_empty(reduction: Node) -> bool:
    """Tells whether a reduction's bounds also hold for a pane that is being filled, which a late answer reads."""
    lo, hi = reduction.inputs[0].bounds
    return isinstance(reduction.op, Least | Greatest) or bool(lo.max() <= 0 <= hi.min())


def doublings(number: int) -> int:
    """Returns how often 2 divides the number."""
    return (number & -number).bit_length() - 1


def framing(node: Node, window: Node) -> tuple[int, int] | None:
    """If the node cuts the window into frames, returns the chunk and history with which each step gives one."""
    op = node.op
    if not isinstance(op, LogMel) or node.inputs[0] is not window or op.stride == 1 or len(op.taper) % op.stride:
        return None
    return op.stride, len(op.taper) - op.stride


class Cut(NamedTuple):
    """A cut divides time into panes, and a pane into chunks. Both sizes are in samples."""

    pane: int
    chunk: int
    history: int = 0
    """A step also sees this many samples before its chunk, since frames of sound overlap."""

    def serves(self, op: Op, rows: range) -> bool:
        """Tells whether the reduction over those samples can be put together from whole panes."""
        if rows.start % self.pane or self.chunk % rows.step or len(rows) * rows.step % self.pane:
            return False
        if not isinstance(op, Haar):
            return True
        in_chunk, in_pane = self.chunk // rows.step, self.pane // rows.step
        return in_chunk.bit_count() == 1 and (op.levels <= doublings(in_pane) or in_pane.bit_count() == 1)


@dataclass(frozen=True)
class Streamed:
    """This is a graph as a stream computes it: a step that fills rings, and outputs that read them."""

    cut: Cut
    slots: int
    """Each ring holds this many panes."""
    chunk: Node
    """This is the input of each step."""
    position: Node
    """This is the number of the chunk in its pane."""
    pane_slot: Node
    chunk_slot: Node
    """These two tell where in the rings the pane and the chunk lie. NAME_feed counts them, and the position too."""
    updates: dict[Node, Update]
    """It holds what each step writes to each ring."""
    oldest: dict[Node, Node]
    """It holds the row of each ring at which the window starts."""
    outputs: dict[str, Node]
    """These are the graph's outputs, computed from the rings."""

    @cached_property
    def step(self) -> Function:
        counters = [self.position, self.pane_slot, self.chunk_slot]
        return Function({"chunk": self.chunk}, {}, [*self.updates, *counters], self.updates)

    @property
    def state_bytes(self) -> int:
        return bytes_held(self.updates, self.chunk)


def bytes_held(rings: Iterable[Node], chunk: Node) -> int:
    """Returns the RAM of a stream's rings, and of the chunk in which its samples wait."""
    held = [*rings, *[chunk] * (chunk.shape[0] > 1)]
    return sum(node.size * int(node.op.attributes["bits"]) // 8 for node in held)


def counter(name: str, last: int) -> Node:
    return state(name, (1, 1), 0, last, bits=32)


class Pass:
    """A pass makes the rings for one cut. Only if that cut is good enough does `streamed` rewrite the graph."""

    def __init__(self, window: Node, outputs: Mapping[str, Node], hop: int, cut: Cut, reduces: bool) -> None:
        self.window = window
        self.outputs = outputs
        self.cut = cut
        length = window.shape[0]
        self.slots = (length + min(hop, length)) // cut.pane
        """A ring holds a window, and what may come while that is answered."""
        self.nodes = ordered(outputs.values())
        self.rows = samplewise(window, self.nodes)
        self.reduced: defaultdict[Node, list[Node]] = defaultdict(list)
        """For each node, it lists those of its reductions that panes serve."""
        for node in self.nodes:
            source = node.inputs[0] if reduces and sweeps_down(node) else None
            if source and source in self.rows and cut.serves(node.op, self.rows[source]) and can_start_empty(node):
                self.reduced[source].append(node)
        self.chunk = Input(cut.history + cut.chunk, window.shape[1], window.op.attributes["bits"])()
        self.position = counter("chunk_number", cut.pane // cut.chunk - 1)
        self.pane_slot = counter("pane_slot", self.slots - 1)
        self.chunk_slot = counter("chunk_slot", self.slots * (cut.pane // cut.chunk) - 1)
        self.updates: dict[Node, Update] = {}
        self.oldest: dict[Node, Node] = {}
        self.on_chunk: dict[Node, Node] = {window: build.take(self.chunk, cut.history + np.arange(cut.chunk), axis=0)}
        self.made: dict[tuple[object, ...], Node] = {}
        self.from_rings: dict[Node, Callable[[], Node]] = {}
        """For each node that a ring serves, it builds what takes that node's place."""
        self.keep_panes()
        self.keep_frames()
        self.keep_samples()

    def for_a_chunk(self, node: Node) -> Node:
        """Returns the node's formula applied to one chunk. Nodes that differ only in their samples become one."""
        for each in ordered([node], known=self.on_chunk):
            inputs = tuple(self.on_chunk[x] for x in each.inputs)
            if isinstance(each.op, Take) and each.op.axis == 0:
                every = self.rows[each].step // self.rows[each.inputs[0]].step
                taken = build.take(inputs[0], np.arange(0, inputs[0].shape[0], max(1, every)), axis=0)
                self.on_chunk[each] = self.made.setdefault((inputs, every), taken)
            else:
                self.on_chunk[each] = Node(each.op, inputs, each.name) if inputs else each
        return self.on_chunk[node]

    def ring_of(self, step: Node, stem: str, slot: Node, bits: int) -> Node:
        """Keeps what the steps give, each in the block that `slot` names. Returns the part that lies in the window."""
        name = f"{stem}{len(self.updates) + 1}"
        blocks = int(slot.bounds.hi.item()) + 1
        lo, hi = (np.tile(end, (blocks, 1)) for end in step.bounds)
        ring = state(name, (blocks * step.shape[0], step.shape[1]), lo, hi, start=lo, bits=bits)
        rows_in_a_pane = ring.shape[0] // self.slots
        self.updates[ring] = Update(step, slot)
        self.oldest[ring] = counter(f"oldest_of_{name}", (self.slots - 1) * rows_in_a_pane)
        return Rotated(self.window.shape[0] // self.cut.pane * rows_in_a_pane)(ring, self.oldest[ring])

    def keep_panes(self) -> None:
        """Adds a ring for the reductions that panes serve."""
        by_chunk: defaultdict[Node, list[Node]] = defaultdict(list)
        for source, reductions in self.reduced.items():
            by_chunk[self.for_a_chunk(source)] += reductions
        for x, reductions in by_chunk.items():
            in_pane = x.shape[0] * self.cut.pane // self.cut.chunk
            whole = sweep_for([node.op for node in reductions])
            levels = min(whole.levels, doublings(in_pane))
            sweep = replace(whole, sums=whole.sums or levels < whole.levels, levels=levels)
            step = Accumulate(**sweep.attributes, rows_in_a_pane=in_pane)(x, self.position).named("pane")
            panes = self.ring_of(step, "panes", self.pane_slot, bits=32)
            for node in reductions:
                rows = self.rows[node.inputs[0]]
                own = rows.start // self.cut.pane + np.arange(len(rows) // in_pane)
                self.from_rings[node] = partial(put_together, node, step, panes, own * step.shape[0])

    def keep_frames(self) -> None:
        """Adds rings for frames of sound.

        Each step computes the frame that ends with its chunk, and all that follows from that frame alone.
        """
        for frames in (node for node in self.nodes if framing(node, self.window) == self.cut[1:]):
            self.on_chunk[frames] = Node(frames.op, (self.chunk,), frames.name)
            whole = range(frames.shape[0])
            framewise = {node for node, rows in samplewise(frames, self.nodes).items() if rows == whole}
            read = {*self.outputs.values(), *(x for node in self.nodes if node not in framewise for x in node.inputs)}
            for node in (node for node in self.nodes if node in framewise and node in read):
                bits = 8 * np.dtype(narrowest(*node.bounds, among=("int16", "int32"))).itemsize
                ring = self.ring_of(self.for_a_chunk(node), "frames", self.chunk_slot, bits)
                rows = self.cut.history // self.cut.chunk + np.arange(len(whole))
                self.from_rings[node] = partial(build.take, ring, rows, axis=0)

    def channels_read(self) -> Ints:
        """Returns the channels that are read by the nodes which no ring serves yet."""
        needed = ordered(self.outputs.values(), known=self.from_rings)
        wanted: defaultdict[Node, set[int]] = defaultdict(set)
        for node in self.outputs.values():
            wanted[node].update(range(node.shape[1]))
        for node in reversed(needed):
            for x in node.inputs:
                if isinstance(node.op, Take):
                    own = np.array(sorted(wanted[node]))
                    wanted[x].update((node.op.indices[own] if node.op.axis else own).tolist())
                else:
                    wanted[x].update(range(x.shape[1]))
        return np.array(sorted(wanted[self.window]), np.int64)

    def keep_samples(self) -> None:
        """Adds a ring for the channels that any other node reads."""
        if len(channels := self.channels_read()):
            step = Take(1, channels)(self.on_chunk[self.window]).named("kept_samples")
            kept = self.ring_of(step, "samples", self.chunk_slot, self.window.op.attributes["bits"])
            places = np.searchsorted(channels, np.arange(self.window.shape[1])).clip(max=len(channels) - 1)
            self.from_rings[self.window] = partial(build.take, kept, places, axis=1)

    def streamed(self) -> Streamed:
        replaced = {node: from_ring() for node, from_ring in self.from_rings.items()}
        outputs = rewritten(self.outputs, lambda old, new: replaced.get(old, new))
        counters = self.position, self.pane_slot, self.chunk_slot
        return Streamed(self.cut, self.slots, self.chunk, *counters, self.updates, self.oldest, outputs)


def put_together(reduction: Node, step: Node, panes: Node, starts: Ints) -> Node:
    """Builds a window's reduction from its panes.

    `panes` has the rows of `step` for each pane in turn, and those that the reduction covers begin at `starts`.
    """
    op, sweep = reduction.op, step.op
    assert isinstance(sweep, Accumulate)
    if not isinstance(op, Haar):
        row = sweep.rows[[kind.kind for kind in STATISTICS].index(op.kind)]
        return op(build.take(panes, starts + row, axis=0)).named(reduction.name)
    bands = []
    if own := min(op.levels, sweep.levels):
        rows = sweep.statistics + np.arange(own)
        bands.append(reduce(build.add, (build.take(panes, start + rows, axis=0) for start in starts)))
    if op.levels > own:  # a pane is one run of the coarsest band that it holds, and its sum comes first
        bands.append(Haar(op.levels - own)(build.take(panes, starts, axis=0)))
    return build.concat(bands, axis=0).named(reduction.name)


def every_way(window: Node, outputs: Mapping[str, Node], hop: int, framings: list[tuple[int, int]]) -> Iterator[Pass]:
    """Yields the pass of each cut that can be built, the longest panes first."""
    common = math.gcd(window.shape[0], hop)
    for pane in (pane for pane in range(common, 0, -1) if common % pane == 0):
        halving = min(MOST_AT_ONCE, 1 << doublings(pane))
        longest = max(chunk for chunk in range(1, MOST_AT_ONCE + 1) if pane % chunk == 0)
        framed = [Cut(pane, chunk, history) for chunk, history in framings if pane % chunk == 0]
        for cut in dict.fromkeys([*framed, Cut(pane, longest), Cut(pane, halving)]):
            with suppress(GraphError):  # its rings are too large
                yield Pass(window, outputs, hop, cut, reduces=True)
    yield Pass(window, outputs, hop, Cut(common, 1), reduces=False)


def streamed(window: Node, outputs: Mapping[str, Node], hop: int) -> Streamed:
    """Returns the stream whose cut needs the least memory and, among equals, has the longest panes.

    Frames of sound cost too much to compute again for each window, so a cut that keeps them goes before any other.
    """
    framings = [each for node in ordered(outputs.values()) if (each := framing(node, window))]
    best: tuple[tuple[bool, int], Streamed] | None = None
    for way in every_way(window, outputs, hop, framings):
        cost = way.cut[1:] not in framings, bytes_held(way.updates, way.chunk)
        if best is None or cost < best[0]:
            with suppress(GraphError):  # what is put together from its panes could overflow
                best = cost, way.streamed()
    assert best  # the last way keeps only samples, which changes no range
    return best[1]
