"""Bilinear resizing blends four bytes, with shares that have ten bits after the point."""

import math
from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Requantize
from edge_ml.networks.exact.layout import matrix
from edge_ml.networks.exact.rounding import HIGHEST, LOWEST
from edge_ml.networks.layers import Layer
from edge_ml.networks.normalise.layout import with_length

SHARE_BITS = 10
ONE = 1 << SHARE_BITS


@dataclass(frozen=True, eq=False)
class Bilinear(Layer):
    """This layer resizes a batch of images, and keeps their bytes' meaning."""

    aligns_corners: bool
    has_half_pixels: bool

    def places(self, axis: int) -> Ints:
        """Returns where each index along an axis lies in the input. The step between them is rounded."""
        length, wanted = self.inputs[0].shape[axis], self.shape[axis]
        ends = int(self.aligns_corners and wanted > 1)
        step = (ONE * (length - ends) + (wanted - ends) // 2) // (wanted - ends)
        places = np.arange(wanted, dtype=np.int64) * step + (step // 2 - ONE // 2 if self.has_half_pixels else 0)
        require(places[-1] < length * ONE, "it enlarges so much that LiteRT would read beyond its input")
        return places.clip(0, (length - 1) * ONE)


def bilinear(layer: Bilinear, x: Node) -> Node:
    """Blends along one axis and then along the other, and rounds only at the end."""
    shape = layer.inputs[0].shape
    x = matrix(x, shape)
    for axis in (1, 2):
        places = layer.places(axis)
        pixels = np.arange(x.shape[0]).reshape(shape[:-1])
        shape = with_length(shape, axis, len(places))
        require(math.prod(shape) <= MAX_ELEMENTS, f"on its way it has the shape {shape}")
        below, above = (build.take(x, pixels.take(at // ONE, axis).ravel(), 0) for at in (places, places + ONE - 1))
        shares = np.broadcast_to(np.expand_dims(places % ONE, 2 - axis), shape[:-1]).reshape(-1, 1)
        x = build.add(build.mul(below, ONE - shares), build.mul(above, shares))
    half, shift = build.ints([[2 ** (FRACTION_BITS - 1)]]), build.ints([[FRACTION_BITS - 1 + 2 * SHARE_BITS]])
    return Requantize(half, shift, roundings=1, zero=0, lo=LOWEST, hi=HIGHEST)(x)
