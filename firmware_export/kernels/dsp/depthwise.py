"""An int8 depthwise layer multiplies two taps at once."""

from itertools import product

from edge_ml.ir import Node
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen.byte_layers import MOST_UNROLLED_TAPS, TILE, DepthwiseLayer
from firmware_export.codegen.loops import AddressOf, Cursor, Expression, Index, RomTable, Variable, call, flat
from firmware_export.codegen.ops.depthwise_layer import Taps, depthwise_layer, each_output, plain_taps, tap_place
from firmware_export.codegen.ops.fixed_point import Requantizer, parameter
from firmware_export.codegen.stages import Stage
from firmware_export.kernels import dsp

LEAST_PAIRED_TAPS = 3
"""A line of fewer taps gains nothing by SMLAD."""
SIDE = 3
"""The taps of a square window with this side stay in five registers."""
LINES_AT_ONCE = (4, 5, 3)
"""A turn of the loop down a column gives the first of these many outputs that leaves the fewest over."""


def paired_taps(stage: Stage, conv: Conv, weights: RomTable, start: Index) -> Taps:
    """Up to four taps of a line are one word, whose even and odd bytes each go through one SMLAD."""
    width, words = conv.across.size, []
    for line, column in product(range(conv.down.size), range(0, width, TILE)):
        count = min(TILE, width - column)
        word: Expression = call(dsp.PAIR, weights.address(start + line * width + column))
        four = stage.let("taps", word if count == TILE else word & (2 ** (8 * count) - 1))
        pairs = [stage.let("two_taps", call(dsp.SIGNED_HALVES, four, odd)) for odd in range(min(2, count))]
        words.append((tap_place(conv, line, column), pairs))

    def add(totals: list[Variable], window: Cursor) -> None:
        for place, pairs in words:
            four = stage.let("inputs", call(dsp.PAIR, window.address(place)))
            halves = [stage.let("two_inputs", call(dsp.HALVES, four, odd)) for odd in range(len(pairs))]
            for odd, pair in enumerate(pairs):
                stage.assign(totals[0], call(dsp.SMLAD, totals[0], halves[odd], pair))
                for neighbour in totals[1:]:  # its window is the word's last three bytes
                    kernel = dsp.SMLADX if odd else dsp.SMLAD
                    stage.assign(neighbour, call(kernel, neighbour, halves[1 - odd], pair))

    word_holds_two_windows = width == TILE - 1 and conv.across.stride == 1
    return Taps(add, at_once=2 if word_holds_two_windows else 1)


def square_taps(stage: Stage, weights: RomTable, start: Index) -> list[tuple[Variable, Variable, int]]:
    """Returns for each line the word of its outer taps, the word that holds its middle tap, and which half that is."""
    lines = [start + SIDE * line for line in range(SIDE)]
    outer = [stage.let("outer_taps", call(dsp.SIGNED_HALVES, call(dsp.PAIR, weights.address(at)), 0)) for at in lines]
    first, second, last = (weights[at + 1] for at in lines)
    shared = stage.let("middle_taps", (first & 0xFFFF) + second * 2**16)
    return list(zip(outer, (shared, shared, stage.let("middle_tap", last)), (0, 1, 0), strict=True))


def down_each_column(stage: Stage, op: DepthwiseLayer, output: Index, weights: RomTable) -> None:
    """Writes one output channel. Each line of a column's inputs is loaded once, for all the windows that hold it."""
    down, across = op.conv.down, op.conv.across
    taps = square_taps(stage, weights, output.times(op.conv.taps))
    bias = parameter(stage, "bias", op.conv.bias, "The bias of each output.", output)
    requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, output)
    shared_lines, step = SIDE - down.stride, across.outputs * len(op.conv.bias)

    def add_line(sums: list[Expression], inputs: AddressOf, line: int, out: AddressOf) -> list[Expression]:
        """Adds that line of a window to its sum, which comes first, and to those of the windows below.

        A sum that is complete is stored at once, which frees its register. Returns the others.
        """
        four, begun = stage.let("inputs", call(dsp.PAIR, inputs)), list[Expression]()
        outer, middle = (stage.let("two_inputs", call(dsp.SIGNED_HALVES, four, odd)) for odd in (0, 1))
        for before, own_line in zip([*sums, bias], range(line, -1, -down.stride), strict=False):
            outer_taps, middle_taps, upper = taps[own_line]
            total = stage.let("total", call(dsp.THREE_TAPS, before, outer, outer_taps, middle, middle_taps, upper))
            if own_line == SIDE - 1:
                stage.store(out.memory, out.at, requantized(total))
            else:
                begun.append(total)
        return begun

    def write(sums: list[Expression], window: Cursor, out: Cursor, count: int) -> list[Expression]:
        for ahead, line in product(range(count), range(shared_lines, SIDE)):
            inputs = window.address((ahead * down.stride + line) * across.padded)
            sums = add_line(sums, inputs, line, out.address(ahead * step))
        return sums

    at_once = min(LINES_AT_ONCE, key=lambda count: down.outputs % count)
    with stage.loop("column", across.outputs) as column:
        window = stage.cursor("window_start", stage.scratch["plane"].address(column.times(across.stride)), moves=False)
        begun: list[Expression] = []
        for line in range(shared_lines):
            begun = add_line(begun, window.address(line * across.padded), line, stage.out.address())
        carried = [stage.variable("begun", total) for total in begun]

        def from_line(line: Index, count: int) -> list[Expression]:
            top = stage.cursor("top", window.address(line.times(down.stride * across.padded)), moves=False)
            first = stage.out.address(flat(column, output, len(op.conv.bias)) + line.times(step))
            return write([*carried], top, stage.cursor("pixel_out", first, moves=False, writable=True), count)

        left_over = down.outputs % at_once
        with stage.loop("line", down.outputs - left_over, step=at_once) as first_line:
            for variable, total in zip(carried, from_line(first_line, at_once), strict=True):
                stage.assign(variable, total)
        from_line(Index(down.outputs - left_over), left_over)


def paired_depthwise_layer(stage: Stage, op: DepthwiseLayer, node: Node) -> None:
    down, across = op.conv.down, op.conv.across
    is_square = down.size == down.reach == across.size == across.reach == SIDE
    if is_square and down.stride < SIDE <= down.outputs:
        with each_output(stage, op, node, raised=False) as (output, weights):
            down_each_column(stage, op, output, weights)
        return
    gains = op.conv.taps <= MOST_UNROLLED_TAPS and across.dilation == 1 and across.size >= LEAST_PAIRED_TAPS
    depthwise_layer(stage, op, node, paired_taps if gains else plain_taps)
