"""Fusion joins nodes that C computes faster together. The answers stay the same, and these ops are never saved."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints, Node, Op, build
from edge_ml.ir.graph import ordered, rewritten
from edge_ml.ir.node import Bounds, Shape
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.forest import Forest
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Reduction, Sum
from edge_ml.ir.ops.spectral import Haar
from firmware_export.codegen.byte_layers import BYTE_LAYERS, ByteLayer, as_byte_layer
from firmware_export.codegen.last_rows import with_last_rows

MAX_BRANCHES, MAX_NESTING = 1200, 32
"""A forest of more splits, or a deeper one, is a table even for speed: branches take three times the flash."""
STATISTICS: tuple[type[Reduction], ...] = (Sum, Least, Greatest)


@dataclass(frozen=True, eq=False)
class Sweep(Op, abstract=True):
    """A sweep goes down each column once.

    It gives a row for each of sum, least and greatest that is wanted, and then the Haar bands.
    """

    kind = "sweep"
    sums: bool
    least: bool
    greatest: bool
    levels: int

    @property
    def tracks_extremes(self) -> bool:
        return self.least or self.greatest

    @property
    def statistics(self) -> int:
        """Returns how many rows come before the bands."""
        return self.sums + self.least + self.greatest

    @property
    def rows(self) -> list[int]:
        """Returns the rows of the sum, the least and the greatest, if it has them, and then each band's row."""
        return [0, int(self.sums), self.sums + self.least, *range(self.statistics, self.statistics + self.levels)]

    @property
    def parts(self) -> list[Op]:
        wanted = zip(STATISTICS, (self.sums, self.least, self.greatest), strict=True)
        reductions: list[Op] = [op(0) for op, is_wanted in wanted if is_wanted]
        return [*reductions, Haar(self.levels)] if self.levels else reductions

    def shape(self, *inputs: Shape) -> Shape:
        return sum(part.shape(*inputs)[0] for part in self.parts), inputs[0][1]

    def bounds(self, *inputs: Bounds) -> Bounds:
        each = [
            [np.broadcast_to(b, part.shape(inputs[0].lo.shape)) for b in part.bounds(*inputs)] for part in self.parts
        ]
        return Bounds(*(np.concatenate(side) for side in zip(*each, strict=True)))

    def run(self, *inputs: Ints) -> Ints:
        return np.concatenate([part.run(*inputs) for part in self.parts], axis=1)


@dataclass(frozen=True, eq=False)
class Trees(Forest, abstract=True):
    """This op is a forest that C walks by `branches` or by a table. It gives the votes, or only their `winner`."""

    kind = "trees"
    branches: bool
    winner: bool

    def shape(self, *inputs: Shape) -> Shape:
        return (1, 1) if self.winner else super().shape(*inputs)

    def bounds(self, *inputs: Bounds) -> Bounds:
        return Bounds(np.array(0), np.array(self.leaves.shape[1] - 1)) if self.winner else super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        return Argmax(1).run(super().run(*inputs)) if self.winner else super().run(*inputs)

    @cached_property
    def majority(self) -> int:
        """Returns the votes with which a class has won whatever the other trees say, or 0 if none suffice."""
        total = len(self.roots) * int(self.leaves.sum(axis=1).max())
        return total // 2 + 1 if self.winner and len(self.roots) > 2 and self.leaves.min() >= 0 and total < 2**31 else 0

    @cached_property
    def table(self) -> "TreeTable":
        order, pending = [], self.roots[::-1].tolist()
        while pending:
            if (at := pending.pop()) >= 0:
                order.append(at)
                pending += self.children[at, ::-1].tolist()
        left, right = self.children[order].T
        # Leaves on the left get the low numbers, so that their column often fits bytes.
        kept = np.argsort(~np.isin(np.arange(len(self.leaves)), ~left), kind="stable")
        numbers = np.append(np.argsort(order), ~np.argsort(kept)[::-1]).astype(np.int64)
        leaves, columns = self.leaves[kept], (self.feature[order], self.threshold[order])
        held = (leaves != 0) | (~leaves.any(axis=1, keepdims=True) & (np.arange(leaves.shape[1]) == 0))
        links = numbers[self.roots], *columns, np.where(left < 0, -numbers[left], 0), numbers[right]
        if 2 * (held.sum() + len(held)) >= held.size:
            return TreeTable(*links, leaves, None, None)
        leaf, classes = np.nonzero(held)
        more = np.append(np.diff(leaf) == 0, False)
        return TreeTable(*links, leaves[held], 2 * classes + more, np.searchsorted(leaf, np.arange(len(held))))


