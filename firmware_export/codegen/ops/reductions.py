"""These writers serve the ops that reduce a row or a column, or that join several nodes."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_ml.ir import INT32_MAX, INT32_MIN, Node
from edge_ml.ir.ops.layout import Concat
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Reduction, Smallest, Sum
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Assign, Expression, Index, Number, call, cast, flat
from firmware_export.codegen.schedule import joins_numbers
from firmware_export.codegen.stages import Element, Stage, writes_block, writes_element


@contextmanager
def along(stage: Stage, op: Reduction, at: Element) -> Iterator[tuple[Index, Expression]]:
    """Opens a loop over what is reduced, and yields each element's index and value."""
    (x,) = at.node.inputs
    with stage.loop("k", x.shape[op.axis]) as k:
        yield k, stage.read(x, at.row, k) if op.axis else stage.read(x, k, at.column)


@writes_element(Sum)
def total(stage: Stage, op: Sum, at: Element) -> Expression:
    result = stage.variable(stage.stem(at.node), 0)
    with along(stage, op, at) as (_, value):
        stage.increase(result, value)
    return result


@writes_element(Least, Greatest)
def extreme(stage: Stage, op: Reduction, at: Element) -> Expression:
    start, kernel = (INT32_MAX, kernels.MIN) if isinstance(op, Least) else (INT32_MIN, kernels.MAX)
    result = stage.variable(stage.stem(at.node), start)
    with along(stage, op, at) as (_, value):
        stage.assign(result, call(kernel, result, value))
    return result


@writes_element(Argmax)
def argmax(stage: Stage, op: Argmax, at: Element) -> Expression:
    winner = stage.variable("winner", 0)
    best = stage.variable("best", INT32_MIN)
    with along(stage, op, at) as (k, value), stage.when(value > best):
        stage.assign(best, value)
        stage.assign(winner, k)
    return winner


@writes_block(Concat)
def concat(stage: Stage, op: Concat, node: Node) -> None:
    if joins_numbers(node):
        for at, value in enumerate(stage.read_numbers(node.inputs)):
            stage.store(stage.out, at, value)
        return
    start = 0
    for x in node.inputs:
        stage.fill(x, top=0 if op.axis else start, left=start if op.axis else 0)
        start += x.shape[op.axis]


@writes_block(Smallest)
def smallest(stage: Stage, op: Smallest, node: Node) -> None:
    """Writes an insertion sort that keeps k rows, each an index and its value."""
    (x,), out = node.inputs, stage.out
    with stage.loop("k", x.shape[1]) as k:
        value = stage.let("candidate", stage.read(x, 0, k))
        rank = stage.variable("rank", cast(call(kernels.MIN, k, op.k), "int"), "int")
        with stage.repeat((rank > 0).and_also(value < out[flat(rank, -1, 2)])):
            with stage.when(rank < op.k):
                stage.store(out, flat(rank, 0, 2), out[flat(rank, -2, 2)])
                stage.store(out, flat(rank, 1, 2), out[flat(rank, -1, 2)])
            stage.add(Assign(rank, Number(1), "-="))
        with stage.when(rank < op.k):
            stage.put(rank, 0, k)
            stage.put(rank, 1, value)
