"""Answers the windows of live streams, and computes each frame of sound or column of a layer only once."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Graph, GraphError, Node, Outputs, Words
from edge_ml.ir.graph import Engine
from edge_ml.ir.hops import Hops, hops_of
from edge_ml.ir.ops.mel import LogMel
from edge_ml.ir.overlap import EngineMaker
from edge_ml.ir.timelines import SlidingPart, work_of

MOST_KEPT_BYTES = 2**27
"""Beyond this, the device that has been silent for longest loses its columns, and its next window is computed whole."""
LEAST_SAVED_WORK = 200_000
"""A hop must save about this many products, or keeping its columns costs more than computing them again."""
WINDOWS_IN_A_TURN = 4
"""NumPy takes each device's hops in turns, and a turn costs it about as much as this many whole windows."""


class Kept(NamedTuple):
    overlap: bytes
    """A window that begins with these counts can use the columns."""
    columns: Words


def products_of(node: Node) -> int:
    """Counts a frame's FFT as ten products for each sample."""
    return 10 * node.shape[0] * len(node.op.taper) if isinstance(node.op, LogMel) else work_of(node)


def worthwhile_hops(graph: Graph, hop: int) -> Hops | None:
    """Returns None if windows that lie a hop apart have too little in common."""
    part = SlidingPart(graph.input, list(graph.outputs.values()), hop)
    shares = {node: 1 - hop / own.period / own.columns for node, own in part.timelines.items()}
    if graph.states or sum(products_of(node) * max(0, shares[node]) for node in part.nodes[1:]) < LEAST_SAVED_WORK:
        return None
    try:
        hops = hops_of(graph, part)
    except GraphError:
        return None
    return hops if hops.follow.states else None


class LiveEngine:
    """Keeps the columns of each device's last window, and uses them if its next one begins with the same counts.

    So the answers are those of whole windows, whatever gaps lie between them, and nothing needs to be told or stored.
    """

    def __init__(self, hops: Hops, hop: int, make: EngineMaker, takes_turns: bool) -> None:
        self.hop = hop
        self.takes_turns = takes_turns
        self.start: Engine = make(hops.start)
        self.follow: Engine = make(hops.follow)
        self.layout = hops.follow.layout
        self.sizes = {name: node.size for name, node in hops.follow.outputs.items()}
        self.kept: OrderedDict[str, Kept] = OrderedDict()

    def __call__(self, counts: NDArray[Any], devices: Sequence[str] | None = None) -> Outputs:
        """Takes each window's device, or else keeps nothing. If this fails, those devices only lose their columns."""
        if not devices:
            return self.start(counts, states=self.layout.start(len(counts)), owners=np.arange(len(counts)))
        more_turns = max(Counter(devices).values()) - 1 if self.takes_turns else 0
        may_follow = more_turns * WINDOWS_IN_A_TURN < len(counts)
        rows: list[Words] = []
        last: dict[str, tuple[bytes, int]] = {}  # each device's overlap and row
        owners, follows = np.empty(len(counts), np.int64), np.empty(len(counts), bool)
        for at, (device, window) in enumerate(zip(devices, counts, strict=True)):
            if kept := self.kept.pop(device, None):
                last[device] = kept.overlap, len(rows)
                rows.append(kept.columns)
            overlap, row = last.get(device, (None, 0))
            follows[at] = may_follow and overlap == window[: -self.hop].tobytes()
            if not follows[at]:
                row = len(rows)
                rows.append(self.layout.first_words)
            owners[at] = row
            last[device] = window[self.hop :].tobytes(), row

        states = np.array(rows)
        outputs = {name: np.empty((len(counts), size), np.int64) for name, size in self.sizes.items()}
        for engine, own in (self.start, ~follows), (self.follow, follows):  # a row's start comes before its hops
            if own.any():
                for name, values in engine(counts[own], states=states, owners=owners[own]).items():
                    outputs[name][own] = values
        for device, (overlap, row) in last.items():
            self.keep(device, Kept(overlap, states[row].copy()))
        return outputs

    def keep(self, device: str, kept: Kept) -> None:
        self.kept[device] = kept
        if len(self.kept) * (len(kept.overlap) + kept.columns.nbytes) > MOST_KEPT_BYTES:
            self.kept.popitem(last=False)
