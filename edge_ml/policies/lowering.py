"""Lowers a table of actions to a model, which goes from readings to a state, and from that to an action."""

import math
from typing import Any, cast

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.ops.elementwise import Bucketize
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.model.guard import OUT_OF_RANGE, Guard
from edge_ml.model.metadata import Facts
from edge_ml.policies.process import Space, StateReading

MAX_RUNS = 4096
"""A run-length encoded table has fewer runs than this, since ONNX and TFLite compare a state with each one's start."""
RANGE_BITS = {16: 14, 32: 22}
"""Maps a width of counts to the bits that a real reading's range takes. The rest is room for readings beyond it."""
MAX_EXACT_COUNT = 2**23
"""A reading passes through float32, which cannot round larger numbers to the nearest count."""
MIN_LEVEL_COUNTS = 16
"""A level spans at least this many counts, so that rounding moves its edges only a little."""


def channel_of(reading: StateReading, bits: int) -> Channel:
    """Returns a reading's channel. A whole number is its own count; a real one gets the finest step that fits."""
    if reading.edges is None:
        return Channel(reading.name, reading.unit)
    marks = [mark for mark in (reading.low, *reading.edges, reading.high) if math.isfinite(mark)]
    _, exponent = math.frexp(max(map(abs, marks)) or 1)
    return Channel(reading.name, reading.unit, step=2.0 ** (exponent - RANGE_BITS[bits]))


def is_crowded(reading: StateReading, channel: Channel, contract: Contract) -> bool:
    """Says whether the contract's counts are too coarse or too narrow to keep the reading's levels apart."""
    if reading.edges is None:
        return max(-reading.low, reading.high) >= min(contract.limits[1], MAX_EXACT_COUNT)
    return bool((np.diff(reading.edges) < MIN_LEVEL_COUNTS * channel.step).any())


def contract_of(readings: tuple[StateReading, ...]) -> Contract:
    """Uses 16-bit counts if they keep every level apart, and else 32-bit ones."""
    for bits in RANGE_BITS:
        contract = Contract(tuple(channel_of(reading, bits) for reading in readings), bits=bits)
        pairs = zip(readings, contract.channels, strict=True)
        crowded = [reading.name for reading, channel in pairs if is_crowded(reading, channel, contract)]
        if not crowded:
            return contract
    raise InputError(f'The levels of "{crowded[0]}" are too close for their size. Subtract an offset from it.')


def looked_up(table: Ints, state: Node) -> Node:
    """Looks up the state's action. The table is run-length encoded if that takes under half the flash."""
    starts = np.flatnonzero(np.diff(table)) + 1
    start_bytes = 2 if len(table) <= 2**15 else 4
    run_bytes = start_bytes + 1  # an action takes one byte, as it does in the plain table
    if 0 < len(starts) < min(MAX_RUNS, len(table) // (2 * run_bytes)):
        return build.lookup(table[np.append(0, starts)], Bucketize(starts)(state))
    return build.lookup(table, state)


def lower_policy(space: Space, choices: Ints, facts: dict[str, Any]) -> Model:
    """Builds a policy's model.

    A reading beyond its range counts as the nearest level, but is flagged as out of range, with a confidence of 0.
    """
    contract = contract_of(space.readings)
    counts = contract.input()
    state = None
    ranges = np.array([[reading.low, reading.high] for reading in space.readings]) / contract.steps[:, None]
    lows, highs = build.ints(ranges.clip(*contract.limits)).T.tolist()
    for at, (reading, channel) in enumerate(zip(space.readings, contract.channels, strict=True)):
        count = build.take(counts, [at], axis=1)
        low, high = lows[at], highs[at]
        if reading.edges is None:
            level = build.sub(build.clamp(count, low, high), low)
        elif reading.edges:
            level = Bucketize(build.ints(np.floor(np.array(reading.edges) / channel.step + 0.5)))(count)
        else:
            level = build.clamp(count, 0, 0)
        state = level if state is None else build.add(build.mul(state, reading.levels), level)
    assert state is not None
    labels = sorted(space.actions)
    table = np.array([labels.index(action) for action in space.actions])[choices.ravel()]
    action = looked_up(table, state.named("state")).named("decision")
    guard = Guard(tuple(lows), tuple(highs))
    is_out = guard.fires(contract, counts)
    outputs = {
        "prediction": action,
        "scores": build.lookup(np.eye(len(labels)), action),
        "confidence": build.lookup([100, 0], is_out),
        OUT_OF_RANGE: is_out,
    }
    scale = ((1.0, 0.0),) * len(labels)
    graph = Graph(counts, outputs)
    return Model(contract, Task.CLASSIFY, tuple(labels), scale, graph, guard=guard, facts=cast(Facts, facts))
