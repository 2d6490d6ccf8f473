"""Builds the feature `kernels`: it draws many random add-only kernels, of which training keeps some."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints, Node, build, evaluate
from edge_ml.ir.ops.kernels import MAX_LENGTH, RAISED_TAPS, TAPS, WHOLE_SHARE, KernelShares
from edge_ml.ir.ops.layout import Concat
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.quantize.dense import INT16_MAX, for_dense
from edge_ml.quantize.value import Value, side_by_side

DILATIONS = 16
"""There are this many dilations, spaced logarithmically from 1 up to the one that spans the window.

Each has a padded bank of kernels and a plain one.
"""
KERNELS_IN_A_BANK = 16
THRESHOLDS_OF_A_KERNEL = 4
DRAWN = 2 * DILATIONS * KERNELS_IN_A_BANK * THRESHOLDS_OF_A_KERNEL
USUALLY_KEPT = 512
TYPICAL_WINDOWS = 48
"""The thresholds are quantiles of the outputs on about this many training windows."""
ALL_KERNELS = np.array(list(combinations(range(TAPS), RAISED_TAPS)))


def drawn(length: int, channels: int) -> KernelShares:
    """Draws kernels for a window, with no thresholds yet. The channels take turns, and the draw is always the same."""
    rng = np.random.default_rng(0)
    widest = (length - 1) // (TAPS - 1)
    dilations = np.geomspace(1, max(1, widest) + 0.5, DILATIONS).astype(np.int64).repeat(2)
    banks = len(dilations)
    padded = np.arange(banks) % 2 if widest else np.ones(banks, np.int64)
    columns = np.concatenate([rng.permutation(channels) for _ in range(-(-banks // channels))])[:banks]
    raised = np.concatenate([rng.permutation(ALL_KERNELS)[:KERNELS_IN_A_BANK] for _ in range(banks)])
    return KernelShares(
        columns=columns,
        dilations=dilations,
        padded=padded.astype(np.int64),
        shifts=np.zeros(banks, np.int64),
        banks=np.arange(banks).repeat(DRAWN // banks),
        raised=raised.repeat(THRESHOLDS_OF_A_KERNEL, axis=0),
        thresholds=np.zeros(DRAWN, np.int64),
    )


def with_thresholds(op: KernelShares, typical: Ints) -> KernelShares:
    """Sets each of a kernel's thresholds to a random quantile, from its own part of the range. All fit 16 bits."""
    places = np.arange(DRAWN) % THRESHOLDS_OF_A_KERNEL + np.random.default_rng(0).random(DRAWN)
    found = []
    for output, is_new, place in zip(op.outputs(typical), op.is_new_kernel, places, strict=True):
        if is_new:
            rising = np.sort(output, axis=None)
        found.append(rising[int(place / THRESHOLDS_OF_A_KERNEL * len(rising))])
    thresholds = np.array(found, np.int64)
    peaks = np.abs(thresholds).reshape(len(op.shifts), -1).max(axis=1)
    shifts = np.array([(int(peak) // INT16_MAX).bit_length() for peak in peaks])
    return replace(op, shifts=shifts, thresholds=thresholds >> shifts[op.banks])


def kernel_shares(samples: Value, typical: Ints) -> Value:
    """Returns the outputs of all drawn kernels as one row. `typical` holds the samples of some training windows."""
    x = build.take(samples.node, np.arange(samples.node.shape[0])[:MAX_LENGTH], axis=0)
    op = with_thresholds(drawn(*x.shape), typical[:, :MAX_LENGTH])
    return samples.derive(op(x).named("kernels"), 1 / WHOLE_SHARE)


def parts_of(row: Node) -> tuple[Node, ...]:
    return row.inputs if isinstance(row.op, Concat) and row.op.axis == 1 else (row,)


def kernel_columns(row: Value) -> NDArray[np.bool_]:
    """Marks the columns of a feature row that come from kernels."""
    return np.concatenate([np.full(part.shape[1], isinstance(part.op, KernelShares)) for part in parts_of(row.node)])


def with_fewer_kernels(row: Value, kept: NDArray[np.bool_]) -> Value:
    """Returns a feature row that computes only the kept kernels, and the other features as they are."""
    nodes = parts_of(row.node)
    marks = np.split(kept, np.cumsum([node.size for node in nodes])[:-1])
    parts = [
        Node(node.op.keeping(np.flatnonzero(own)), node.inputs, "kernels")
        if isinstance(node.op, KernelShares)
        else node
        for node, own in zip(nodes, marks, strict=True)
        if own.any()
    ]
    return row.derive(build.concat(parts, axis=1).named(FEATURE_ROW), row.step[kept], row.zero[kept])


def narrowed(row: Value, kept: NDArray[np.bool_], fitted_on: Any) -> Value:
    """Returns a feature row that computes only the kept kernels, with its integers on the same examples.

    The other features are scaled on the rows `fitted_on` to the spread that the kernels have, so that a dense layer
    can read the whole row as it is.
    """
    known = row.known[row.node]
    parts, matrices = [], []
    start = 0
    for node in parts_of(row.node):
        own = slice(start, start + node.shape[1])
        start = own.stop
        if not isinstance(node.op, KernelShares):
            scaled = for_dense(Value(node, row.step[own], row.zero[own], {node: known[fitted_on, :, own]}))
            parts.append(scaled)
            matrices += evaluate([scaled.node], {node: known[:, :, own]})
        elif kept[own].any():
            fewer = Node(node.op.keeping(np.flatnonzero(kept[own])), node.inputs, "kernels")
            parts.append(row.derive(fewer, 1 / WHOLE_SHARE))
            matrices.append(known[:, :, own][:, :, kept[own]])
    joined = side_by_side(parts).named(FEATURE_ROW)
    return replace(joined, known={joined.node: np.concatenate(matrices, axis=2, dtype=np.int32)}, even=True)
