"""This writer adds and requantizes int8 tensors a vector at a time, as where a network's branches join."""

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.ops.elementwise import Add, Mul, Sub
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Requantize
from edge_ml.ir.ops.layout import Constant
from firmware_export.codegen.byte_layers import fits_bytes
from firmware_export.codegen.kernels import MIN
from firmware_export.codegen.loops import Expression, Index, call, flat, index
from firmware_export.codegen.ops.fixed_point import requantize
from firmware_export.codegen.stages import Element, Stage
from firmware_export.kernels.vector.layers import can_rescale, rescaled, store_bytes
from firmware_export.kernels.vector.primitives import BYTES, LINEAR, SUMS, VECTOR

MOST_COLUMNS = 4096
"""A row waits on the stack."""
MOST_NODES = 12


def is_number(node: Node) -> bool:
    return isinstance(node.op, Constant) and node.size == 1


def has_one_factor(op: Requantize) -> bool:
    return op.multipliers.size == 1 and can_rescale(op)


def has_vectors(stage: Stage, node: Node) -> bool:
    """Tells whether `vector_of` can compute a node that has the shape of the stage's root."""
    op = node.op
    if node.shape != stage.root.shape:
        return False
    if stage.is_stored(node):
        return stage.dtype_of(node) == "int8"
    if isinstance(op, Requantize):
        ends = op.scaled(np.stack(node.inputs[0].bounds)) + op.zero
        is_never_clamped = op.lo <= ends.min() and ends.max() <= op.hi
        return bool(is_never_clamped and has_one_factor(op) and has_vectors(stage, node.inputs[0]))
    if not isinstance(op, Add | Sub | Mul):
        return False
    x, y = node.inputs
    return has_vectors(stage, x) and (is_number(y) or (not isinstance(op, Mul) and has_vectors(stage, y)))


def scaled_vector(stage: Stage, op: Requantize, x: Node, at: Index, lanes: int) -> Expression:
    def in_each_lane(role: str, value: int) -> Expression:
        table = stage.table(role, np.full(lanes, value), f"The {role}, in each lane.", "int32", aligned=True)
        return call(SUMS, table.address())

    multipliers = in_each_lane("multiplier", op.multipliers.item())
    shifts = in_each_lane("shift", op.shifts.item() - (FRACTION_BITS + 1))
    vector = vector_of(stage, x, at, lanes)
    return stage.let("scaled", rescaled(op, vector, multipliers, shifts, int(x.bounds.lo.min())), VECTOR)


def vector_of(stage: Stage, node: Node, at: Index, lanes: int) -> Expression:
    """Returns the node's elements from that index on."""
    op = node.op
    if stage.is_stored(node):
        return stage.let("bytes", call(BYTES, stage.parameter(node).address(at)), VECTOR)
    if isinstance(op, Requantize):
        scaled = scaled_vector(stage, op, node.inputs[0], at, lanes)
        return stage.let(stage.stem(node), call(LINEAR, scaled, 1, scaled, 0, op.zero), VECTOR)
    x, y = vector_of(stage, node.inputs[0], at, lanes), node.inputs[1]
    sign = -1 if isinstance(op, Sub) else 1
    if not is_number(y):
        return stage.let(stage.stem(node), call(LINEAR, x, 1, vector_of(stage, y, at, lanes), sign, 0), VECTOR)
    number = sign * int(y.bounds.lo.min())
    factor, offset = (number, 0) if isinstance(op, Mul) else (1, number)
    return stage.let(stage.stem(node), call(LINEAR, x, factor, x, 0, offset), VECTOR)


def requantize_in_vectors(stage: Stage, op: Requantize, at: Element, lanes: int) -> Expression:
    """Computes a whole row ahead of the loop over its columns. Its last vector moves back to end with it."""
    (x,), columns = at.node.inputs, at.node.shape[1]
    is_small = lanes <= columns <= MOST_COLUMNS and len(stage.inlined) <= MOST_NODES
    gives_bytes = at.node is stage.root and fits_bytes(*at.node.bounds, np.array(op.zero))
    if not (is_small and gives_bytes and has_one_factor(op) and has_vectors(stage, x)):
        return requantize(stage, op, at)
    with stage.hoisted(stage.depth(at.row)):
        row = stage.array("row_bytes", "int8", columns)
        with stage.loop("first", columns, step=lanes) as first:
            if columns % lanes:
                first = index(stage.let("start", call(MIN, first, columns - lanes)))
            scaled = scaled_vector(stage, op, x, flat(at.row, first, columns), lanes)
            store_bytes(stage, op, row.address(first), scaled, lanes)
    return stage.let(stage.stem(at.node), row[at.column])
