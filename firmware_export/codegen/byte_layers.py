"""A byte layer is an int8 convolution or dense layer fused with its requantization, so it maps bytes to bytes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_ml.ir import INT32_MAX, Ints, Node, Op
from edge_ml.ir.node import Bounds, Shape, narrowest
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Constant, Reshape
from edge_ml.ir.ops.sliding import Axis, Conv, Sliding, axes
from firmware_export.codegen.placement import Overlap

TILE = 4
"""The kernels take this many outputs, and this many inputs, at once."""
RAISED = 128
"""The kernels add this to each byte. Unsigned bytes load in one instruction, and two products share a word."""
MAX_DEPTH = 2**15 - TILE
"""A sum of this many products of raised bytes still fits 32 bits."""
MOST_OUTPUTS_AT_ONCE = 32
"""At most this many sums wait on the stack to be requantized."""
MOST_UNROLLED_TAPS = 49


class Scratch(NamedTuple):
    """Scratch is memory that a stage needs only while it runs."""

    name: str
    dtype: str
    size: int


def whole_tiles(count: int) -> int:
    return -(-count // TILE) * TILE


def in_tiles(rows: Ints) -> Ints:
    """Returns the weights of a row for each output, tile after tile. Even and odd outputs take turns.

    A tile has inputs 0 and 2 and then inputs 1 and 3, since UXTB16 widens every other byte. Each word holds
    two such inputs for two outputs.
    """
    padded = np.pad(rows, [(0, -length % TILE) for length in rows.shape])
    split = padded.reshape(-1, 2, 2, padded.shape[1] // TILE, 2, 2)  # by the two bits of the output and of the input
    return split.transpose(0, 3, 5, 1, 4, 2).ravel()


def is_contiguous(conv: Conv) -> bool:
    """Tells whether each window lies in its input as one unbroken run."""
    down, across = conv.down, conv.across
    is_one_run = down.size == 1 or (down.dilation == 1 and across.size == across.length)
    return is_one_run and across.reach == across.size and bool(conv.taps_inside.min() == conv.taps)


def sliding_lead(op: Sliding, node: Node, read_ahead: int) -> int:
    """Returns how many elements below its input an output must start, so that it overwrites nothing still needed.

    The node is written pixel by pixel, and `read_ahead` pixels are read whole before any of them is written.
    """
    down, across = op.down, op.across
    lines = down.places[:, 0].clip(0, down.length - 1)
    columns = across.places[:, 0].clip(0, across.length - 1)
    first_read = np.add.outer(lines * across.length, columns).ravel() * node.inputs[0].shape[1]
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
    written = np.arange(op.pixels) * node.shape[1]
    if read_ahead:
        return int((written - still_needed)[::read_ahead].max(initial=0))
    return int((written - still_needed).max()) + node.shape[1]


@dataclass(frozen=True, eq=False)
class ByteLayer(Op, abstract=True):
    """Each subclass is one way to compute an int8 layer. A target lists the ways that it uses."""

    conv: Conv
    requantize: Requantize
    least_sum: int
    greatest_sum: int

    def __post_init__(self) -> None:
        """Checks nothing, since its parts were checked when they were made."""

    def shape(self, *inputs: Shape) -> Shape:
        return self.conv.shape(*inputs)

    def bounds(self, *inputs: Bounds) -> Bounds:
        return self.requantize.bounds(self.conv.bounds(*inputs))

    def run(self, *inputs: Ints) -> Ints:
        return self.requantize.run(self.conv.run(*inputs))

    @property
    def bias_for_raised_inputs(self) -> Ints:
        return np.asarray(self.conv.bias - RAISED * self.conv.weights.sum(axis=(1, 2)))

    @property
    def fits_raised(self) -> bool:
        """Tells whether every partial sum fits 32 bits when the inputs and the weights are raised."""
        largest = np.abs(self.conv.bias) + 3 * RAISED * np.abs(self.conv.weights).sum(axis=(1, 2))
        return bool(self.conv.weights[0].size <= MAX_DEPTH and largest.max() <= INT32_MAX)

    @property
    @abstractmethod
    def serves(self) -> bool:
        """Tells whether this way can compute its convolution."""

    @property
    @abstractmethod
    def scratch(self) -> list[Scratch]:
        """Lists the memory that its stage needs."""

    @abstractmethod
    def overlap(self, node: Node) -> Overlap | None:
        """Returns how the node's stage may write over its input, or None if it may not."""


