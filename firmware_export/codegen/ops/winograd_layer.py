"""This writer turns a Winograd layer's inputs into terms, has a kernel multiply them, and turns the sums into pixels.

Two channels share a word as one number, the first plus 65,536 times the second, so that one addition serves both.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from edge_ml.ir import Node
from edge_ml.ir.ops.sliding import Axis
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.loops import Assign, Cursor, Expression, Index, Select, Storage, cast, flat, index
from firmware_export.codegen.ops.fixed_point import Requantizer, parameter
from firmware_export.codegen.ops.sliding import fill_of, only_if, quotient
from firmware_export.codegen.stages import Stage, writes_block
from firmware_export.codegen.winograd import (
    OUTPUTS_AT_ONCE,
    PRODUCTS,
    REACH,
    SIDE,
    TERMS,
    TILES_AT_ONCE,
    WinogradLayer,
)

UPPER_HALF, LOWER_SIGN = 2**16, 2**15


def to_terms(stage: Stage, inputs: Sequence[Expression]) -> list[Expression]:
    """Turns four inputs in a line into their four terms."""
    a, b, c, d = (stage.let("input", each) for each in inputs)
    return [a - c, b + c, c - b, b - d]


def to_pixels(stage: Stage, sums: Sequence[Expression]) -> list[Expression]:
    """Turns the sums of four terms in a line into twice their two pixels."""
    a, b, c, d = (stage.let("term", each) for each in sums)
    return [stage.let("near", a + b + c), stage.let("far", b - c - d)]


def all_of(conditions: Sequence[Expression]) -> Expression | None:
    return reduce(Expression.and_also, conditions) if conditions else None


def in_image(axis: Axis, place: Index, least: int, greatest: int) -> list[Expression]:
    """Returns the conditions that a place from `least` to `greatest` is no padding, without any that cannot fail."""
    return [place >= 0] * (least < 0) + [place < axis.length] * (greatest >= axis.length)


@contextmanager
def each_tile(stage: Stage, op: WinogradLayer, first: Index) -> Iterator[tuple[Index, Index, Index]]:
    """Opens a loop over two tiles, and yields the turn, line and column. A last one with no partner comes twice."""
    count = op.tiles_down * op.tiles_across
    with stage.loop("turn", TILES_AT_ONCE) as turn:
        tile = first + turn
        if count % TILES_AT_ONCE:
            tile = index(stage.let("tile", cast(Select(tile < count, tile, first), "int"), "int"))
        line = quotient(stage, "line", tile, op.tiles_across, count)
        yield turn, line, tile + line.times(-op.tiles_across)


def read_lines(stage: Stage, op: WinogradLayer, source: Storage, line: Index) -> None:
    """Fills `lines` for a line of tiles. For each pair of channels and each column, it gets the terms down that."""
    down, across, channels = op.conv.down, op.conv.across, len(op.conv.fill)
    with stage.loop("column", op.columns) as column:
        x, pixels = column + -across.before, []
        for tap in range(-down.before, REACH - down.before):
            y = line.times(SIDE) + tap
            conditions = in_image(down, y, tap, tap + SIDE * (op.tiles_down - 1))
            conditions += in_image(across, x, -across.before, op.columns - 1 - across.before)
            pixels.append(pixel := stage.cursor("pixel", stage.scratch["padding"].address()))
            with only_if(stage, all_of(conditions)):
                stage.add(Assign(pixel, source.address(flat(y, x, across.length).times(channels))))
        out = stage.cursor("line_out", stage.scratch["lines"].address(column.times(REACH)), moves=False, writable=True)

        def put(pair: Index, inputs: list[Expression], out: Cursor = out) -> None:
            for at, term in enumerate(to_terms(stage, inputs)):
                stage.store(out, pair.times(op.columns * REACH) + at, term)

        with stage.loop("pair", channels // 2) as pair:
            put(pair, [pixel[pair.times(2)] + pixel[pair.times(2) + 1] * UPPER_HALF for pixel in pixels])
        if channels % 2:
            put(index(channels // 2), [pixel[channels - 1] for pixel in pixels])


def read_tile(stage: Stage, op: WinogradLayer, turn: Index, column: Index) -> None:
    """Fills one tile's part of `terms`. A negative first channel has borrowed from the second, and gives that back."""
    with stage.loop("pair", -(-len(op.conv.fill) // 2)) as pair:
        start = flat(pair, column.times(SIDE), op.columns).times(REACH)
        tile = stage.cursor("tile_in", stage.scratch["lines"].address(start), moves=False)
        place = stage.scratch["terms"].address(flat(pair, turn, TILES_AT_ONCE))
        out = stage.cursor("terms_out", place, moves=False, writable=True)
        for line in range(REACH):
            for at, term in enumerate(to_terms(stage, [tile[REACH * k + line] for k in range(REACH)])):
                stage.store(out, (REACH * line + at) * op.pairs * TILES_AT_ONCE, (term + LOWER_SIGN) ^ LOWER_SIGN)


def write_tile(stage: Stage, op: WinogradLayer, first: Index, turn: Index, line: Index, column: Index) -> None:
    """Turns one tile's sums into its pixels, for the outputs from `first` on."""
    conv, outputs = op.conv, len(op.conv.bias)
    height, width = conv.down.outputs, conv.across.outputs
    corner = flat(line, column, width).times(SIDE * outputs) + first
    out = stage.cursor("tile_out", stage.out.address(corner), moves=False, writable=True)
    with (
        stage.loop("k", OUTPUTS_AT_ONCE) as k,
        only_if(stage, first + k < outputs if outputs % OUTPUTS_AT_ONCE else None),
    ):
        place = stage.scratch["sums"].address(flat(turn, k, OUTPUTS_AT_ONCE).times(TERMS))
        sums = stage.cursor("sums_in", place, moves=False)
        across = [to_pixels(stage, [sums[REACH * y + x] for x in range(REACH)]) for y in range(REACH)]
        totals = [to_pixels(stage, terms) for terms in zip(*across, strict=True)]
        bias = parameter(stage, "bias", conv.bias, "The bias of each output.", first + k)
        requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, first + k)
        for x, of_column in enumerate(totals):
            for y, total in enumerate(of_column):
                exists = [line < height // SIDE] * (y * height % SIDE) + [column < width // SIDE] * (x * width % SIDE)
                with only_if(stage, all_of(exists)):
                    stage.store(out, k + (y * width + x) * outputs, requantized((total >> 2) + bias))


@writes_block(WinogradLayer)
def winograd_layer(stage: Stage, op: WinogradLayer, node: Node) -> None:
    source, channels = stage.parameter(beneath_reshapes(node.inputs[0])), len(op.conv.fill)
    terms, sums = stage.scratch["terms"], stage.scratch["sums"]
    holds = f"Winograd's {TERMS} terms of each filter, times 4, in tiles of {OUTPUTS_AT_ONCE} outputs by 2 channels."
    weights = stage.table("terms", op.packed, holds, "int16", for_kernel=True, aligned=True)
    with stage.loop("k", channels) as k:
        stage.store(stage.scratch["padding"], k, fill_of(stage, op.conv, k))
    if 2 * op.pairs > channels + 1:  # some pairs only fill up: their weights are 0, but they are read
        with stage.loop("k", terms.size) as k:
            stage.store(terms, k, 0)
    with stage.loop("first_tile", op.tiles_down * op.tiles_across, step=TILES_AT_ONCE) as first_tile:
        with each_tile(stage, op, first_tile) as (turn, line, column):
            with stage.when(column < 1):
                read_lines(stage, op, source, line)
            read_tile(stage, op, turn, column)
        with stage.loop("first", len(op.conv.bias), step=OUTPUTS_AT_ONCE) as first:
            own = weights.address(first.times(op.terms[0].size))
            stage.do(PRODUCTS, own, terms.address(), sums.address(), op.pairs)
            with each_tile(stage, op, first_tile) as tile:
                write_tile(stage, op, first, *tile)
