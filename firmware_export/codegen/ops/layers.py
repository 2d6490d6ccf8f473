"""Dense layers and distances."""

from edge_ml.ir import Node
from edge_ml.ir.ops.layers import Dense, Distance
from edge_ml.ir.ops.layout import Frames, Reshape
from firmware_export.codegen import kernels, naming
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import Address, Buffer, Cursor, Expression, Function, Table, Variable, call, flat
from firmware_export.codegen.ops.elementwise import fits_16_bits, product
from firmware_export.codegen.stages import Element, Stage, writes_element
from firmware_export.codegen.tiles import INPUTS_AT_ONCE, Tiles, tiled

DOT_KERNELS = {"int8": kernels.DOT_INT8, "int16": kernels.DOT_INT16}


def add_product(code: Builder, total: Variable, weight: Expression, x: Expression, weights: str, narrow: bool) -> None:
    """`weights` is their type, and `narrow` says that x is proved to fit 16 bits."""
    if narrow and weights == "int8":
        code.assign(total, call(kernels.MAC8, total, weight, x))
    else:
        code.increase(total, product(weight, x, narrow and weights in ("uint8", "int16")))


def add_four_inputs(code: Builder, tiles: Tiles, sums: list[Variable], x: Cursor, weight: Cursor) -> None:
    with code.with_dsp():
        first = code.let("first_two", call(kernels.PAIR, x.address()))
        second = code.let("second_two", call(kernels.PAIR, x.address(2)))
        for row, total in enumerate(sums):
            code.assign(
                total, call(DOT_KERNELS[tiles.dtype], total, weight.address(INPUTS_AT_ONCE * row), first, second)
            )
    with code.otherwise():
        for k, place in enumerate(tiles.order):
            for row, total in enumerate(sums):
                add_product(code, total, weight[INPUTS_AT_ONCE * row + place], x[k], tiles.dtype, narrow=True)
                code.do(kernels.PIN, total)


def whole_row(stage: Stage, node: Node, tiles: Tiles, width: int) -> Function:
    """A function from one row of int16 inputs to all the layer's sums. Every stage that needs them calls it."""
    name = naming.identifier(f"{node.name or stage.name}_layer")
    holds = f"The weights, in tiles of {tiles.rows} outputs by {INPUTS_AT_ONCE} inputs."
    weights = stage.unit.table(name, Table("tiles", tiles.dtype, tiles.weights, holds))
    bias = stage.unit.table(name, Table("bias", tiles.bias_dtype, tiles.bias, "The bias of each output."))
    inputs, out = Buffer("inputs", "int16", width, writable=False), Buffer("out", "int32", tiles.bias.size)
    code, left_over = Builder(), width % INPUTS_AT_ONCE
    weight = code.cursor("weight", weights.address())
    with code.loop("output", out.size, step=tiles.rows) as output:
        x = code.cursor("x", inputs.address())
        sums = [code.variable(f"sum{row}", bias[output + row]) for row in range(tiles.rows)]
        with code.repeat(x.address().differs_from(inputs.address(width - left_over)), at_least_once=True):
            add_four_inputs(code, tiles, sums, x, weight)
            code.advance(x, INPUTS_AT_ONCE)
            code.advance(weight, INPUTS_AT_ONCE * tiles.rows)
        if left_over:
            with code.repeat(x.address().differs_from(inputs.address(width))):
                for row, total in enumerate(sums):
                    add_product(code, total, weight[row], x[0], tiles.dtype, narrow=True)
                code.advance(x, 1)
                code.advance(weight, tiles.rows)
        for row, total in enumerate(sums):
            code.store(out, output + row, total)
    title = f"A dense layer: {node.shape[1]} weighted sums of {width} inputs."
    return stage.unit.function(name, title, (inputs, out), code.body)


def row_in_memory(stage: Stage, at: Element) -> Address | None:
    """Where the layer's row of inputs starts, if it lies in memory as int16."""
    (x,) = at.node.inputs
    width = x.shape[1]
    if isinstance(x.op, Frames) and not stage.is_stored(x):
        width = x.op.stride * x.inputs[0].shape[1]
        x = x.inputs[0]
    while isinstance(x.op, Reshape) and not stage.is_stored(x):
        x = x.inputs[0]
    if not stage.is_stored(x) or stage.dtype_of(x) != "int16":
        return None
    return stage.parameter(x).address(at.row.times(width))


@writes_element(Dense)
def dense(stage: Stage, op: Dense, at: Element) -> Expression:
    """For speed, a whole row of sums is computed at once, ahead of the loop over its columns."""
    (x,), width = at.node.inputs, op.weights.shape[1]
    can_hoist = stage.unit.speed and stage.depth(at.row) < stage.depth(at.column)
    if can_hoist and (tiles := tiled(op)) and (start := row_in_memory(stage, at)):
        with stage.hoisted(stage.depth(at.row)):
            sums = stage.array("sums", "int32", tiles.bias.size)
            stage.do(whole_row(stage, at.node, tiles, width), start, sums.address())
        return sums[at.column]
    weights = stage.table("weights", op.weights, f"The weights: a row of {width} for each output.")
    total = stage.variable(stage.stem(at.node), stage.table("bias", op.bias, "The bias of each output.")[at.column])
    with stage.loop("k", width) as k:
        value = stage.read(x, at.row, k)
        add_product(stage, total, weights[flat(at.column, k, width)], value, weights.dtype, fits_16_bits(x))
    return total


@writes_element(Distance)
def distance(stage: Stage, op: Distance, at: Element) -> Expression:
    (x,), width = at.node.inputs, op.points.shape[1]
    points = stage.table("points", op.points, f"The points: a row of {width} for each.")
    narrow = x.bounds.peak.max() + abs(op.points).max() < 2**15
    total = stage.variable(stage.stem(at.node), 0)
    with stage.loop("k", width) as k:
        gap = stage.let("gap", stage.read(x, 0, k) - points[flat(at.column, k, width)])
        stage.increase(total, product(gap, gap, narrow) if op.power == 2 else call(kernels.ABS, gap))
    return total