class TreeTable(NamedTuple):
    """This table lists the splits in the order of a walk that goes left first.

    In `roots` and `right`, a negative n is leaf ~n.
    """

    roots: Ints
    feature: Ints
    threshold: Ints
    left: Ints
    """It holds 0 for the next split, or 1 more than a leaf's number."""
    right: Ints
    votes: Ints
    """It holds a row for each leaf or, where that is smaller, only the votes that are not 0."""
    entries: Ints | None
    """For each vote that is not 0, it holds twice the class, plus 1 if the leaf has more votes."""
    starts: Ints | None
    """It holds the index of each leaf's first entry."""


def sweeps_down(node: Node) -> bool:
    return isinstance(node.op, Haar) or (isinstance(node.op, STATISTICS) and node.op.axis == 0)


def sweep_for(ops: list[Op]) -> Sweep:
    """Returns the one sweep that serves all these ops."""
    sums, least, greatest = (any(isinstance(op, kind) for op in ops) for kind in STATISTICS)
    return Sweep(sums, least, greatest, max(op.levels if isinstance(op, Haar) else 0 for op in ops))


def fused(
    outputs: Mapping[str, Node], branches: bool, layers: Sequence[type[ByteLayer]] = BYTE_LAYERS
) -> dict[str, Node]:
    """Returns the outputs with sweeps, trees and int8 layers fused. `branches` lets forests be written as branches."""
    outputs = with_last_rows(outputs)
    nodes = ordered(outputs.values())
    readers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
    splits = sum(len(node.op.feature) for node in nodes if isinstance(node.op, Forest))
    sweeps: dict[Node, Node] = {}

    def as_trees(node: Node, forest: Forest) -> Node:
        as_branches = branches and splits <= MAX_BRANCHES and forest.depth <= MAX_NESTING
        return Node(Trees(**forest.attributes, branches=as_branches, winner=False), node.inputs, node.name)

    def from_sweep(old: Node, node: Node) -> Node:
        (x,) = old.inputs
        together = [reader.op for reader in readers[x] if sweeps_down(reader)]
        if len(together) == 1 and not isinstance(node.op, Haar):
            return node
        op = sweep_for(together)
        sweep = sweeps.setdefault(x, Node(op, node.inputs, "sweep"))
        first = (
            op.statistics
            if isinstance(node.op, Haar)
            else op.rows[[kind.kind for kind in STATISTICS].index(node.op.kind)]
        )
        return build.take(sweep, first + np.arange(node.shape[0]), axis=0)

    def rule(old: Node, node: Node) -> Node:
        if isinstance(node.op, Forest):
            return as_trees(node, node.op)
        if isinstance(node.op, Argmax) and node.op.axis == 1 and isinstance(votes := node.inputs[0].op, Trees):
            only_the_winner_counts = len(readers[old.inputs[0]]) == 1 and old.inputs[0] not in outputs.values()
            if only_the_winner_counts and not votes.winner:
                return Node(replace(votes, winner=True), node.inputs[0].inputs, "trees")
        if isinstance(node.op, Requantize) and len(readers[old.inputs[0]]) == 1:
            return as_byte_layer(node, layers)
        return from_sweep(old, node) if sweeps_down(old) else node

    return rewritten(outputs, rule)
