"""In an int8 convolution or dense layer, each window is laid out once, summed by the kernels, and requantized."""

from collections.abc import Callable
from typing import NamedTuple

from edge_ml.ir import Ints, Node
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import RAISED, TILE, TiledLayer, beneath_reshapes, in_tiles, whole_tiles
from firmware_export.codegen.loops import AddressOf, Cursor, Expression, Index, RomTable, Select, cast, flat, index
from firmware_export.codegen.ops.fixed_point import Requantizer, parameter
from firmware_export.codegen.ops.sliding import corner, gather, only_if
from firmware_export.codegen.stages import Stage, writes_block

AddUp = Callable[[Index, AddressOf], None]
"""This calls a kernel on the weights from an index on, and says where the sums go."""


class Pixel(NamedTuple):
    out: Cursor
    excess: Expression | None = None
    """The raised weights add this much to each of the pixel's sums."""


def window_of(stage: Stage, op: TiledLayer, x: Node, pixel: Index, turn: Index) -> AddressOf:
    """Returns where a pixel's inputs lie in one row. `turn` counts the pixels that are computed at once."""
    source, first = stage.parameter(x), corner(stage, op.conv, pixel)
    if op.reads_in_place:
        return source.address(first.start(op.conv, len(op.conv.fill)))
    patch = stage.scratch["patches"].address(turn.times(op.depth))
    gather(stage, op.conv, source, first, patch)
    return patch


def clear_tails(stage: Stage, op: TiledLayer) -> None:
    """Zeroes the inputs that only fill up a tile. Their weights are 0, but they are read."""
    for turn in range(op.pixels_at_once):
        for k in range(op.conv.weights[0].size, op.depth):
            stage.store(stage.scratch["patches"], turn * op.depth + k, 0)


def start_of_even_sums(stage: Stage, inputs: AddressOf, depth: int) -> Expression:
    """Returns what makes up for raised weights in one pixel's sums."""
    total = stage.variable("total", 0)
    with stage.loop("k", depth, step=TILE) as k:
        first, *others = (inputs.memory[inputs.at + k + at] for at in range(TILE))
        stage.increase(total, sum(others, first))
    return stage.let("start", total * -RAISED)


def tiles_for_one_pixel(stage: Stage, rows: Ints) -> RomTable:
    """An even output's weights are raised, so that a halfword stands for one weight plus 256 times the next."""
    tiles = in_tiles(rows)
    tiles[::2] ^= -RAISED
    holds = f"The weights, in tiles of {TILE} outputs by {TILE} inputs. An even output's are unsigned, plus {RAISED}."
    return stage.table("tiles", tiles, holds, "int8", for_kernel=True, aligned=True)


def write_outputs(stage: Stage, op: TiledLayer, add_up: AddUp, biases: Ints, pixels: list[Pixel]) -> None:
    outputs, at_once = len(op.conv.bias), op.outputs_at_once
    sums = stage.array("sums", "int32", at_once * len(pixels))
    with stage.loop("first", whole_tiles(outputs), step=at_once) as first:
        add_up(first.times(op.depth), sums.address())
        with stage.loop("k", min(at_once, outputs)) as k:
            output = first + k
            with only_if(stage, output < outputs if outputs > at_once and outputs % TILE else None):
                bias = parameter(stage, "bias", biases, "The bias of each output.", output)
                requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, output)
                for turn, (out, excess) in enumerate(pixels):
                    total = sums[flat(k, turn, len(pixels))]
                    stage.store(out, output, requantized((total - excess if excess else total) + bias))


def one_pixel(stage: Stage, op: TiledLayer, x: Node) -> None:
    inputs = window_of(stage, op, x, Index(), Index())
    start, weights = start_of_even_sums(stage, inputs, op.depth), tiles_for_one_pixel(stage, op.rows)

    def add_up(at: Index, sums: AddressOf) -> None:
        stage.do(kernels.ONE_PIXEL, weights.address(at), inputs, sums, start, op.depth, op.outputs_at_once)

    out = stage.cursor("pixel_out", stage.out.address(), moves=False, writable=True)
    write_outputs(stage, op, add_up, op.conv.bias, [Pixel(out)])


def two_pixels_at_a_time(stage: Stage, op: TiledLayer, x: Node) -> None:
    """Writes the loop over pairs of pixels. A last pixel without a partner is computed twice."""
    count, widened = op.conv.pixels, stage.scratch["widened"]
    holds = f"The weights plus {RAISED}, in tiles of {TILE} outputs by {TILE} inputs."
    weights = stage.table("tiles", in_tiles(op.rows) + RAISED, holds, "uint8", for_kernel=True, aligned=True)

    def add_up(at: Index, sums: AddressOf) -> None:
        stage.do(kernels.TWO_PIXELS, weights.address(at), widened.address(), sums, op.depth, op.outputs_at_once)

    with stage.loop("pixel", count, step=2) as first:
        second = first + 1
        if count % 2:
            second = index(stage.let("partner", cast(Select(second < count, second, first), "int"), "int"))
        if op.reads_in_place:
            windows = [window_of(stage, op, x, pixel, Index()) for pixel in (first, second)]
        else:
            with stage.loop("turn", 2) as turn:
                pixel = stage.let("gathered", cast(Select(turn > 0, second, first), "int"), "int")
                window_of(stage, op, x, index(pixel), turn)
            windows = [stage.scratch["patches"].address(start) for start in (0, op.depth)]
        stage.do(kernels.WIDEN, *windows, op.depth, widened.address())
        pixels = []
        for turn_number, at in enumerate((first, second)):
            out = stage.cursor("pixel_out", stage.out.address(at.times(len(op.conv.bias))), moves=False, writable=True)
            pixels.append(Pixel(out, stage.let("excess", widened[op.depth + turn_number] * RAISED)))
        write_outputs(stage, op, add_up, op.bias_for_raised_inputs, pixels)


@writes_block(TiledLayer)
def tiled_layer(stage: Stage, op: TiledLayer, node: Node) -> None:
    x = beneath_reshapes(node.inputs[0])
    clear_tails(stage, op)
    if op.pixels_at_once == 1:
        one_pixel(stage, op, x)
    else:
        two_pixels_at_a_time(stage, op, x)
