"""These writers compute convolutions and pools of any width, one element at a time, and gather their windows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from edge_ml.ir import INT32_MIN, Node
from edge_ml.ir.ops.layout import Transpose
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, Sliding, SumPool
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import AddressOf, Expression, Index, Storage, call, cast, flat, index
from firmware_export.codegen.ops.elementwise import fits_16_bits
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.ops.layers import add_product
from firmware_export.codegen.stages import Element, Stage, writes_block, writes_element

TAPS_AT_ONCE = 8
"""A long pool along a signal takes this many taps in each turn of its loop."""


class Place(NamedTuple):
    """A place is a pixel of the input. In the padding it lies below 0, or beyond the last pixel."""

    line: Index
    column: Index

    def start(self, op: Sliding, channels: int) -> Index:
        return flat(self.line, self.column, op.across.length).times(channels)


def quotient(stage: Stage, stem: str, at: Index, divisor: int, count: int) -> Index:
    """Returns at / divisor, rounded down, for an index below `count`. A multiplication saves the division."""
    if divisor == 1:
        return at
    if count <= divisor or not at.terms:
        return index(at.offset // divisor if not at.terms else 0)
    bits = (count * divisor).bit_length()
    multiplier = -(-(2**bits) // divisor)
    if count * multiplier < 2**31:
        return index(stage.let(stem, cast((cast(at, "int32") * multiplier) >> bits, "int"), "int"))
    # Less (divisor - 1) / 2, the nearest whole quotient is the one rounded down.
    bits = 30 + (2 * divisor - 1).bit_length()
    nearest = call(kernels.SCALE, at.times(2) + (1 - divisor), 2**bits // (2 * divisor), bits, 0)
    return index(stage.let(stem, nearest))


def corner(stage: Stage, op: Sliding, pixel: Index) -> Place:
    """Returns where the first tap lies, for a pixel of the result."""
    down, across = op.down, op.across
    with stage.hoisted(stage.depth(pixel)):
        line = quotient(stage, "line", pixel, across.outputs, op.pixels)
    column = pixel + line.times(-across.outputs)
    return Place(line.times(down.stride) + -down.before, column.times(across.stride) + -across.before)


def limits(axis: Axis, first: Index, reach: int = 1) -> list[Expression]:
    """Returns the conditions that `reach` places from `first` on lie inside the image, leaving out any that cannot
    fail.
    """
    found = []
    if axis.places.min() < 0:
        found.append(first >= 0)
    if axis.places.max() >= axis.length:
        found.append(first <= axis.length - reach)
    return found


def inside(op: Sliding, place: Place, whole_window: bool = False) -> Expression | None:
    """Returns the condition that a place, or its whole window, lies inside the image, or None if it always does."""
    down, across = op.down, op.across
    conditions = limits(down, place.line, down.reach if whole_window else 1)
    conditions += limits(across, place.column, across.reach if whole_window else 1)
    return reduce(Expression.and_also, conditions) if conditions else None


@contextmanager
def each_tap(stage: Stage, op: Sliding, first: Place) -> Iterator[tuple[Index, Place]]:
    """Opens a loop over a window, and yields each tap's number and place."""
    down, across = op.down, op.across
    with stage.loop("tap_line", down.size) as line, stage.loop("tap", across.size) as column:
        place = Place(first.line + line.times(down.dilation), first.column + column.times(across.dilation))
        yield flat(line, column, across.size), place


@contextmanager
def only_if(stage: Stage, condition: Expression | None) -> Iterator[None]:
    with ExitStack() as scope:
        if condition is not None:
            scope.enter_context(stage.when(condition))
        yield


def fill_of(stage: Stage, op: Conv, channel: Index) -> Expression:
    return parameter(stage, "fill", op.fill, "What the padding holds, for each channel.", channel)


def copy_run(stage: Stage, to: AddressOf, source: Storage, start: Index, count: int) -> None:
    if to.memory.dtype == source.dtype == "int8" and count > 1:
        stage.do(kernels.COPY, to, source.address(start), count)
        return
    with stage.loop("k", count) as k:
        stage.store(to.memory, to.at + k, source[start + k])


