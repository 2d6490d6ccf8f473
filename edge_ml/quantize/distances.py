"""Builds the distances from an example to stored points."""

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.ir.ops.elementwise import Abs, Square
from edge_ml.ir.ops.layers import Dense, Distance
from edge_ml.ir.ops.reductions import Least, Sum
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.value import SAFE, Value, rescale

SUM_BITS = 29
"""A sum of powers is shifted to this many bits, which keeps it below `SAFE` after rounding."""


def scaled_distances(x: Value, points: Floats, scales: ArrayLike, reach: float, power: int = 2) -> Value:
    """Returns Σ |(x - point) / scales|^power for each point, where each difference saturates at `reach`.

    It subtracts before it narrows, so small differences keep all their bits however far the points are spread.
    """
    gaps = rescale(x, np.asarray(scales) * reach / INT16_MAX, points, -INT16_MAX, INT16_MAX, exact=True).node
    room = max(0, (x.width * INT16_MAX**power).bit_length() - SUM_BITS)
    terms = Square()(gaps) if power == 2 else Abs()(gaps)
    total = Sum(1)(build.shift(terms, room)).named("distances")
    return x.derive(build.reshape(total, 1, len(points)), (reach / INT16_MAX) ** power * 2**room)


def distances(x: Value, points: Floats, power: int = 2, reach: float = 0.0) -> Value:
    """Returns the squared Euclidean (power 2) or Manhattan (power 1) distance to each point.

    `reach`, if known, is the farthest that matters.
    """
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    extent = np.abs(points - centre).max()
    seen = HEADROOM * np.abs(x.real - centre).max()
    if x.bits == 32:
        return scaled_distances(x, points, 1.0, reach or extent + seen or 1.0, power)
    # A difference is at most twice the limit, and the sum of all their powers must stay below SAFE.
    limit = int(min(INT16_MAX, (SAFE / x.width) ** (1 / power) / 2))
    point_limit = min(2 ** (x.bits - 1) - 2, limit)  # one below the type's limit, since the centre is rounded too
    step = max(extent / point_limit, max(seen, extent + reach) / limit) or 1.0
    near = rescale(x, step, centre, -limit, limit, exact=True).named("scale")
    stored = np.clip(near.quantize(points), -limit, limit)
    return x.derive(Distance(stored, power)(near.node).named("distances"), step**power)


def squared_off_axes(z: Node, axes: Ints, bits: int, kept_bits: int = 0) -> Node:
    """Gives |z|² - |axes · z|², and at least 0. The axes, of which there may be none, have `bits` fraction bits.

    `kept_bits` of those are squared too, which matters where the two terms nearly cancel.
    """
    total = Sum(1)(Square()(z))
    if len(axes):
        along = Dense(axes, np.zeros(len(axes), np.int64))(z).named("principal_axes")
        squares = Square()(build.shift(along, bits - kept_bits))
        total = build.sub(total, Sum(1)(build.shift(squares, 2 * kept_bits)))
    return build.clamp(total, 0, SAFE)


def nearest_of_each(far: Value, owners: Ints) -> Value:
    """Returns the least distance for each class or cluster. `owners` gives each point's class, in rising order."""
    sizes = np.bincount(owners)
    if sizes.max() == 1:
        return far
    if sizes.min() == sizes.max():
        least = build.reshape(Least(1)(build.reshape(far.node, len(sizes), sizes[0])), 1, len(sizes))
    else:
        least = build.concat([Least(1)(far[np.flatnonzero(owners == owner)].node) for owner in range(len(sizes))], 1)
    return far.derive(least.named("nearest"), far.step[0])
