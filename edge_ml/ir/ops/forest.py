"""Defines the op that walks decision trees."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32

MAX_TREES = 10_000
BATCH_VALUES = 2**22
"""The reference walks as many trees at once as give about this many values, to bound its memory."""


@dataclass(frozen=True, eq=False)
class Forest(Op):
    """Sums one row of `leaves` from each tree.

    Split s goes to children[s, 0] when x[feature[s]] <= threshold[s], else to children[s, 1]. In `roots` and
    `children`, a number from 0 up is a split and a negative one, n, is leaf ~n.
    """

    roots: Ints
    feature: Ints
    threshold: Ints
    children: Ints
    leaves: Ints

    @property
    def depth(self) -> int:
        """Returns the most splits on any path from a root to a leaf."""
        depth = 0
        reached = self.roots
        while len(reached := reached[reached >= 0]):
            depth += 1
            reached = self.children[reached].ravel()
        return depth

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (splits,) = self.feature.shape
        (trees,) = self.roots.shape
        leaves, width = self.leaves.shape
        require(rows == 1 and 0 < trees <= MAX_TREES, f"a forest takes one row, and has 1 to {MAX_TREES:,} trees")
        require(self.threshold.shape == (splits,) and self.children.shape == (splits, 2), "a split is incomplete")
        require(((self.feature >= 0) & (self.feature < columns)).all(), "a split reads outside its input")
        links = np.append(self.roots, self.children)
        require(((links >= -leaves) & (links < splits)).all(), "a tree points outside its tables")
        require(((self.children < 0) | (self.children > np.arange(splits)[:, None])).all(), "a tree points backwards")
        require(np.array_equal(np.sort(links[links >= 0]), np.arange(splits)), "each split has exactly one parent")
        return 1, width

    def bounds(self, *inputs: Bounds) -> Bounds:
        lo, hi = self.leaves.min(axis=0) * len(self.roots), self.leaves.max(axis=0) * len(self.roots)
        require_int32("the votes", lo, hi)
        return Bounds(lo, hi)

    def run(self, *inputs: Ints) -> Ints:
        x = inputs[0][:, 0]
        total = np.zeros((len(x), self.leaves.shape[1]), np.int64)
        for roots in np.array_split(self.roots, 1 + len(self.roots) * total.size // BATCH_VALUES):
            at = np.tile(roots, (len(x), 1))
            while (walking := np.nonzero(at >= 0))[0].size:
                split = at[walking]
                right = x[walking[0], self.feature[split]] > self.threshold[split]
                at[walking] = self.children[split, right.astype(np.intp)]
            total += self.leaves[~at].sum(axis=1)
        return total[:, None]
