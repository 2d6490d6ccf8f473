"""How far an example is from stored points."""

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.ops.elementwise import Abs, Square
from edge_ml.ir.ops.layers import Distance
from edge_ml.ir.ops.reductions import Least, Sum
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.value import SAFE, Value, rescale


def scaled_distances(x: Value, points: Floats, scales: ArrayLike, reach: float, power: int = 2) -> Value:
    """For each point, Σ |(x - point) / scales|^power, where each difference saturates at `reach`.

    It subtracts before it narrows, so small differences keep all their bits however far the points are spread.
    """
    gaps = rescale(x, np.asarray(scales) * reach / INT16_MAX, points, -INT16_MAX, INT16_MAX, exact=True).node
    room = max(0, (x.width * INT16_MAX**power).bit_length() - 29)
    total = Sum(1)(build.shift((Square if power == 2 else Abs)()(gaps), room))
    return x.derive(build.reshape(total, 1, len(points)), (reach / INT16_MAX) ** power * 2**room)


def distances(x: Value, points: Floats, power: int = 2, reach: float = 0.0) -> Value:
    """Squared Euclidean (power 2) or Manhattan (power 1). `reach`, if known, is the farthest that matters."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    extent, seen = np.abs(points - centre).max(), HEADROOM * np.abs(x.real - centre).max()
    if x.bits == 32:
        return scaled_distances(x, points, 1.0, reach or extent + seen or 1.0, power)
    limit = int(min(INT16_MAX, (SAFE / x.width) ** (1 / power) / 2))
    step = max(extent / min(2 ** (x.bits - 1) - 2, limit), max(seen, extent + reach) / limit) or 1.0
    near = rescale(x, step, centre, -limit, limit, exact=True).named("scale")
    return x.derive(Distance(np.clip(near.quantize(points), -limit, limit), power)(near.node), step**power)


def nearest_of_each(far: Value, owners: Ints) -> Value:
    """For each owner, the least of its points' distances. The owners rise."""
    sizes = np.bincount(owners)
    if sizes.max() == 1:
        return far
    if sizes.min() == sizes.max():
        least = build.reshape(Least(1)(build.reshape(far.node, len(sizes), sizes[0])), 1, len(sizes))
    else:
        least = build.concat([Least(1)(far[np.flatnonzero(owners == owner)].node) for owner in range(len(sizes))], 1)
    return far.derive(least, far.step[0])
