"""Requantizes a network's activations for its next layer: to 16 bits, or to bytes with a scale for each channel."""

from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.elementwise import Max, Min
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.sliding import Conv
from edge_ml.quantize import wide
from edge_ml.quantize.activations import relu
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.dense import INT16_MAX, for_dense
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.value import SAFE, Value, rescale

BYTE_MIN, BYTE_MAX = -128, 127
LEAST_SHARE = 0.25
"""A channel that a ReLU seldom lets through still gets this share of the range that it had before the ReLU."""
SAME_STEP = 1e-3
"""Steps that differ by less than this share move no 8-bit weight to another integer."""
LEAST_RATIO = 2.01
"""A byte's step is at least this many steps of its source, as the fast kernels need a factor under a half."""


def holds_bytes(x: Value) -> bool:
    lo, hi = x.node.bounds
    return x.activation_bits == 8 and bool(lo.min() >= BYTE_MIN and hi.max() <= BYTE_MAX)


def wants_bytes(x: Value) -> bool:
    """Says whether to requantize x to bytes, as a layer's output is in a network with 8-bit activations.

    The input keeps its 16 bits. So does a single row, which takes little RAM and is read once for each weight.
    """
    if x.activation_bits > 8 or x.node.shape[0] == 1:
        return False
    return any(isinstance(node.op, Conv | Dense) for node in ordered([x.node]))


def offset_by(sums: Node, offsets: Floats) -> Node:
    """Adds offsets to sums, by changing the bias of the layer that made them if there is one."""
    op = sums.op
    if isinstance(op, Conv | Dense):
        return replace(op, bias=op.bias + build.ints(offsets))(*sums.inputs).named(sums.name)
    return build.add(build.clamp(sums, -SAFE, SAFE), offsets)


def as_bytes(x: Value, least: float = -np.inf, most: float = np.inf) -> Value:
    """Requantizes each channel's range to a byte. The range holds 0, for padding, and is cut to the limits.

    Bytes have no bits to spare for headroom, so the calibration examples must include louder ones.
    """
    seen = x.seen
    lo, hi = (end * x.step + x.zero for end in (seen.min(axis=0), seen.max(axis=0)))
    hi = np.maximum(hi, LEAST_SHARE * (hi - lo)).clip(0).clip(least, most)
    lo = np.minimum(lo, 0).clip(least, most)
    step = np.maximum((hi - lo) / (BYTE_MAX - BYTE_MIN), LEAST_RATIO * x.step)
    lo = np.maximum(np.rint(lo / step) * step, least)
    offsets = np.clip((x.zero - lo) / x.step, -SAFE // 2, SAFE // 2)
    node = requantize(offset_by(x.node, offsets), x.step / step, zero=BYTE_MIN)
    return replace(x.derive(node, step, x.zero - offsets * x.step - BYTE_MIN * step), even=True)


def with_one_step(x: Value, rectify: bool = False) -> Value:
    """Requantizes x, or its ReLU, to 16 bits with one step for all channels."""
    if not rectify and np.ptp(x.step) < SAME_STEP * x.step.min() and x.node.bounds.peak.max() <= INT16_MAX + 1:
        return replace(x, even=True, shares_steps=True)
    real = x.real.clip(0) if rectify else x.real
    centre = 0.0 if rectify else real.mean(axis=0)
    wanted = HEADROOM * np.abs(real - centre).max() / INT16_MAX or x.step.max()
    step = x.step.max() * 2 ** np.rint(np.log2(wanted / x.step.max()))  # mostly a shift, which rounds only once
    shared = rescale(x, step, centre, 0 if rectify else -INT16_MAX, INT16_MAX, exact=True).named("scale")
    return replace(shared, even=True, shares_steps=True)


def narrowed(x: Value) -> Value:
    if x.even:
        return x
    if holds_bytes(x):
        return replace(x, even=True)
    if wants_bytes(x):
        return as_bytes(x)
    return with_one_step(x) if x.shares_steps else for_dense(x)


def as_kept(x: Value) -> Value:
    """Returns x as it is kept between layers: narrowed, unless the format has wide activations."""
    return x if wide.is_wanted(x) else narrowed(x)


def clipped(x: Value, least: float, most: float) -> Value:
    """Clamps x to the limits, which may be infinite. With 0 and infinity, it is the ReLU."""
    if wide.is_wanted(x):
        return wide.clipped(x, least, most)
    if holds_bytes(x):
        x = narrowed(x)
    elif wants_bytes(x):
        x = as_bytes(x, least, most)
    elif least == 0:
        x = with_one_step(x, rectify=True) if x.shares_steps else relu(x)
    else:
        x = narrowed(x)
    node = x.node
    floor, ceiling = (build.ints(np.clip((limit - x.zero) / x.step, -SAFE, SAFE)) for limit in (least, most))
    if (node.bounds.lo < floor).any():
        node = build.binary(Max(), node, floor)
    if (node.bounds.hi > ceiling).any():
        node = build.binary(Min(), node, ceiling)
    return replace(x.derive(node, x.step, x.zero), even=True)
