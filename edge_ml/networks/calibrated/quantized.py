"""Where a calibrated network rounds a tensor, the model rounds it to the file's own scale and zero point."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.ops.elementwise import Lookup
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.sliding import Conv
from edge_ml.networks.calibrated.arithmetic import ViewOrConstant, combined
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import Layer
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.multipliers import fixed_point
from edge_ml.quantize.narrowing import offset_by
from edge_ml.quantize.value import SAFE, Value

SAME_SCALE = 1e-6
"""Scales within this share of each other differ only by the rounding of a float32."""
WHOLE = 1e-3
"""An offset that is this near to a whole number of steps counts as whole."""
OFFSET_BITS = 8
"""A value is given this many fraction bits before any other offset is added to it."""
MAX_TIE_TABLE = 2048
"""A mean of a few bytes is often a tie, which ONNX rounds to even. A table does that for up to eight of them."""
SUM_BITS = 20
"""A sum has a step this many bits finer than the coarser of its terms', until it is rounded."""
CURVES = {"tanh": np.tanh, "logistic": expit}


def is_whole(numbers: Floats) -> bool:
    return bool(np.abs(numbers - np.rint(numbers)).max() < WHOLE)


def rounded(x: Value, zero: int, lo: int, hi: int) -> Node:
    """Computes zero + the whole number nearest to x, and holds that within lo and hi."""
    node, step = x.node, x.step
    offsets = np.clip(x.zero / step, -SAFE // 2, SAFE // 2)
    if np.abs(step - 1).max() < SAME_SCALE and is_whole(offsets):
        return build.clamp(build.add(node, offsets + zero), lo, hi)
    if isinstance(node.op, Lookup):
        table = np.clip(np.rint(node.op.table * step + x.zero) + zero, lo, hi)
        return build.lookup(table if np.ptp(table, axis=1).any() else table[:, 0], *node.inputs).named(node.name)
    first, last = int(node.bounds.lo.min()), int(node.bounds.hi.max())
    has_ties = abs(2 * step[0] * np.rint(0.5 / step[0]) - 1) < SAME_SCALE and is_whole(offsets)
    if has_ties and last - first < MAX_TIE_TABLE and not np.ptp(step) and not np.ptp(offsets):
        means = (np.arange(first, last + 1) + np.rint(offsets[0])) / np.rint(1 / step[0])
        return build.lookup(np.clip(np.rint(means) + zero, lo, hi), build.sub(node, first))
    has_room = (node.bounds.peak + np.abs(offsets)).max() < SAFE >> OFFSET_BITS
    if has_room and not is_whole(offsets) and not isinstance(node.op, Conv | Dense):
        node = build.mul(node, 2**OFFSET_BITS)
        step = step / 2**OFFSET_BITS
        offsets = offsets * 2**OFFSET_BITS
    multipliers, shifts = fixed_point(step if np.ptp(step) else step[0])
    return Requantize(multipliers, shifts, roundings=1, zero=zero, lo=lo, hi=hi)(offset_by(node, offsets))


def quantize(layer: Layer, x: View) -> View:
    grid = layer.grid
    assert grid
    first_zero = int(np.ravel(grid.zero)[0])
    lo, hi = (int(grid.nearest(end).flat[0]) for end in layer.limits)
    x = x.affine(1 / grid.scale, grid.zero - first_zero)
    node = rounded(x.value, first_zero - grid.middle, lo - grid.middle, hi - grid.middle)
    return replace(x, value=replace(x.value.derive(node, 1.0, grid.middle), even=True))


def dequantize(layer: Layer, x: View) -> View:
    assert layer.grid
    return x.affine(layer.grid.scale, -layer.grid.zero * layer.grid.scale)


def is_on_grid(x: ViewOrConstant) -> bool:
    """Returns whether x is a tensor of bytes that share a scale and a zero point."""
    if not isinstance(x, View):
        return False
    return bool(x.value.node.bounds.peak.max() <= 128 and not np.ptp(x.value.step) and not np.ptp(x.value.zero))


def tabulated(kind: str, x: Value, is_rounded: bool) -> Value:
    """Looks a curve up. The table has 16 bits, for the next layer, unless its result is rounded first."""
    reals = CURVES[kind](np.arange(-128, 129) * x.step[0] + x.zero[0])
    step = max(np.abs(reals).max(), SAME_SCALE) / (SAFE if is_rounded else INT16_MAX)
    node = build.lookup(reals / step, build.add(x.node, 128)).named(kind)
    return replace(x.derive(node, step), even=not is_rounded)


def fine_sum(a: Value, b: Value) -> Value:
    step = max(a.step[0], b.step[0]) / 2**SUM_BITS
    total = build.add(build.mul(a.node, a.step / step), build.mul(b.node, b.step / step))
    return a.derive(total.named("residual"), step, a.zero + b.zero)


def on_grid(layer: Layer, inputs: Sequence[ViewOrConstant], readers: Sequence[Layer]) -> View | None:
    """Lowers a layer on bytes with less error than its usual rule makes, or returns None if there is no such way."""
    views = [x for x in inputs if isinstance(x, View)]
    if layer.kind not in ("add", "clip", *CURVES) or not all(map(is_on_grid, inputs)):
        return None
    if layer.kind == "add":
        return combined(views[0], views[1], fine_sum)
    (x,) = views
    value = x.value
    if layer.kind in CURVES:
        return replace(x, value=tabulated(layer.kind, value, {reader.kind for reader in readers} == {"quantize"}))
    limits = np.clip((np.array(layer.limits) - value.zero[0]) / value.step[0], -128, 128)
    if not is_whole(limits):
        return None
    return replace(x, value=replace(value, node=build.clamp(value.node, *build.ints(limits)), origin=None))
