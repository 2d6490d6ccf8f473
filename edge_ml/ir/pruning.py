"""Removes the channels that the bounds prove constant, or that nothing reads. No output changes, for any input.

Training often leaves a network with many such channels. A *mixing* layer, in which every output reads every channel,
can do without an input that is constant, which joins its bias, or whose weights are all 0. The ops between two mixing
layers *tie* their channels to those of their inputs, and tied channels stay or go together, so nothing is ever copied.
Any other op keeps all that it reads and gives.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.function import Function, Graph
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import Ints, Node, Op
from edge_ml.ir.ops.elementwise import Abs, Add, Clamp, Lookup, Max, Min, Mul, Shift, Sub
from edge_ml.ir.ops.fixed_point import OddCurve, Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Frames, Reshape, Take
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.ops.sliding import Conv, MaxPool, SumPool
from edge_ml.ir.state import Update

Mask = NDArray[np.bool_]
AnyFunction = TypeVar("AnyFunction", bound=Function)

CHANNELS_AT_ONCE = 4
"""Channels stay in multiples of this, since kernels read bytes by the word, and a part of a word costs them more."""
BY_CHANNEL = (Add, Sub, Mul, Min, Max, Shift, Clamp, Abs, Lookup, OddCurve, Requantize, MaxPool, SumPool, Constant)
ALONG_AN_AXIS = (Sum, Least, Greatest, Take, Concat)


class Tie(NamedTuple):
    """A tie gives a number to each channel of two nodes. The channels with one number stay or go together."""

    own: Ints
    other: Node
    others: Ints


def is_mixing(op: Op) -> bool:
    return isinstance(op, Dense) or (isinstance(op, Conv) and op.groups == 1)


def ties_of(node: Node) -> list[Tie] | None:
    """Returns the node's ties to its inputs, or None if its op cannot give fewer channels."""
    op, channels = node.op, np.arange(node.shape[1], dtype=np.int64)
    if is_mixing(op):
        return []
    if isinstance(op, BY_CHANNEL) or (isinstance(op, ALONG_AN_AXIS) and op.axis == 0):
        return [Tie(channels, x, channels) for x in node.inputs if x.shape[1] == len(channels)]
    if not isinstance(op, Conv | Reshape | Frames):
        return None
    (x,) = node.inputs
    inputs = np.arange(x.shape[1], dtype=np.int64)
    if isinstance(op, Conv):
        return [Tie(channels * op.groups // len(channels), x, inputs * op.groups // len(inputs))]
    period = math.gcd(len(channels), len(inputs))
    return [Tie(channels % period, x, inputs % period)]


def weights_of(op: Op) -> Ints:
    """Returns a mixing layer's weights, as outputs × taps × channels."""
    assert isinstance(op, Dense | Conv)
    return op.weights.reshape(len(op.weights), -1, op.weights.shape[-1])


def varies(layer: Node) -> Mask:
    """Tells for each input of a mixing layer whether a tap can read more than one value there, padding included."""
    op, (lo, hi) = layer.op, layer.inputs[0].bounds
    is_padded = isinstance(op, Conv) and op.taps_inside.min() < op.taps
    return np.asarray((lo.min(axis=0) != hi.max(axis=0)) | (is_padded and lo[0] != op.attributes["fill"]))


def live_channels(roots: Collection[Node]) -> dict[Node, Mask]:
    """Returns the channels of each node that must stay, if the roots keep all theirs."""
    nodes = ordered(roots)
    live = {node: np.zeros(node.shape[1], np.bool_) for node in nodes}
    varying = {node: varies(node) for node in nodes if is_mixing(node.op)}
    ties: defaultdict[Node, list[Tie]] = defaultdict(list)
    whole = list(roots)
    for node in nodes:
        if (found := ties_of(node)) is None:
            whole += [node, *node.inputs]
        for tie in found or ():
            ties[node].append(tie)
            ties[tie.other].append(Tie(tie.others, node, tie.own))

    def keep(start: Node, channels: Mask) -> None:
        pending = [(start, channels)]
        while pending:
            node, wanted = pending.pop()
            if (new := wanted & ~live[node]).any():
                live[node] |= new
                pending += [(tie.other, np.isin(tie.others, tie.own[new])) for tie in ties[node]]
                if node in varying:
                    pending.append((node.inputs[0], varying[node] & weights_of(node.op)[new].any(axis=(0, 1))))

    for node in whole:
        keep(node, np.ones_like(live[node]))
    for node in reversed(nodes):
        count = int(live[node].sum())
        lacking = -count % CHANNELS_AT_ONCE if count else CHANNELS_AT_ONCE
        if node in varying or not count:
            lo, hi = node.bounds
            dead = np.flatnonzero(~live[node])
            constant_first = dead[np.argsort((lo != hi).any(axis=0)[dead], kind="stable")]  # these seldom read anything
            keep(node, np.isin(np.arange(node.shape[1]), constant_first[:lacking]))
    return live


def narrowed(node: Node, live: dict[Node, Mask]) -> Op:
    """Returns the op that gives the node's live channels from those of its inputs."""
    op, kept = node.op, live[node]

    def columns(values: Ints) -> Ints:
        return values[:, kept] if values.shape[1] > 1 else values

    if isinstance(op, Dense | Conv):
        (x,) = node.inputs
        read, weights, bias = live[x], op.weights[kept], op.bias[kept]
        if is_mixing(op):  # an input that goes is constant, or has weights of 0
            bias = bias + weights_of(op)[kept].sum(axis=1)[:, ~read] @ x.bounds.lo[0, ~read]
            weights = np.ascontiguousarray(weights[..., read])
        return Conv(op.axes, weights, bias, op.fill[read]) if isinstance(op, Conv) else Dense(weights, bias)
    if isinstance(op, Requantize):
        return replace(op, multipliers=columns(op.multipliers), shifts=columns(op.shifts))
    if isinstance(op, Lookup):
        return Lookup(columns(op.table))
    if isinstance(op, Constant):
        return Constant(columns(op.values))
    return Reshape(op.rows, int(kept.sum())) if isinstance(op, Reshape) else op


def pruned(functions: Sequence[AnyFunction], whole: Collection[Node] = ()) -> list[AnyFunction]:
    """Returns the functions without their dead channels. They still share nodes, and have the same inputs and states.

    The nodes in `whole` keep all their channels, and every node keeps its name.
    """
    live = live_channels([*whole, *(node for each in functions for node in (*each.outputs.values(), *each.changes))])
    if all(channels.all() for channels in live.values()):
        return list(functions)
    new: dict[Node, Node] = {}
    for node in live:
        inputs = tuple(new[x] for x in node.inputs)
        is_intact = all(live[x].all() for x in (node, *node.inputs))
        new[node] = node.on(inputs) if is_intact else Node(narrowed(node, live), inputs, node.name)

    def rebuilt(old: AnyFunction) -> AnyFunction:
        outputs = {name: new[node] for name, node in old.outputs.items()}
        updates = {state: Update(new[value], block and new[block]) for state, (value, block) in old.updates.items()}
        if isinstance(old, Graph):
            return type(old)(old.input, outputs, updates)
        return replace(old, outputs=outputs, updates=updates, status=old.status and new[old.status])

    return [rebuilt(each) for each in functions]
