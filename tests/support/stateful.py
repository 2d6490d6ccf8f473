"""Builds small models that keep state from one window to the next."""

from contextlib import suppress

import numpy as np

from edge_ml.ir import Graph, GraphError, Update, build
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.ops.reductions import Argmax, Sum
from edge_ml.ir.state import state
from edge_ml.lowering.outputs import against, assemble
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.model.events import EventRule
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.value import Value
from tests.support.random_graphs import Draw
from tests.support.sliding_graphs import random_chain, slid


def shifted(line, rows):
    """Returns a delay line with new rows after it, and the update that drops as many old ones."""
    both = build.concat([line, rows], axis=0)
    return both, Update(build.take(both, np.arange(rows.shape[0], both.shape[0]), axis=0))


def dense(rng, x, outputs):
    return Dense(rng.integers(-100, 100, (outputs, x.size)), rng.integers(-99, 99, outputs))(Reshape(1, x.size)(x))


def as_bytes(x, shift):
    return build.clamp(build.shift(x, shift), -128, 127)


def stateful_model(window=4, hop=4, task=Task.CLASSIFY):
    """Returns a model with a running level of 32 bits, and two delay lines of bytes."""
    rng = np.random.default_rng(0)
    contract = Contract((Channel("x"), Channel("y")), window, hop, 100.0)
    sums = Sum(0)(contract.input())
    level = state("level", (1, 2), -(2**24), 2**24, 1000, bits=32)
    next_level = build.clamp(build.add(build.sub(level, build.shift(level, 3)), sums), -(2**24), 2**24)
    first, second = state("first", (3, 2), -128, 127, -5, bits=8), state("second", (2, 5), -128, 127, bits=8)
    recent, next_first = shifted(first, as_bytes(build.sub(sums, build.shift(level, 3)), 4))
    hidden, next_second = shifted(second, as_bytes(dense(rng, recent, 5), 7))
    scores = Value(dense(rng, hidden, 3), np.full(3, 2.0**-11), np.zeros(3), {})
    updates = {level: Update(next_level), first: next_first, second: next_second}
    if task is Task.ANOMALY:
        return assemble(contract, task, ["anomaly", "normal"], against(scores[[0]], 1), {}, updates=updates)
    return assemble(contract, task, ["a", "b", "c"], scores, {}, updates=updates)


def byte_layer(rng, x, outputs):
    return requantize(dense(rng, x, outputs), 1 / (60 * x.size**0.5), 3)


def streaming_network(window=3, hop=3):
    """Returns an int8 network with every kind of state that C keeps in a way of its own."""
    rng = np.random.default_rng(1)
    contract = Contract(tuple(Channel(name, step=0.25, zero=-7) for name in "xy"), window, hop, 100.0, bits=8)
    x, updates = contract.input(), {}

    def held(name, shape, bits=8):
        return state(name, shape, -128, 127, rng.integers(-128, 128, shape), bits)

    short, flat, shared = held("short", (1, 2)), held("flat", (3, 4)), held("shared", (2, 3))
    recent, _ = shifted(short, x)  # more rows come than it holds
    updates[short] = Update(build.take(recent, [window], axis=0))
    first = byte_layer(rng, recent, 4)
    row = build.concat([Reshape(1, 12)(flat), first], axis=1)
    updates[flat] = Update(Reshape(3, 4)(build.take(row, np.arange(4, 16), axis=1)))
    both, updates[shared] = shifted(shared, byte_layer(rng, row, 3))
    left, right, last = held("twin", (1, 5), bits=16), held("twin", (1, 5)), held("last", x.shape)
    updates |= {left: Update(right), right: Update(byte_layer(rng, left, 5)), last: Update(x)}
    count = state("count", (1, 1), 0, 100, bits=32)
    updates[count] = Update(build.clamp(build.add(count, 1), 0, 100))
    parts = [both, shared, left, last, count]  # `shared` is read here too, so it is no delay line
    tensor = byte_layer(rng, build.concat([Reshape(1, each.size)(each) for each in parts], axis=1), 3)
    scores = Value(tensor.named(OUTPUT_TENSOR), np.full(3, 1 / 32), np.zeros(3), {})
    return assemble(contract, Task.CLASSIFY, ["a", "b", "c"], scores, {}, updates=updates)


def random_stateful_model(seed):
    """Returns a random sliding part, and after it layers that read delay lines or a running mean."""
    graph, hop = random_chain(seed)
    draw, x, updates = Draw(seed), graph.outputs["newest"], {}
    for _ in range(draw.count(1, 4)):
        x = build.clamp(x, -(2**20), 2**20)
        lo, hi, is_line = int(x.bounds.lo.min()), int(x.bounds.hi.max()), draw.count(0, 3) > 0
        shape = (draw.count(1, 9), x.shape[1]) if is_line else x.shape
        held = state("held", shape, lo, hi, draw.rng.integers(lo, hi + 1, draw.choice([1, shape])), bits=32)
        if is_line:
            x, updates[held] = shifted(held, x)
        else:
            updates[held] = Update(build.clamp(build.shift(build.add(x, held), 1), lo, hi))
            x = draw.choice([build.sub(x, held), updates[held].value, held])
        with suppress(GraphError):
            x = slid(draw, x)
    rows = [Reshape(1, each.size)(each) for each in (x, *list(graph.outputs.values())[1:])]
    scores = build.concat(rows, axis=1)
    width, (window, channels) = scores.shape[1], graph.input.shape
    contract = Contract(tuple(Channel(f"c{at}") for at in range(channels)), window, hop, bits=graph.input.op.bits)
    outputs = {"prediction": build.take(scores, [0], axis=1), "scores": scores, "out_of_range": build.constant(0)}
    return Model(contract, Task.REGRESS, tuple(range(width)), ((1, 0),) * width, Graph(graph.input, outputs, updates))


def fading_wake_word():
    """Returns a model, and samples on which it fires at 0.15 s, in a window that answers background."""
    contract = Contract((Channel("x"),), 2, 2, 100.0, bits=8)
    x = contract.input()
    byte = build.add(build.take(x, [1], axis=0), 128)
    scores = build.concat([build.sub(build.constant(255), byte), byte], axis=1)
    outputs = {"prediction": Argmax(1)(scores), "scores": scores}
    outputs |= {"confidence": build.constant(100), "out_of_range": build.constant(0)}
    rule = EventRule.of_wake_word(0.85, averaged=5, pause=2)
    model = Model(contract, Task.CLASSIFY, ("none", "word"), ((1.0, 0.0),) * 2, Graph(x, outputs), events=rule)
    values = np.repeat([0, 0, 0, 255, 255, 255, 255, 70, 0], 2) - 128
    return model, values
