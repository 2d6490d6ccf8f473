"""In a convolution or dense layer of bytes, each window becomes a row, and one instruction sums 16 of its products."""

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import beneath_reshapes, is_contiguous, sliding_lead
from firmware_export.codegen.loops import (
    AddressOf,
    Buffer,
    Expression,
    Index,
    Number,
    RomTable,
    Select,
    call,
    cast,
    flat,
    index,
)
from firmware_export.codegen.ops.sliding import Place, corner, gather, inside, limits, only_if
from firmware_export.codegen.placement import Overlap
from firmware_export.codegen.stages import Stage, writes_block
from firmware_export.kernels import helium
from firmware_export.kernels.helium import scaling
from firmware_export.kernels.helium.layer import HeliumLayer, working_bytes
from firmware_export.kernels.helium.scaling import WORDS, in_words, padded

BYTES = 16
"""A vector holds this many bytes."""
MOST_OUTPUTS_AT_ONCE = 64
"""At most this many sums of a pixel wait on the stack to be requantized."""


class RowLayer(HeliumLayer, abstract=True):
    """In this layer every output reads every channel. It computes two pixels at once, if it has more than one."""

    kind = "row_layer"

    @property
    def pixels_at_once(self) -> int:
        return min(2, self.conv.pixels)

    @property
    def depth(self) -> int:
        """Returns the number of inputs of one output, rounded up to whole vectors."""
        return -(-int(self.conv.weights[0].size) // BYTES) * BYTES

    @property
    def copied_bytes(self) -> int:
        """Returns the size of the copied rows. A single window that is a row is read where it lies.

        It is still copied if the twin has scratch, since the output may then lie over it.
        """
        is_a_row = self.conv.pixels == 1 and is_contiguous(self.conv) and not self.scratch
        return 0 if is_a_row else self.pixels_at_once * self.depth

    @property
    def serves(self) -> bool:
        return self.conv.groups == 1 and self.can_copy(self.copied_bytes)

    def overlap(self, node: Node) -> Overlap | None:
        """Returns the twin's overlap, as far as copying the rows allows it."""
        allowed = super().overlap(node)
        if allowed is None or allowed.period or not self.copied_bytes:
            return None
        return Overlap(max(allowed.lead, sliding_lead(self.conv, node, read_ahead=self.pixels_at_once)))


def blocks_table(stage: Stage, rows: Ints, bias: Ints, lanes: int = BYTES, dtype: str = "int8") -> RomTable:
    """Returns a block of words for every four outputs: their biases, and then `lanes` weights of each in turn."""
    rows = padded(rows, WORDS, lanes)
    in_turn = rows.reshape(len(rows) // WORDS, WORDS, -1, lanes).swapaxes(1, 2).reshape(len(rows) // WORDS, -1)
    blocks = np.hstack([padded(bias, WORDS).reshape(-1, WORDS), in_words(in_turn, dtype)])
    holds = f"For every {WORDS} outputs: their biases, and then {lanes} weights of each in turn, as {dtype} in words."
    return stage.table("blocks", blocks, holds, "int32")


def copy_window(stage: Stage, conv: Conv, source: Buffer, first: Place, row: AddressOf) -> None:
    """Copies one window to a row. At an edge it fills the row with padding, and copies what each line has inside."""
    down, across, channels = conv.down, conv.across, len(conv.fill)
    is_inside, run = inside(conv, first, whole_window=True), across.size * channels
    if is_contiguous(conv):
        return stage.do(kernels.COPY, row, source.address(first.start(conv, channels)), conv.weights[0].size)
    if is_inside is None or across.dilation > 1 or np.ptp(conv.fill) or not across.inside.any(axis=1).all():
        return gather(stage, conv, source, first, row)

    def copy_line(line: Index, skipped: Index, count: Expression) -> None:
        start = Place(first.line + line.times(down.dilation), first.column + skipped).start(conv, channels)
        to = row.memory.address(row.at + line.times(run) + skipped.times(channels))
        stage.do(kernels.COPY, to, source.address(start), count)

    with stage.when(is_inside), stage.loop("tap_line", down.size) as line:
        copy_line(line, Index(), Number(run))
    with stage.otherwise():
        stage.do(helium.FILL, row, int(conv.fill[0]), conv.weights[0].size)
        skipped = index(stage.let("skipped", call(kernels.MAX, first.column.times(-1), 0)))
        end = index(stage.let("end", call(kernels.MIN, first.column.times(-1) + across.length, across.size)))
        count = stage.let("count", cast((end + skipped.times(-1)).times(channels), "int"), "int")
        with stage.loop("tap_line", down.size) as line:
            at = first.line + line.times(down.dilation)
            with only_if(stage, (at >= 0).and_also(at < down.length) if limits(down, at) else None):
                copy_line(line, skipped, count)


def write_pixels(stage: Stage, op: RowLayer, rows: AddressOf, pixels: list[Index]) -> None:
    """Writes all outputs of one or two pixels, whose windows are those rows."""
    conv, requantize, outputs = op.conv, op.requantize, len(op.conv.bias)
    blocks = blocks_table(stage, conv.weights.reshape(outputs, -1), conv.bias)
    kernel, depth = (helium.PAIR_OF_ROWS, op.depth) if len(pixels) == 2 else (helium.ONE_ROW, conv.weights[0].size)
    sums = stage.array("sums", "int32", len(pixels) * min(outputs + -outputs % WORDS, MOST_OUTPUTS_AT_ONCE))
    outs = [stage.cursor("pixel_out", stage.out.address(pixel.times(outputs)), writable=True) for pixel in pixels]
    factors = None
    if requantize.multipliers.size > 1:
        values = np.hstack([padded(row, WORDS).reshape(-1, WORDS) for row in scaling.factor_rows(requantize, outputs)])
        table = stage.table("factors", values, f"For every {WORDS} outputs: their multipliers and shifts.", "int32")
        factors = stage.cursor("factor", table.address())

    def write(part: Index, count: int) -> None:
        start = part.times(MOST_OUTPUTS_AT_ONCE * (1 + op.depth // WORDS))
        stage.do(kernel, blocks.address(start), rows, sums.address(), depth, count)
        total = stage.cursor("total", sums.address())

        def finish(lanes: int) -> None:
            scale = scaling.next_factors(stage, factors) if factors else scaling.only_factors(stage, requantize)
            for out in outs:
                scaled = scaling.scaled(requantize, op.least_sum, scaling.next_words(total), scale)
                result = stage.let("bytes", scaling.as_bytes(requantize, scaled), helium.LANES)
                if lanes == WORDS:
                    stage.do(helium.PUT_FOUR, out.address(), result)
                else:
                    stage.do(helium.PUT_UP_TO_FOUR, out.address(), result, lanes)

        if count >= WORDS:
            with stage.loop("k", count // WORDS):
                finish(WORDS)
        if count % WORDS:
            finish(count % WORDS)

    parts, left_over = divmod(outputs, MOST_OUTPUTS_AT_ONCE)
    if parts:
        with stage.loop("part", parts) as part:
            write(part, MOST_OUTPUTS_AT_ONCE)
    if left_over:
        write(Index(parts), left_over)


@writes_block(RowLayer)
def row_layer(stage: Stage, op: RowLayer, node: Node) -> None:
    """Writes the loop over pairs of pixels. A last pixel without a partner is computed twice."""
    conv, source = op.conv, stage.parameter(beneath_reshapes(node.inputs[0]))
    if not op.copied_bytes:
        start = corner(stage, conv, Index()).start(conv, len(conv.fill))
        return write_pixels(stage, op, source.address(start), [Index()])
    rows = working_bytes(stage, "rows", op.copied_bytes)
    with stage.loop("pixel", conv.pixels, step=2) as first:
        pixels = [first, first + 1][: op.pixels_at_once]
        if conv.pixels > 1 and conv.pixels % 2:
            pixels[1] = index(
                stage.let("partner", cast(Select(first + 1 < conv.pixels, first + 1, first), "int"), "int")
            )
        if conv.pixels == 1 or is_contiguous(conv):
            for turn, pixel in enumerate(pixels):
                copy_window(stage, conv, source, corner(stage, conv, pixel), rows.address(turn * op.depth))
        else:
            with stage.loop("turn", 2) as second:
                pixel = index(stage.let("gathered", cast(Select(second > 0, pixels[1], first), "int"), "int"))
                copy_window(stage, conv, source, corner(stage, conv, pixel), rows.address(flat(second, 0, op.depth)))
        write_pixels(stage, op, rows.address(), pixels)
