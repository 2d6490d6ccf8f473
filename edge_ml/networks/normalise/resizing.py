"""Linear resizing blends two takes along each axis."""

import numpy as np

from edge_ml.ir import Floats
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.normalise.arithmetic import binary
from edge_ml.networks.normalise.layout import axis_in, taken


def interpolated(x: Layer, axis: int, places: Floats) -> Layer:
    """Gives the values at these real indices along an axis. Places beyond its ends get the values at the ends."""
    axis = axis_in(len(x.shape), axis)
    places = np.clip(places, 0, x.shape[axis] - 1)
    below, above = (taken(x, axis, rounded(places).astype(np.int64)) for rounded in (np.floor, np.ceil))
    if not (shares := places % 1).any():
        return below
    shares = shares.reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    return binary("add", binary("mul", below, constant(1 - shares)), binary("mul", above, constant(shares)))