def gather(stage: Stage, op: Conv, source: Storage, first: Place, patch: AddressOf) -> None:
    """Copies one window to a patch. Away from the padding, it copies each line of taps as one run."""
    channels = len(op.fill)
    down, across = op.down, op.across

    def tap_by_tap() -> None:
        with each_tap(stage, op, first) as (tap, place):
            to = patch.memory.address(patch.at + tap.times(channels))
            with only_if(stage, is_inside := inside(op, place)):
                copy_run(stage, to, source, place.start(op, channels), channels)
            if is_inside is not None:
                with stage.otherwise(), stage.loop("k", channels) as k:
                    stage.store(to.memory, to.at + k, fill_of(stage, op, k))

    if across.dilation > 1:
        return tap_by_tap()
    run = across.size * channels
    with only_if(stage, all_inside := inside(op, first, whole_window=True)), stage.loop("tap_line", down.size) as line:
        start = Place(first.line + line.times(down.dilation), first.column).start(op, channels)
        copy_run(stage, patch.memory.address(patch.at + line.times(run)), source, start, run)
    if all_inside is not None:
        with stage.otherwise():
            tap_by_tap()


@writes_element(Conv)
def conv(stage: Stage, op: Conv, at: Element) -> Expression:
    (x,), (outputs, taps, each) = at.node.inputs, op.weights.shape
    weights = stage.table("weights", op.weights, f"The weights: for each output, {taps} taps of {each} channels.")
    narrow = fits_16_bits(x) and abs(op.fill).max() < 2**15
    first = corner(stage, op, at.row)
    group = quotient(stage, "group", at.column, outputs // op.groups, outputs)
    total = stage.variable(stage.stem(at.node), stage.table("bias", op.bias, "The bias of each output.")[at.column])
    with each_tap(stage, op, first) as (tap, place):
        row = flat(at.column, tap, taps).times(each)
        with only_if(stage, is_inside := inside(op, place)), stage.loop("k", each) as k:
            value = stage.from_memory(x, place.start(op, x.shape[1]) + flat(group, k, each))
            add_product(stage, total, weights[row + k], value, weights.dtype, narrow)
        if is_inside is not None and op.fill.any():
            with stage.otherwise(), stage.loop("k", each) as k:
                fill = fill_of(stage, op, flat(group, k, each))
                add_product(stage, total, weights[row + k], fill, weights.dtype, narrow)
    return total


@writes_element(MaxPool, SumPool)
def pool(stage: Stage, op: Sliding, at: Element) -> Expression:
    (x,), first = at.node.inputs, corner(stage, op, at.row)
    result = stage.variable(stage.stem(at.node), INT32_MIN if isinstance(op, MaxPool) else 0)

    def add(place: Place) -> None:
        value = stage.from_memory(x, place.start(op, x.shape[1]) + at.column)
        stage.assign(result, call(kernels.MAX, result, value) if isinstance(op, MaxPool) else result + value)

    across = op.across
    if op.down.size == 1 and across.size % TAPS_AT_ONCE == 0 and inside(op, first) is None:  # such as a moving mean
        with stage.loop("tap", across.size, step=TAPS_AT_ONCE) as tap:
            for ahead in range(TAPS_AT_ONCE):
                add(Place(first.line, first.column + (tap + ahead).times(across.dilation)))
    elif op.pixels == 1 < op.down.size and across.size <= TAPS_AT_ONCE and inside(op, first) is None:  # a whole image
        with stage.loop("tap_line", op.down.size) as line:
            for ahead in range(across.size):
                add(Place(first.line + line.times(op.down.dilation), first.column + ahead * across.dilation))
    else:
        with each_tap(stage, op, first) as (_, place), only_if(stage, inside(op, place)):
            add(place)
    return result


@writes_block(Transpose)
def transpose(stage: Stage, op: Transpose, node: Node) -> None:
    sizes = op.sizes.tolist()
    with ExitStack() as loops:
        counters = {axis: loops.enter_context(stage.loop("at", sizes[axis])) for axis in op.order.tolist()}
        read = written = Index()
        for axis, size in enumerate(sizes):
            read = flat(read, counters[axis], size)
        for axis, counter in counters.items():
            written = flat(written, counter, sizes[axis])
        stage.store(stage.out, written, stage.from_memory(node.inputs[0], read))
