"""These ops let overlapping windows share the counts of `kernels`. Only the generator knows them.

An output whose taps read no padding is the same in every window that holds them all. It belongs to the pane of its last
tap, and a stream counts it once, when that pane is complete. An answer counts only the outputs at its window's ends.
"""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.node import Bounds, Shape
from edge_ml.ir.ops.kernels import MAX_LENGTH, TAPS, KernelShares, positions

LEAST_SAVING = 1 / 3
"""A stream keeps counts only if that saves this share of the comparisons."""
MOST_PANES = 16
"""Each pane takes a byte or two for each feature, so a window has at most this many."""
SMALL_STREAM = 1024
"""A stream of at most this many samples and features may fit an ATmega328P, so it spends no RAM on counts."""


def first_shared_panes(op: KernelShares, length: int, pane: int, hop: int) -> Ints:
    """Returns, for each bank, the first of a window's panes whose counts the stream keeps.

    That is the first whose outputs read nothing before the window. A bank that would gain nothing has no such pane,
    and gets the number of panes.
    """
    first = -(-(TAPS - 1) * op.dilations // pane)
    return np.where(length - first * pane > hop, first, length // pane)


def is_worth_sharing(op: KernelShares, x: Node, pane: int, hop: int) -> bool:
    """Tells whether keeping the counts of panes saves enough of the work on `x` to pay for their RAM."""
    length = x.shape[0]
    if length > MOST_PANES * pane or x.size + len(op.banks) <= SMALL_STREAM:
        return False
    saved = (length - first_shared_panes(op, length, pane, hop) * pane - hop).clip(0)
    return bool(saved[op.banks].sum() >= LEAST_SAVING * positions(length, op.dilations, op.padded)[op.banks].sum())


@dataclass(frozen=True, eq=False)
class PaneCounts(KernelShares, abstract=True):
    """This op counts each feature's outputs above its threshold, among those that end in its input's last pane."""

    kind = "pane_counts"
    pane: int
    shared: Ints
    """This is 1 for each bank that is counted. The features of the others are 0."""

    def shape(self, *inputs: Shape) -> Shape:
        return 1, len(self.banks)

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns bounds that no byte holds, since the C counts in 16 bits."""
        return Bounds(np.array(0), np.array(MAX_LENGTH))


@dataclass(frozen=True, eq=False)
class SharesFromPanes(KernelShares, abstract=True):
    """This op gives the features of a window. Its second input has a row of counts for each of the window's panes."""

    kind = "shares_from_panes"
    first_panes: Ints
    """Each bank takes the counts of the panes from this one on."""

    def shape(self, *inputs: Shape) -> Shape:
        return super().shape(inputs[0])

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns the bounds of the features. They hold for a late answer too, since no count is above a pane."""
        return super().bounds(inputs[0])
