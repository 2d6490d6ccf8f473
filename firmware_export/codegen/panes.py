"""This pass makes a graph stream. It cuts time into panes, so that every window and every hop is whole panes.

Sums, extremes and Haar bands of what each sample gives by itself are kept for each pane, and a window's are then put
together from its panes'. Frames of sound and the layers of a network are computed column by column (`columns.py`), and
a ring keeps the last of them. The counts of `kernels` may be kept for each pane too (`kernel_panes.py`). All else needs
the samples, so the channels that it reads are kept in a ring.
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
from edge_ml.ir.ops.kernels import TAPS, KernelShares
from edge_ml.ir.ops.layout import Input, Take
from edge_ml.ir.ops.reductions import Greatest, Least
from edge_ml.ir.ops.spectral import Haar
from edge_ml.ir.state import state
from edge_ml.ir.timelines import SlidingPart, as_range, keeps_rows_apart, varying_inputs
from firmware_export.codegen.columns import Columns, bits_for
from firmware_export.codegen.fusion import STATISTICS, sweep_for, sweeps_down
from firmware_export.codegen.kernel_panes import PaneCounts, SharesFromPanes, first_shared_panes, is_worth_sharing
from firmware_export.codegen.rings import Accumulate, Delayed, Rotated

MOST_AT_ONCE = 8
"""At most this many samples wait to be added to their pane. More would make that one call too long for an interrupt."""
LEAST_SAVING = 0.5
"""Layers stream only if that saves this share of their work, since their columns can take more RAM than the samples."""


def samplewise(window: Node, nodes: list[Node]) -> dict[Node, range]:
    """Returns the nodes that apply one formula to each sample by itself, each with the rows of the window that it
    reads.
    """
    found = {window: range(window.shape[0])}
    for node in nodes:
        varying = varying_inputs(node)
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


class Cut(NamedTuple):
    """A cut divides time into panes, and a pane into chunks. Both sizes are in samples."""

    pane: int
    chunk: int
    history: int = 0
    """A step also sees this many samples before its chunk, since frames and convolutions overlap."""
    lead: int = 0
    """A window's first pane starts this many samples before it, so that the window ends with a chunk."""

    def serves(self, op: Op, rows: range) -> bool:
        """Tells whether the reduction over those samples can be put together from whole panes."""
        if self.lead or rows.start % self.pane or self.chunk % rows.step or len(rows) * rows.step % self.pane:
            return False
        if not isinstance(op, Haar):
            return True
        in_chunk, in_pane = self.chunk // rows.step, self.pane // rows.step
        return in_chunk.bit_count() == 1 and (op.levels <= doublings(in_pane) or in_pane.bit_count() == 1)


class Ring(NamedTuple):
    """A ring holds the panes of a window from `skipped` on, and those that may come while that is answered."""

    step: Node
    """Each step writes this to the block that `slot` names."""
    slot: Node
    oldest: Node
    """This is the row at which the ring is read."""
    panes: int
    """It is the stream's `slots`, or else a power of two that divides them."""
    skipped: int
    blocks_in_a_pane: int


@dataclass(frozen=True)
class Streamed:
    """This is a graph as a stream computes it: a step that fills rings, and outputs that read them."""

    cut: Cut
    slots: int
    """NAME_feed counts the panes up to this many, which the longest rings hold."""
    chunk: Node
    """This is the input of each step."""
    position: Node
    """This is the number of the chunk in its pane."""
    rings: dict[Node, Ring]
    lines: dict[Node, Update]
    """These delay lines hold the columns that later steps still read."""
    outputs: dict[str, Node]
    """These are the graph's outputs, computed from the rings."""

    @cached_property
    def updates(self) -> dict[Node, Update]:
        """Holds what each step writes to each ring."""
        return {held: Update(ring.step, ring.slot) for held, ring in self.rings.items()}

    @cached_property
    def step(self) -> Function:
        counters = [self.position, *(ring.slot for ring in self.rings.values())]
        return Function({"chunk": self.chunk}, {}, [*self.rings, *self.lines, *counters], self.updates | self.lines)

    @property
    def counts_kernels(self) -> bool:
        return any(isinstance(node.op, PaneCounts) for node in self.step.nodes)

    @property
    def state_bytes(self) -> int:
        return bytes_held([*self.rings, *self.lines], self.chunk)


