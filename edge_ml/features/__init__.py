"""Window features, as fragments of the graph."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_ml.features.groups import Group, numeric
from edge_ml.features.window import Signals, magnitudes
from edge_ml.ir import build
from edge_ml.ir.ops.elementwise import Abs
from edge_ml.ir.ops.reductions import Sum
from edge_ml.model import Contract
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.quantize.value import Value, side_by_side


def one_hot(counts: Value, states: int) -> Value:
    """A column for each state of one channel: 1 while it is in that state."""
    distance = Abs()(build.sub(build.clamp(counts.node, -1, states), np.arange(states)))
    return counts.derive(build.sub(build.constant(1), build.clamp(distance, 0, 1)))


def raw_samples(contract: Contract, counts: Value) -> Value:
    """The numeric channels as they are, then a column for each state."""
    states = [one_hot(counts[[at]], len(c.states)) for at, c in enumerate(contract.channels) if c.states]
    return side_by_side([counts[numeric(contract)], *states] if numeric(contract) else states)


class Front(NamedTuple):
    value: Value
    """One row."""
    columns: list[tuple[Group, int]]
    """What each column is: its group, and which of its bands or states."""


def front(contract: Contract, counts: Value, groups: Sequence[Group], bands: int) -> Front:
    """For groups that are `in_order`."""
    parts, columns = [], []
    for (every, axes), some in groupby((g for g in groups if g.name != "states"), lambda g: (g.every, g.axes)):
        rows_read = build.take(counts.node, np.arange(0, contract.window, every), axis=0)
        samples = counts.derive(rows_read, counts.step, counts.zero)
        family = {name: list(alike) for name, alike in groupby(some, lambda group: group.name)}
        sensors = sorted({group.channels for alike in family.values() for group in alike})
        wanted = {
            name: [group.channels if axes == 1 else (sensors.index(group.channels),) for group in alike]
            for name, alike in family.items()
        }
        signals = Signals(samples if axes == 1 else magnitudes(samples, sensors), bands, wanted)
        for name, alike in family.items():
            parts.append(signals.feature(name))
            columns += [(group, band) for band in range(parts[-1].node.shape[0]) for group in alike]
    rows = [flat(list(alike)) for _, alike in groupby(parts, lambda part: part.width)]
    for group in (group for group in groups if group.name == "states"):
        held = one_hot(counts[list(group.channels)], count := len(contract.channels[group.channels[0]].states))
        rows.append(counts.derive(Sum(0)(held.node).named("states"), 1 / contract.window))
        columns += [(group, state) for state in range(count)]
    return Front(side_by_side(rows).named(FEATURE_ROW), columns)


def flat(parts: Sequence[Value]) -> Value:
    """Parts of one width as one row, band after band."""
    if len(parts) == 1 and parts[0].node.shape[0] == 1:
        return parts[0]
    stacked = build.concat([part.node for part in parts], axis=0).named("features")
    step, zero = (
        np.concatenate([np.tile(getattr(p, key), p.node.shape[0]) for p in parts]) for key in ("step", "zero")
    )
    return parts[0].derive(build.reshape(stacked, 1, stacked.size), step, zero)
