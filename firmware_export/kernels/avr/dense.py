"""A dense layer sums two outputs at once, since more sums of 32 bits would not fit an AVR's registers."""

from edge_ml.ir import Ints
from firmware_export.codegen.ops.tiled_dense import PLAIN_TILING, Tiles, Tiling

MOST_WEIGHTS = 2**15 - 1
"""avr-gcc refuses a larger table."""


class AvrTiling(Tiling):
    def packed(self, weights: Ints, bias: Ints) -> Tiles | None:
        """A table that no AVR can hold keeps the plain packing, so that the file does not repeat it."""
        return super().packed(weights, bias) if weights.size <= MOST_WEIGHTS else PLAIN_TILING.packed(weights, bias)


AVR_TILING = AvrTiling(PLAIN_TILING.add_tile, row_choices=(2, 1), orders=PLAIN_TILING.orders)