def bytes_held(rings: Iterable[Node], chunk: Node) -> int:
    """Returns the RAM of a stream's rings and lines, and of the chunk in which its samples wait."""
    held = [*rings, *[chunk] * (chunk.shape[0] > 1)]
    return sum(node.size * int(node.op.attributes["bits"]) // 8 for node in held)


def counter(name: str, last: int) -> Node:
    return state(name, (1, 1), 0, last, bits=32)


class Pass:
    """A pass makes the rings for one cut. Only if that cut is good enough does `streamed` rewrite the graph."""

    def __init__(
        self,
        window: Node,
        outputs: Mapping[str, Node],
        spare: int,
        cut: Cut,
        columns: Columns | None,
        reduces: bool,
        counted: Mapping[Node, Ints] | None = None,
    ) -> None:
        """`counted` has the nodes of kernels whose counts are kept, each with its banks' first shared panes."""
        self.window = window
        self.outputs = outputs
        self.cut = cut
        self.panes = (cut.lead + window.shape[0]) // cut.pane
        self.slots = self.panes + min(spare // cut.pane, self.panes)
        """A ring holds a window, and the `spare` samples that may come while that is answered."""
        self.nodes = ordered(outputs.values())
        self.rows = samplewise(window, self.nodes)
        self.reduced: defaultdict[Node, list[Node]] = defaultdict(list)
        """For each node, it lists those of its reductions that panes serve."""
        for node in self.nodes:
            source = node.inputs[0] if reduces and sweeps_down(node) else None
            if source and source in self.rows and cut.serves(node.op, self.rows[source]) and can_start_empty(node):
                self.reduced[source].append(node)
        self.chunk = columns.chunk if columns else Input(cut.chunk, window.shape[1], window.op.attributes["bits"])()
        self.lines = columns.lines if columns else {}
        self.position = counter("chunk_number", cut.pane // cut.chunk - 1)
        self.rings: dict[Node, Ring] = {}
        self.on_chunk: dict[Node, Node] = {window: build.take(self.chunk, cut.history + np.arange(cut.chunk), axis=0)}
        self.made: dict[tuple[object, ...], Node] = {}
        self.from_rings: dict[Node, Callable[[], Node]] = {}
        """For each node that a ring serves, it builds what takes that node's place."""
        self.counts: dict[Node, tuple[SharesFromPanes, Node]] = {}
        """For each of `counted`, it holds the op that takes its place, and the ring of its counts."""
        if columns:
            self.keep_columns(columns)
        for node, first_panes in (counted or {}).items():
            self.keep_counts(node, first_panes)
        self.keep_panes()
        if reduces and cut.lead:
            self.keep_chunks()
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

    def ring_of(
        self, step: Node, stem: str, bits: int, by_chunk: bool = True, panes: int = 0, skipped: int = 0
    ) -> Node:
        """Keeps what each step gives or, unless `by_chunk`, each pane. Returns the part that lies in the window."""
        name, panes = f"{stem}{len(self.rings) + 1}", panes or self.slots
        blocks_in_a_pane = self.cut.pane // self.cut.chunk if by_chunk else 1
        rows_in_a_pane = blocks_in_a_pane * step.shape[0]
        lo, hi = (np.tile(end, (panes * blocks_in_a_pane, 1)) for end in step.bounds)
        held = state(name, lo.shape, lo, hi, start=lo, bits=bits)
        slot = counter(f"slot_of_{name}", panes * blocks_in_a_pane - 1)
        oldest = counter(f"oldest_of_{name}", (panes - 1) * rows_in_a_pane)
        self.rings[held] = Ring(step, slot, oldest, panes, skipped, blocks_in_a_pane)
        return Rotated((self.panes - skipped) * rows_in_a_pane)(held, oldest)

    def keep_columns(self, columns: Columns) -> None:
        """Adds a ring for each end of the sliding part.

        Where only a window's last panes hold columns that are read, the ring is shorter than the others. Its length
        is a power of two and `slots` a multiple of it, so that its slot needs neither a counter nor a division.
        """
        part, short = columns.part, {}
        for node, first in part.ends.items():
            own = part.timelines[node]
            skipped = (own.delay + first) * own.period // self.cut.pane
            if 2 * (panes := 1 << (self.slots - skipped - 1).bit_length()) <= self.slots:
                short[node] = panes, skipped
        self.slots += -self.slots % max((panes for panes, _ in short.values()), default=1)
        for node in part.ends:
            own, step, (panes, skipped) = part.timelines[node], columns.new[node], short.get(node, (0, 0))
            ring = self.ring_of(step, "columns", bits_for(step), panes=panes, skipped=skipped)
            wanted = np.arange(own.columns) + own.delay - skipped * self.cut.pane // own.period
            self.from_rings[node] = partial(part.columns_of, node, ring, wanted.clip(0))  # nothing reads those before

    def keep_counts(self, node: Node, first_panes: Ints) -> None:
        """Adds a ring for the counts of kernels, and a delay line for the samples that their taps reach back to."""
        op, new = node.op, self.for_a_chunk(node.inputs[0])
        assert isinstance(op, KernelShares)
        shared = (first_panes < self.panes).astype(np.int64)
        shape = self.cut.pane + (TAPS - 1) * int((op.dilations * shared).max()), new.shape[1]
        lo, hi = new.bounds.lo.min(axis=0, initial=0), new.bounds.hi.max(axis=0, initial=0)
        line = state(f"line{len(self.lines) + 1}", shape, lo, hi, bits=bits_for(new))
        self.lines[line] = Update(Delayed()(line, new).named(line.name))
        counts = PaneCounts(**op.attributes, pane=self.cut.pane, shared=shared)(self.lines[line].value).named("counts")
        step = build.clamp(counts, 0, self.cut.pane).named("kept_counts")
        ring = self.ring_of(step, "counts", bits_for(step))
        self.counts[node] = SharesFromPanes(**op.attributes, first_panes=first_panes), ring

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
            panes = self.ring_of(step, "panes", bits=32, by_chunk=False)
            for node in reductions:
                rows = self.rows[node.inputs[0]]
                own = rows.start // self.cut.pane + np.arange(len(rows) // in_pane)
                self.from_rings[node] = partial(put_together, node, step, panes, own * step.shape[0])

    def keep_chunks(self) -> None:
        """Adds a ring for each sum or extreme of a whole window that starts inside a chunk.

        It holds the result for each chunk, and for the part of it that follows the lead.
        """
        cut, whole = self.cut, range(self.window.shape[0])
        for node in self.nodes:
            if sweeps_down(node) and isinstance(node.op, STATISTICS) and self.rows.get(node.inputs[0]) == whole:
                x = self.for_a_chunk(node.inputs[0])
                after_lead = build.take(x, np.arange(cut.lead, cut.chunk), axis=0)
                step = build.concat([node.op(x), node.op(after_lead)], axis=0).named("chunk")
                ring = self.ring_of(step, "chunks", bits=32)
                parts = build.take(ring, [1, *range(2, ring.shape[0], 2)], axis=0)
                self.from_rings[node] = partial(Node, node.op, (parts,), node.name)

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
            kept = self.ring_of(step, "samples", self.window.op.attributes["bits"])
            kept = build.take(kept, np.arange(self.cut.lead, kept.shape[0]), axis=0)
            places = np.searchsorted(channels, np.arange(self.window.shape[1])).clip(max=len(channels) - 1)
            self.from_rings[self.window] = partial(build.take, kept, places, axis=1)

    def streamed(self) -> Streamed:
        replaced = {node: from_ring() for node, from_ring in self.from_rings.items()}

        def from_state(old: Node, new: Node) -> Node:
            if old in self.counts:
                op, ring = self.counts[old]
                return Node(op, (*new.inputs, ring), old.name)
            return replaced.get(old, new)

        outputs = rewritten(self.outputs, from_state)
        return Streamed(self.cut, self.slots, self.chunk, self.position, self.rings, self.lines, outputs)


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


def every_way(
    window: Node, outputs: Mapping[str, Node], hop: int, spare: int, part: SlidingPart | None
) -> Iterator[Pass]:
    """Yields the pass of each cut that can be built, the longest panes first."""
    lead = -window.shape[0] % part.period if part else 0
    common = math.gcd(lead + window.shape[0], hop)
    panes = [pane for pane in range(common, 0, -1) if common % pane == 0]
    if part:
        try:
            columns = Columns(replace(part, lead=lead))
        except GraphError:  # the zeros with which its lines start could make it overflow
            return
        cuts = [Cut(pane, part.period, columns.history[window], lead) for pane in panes if pane % part.period == 0]
    else:
        columns, cuts = None, []
        for pane in panes:
            longest = max(chunk for chunk in range(1, MOST_AT_ONCE + 1) if pane % chunk == 0)
            cuts += dict.fromkeys([Cut(pane, longest), Cut(pane, min(MOST_AT_ONCE, 1 << doublings(pane)))])
    for cut, reduces in [*((cut, True) for cut in cuts), (cuts[0] if part else Cut(common, 1), False)]:
        with suppress(GraphError):  # its rings are too large
            yield Pass(window, outputs, spare, cut, columns, reduces)


def ways_with_counts(window: Node, outputs: Mapping[str, Node], hop: int, spare: int) -> Iterator[Pass]:
    """Yields the pass that keeps the counts of kernels, if any are worth it. Each of its chunks is a whole pane."""
    length, nodes = window.shape[0], ordered(outputs.values())
    pane, rows = math.gcd(length, hop), samplewise(window, nodes)
    counted = {
        node: first_shared_panes(node.op, length, pane, hop)
        for node in nodes
        if isinstance(node.op, KernelShares)
        and rows.get(node.inputs[0]) == range(length)
        and is_worth_sharing(node.op, node.inputs[0], pane, hop)
    }
    if counted:
        with suppress(GraphError):  # its rings are too large
            yield Pass(window, outputs, spare, Cut(pane, pane), None, True, counted)


def smallest(ways: Iterable[Pass]) -> Streamed | None:
    """Returns the first of the streams that need the least memory."""
    best = None
    for way in ways:
        if best is None or bytes_held([*way.rings, *way.lines], way.chunk) < best.state_bytes:
            with suppress(GraphError):  # what is put together from its panes could overflow
                best = way.streamed()
    return best


def streamed(
    window: Node,
    outputs: Mapping[str, Node],
    hop: int,
    layers: bool = True,
    at_once: bool = False,
    counts: bool = False,
) -> Streamed:
    """Returns the stream whose cut needs the least memory and, among equals, has the longest panes.

    Layers and frames of sound cost too much to compute again for each window, so a cut that keeps them goes before any
    other. Without `layers`, those are left to the answer. If each window is answered `at_once`, before the next sample
    comes, the rings hold no more than that window. With `counts`, it spends memory on the counts of kernels, which
    rest as layers do.
    """
    with_layers, frames = (SlidingPart(window, list(outputs.values()), hop, each) for each in (True, False))
    parts = [with_layers] * (layers and with_layers.saved_share >= LEAST_SAVING) + [frames] * bool(frames.ends)
    spare = 0 if at_once else hop
    ways = [every_way(window, outputs, hop, spare, part) for part in [*parts, None]]
    if counts and layers:
        ways.insert(-1, ways_with_counts(window, outputs, hop, spare))
    return next(filter(None, map(smallest, ways)))  # the last way keeps only samples, which changes no range