class TiledLayer(ByteLayer, abstract=True):
    """In this layer every output reads every channel. It computes two pixels at once, if it has more than one."""

    kind = "tiled_layer"

    @property
    def serves(self) -> bool:
        return self.conv.groups == 1 and self.fits_raised

    @property
    def pixels_at_once(self) -> int:
        return min(2, self.conv.pixels)

    @property
    def rows(self) -> Ints:
        """Returns a row of weights for each output."""
        return self.conv.weights.reshape(len(self.conv.bias), -1)

    @property
    def depth(self) -> int:
        """Returns the number of inputs of one output, rounded up to whole tiles."""
        return whole_tiles(self.conv.weights[0].size)

    @property
    def outputs_at_once(self) -> int:
        outputs = whole_tiles(len(self.conv.bias))
        return max(count for count in range(TILE, MOST_OUTPUTS_AT_ONCE + 1, TILE) if outputs % count == 0)

    @property
    def reads_in_place(self) -> bool:
        """Tells whether the kernels can read a window where it lies, without a copy."""
        return is_contiguous(self.conv) and self.depth == self.conv.weights[0].size

    @property
    def scratch(self) -> list[Scratch]:
        wanted = []
        if not self.reads_in_place:
            wanted.append(Scratch("patches", "int8", self.pixels_at_once * self.depth))
        if self.pixels_at_once == 2:
            wanted.append(Scratch("widened", "int32", self.depth + 2))
        return wanted

    def overlap(self, node: Node) -> Overlap | None:
        return Overlap(sliding_lead(self.conv, node, read_ahead=self.pixels_at_once)) if self.scratch else None


class DepthwiseLayer(ByteLayer, abstract=True):
    """In this layer each output reads one channel. That channel is first copied to a plane, with its padding."""

    kind = "depthwise_layer"

    @property
    def serves(self) -> bool:
        return self.conv.weights.shape[2] == 1 and self.fits_raised

    @property
    def scratch(self) -> list[Scratch]:
        spare = TILE - 1  # taps are read four at a time
        return [Scratch("plane", "int8", self.conv.down.padded * self.conv.across.padded + spare)]

    def overlap(self, node: Node) -> Overlap | None:
        """Allows writing over the input, as a channel is copied before it is written and no other is touched."""
        return Overlap(period=node.shape[1]) if node.shape[1] == node.inputs[0].shape[1] else None


class DepthwisePixel(ByteLayer, abstract=True):
    """This depthwise layer has one pixel and no padding, as in a stream. It reads each input once, where that lies."""

    kind = "depthwise_pixel"

    @property
    def serves(self) -> bool:
        conv = self.conv
        is_depthwise = conv.groups == len(conv.bias) == len(conv.fill)
        return is_depthwise and conv.pixels == 1 and conv.taps_inside.min() == conv.taps <= MOST_UNROLLED_TAPS

    @property
    def scratch(self) -> list[Scratch]:
        return []

    def overlap(self, node: Node) -> Overlap | None:
        """Allows writing over the input, as a channel is read before it is written and no other is touched."""
        return Overlap(period=node.shape[1])


BYTE_LAYERS = (TiledLayer, DepthwisePixel, DepthwiseLayer)


def fits_bytes(*values: Ints) -> bool:
    return narrowest(*values) == "int8"


def beneath_reshapes(node: Node) -> Node:
    while isinstance(node.op, Reshape):
        (node,) = node.inputs
    return node


def as_conv(sums: Node) -> Conv | None:
    """Returns the node's op as a convolution, if it is one. A dense layer is a convolution with one tap."""
    if isinstance(sums.op, Dense):
        rows, columns = sums.inputs[0].shape
        return Conv(axes(Axis(), Axis(rows)), sums.op.weights[:, None], sums.op.bias, np.zeros(columns, np.int64))
    return sums.op if isinstance(sums.op, Conv) else None


def as_byte_layer(node: Node, layers: Sequence[type[ByteLayer]]) -> Node:
    """Fuses a requantization with the layer before it. Returns the node unchanged if none of `layers` serves it."""
    if not isinstance(node.op, Requantize) or len(node.op.multipliers) > 1:
        return node
    (sums,) = node.inputs
    conv = as_conv(sums)
    if conv is None or isinstance(beneath_reshapes(sums.inputs[0]).op, Constant):
        return node
    if not fits_bytes(*sums.inputs[0].bounds, conv.weights, conv.fill, *node.bounds):
        return node
    for kind in layers:
        layer = kind(conv, node.op, int(sums.bounds.lo.min()), int(sums.bounds.hi.max()))
        if layer.serves:
            return node.restated(layer, sums.inputs, node.name or sums.name)
    return node
