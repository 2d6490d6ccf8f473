"""A stage that adds, multiplies or pools bytes computes four channels at once, a row ahead of its loop."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from edge_ml.ir import INT32_MIN, Node, Op
from edge_ml.ir.ops.elementwise import Add, Mul, Sub
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layout import Constant
from edge_ml.ir.ops.sliding import MaxPool, Sliding, SumPool
from firmware_export.codegen.byte_layers import beneath_reshapes, fits_bytes
from firmware_export.codegen.loops import Expression, Index, Number, call, flat
from firmware_export.codegen.ops.sliding import corner, each_tap, inside, only_if
from firmware_export.codegen.stages import ELEMENT_WRITERS, Element, Stage
from firmware_export.kernels import helium
from firmware_export.kernels.helium import scaling
from firmware_export.kernels.helium.scaling import WORDS

OPERATORS: dict[type[Op], Callable[[Any, Any], Any]] = {Add: operator.add, Sub: operator.sub, Mul: operator.mul}
MOST_NODES = 16
"""What two nodes share is computed for each, so a longer formula is left to the scalar code."""
MOST_COLUMNS = 1024
"""A row waits on the stack."""


def lies_as_bytes(stage: Stage, node: Node) -> bool:
    return stage.is_stored(node) and stage.dtype_of(node) == "int8"


def only_scales(node: Node, op: Requantize) -> bool:
    """Tells whether a requantization has no zero point and never meets its limits."""
    ends = op.scaled(np.stack(node.inputs[0].bounds))
    return bool(op.zero == 0 and op.lo <= ends.min() and ends.max() <= op.hi)


def has_lanes(stage: Stage, node: Node) -> bool:
    """Tells whether `in_lanes` can compute the node."""
    op = node.op
    if isinstance(op, Constant):
        return node.size == 1
    if node.shape != stage.root.shape:
        return False
    if stage.is_stored(node):
        return lies_as_bytes(stage, node)
    if isinstance(op, MaxPool | SumPool):
        return lies_as_bytes(stage, beneath_reshapes(node.inputs[0]))
    if isinstance(op, Requantize):
        scales = op.multipliers.size == 1 and scaling.scales_in_lanes(op, int(node.inputs[0].bounds.lo.min()))
        return scales and (node is stage.root or only_scales(node, op)) and has_lanes(stage, node.inputs[0])
    return type(op) in OPERATORS and all(has_lanes(stage, x) for x in node.inputs)


def pooled(stage: Stage, node: Node, op: Sliding, row: Index, column: Index, count: Expression) -> Expression:
    source, first = stage.parameter(beneath_reshapes(node.inputs[0])), corner(stage, op, row)
    is_max = isinstance(op, MaxPool)
    result = stage.variable(stage.stem(node), call(helium.SPREAD, INT32_MIN if is_max else 0), helium.LANES)
    with each_tap(stage, op, first) as (_, place), only_if(stage, inside(op, place)):
        value = call(helium.GET_UP_TO_FOUR, source.address(place.start(op, node.shape[1]) + column), count)
        stage.assign(result, call(helium.GREATER, result, value) if is_max else result + value)
    return result


def in_lanes(stage: Stage, node: Node, row: Index, column: Index, count: Expression) -> Expression:
    """Returns up to four elements of a row, as words. A requantization is only scaled."""
    op = node.op
    if isinstance(op, Constant):
        return call(helium.SPREAD, op.values.item())
    if stage.is_stored(node):
        return call(helium.GET_UP_TO_FOUR, stage.parameter(node).address(flat(row, column, node.shape[1])), count)
    if isinstance(op, Sliding):
        return pooled(stage, node, op, row, column, count)
    operands = [in_lanes(stage, x, row, column, count) for x in node.inputs]
    if isinstance(op, Requantize):
        value = scaling.scaled(op, int(node.inputs[0].bounds.lo.min()), operands[0], scaling.only_factors(stage, op))
    else:
        value = OPERATORS[type(op)](*operands)
    return stage.let(stage.stem(node), value, helium.LANES)


def row_of_bytes(stage: Stage, op: Op, at: Element) -> Expression:
    """Writes an element of a stage's root, from a row that is computed ahead of the loop over its columns."""
    node, columns = at.node, at.node.shape[1]
    is_suited = node is stage.root and WORDS <= columns <= MOST_COLUMNS and fits_bytes(*node.bounds)
    is_short = len(stage.inlined) <= MOST_NODES
    if not (is_suited and is_short and stage.depth(at.row) < stage.depth(at.column) and has_lanes(stage, node)):
        return ELEMENT_WRITERS[type(op)](stage, op, at)
    with stage.hoisted(stage.depth(at.row)):
        row = stage.array("row_bytes", "int8", columns + -columns % WORDS)
        to = stage.cursor("to", row.address(), writable=True)
        with stage.loop("first", columns, step=WORDS) as first:
            count = first.times(-1) + columns if columns % WORDS else Number(WORDS)
            value = in_lanes(stage, node, at.row, first, count)
            stage.do(
                helium.PUT_FOUR, to.address(), scaling.as_bytes(op, value) if isinstance(op, Requantize) else value
            )
    return row[at.column]
