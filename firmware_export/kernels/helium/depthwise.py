"""A depthwise convolution of bytes is computed for eight channels at a time, line by line."""

from itertools import product

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.sliding import Axis
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.loops import AddressOf, Buffer, Cursor, Expression, Index, Number, call, flat, index
from firmware_export.codegen.ops.sliding import only_if
from firmware_export.codegen.placement import Overlap
from firmware_export.codegen.rings import Delayed
from firmware_export.codegen.stages import Stage, writes_block
from firmware_export.kernels import helium
from firmware_export.kernels.helium import scaling
from firmware_export.kernels.helium.layer import MOST_STACK_BYTES, HeliumLayer, working_bytes
from firmware_export.kernels.helium.scaling import in_words, padded

CHANNELS = 8
MOST_TAPS = 64
"""Each tap is a statement of its own."""
LOAD_REACH = 128
"""A load reaches fewer bytes than this past its pointer."""


class LaneLayer(HeliumLayer, abstract=True):
    """In this layer each output reads its own channel, and each channel has a lane.

    The lines that a window covers are copied to a ring, with their padding, unless they can be read where they lie.
    """

    kind = "lane_layer"

    @property
    def channels(self) -> int:
        return len(self.conv.fill)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """Returns the axes down and across. A signal too long for the ring is taken as an image of one column."""
        down, across = self.conv.down, self.conv.across
        is_long_signal = down.padded == 1 and across.padded * CHANNELS > MOST_STACK_BYTES // 2
        return (across, down) if is_long_signal else (down, across)

    @property
    def ring_lines(self) -> int:
        """Returns the lines of the ring, which are a power of two, or 0 if there is no ring."""
        if self.channels % CHANNELS == 0 and all(axis.inside.all() for axis in self.axes):
            return 0
        return 1 << (self.axes[0].reach - 1).bit_length()

    @property
    def ring_bytes(self) -> int:
        return self.ring_lines * self.axes[1].padded * CHANNELS

    @property
    def serves(self) -> bool:
        conv = self.conv
        is_depthwise = conv.groups == len(conv.bias) == self.channels
        return is_depthwise and conv.taps <= MOST_TAPS and self.can_copy(self.ring_bytes) and self.works_in_place

    @property
    def works_in_place(self) -> bool:
        """Tells whether an output that starts where the input does stays behind all that is still to be read."""
        down, across = self.axes
        written = (np.arange(down.outputs) + 1) * across.outputs
        copied = (down.places[:, -1] + 1).clip(0, down.length) * across.length
        return bool((written <= copied).all())

    def overlap(self, node: Node) -> Overlap | None:
        """Returns the twin's overlap, if it keeps each channel in its place."""
        allowed = super().overlap(node)
        return allowed if allowed is not None and allowed.period == self.channels else None


def height_over_input(stage: Stage, x: Node) -> int:
    """Returns how far above its input's start the stage's output starts, if that is inside the input, and else 0."""
    own, source = stage.plan.buffers[stage.root], stage.plan.buffers.get(x)
    if source is None or source.dtype != own.dtype or isinstance(x.op, Delayed):
        return 0
    return own.offset - source.offset if 0 < own.offset - source.offset < x.size else 0


def move_up(stage: Stage, by: int) -> None:
    """Moves the output up to its place, from `by` bytes lower. Each piece is clear of its source."""
    pieces, left_over = divmod(stage.out.size, by)
    if pieces:
        with stage.loop("piece", pieces) as piece:
            to = piece.times(-by) + (stage.out.size - by)
            stage.do(kernels.COPY, stage.out.address(to), stage.out.address(to + -by), by)
    if left_over:
        stage.do(kernels.COPY, stage.out.address(), stage.out.address(-by), left_over)


def in_blocks(op: LaneLayer) -> Ints:
    """Returns a row of words for every eight channels, in the order in which a pixel reads them."""
    rows = op.conv.bias, *scaling.factor_rows(op.requantize, op.channels)
    bias, multipliers, shifts = (padded(row, CHANNELS).reshape(-1, CHANNELS) for row in rows)
    taps = padded(op.conv.weights[:, :, 0], CHANNELS, 1).reshape(len(bias), CHANNELS, -1).swapaxes(1, 2)
    factors = [each[:, parity::2] for parity in (0, 1) for each in (multipliers, shifts)]
    return np.hstack([bias[:, ::2], bias[:, 1::2], in_words(taps.reshape(len(bias), -1)), *factors])


