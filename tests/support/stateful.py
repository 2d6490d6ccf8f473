"""Builds small models that keep state from one window to the next."""

import numpy as np

from edge_ml.ir import Update, build
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.ops.reductions import Sum
from edge_ml.ir.state import state
from edge_ml.lowering.outputs import assemble
from edge_ml.model import Channel, Contract, Task
from edge_ml.quantize.value import Value


def shifted(line, rows):
    """Returns a delay line with new rows after it, and the update that drops as many old ones."""
    both = build.concat([line, rows], axis=0)
    return both, Update(build.take(both, np.arange(rows.shape[0], both.shape[0]), axis=0))


def dense(rng, x, outputs):
    return Dense(rng.integers(-100, 100, (outputs, x.size)), rng.integers(-99, 99, outputs))(Reshape(1, x.size)(x))


def as_bytes(x, shift):
    return build.clamp(build.shift(x, shift), -128, 127)


def stateful_model(window=4, hop=4, seed=0):
    """Returns a classifier with a running level of 32 bits, and two delay lines of bytes."""
    rng = np.random.default_rng(seed)
    contract = Contract((Channel("x"), Channel("y")), window, hop, 100.0)
    sums = Sum(0)(contract.input())
    level = state("level", (1, 2), -(2**24), 2**24, 1000, bits=32)
    next_level = build.clamp(build.add(build.sub(level, build.shift(level, 3)), sums), -(2**24), 2**24)
    first, second = state("first", (3, 2), -128, 127, -5, bits=8), state("second", (2, 5), -128, 127, bits=8)
    recent, next_first = shifted(first, as_bytes(build.sub(sums, build.shift(level, 3)), 4))
    hidden, next_second = shifted(second, as_bytes(dense(rng, recent, 5), 7))
    scores = Value(dense(rng, hidden, 3), np.full(3, 2.0**-11), np.zeros(3), {})
    updates = {level: Update(next_level), first: next_first, second: next_second}
    return assemble(contract, Task.CLASSIFY, ["a", "b", "c"], scores, {}, updates=updates)
