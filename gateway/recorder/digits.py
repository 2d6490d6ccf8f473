"""Writes float32 samples with no more digits than they have."""

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats

POWERS = np.logspace(-45, 39, 85)
"""These powers of ten span the range of float32."""
SIX_DIGITS = np.array([float(f"1e{6 - power}") for power in range(-45, 41)])
"""For a number up to each power, this factor brings six digits before the point."""


def shortened(values: NDArray[np.float32]) -> Floats:
    """Returns the same float32 values as doubles that print in few digits: 9.81, and not 9.8100004196167."""
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        scale: Floats = SIX_DIGITS[np.searchsorted(POWERS, np.abs(wide))]
        short = np.rint(wide * scale) / scale
        if (exact := short.astype(np.float32) == values).all():
            return short
        nine_digits = scale * 1000  # enough for any float32
        return np.where(exact, short, np.rint(wide * nine_digits) / nine_digits)
