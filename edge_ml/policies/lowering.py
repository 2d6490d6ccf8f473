"""A table of actions to a model: readings → state → action."""

import math
from typing import Any

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.ops.elementwise import Bucketize
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.policies.process import Space, StateReading

MAX_RUNS = 4096
"""ONNX and TFLite compare a state with the start of every run."""


def channel_of(reading: StateReading, bits: int) -> Channel:
    """A whole number is its own count. A real one gets the finest step that leaves its edges within the counts."""
    if reading.edges is None:
        return Channel(reading.name, reading.unit)
    marks = [mark for mark in (reading.low, *reading.edges, reading.high) if math.isfinite(mark)]
    reach = max(map(abs, marks)) or 1
    return Channel(reading.name, reading.unit, step=2.0 ** (math.frexp(reach)[1] - (14 if bits == 16 else 22)))


def contract_of(readings: tuple[StateReading, ...]) -> Contract:
    """In 16 bits where they keep every level apart."""
    for bits in (16, 32):
        contract = Contract(tuple(channel_of(reading, bits) for reading in readings), bits=bits)
        crowded = [
            reading.name
            for reading, channel in zip(readings, contract.channels, strict=True)
            if (
                max(-reading.low, reading.high) >= min(contract.limits[1], 2**23)
                if reading.edges is None
                else (np.diff(reading.edges) < 16 * channel.step).any()
            )
        ]
        if not crowded:
            return contract
    raise InputError(f'The levels of "{crowded[0]}" are too close for their size. Subtract an offset from it.')


def looked_up(table: Ints, state: Node) -> Node:
    """As runs of one action, where that takes under half the flash: a run takes up to 5 bytes, and a state 1."""
    starts = np.flatnonzero(np.diff(table)) + 1
    if 0 < len(starts) < min(MAX_RUNS, len(table) // (6 if len(table) <= 2**15 else 10)):
        return build.lookup(table[np.append(0, starts)], Bucketize(starts)(state))
    return build.lookup(table, state)


def lower_policy(space: Space, choices: Ints, facts: dict[str, Any]) -> Model:
    """A reading beyond its range counts as the nearest level, and takes the confidence from 100 to 0."""
    contract = contract_of(space.readings)
    counts, state, sure = contract.input(), None, build.constant(100)
    for at, (reading, channel) in enumerate(zip(space.readings, contract.channels, strict=True)):
        count = build.take(counts, [at], axis=1)
        low, high = build.ints(np.clip(np.array([reading.low, reading.high]) / channel.step, *contract.limits))
        if reading.edges is None:
            level = build.sub(build.clamp(count, low, high), low)
        elif reading.edges:
            level = Bucketize(build.ints(np.floor(np.array(reading.edges) / channel.step + 0.5)))(count)
        else:
            level = build.clamp(count, 0, 0)
        state = level if state is None else build.add(build.mul(state, reading.levels), level)
        if math.isfinite(reading.low):
            sure = build.mul(sure, build.lookup([0, 1, 0], Bucketize(np.array([low, high + 1]))(count)))
    assert state is not None
    labels = sorted(space.actions)
    table = np.array([labels.index(action) for action in space.actions])[choices.ravel()]
    action = looked_up(table, state.named("state")).named("decision")
    outputs = {"prediction": action, "scores": build.lookup(np.eye(len(labels)), action), "confidence": sure}
    return Model(contract, Task.CLASSIFY, tuple(labels), ((1.0, 0.0),) * len(labels), Graph(counts, outputs), facts)
