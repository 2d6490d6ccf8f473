"""Winograd's F(2×2, 3×3) gives a tile of 2×2 pixels from 16 products for each pair of channels, and not from 36.

A tile's 4×4 inputs and each 3×3 filter are both turned into 16 *terms*, which are multiplied one by one, summed over
the channels, and turned back. The filter's terms are taken four times too large, so all steps are exact in integers.
They take 32 bytes of flash for each filter, in place of 9.
"""

from functools import cached_property

import numpy as np

from edge_ml.ir import INT32_MAX, Ints, Node
from firmware_export.codegen.byte_layers import ByteLayer, Scratch
from firmware_export.codegen.kernels import Kernel
from firmware_export.codegen.placement import Overlap

PRODUCTS = Kernel("eml_winograd_products")

SIDE, REACH, TERMS = 2, 4, 16
"""A tile has `SIDE` pixels each way, and reads `REACH` pixels each way."""
TILES_AT_ONCE, OUTPUTS_AT_ONCE, CHANNELS_AT_ONCE = 2, 4, 8
"""The kernel takes this many of each."""
FILTER_TO_TERMS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int64)
GREATEST_INPUT_TERM = 4 * 128

# Rough costs, as multiples of a product in a direct layer. They are a Cortex-M0's, on which Winograd gains least.
PER_PRODUCT, PER_INPUT, PER_OUTPUT = 1.3, 45, 30
PER_GATHERED_INPUT = 3
"""A direct layer spends this to lay out each input of a window."""


def rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple


class WinogradLayer(ByteLayer, abstract=True):
    """This layer is a 3×3 convolution with a stride of 1, in which every output reads every channel."""

    kind = "winograd_layer"

    @property
    def tiles_down(self) -> int:
        return -(-self.conv.down.outputs // SIDE)

    @property
    def tiles_across(self) -> int:
        return -(-self.conv.across.outputs // SIDE)

    @property
    def columns(self) -> int:
        """Returns how many columns of pixels a line of tiles reads, with the padding."""
        return SIDE * self.tiles_across + REACH - SIDE

    @property
    def pairs(self) -> int:
        """Returns how many pairs of channels the kernel takes. A word holds a term of each channel of a pair."""
        return rounded_up(len(self.conv.fill), CHANNELS_AT_ONCE) // 2

    @cached_property
    def terms(self) -> Ints:
        """Returns the filters' terms, as outputs × terms × channels, filled up with zeros for the kernel."""
        outputs, _, channels = self.conv.weights.shape
        filters = self.conv.weights.reshape(outputs, 3, 3, channels)
        terms = np.einsum("ai,oijc,bj->oabc", FILTER_TO_TERMS, filters, FILTER_TO_TERMS).reshape(outputs, TERMS, -1)
        return np.pad(terms, [(0, -outputs % OUTPUTS_AT_ONCE), (0, 0), (0, 2 * self.pairs - channels)])

    @property
    def packed(self) -> Ints:
        """Returns the terms in the order in which the kernel reads them."""
        return self.terms.reshape(-1, OUTPUTS_AT_ONCE, TERMS, self.pairs, 2).transpose(0, 2, 3, 1, 4).ravel()

    @property
    def fits(self) -> bool:
        """Tells whether every partial sum fits 32 bits, in any order of adding."""
        return bool(GREATEST_INPUT_TERM * np.abs(self.terms).sum(axis=(1, 2)).max() <= INT32_MAX)

    @property
    def wins(self) -> bool:
        """Tells whether it is faster than a direct layer, which it is not for few channels or few pixels."""
        tiles = rounded_up(self.tiles_down * self.tiles_across, TILES_AT_ONCE)
        each = PER_PRODUCT * self.terms.size + PER_INPUT * len(self.conv.fill) + PER_OUTPUT * len(self.conv.bias)
        direct = self.conv.weights[0].size * (len(self.conv.bias) + PER_GATHERED_INPUT)
        return bool(tiles * each < self.conv.pixels * direct)

    @property
    def serves(self) -> bool:
        conv = self.conv
        is_3_by_3 = all((axis.size, axis.stride, axis.dilation) == (3, 1, 1) for axis in (conv.down, conv.across))
        return is_3_by_3 and conv.groups == 1 and self.wins and self.fits

    @property
    def scratch(self) -> list[Scratch]:
        channels = len(self.conv.fill)
        return [
            Scratch("padding", "int8", channels),
            Scratch("lines", "int32", -(-channels // 2) * self.columns * REACH),
            Scratch("terms", "int32", TERMS * self.pairs * TILES_AT_ONCE),
            Scratch("sums", "int32", TILES_AT_ONCE * OUTPUTS_AT_ONCE * TERMS),
        ]

    def overlap(self, node: Node) -> Overlap | None:
        """Allows writing behind the reading, as all that a line of tiles needs is read before any of it is written."""
        down, across = self.conv.down, self.conv.across
        lines_done = SIDE * np.arange(1, self.tiles_down, dtype=np.int64)
        written = lines_done * across.outputs * node.shape[1]
        still_needed = np.maximum(lines_done - down.before, 0) * across.length * len(self.conv.fill)
        return Overlap(int((written - still_needed).max(initial=0)))
