"""These writers serve dense layers and distances."""

from edge_ml.ir.ops.layers import Dense, Distance
from firmware_export.codegen import kernels
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import Expression, Variable, call, flat
from firmware_export.codegen.ops.elementwise import fits_16_bits, product
from firmware_export.codegen.stages import Element, Stage, writes_element


def add_product(code: Builder, total: Variable, weight: Expression, x: Expression, weights: str, narrow: bool) -> None:
    """Adds weight times x to the total. `weights` is their type, and `narrow` says that x is proved to fit 16 bits."""
    if narrow and weights == "int8":
        code.assign(total, call(kernels.MAC8, total, weight, x))
    else:
        code.increase(total, product(weight, x, narrow and weights in ("uint8", "int16")))


@writes_element(Dense)
def dense(stage: Stage, op: Dense, at: Element) -> Expression:
    (x,), width = at.node.inputs, op.weights.shape[1]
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
