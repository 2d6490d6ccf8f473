"""Window features, as fragments of the graph."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_ml.errors import InputError
from edge_ml.features.window import Window
from edge_ml.ir import build
from edge_ml.ir.elementwise import Abs
from edge_ml.ir.reductions import Sum
from edge_ml.lowering.value import Value, side_by_side
from edge_ml.model import Contract

FEATURES = ("mean", "min", "max", "p2p", "std", "rms", "crossings", "haar", "fft")
DEFAULT_FEATURES = ("mean", "min", "max", "std", "fft")
DEFAULT_BANDS = 8


def check_features(names: Sequence[str], bands: int) -> None:
    if unknown := [name for name in names if name not in FEATURES]:
        raise InputError(f'There is no feature "{unknown[0]}". Choose from {", ".join(FEATURES)}.')
    if not names or bands < 1:
        raise InputError("A model needs at least one feature, and at least one band.")


def one_hot(counts: Value, states: int) -> Value:
    """A column for each state of one channel: 1 while it is in that state."""
    distance = Abs()(build.sub(build.clamp(counts.node, -1, states), np.arange(states)))
    return counts.derive(build.sub(build.constant(1), build.clamp(distance, 0, 1)))


def raw_samples(contract: Contract, counts: Value) -> Value:
    """The numeric channels as they are, then a column for each state."""
    numeric = [at for at, channel in enumerate(contract.channels) if not channel.states]
    states = [one_hot(counts[[at]], len(c.states)) for at, c in enumerate(contract.channels) if c.states]
    return side_by_side([counts[numeric], *states] if numeric else states)


class Group(NamedTuple):
    """One feature of one channel, with all its bands or states."""

    name: str
    channel: int


class Front(NamedTuple):
    value: Value
    """One row."""
    columns: list[tuple[Group, int]]
    """What each column is: its group, and which of its bands or states."""


def groups_of(contract: Contract, names: Sequence[str]) -> list[Group]:
    """A window of one sample is its own features. A channel of states has each state's share of the window."""
    numeric = [at for at, channel in enumerate(contract.channels) if not channel.states]
    states = [Group("states", at) for at, channel in enumerate(contract.channels) if channel.states]
    return [Group(name, at) for name in (["value"] if contract.window == 1 else names) for at in numeric] + states


def front(contract: Contract, counts: Value, groups: Sequence[Group], bands: int) -> Front:
    """Features of the same channels share their passes over the window."""
    channels = {name: tuple(group.channel for group in groups if group.name == name) for name, _ in groups}
    states, parts, columns = channels.pop("states", ()), [], []
    windows = {chosen: Window(counts[list(chosen)], bands) for chosen in channels.values()}
    for name, chosen in channels.items():
        part: Value = getattr(windows[chosen], name)
        parts.append(part)
        columns += [(Group(name, channel), band) for band in range(part.node.shape[0]) for channel in chosen]
    rows = [flat(list(alike)) for _, alike in groupby(parts, lambda part: part.width)]
    for channel in states:
        held = one_hot(counts[[channel]], count := len(contract.channels[channel].states))
        rows.append(counts.derive(Sum(0)(held.node).named("states"), 1 / contract.window))
        columns += [(Group("states", channel), state) for state in range(count)]
    return Front(side_by_side(rows), columns)


def flat(parts: Sequence[Value]) -> Value:
    """Parts of one width as one row, band after band."""
    if len(parts) == 1 and parts[0].node.shape[0] == 1:
        return parts[0]
    stacked = build.concat([part.node for part in parts], axis=0).named("features")
    step, zero = (
        np.concatenate([np.tile(getattr(p, key), p.node.shape[0]) for p in parts]) for key in ("step", "zero")
    )
    return parts[0].derive(build.reshape(stacked, 1, stacked.size), step, zero)
