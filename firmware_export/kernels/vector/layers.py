"""A vector layer sums a tile of pixels by outputs in registers, and requantizes it there.

Its input is first copied to an image with a border, so no window is gathered and no loop tests for an edge.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Requantize
from edge_ml.ir.ops.sliding import Axis
from firmware_export.codegen.byte_layers import ByteLayer, Scratch, beneath_reshapes, fits_bytes
from firmware_export.codegen.loops import Cursor, Expression, Index, Let, Select, Variable, call, cast, flat, index
from firmware_export.codegen.placement import Overlap
from firmware_export.codegen.stages import Stage, writes_block
from firmware_export.kernels.vector.primitives import (
    BY_LANE,
    DOT,
    NARROW,
    PAD,
    RESCALE,
    SUMS,
    VECTOR,
    Operands,
    VectorUnit,
)

SLACK = 128
"""An image has room for this many more elements: its start is aligned, and vectors are read beyond its end."""
MOST_SUMS = 20
"""A larger tile gains little, and takes longer to compile."""
LEAST_BUSY_SUMS = 8
"""With fewer sums than this, each product waits for the one before it."""
MOST_DEPTHWISE_PIXELS = 6
MOST_UNROLLED_TAPS = 9


def can_rescale(op: Requantize) -> bool:
    """Tells whether `eml_rescale` serves, as it does for the usual factors, which are under a half."""
    return bool(op.shifts.min() > FRACTION_BITS and op.multipliers.max() < 2**FRACTION_BITS)


class VectorLayer(ByteLayer, abstract=True):
    """A subclass for each vector unit names that unit."""

    kind = "vector_layer"
    unit: ClassVar[VectorUnit]

    @property
    def is_depthwise(self) -> bool:
        return self.conv.groups > 1

    @property
    def operands(self) -> Operands:
        return self.unit.by_lane if self.is_depthwise else self.unit.dot

    @property
    def serves(self) -> bool:
        conv = self.conv
        has_form = conv.groups == 1 or conv.groups == len(conv.bias) == len(conv.fill)
        has_one_fill = conv.fill.min() == conv.fill.max()
        return has_form and has_one_fill and can_rescale(self.requantize) and fits_bytes(np.array(self.requantize.zero))

    @property
    def scratch(self) -> list[Scratch]:
        size = self.conv.down.padded * self.conv.across.padded * len(self.conv.fill)
        return [Scratch("room", "int16" if self.is_depthwise else self.unit.dot.dtype, size + SLACK)]

    def overlap(self, node: Node) -> Overlap | None:
        """Allows writing anywhere over the input, which has been copied by then."""
        return Overlap(period=1)


def layer_for(unit: VectorUnit) -> type[VectorLayer]:
    layer: type[VectorLayer] = type("VectorLayer", (VectorLayer,), {"unit": unit}, abstract=True)
    writes_block(layer)(vector_layer)
    return layer


def filled_up(values: Ints, axis: int, multiple: int) -> Ints:
    """Returns the values with zeros after them, so that the axis has a multiple of that length."""
    return np.pad(values, [(0, -length % multiple * (at == axis)) for at, length in enumerate(values.shape)])


@dataclass(frozen=True)
class Tiling:
    """A tiling says in which order a layer reads its image and its weights.

    Each line of a window has `runs` of inputs that lie side by side, and a run is taken in `steps`.
    """

    op: VectorLayer

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        """Returns the convolution's axes. If it takes each pixel by itself, all pixels are one line."""
        conv = self.op.conv
        if conv.taps == 1 and conv.down.padded * conv.across.padded == conv.pixels == conv.taps_inside.sum():
            return Axis(), Axis(conv.pixels)
        return conv.down, conv.across

    @property
    def runs(self) -> int:
        across = self.axes[1]
        return across.size if self.op.is_depthwise or across.dilation > 1 else 1

    @property
    def group(self) -> int:
        return self.op.operands.group

    @cached_property
    def steps(self) -> int:
        return -(-int(self.op.conv.weights[0].size) // (self.axes[0].size * self.runs * self.group))

    @cached_property
    def tile(self) -> tuple[int, int]:
        """Returns the pixels and the vectors of the tile that takes the fewest instructions, and fits the registers."""
        unit, width = self.op.unit, self.axes[1].outputs
        in_all = -(-len(self.op.conv.bias) // unit.lanes)
        held = self.group * np.dtype(unit.dot.dtype).itemsize // 4  # the registers for one vector's weights

        def cost(tile: tuple[int, int]) -> float:
            pixels, vectors = tile
            return -(-width // pixels) / vectors * (2 * max(pixels * vectors, LEAST_BUSY_SUMS) + pixels + vectors + 2)

        if self.op.is_depthwise:  # the weights of one vector stay in the registers
            counts = range(1, min(width, MOST_DEPTHWISE_PIXELS) + 1)
            return min(counts, key=lambda pixels: -(-width // pixels) * (pixels + 1)), 1
        tiles = product(range(1, min(width, MOST_SUMS) + 1), range(1, min(in_all, LEAST_BUSY_SUMS) + 1))
        fitting = [(p, v) for p, v in tiles if (p + held) * v < unit.registers and p * v <= MOST_SUMS]
        return min((tile for tile in fitting if in_all % tile[1] == 0), key=cost)

    @property
    def weights(self) -> Ints:
        """Returns the weights in the order in which they are read."""
        unit, weights = self.op.unit, self.op.conv.weights
        runs = weights.reshape(len(weights), self.axes[0].size * self.runs, -1)
        whole = filled_up(filled_up(runs, 0, unit.lanes), 2, self.group)
        return self.op.operands.in_order(whole, unit.lanes, self.tile[1])


def padded_image(stage: Stage, tiling: Tiling, x: Node, raised: int) -> Cursor:
    (down, across), fill, room = tiling.axes, tiling.op.conv.fill, stage.scratch["room"]
    gap = across.before + across.after
    lines, width = (down.length, across.length) if gap else (1, down.length * across.length)
    first, last = down.before * across.padded + across.before, down.after * across.padded + across.after
    width, first, gap, last = (pixels * len(fill) for pixels in (width, first, gap, last))
    places = stage.parameter(x).address(), room.address()
    image = Cursor(stage.fresh("image"), room.dtype, room)
    form = int(room.dtype == "int16"), raised, lines, width, int(fill[0]), first, gap, last
    stage.add(Let(image, call(PAD, *places, *form)))
    return image


def add_window(stage: Stage, tiling: Tiling, sums: list[list[Variable]], window: Cursor, weights: Cursor) -> None:
    """Adds all products to a tile's sums, which have a row for each pixel."""
    (down, across), op, vectors = tiling.axes, tiling.op, len(sums[0])
    channels, each, steps = len(op.conv.fill), op.unit.lanes * tiling.group, tiling.steps

    def add_step(line: Index, run: Index, step: Index) -> None:
        start = flat(line.times(down.dilation), run.times(across.dilation), across.padded).times(channels)
        turn = flat(flat(line, run, tiling.runs), step, steps)
        for pixel, vector in product(range(len(sums)), range(vectors)):
            x = window.address(start + step.times(tiling.group) + pixel * across.stride * channels)
            total, by = sums[pixel][vector], weights.address(flat(turn, vector, vectors).times(each))
            stage.assign(total, call(BY_LANE if op.is_depthwise else DOT, total, x, by))

    if op.is_depthwise and op.conv.taps <= MOST_UNROLLED_TAPS:
        for tap in product(range(down.size), range(tiling.runs), [0]):
            add_step(*map(index, tap))
        return
    with (
        stage.loop("tap_line", down.size) as line,
        stage.loop("run", tiling.runs) as run,
        stage.loop("step", steps) as step,
    ):
        add_step(line, run, step)


def rescaled(op: Requantize, x: Expression, multipliers: Expression, shifts: Expression, least: int) -> Expression:
    """Scales a vector of values from `least` up. Below the zero point, a ReLU hides the rounding."""
    return call(RESCALE, x, multipliers, shifts, op.roundings - 1, int(least < 0 and op.lo < op.zero))


def store_bytes(stage: Stage, op: Requantize, out: Expression, scaled: Expression, count: int) -> None:
    stage.do(NARROW, out, scaled, op.zero, max(op.lo, -128), min(op.hi, 127), count)


def vector_layer(stage: Stage, op: VectorLayer, node: Node) -> None:
    """Writes the loops over tiles. The last tile of a line moves back to end with it, and repeats some pixels."""
    tiling, unit, conv, scaling = Tiling(op), op.unit, op.conv, op.requantize
    (down, across), (pixels, vectors) = tiling.axes, tiling.tile
    outputs, lanes = len(conv.bias), unit.lanes
    dtype, raised = op.operands.dtype, op.operands.raised

    def by_output(role: str, values: Ints, first: Index) -> list[Expression]:
        whole = filled_up(np.broadcast_to(values.ravel(), outputs), 0, lanes)
        table = stage.table(role, whole, f"The {role} of each output.", "int32", aligned=True)
        return [call(SUMS, table.address(first + vector * lanes)) for vector in range(vectors)]

    def store(out: Cursor, first: Index, sums: list[list[Variable]], last_count: int) -> None:
        multipliers = by_output("multiplier", scaling.multipliers, first)
        shifts = by_output("shift", scaling.shifts - (FRACTION_BITS + 1), first)
        for vector, pixel in product(range(vectors), range(pixels)):
            scaled = rescaled(scaling, sums[pixel][vector], multipliers[vector], shifts[vector], op.least_sum)
            place = out.address(pixel * outputs + vector * lanes)
            if vector < vectors - 1 or last_count == lanes:
                store_bytes(stage, scaling, place, scaled, lanes)
                continue
            scaled = stage.let("scaled", scaled, VECTOR)
            with stage.when(first + vectors * lanes > outputs):
                store_bytes(stage, scaling, place, scaled, last_count)
            with stage.otherwise():
                store_bytes(stage, scaling, place, scaled, lanes)

    image = padded_image(stage, tiling, beneath_reshapes(node.inputs[0]), raised)
    table = stage.table("weights", tiling.weights, "The weights, in the order of their use.", dtype, aligned=True)
    # The sums of raised inputs may wrap around, and so may their bias. Each whole sum is still right.
    bias = (conv.bias - raised * conv.weights.sum(axis=(1, 2))).astype(np.int32).astype(np.int64)
    with stage.loop("first", outputs, step=vectors * lanes) as first, stage.loop("line", down.outputs) as line:
        depth = down.size * tiling.runs * tiling.steps * tiling.group
        weights = stage.cursor("weights", table.address(first.times(depth)), moves=False)
        with stage.loop("tile", across.outputs, step=pixels) as column:
            if across.outputs % pixels:
                last = across.outputs - pixels
                column = index(stage.let("column", cast(Select(column < last, column, index(last)), "int"), "int"))
            corner = flat(line.times(down.stride), column.times(across.stride), across.padded).times(len(conv.fill))
            window = stage.cursor("window_at", image.address(corner + first.times(op.is_depthwise)), moves=False)
            starts = by_output("bias", bias, first)
            sums = [[stage.variable("sums", start, VECTOR) for start in starts] for _ in range(pixels)]
            add_window(stage, tiling, sums, window, weights)
            place = stage.out.address(flat(flat(line, column, across.outputs), first, outputs))
            store(stage.cursor("tile_out", place, moves=False, writable=True), first, sums, outputs % lanes or lanes)
