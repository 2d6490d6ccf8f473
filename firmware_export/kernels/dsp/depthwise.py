"""An int8 depthwise layer multiplies two taps at once."""

from itertools import product

from edge_ml.ir import Node
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen.byte_layers import MOST_UNROLLED_TAPS, TILE, DepthwiseLayer
from firmware_export.codegen.loops import Cursor, Expression, Index, RomTable, Variable, call
from firmware_export.codegen.ops.depthwise_layer import Taps, depthwise_layer, plain_taps, tap_place
from firmware_export.codegen.stages import Stage
from firmware_export.kernels import dsp

LEAST_PAIRED_TAPS = 3
"""A line of fewer taps gains nothing by SMLAD."""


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


def paired_depthwise_layer(stage: Stage, op: DepthwiseLayer, node: Node) -> None:
    across = op.conv.across
    gains = op.conv.taps <= MOST_UNROLLED_TAPS and across.dilation == 1 and across.size >= LEAST_PAIRED_TAPS
    depthwise_layer(stage, op, node, paired_taps if gains else plain_taps)