class Ring:
    """A ring holds the latest padded lines of eight channels."""

    def __init__(self, stage: Stage, op: LaneLayer, source: Buffer, first: Index, count: Expression) -> None:
        """Starts a ring for the `count` channels from `first` on, and pads the sides of its lines."""
        self.stage, self.op, self.source, self.first, self.count = stage, op, source, first, count
        self.memory = working_bytes(stage, "ring", op.ring_bytes)
        self.copied = stage.variable("copied", 0, "int")
        across = op.axes[1]
        self.fill: Expression = call(helium.SPREAD, int(op.conv.fill[0]) % 256 * 0x1_0001)
        if np.ptp(op.conv.fill):
            table = stage.table("fill", padded(op.conv.fill, CHANNELS), "Each channel's padding.", "int8")
            self.fill = call(helium.GET_UP_TO_EIGHT, table.address(first), CHANNELS)
        if across.padded > across.length:
            with stage.loop("slot", op.ring_lines) as slot:
                self.pad(self.memory.address(slot.times(across.padded * CHANNELS)), across.before)
                self.pad(
                    self.memory.address(flat(slot, across.before + across.length, across.padded).times(CHANNELS)),
                    across.after,
                )

    def line(self, number: Index, column: int = 0) -> AddressOf:
        """Returns where a pixel of the padded line of that number lies."""
        last = self.op.ring_lines - 1
        slot = index(number & last) if number.terms and last else index(number.offset & last)
        return self.memory.address(flat(slot, column, self.op.axes[1].padded).times(CHANNELS))

    def pad(self, to: AddressOf, pixels: int) -> None:
        if pixels:
            with self.stage.loop("k", pixels) as k:
                self.stage.do(helium.PUT_UP_TO_EIGHT, to.memory.address(to.at + k.times(CHANNELS)), self.fill, CHANNELS)

    def copy_up_to(self, end: Index) -> None:
        """Copies the padded lines before `end` that the ring has not had yet."""
        stage, (down, across), number = self.stage, self.op.axes, index(self.copied)
        is_inside = (number >= down.before).and_also(number < down.before + down.length)
        with stage.repeat(self.copied < end):
            to = stage.cursor("to", self.line(number, across.before), moves=False, writable=True)
            with only_if(stage, is_inside if down.padded > down.length else None), stage.loop("k", across.length) as k:
                start = flat(flat(number + -down.before, k, across.length), self.first, self.op.channels)
                pixel = call(helium.GET_UP_TO_EIGHT, self.source.address(start), self.count)
                stage.do(helium.PUT_UP_TO_EIGHT, to.address(k.times(CHANNELS)), pixel, CHANNELS)
            if down.padded > down.length:
                with stage.otherwise():
                    self.pad(to.address(), across.length)
            stage.increase(self.copied, 1)


def one_pixel(stage: Stage, op: LaneLayer, block: AddressOf, lines: list[Cursor], step: int) -> Expression:
    """Returns eight channels of the pixel whose window starts at those cursors. Pixels lie `step` bytes apart."""
    across, table = op.axes[1], stage.cursor("block", block)
    sums = [stage.variable(name, scaling.next_words(table), helium.LANES) for name in ("even", "odd")]
    for line, tap in product(lines, range(across.size)):
        far, near = divmod(tap * across.dilation * step, LOAD_REACH)
        stage.do(helium.ADD_TAP, *sums, line.address(far * LOAD_REACH), near, table.address())
    for total in sums:
        stage.assign(total, scaling.scaled(op.requantize, op.least_sum, total, scaling.next_factors(stage, table)))
    return scaling.as_bytes(op.requantize, *sums)


@writes_block(LaneLayer)
def lane_layer(stage: Stage, op: LaneLayer, node: Node) -> None:
    """An output that starts inside the input would overtake the reading, so it is written lower and then moved."""
    x, (down, across), packed = beneath_reshapes(node.inputs[0]), op.axes, in_blocks(op)
    source, lower = stage.parameter(x), height_over_input(stage, x)
    holds = (
        f"For every {CHANNELS} channels: the biases of the even and of the odd ones, each tap's weights, four to a "
        "word, and then the multipliers and shifts of the even and of the odd ones."
    )
    blocks = stage.table("blocks", packed, holds, "int32")
    with stage.loop("group", len(packed)) as group:
        first = group.times(CHANNELS)
        count = first.times(-1) + op.channels if op.channels % CHANNELS else Number(CHANNELS)
        ring = Ring(stage, op, source, first, count) if op.ring_lines else None
        step = CHANNELS if ring else op.channels
        with stage.loop("line", down.outputs) as line:
            numbers = [line.times(down.stride) + tap * down.dilation for tap in range(down.size)]
            if ring:
                ring.copy_up_to(numbers[-1] + 1)
                starts = [ring.line(number) for number in numbers]
            else:
                starts = [source.address(flat(at.times(across.length), first, step)) for at in numbers]
            tops = [stage.cursor("tap_line", start, moves=False) for start in starts]
            with stage.loop("column", across.outputs) as column:
                at = column.times(across.stride * step)
                lines = [stage.cursor("inputs", each.address(at), moves=False) for each in tops]
                result = one_pixel(stage, op, blocks.address(group.times(packed.shape[1])), lines, step)
                out = stage.out.address(flat(flat(line, column, across.outputs), first, op.channels) + -lower)
                stage.do(helium.PUT_UP_TO_EIGHT, out, result, count)
    if lower:
        move_up(stage, lower)
