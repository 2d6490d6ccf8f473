"""Window features, as fragments of the graph."""

from collections.abc import Sequence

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


def window_features(counts: Value, names: Sequence[str] = DEFAULT_FEATURES, bands: int = DEFAULT_BANDS) -> Value:
    """One row: for each feature, for each of its bands, every channel. A window of one sample is its own features."""
    if unknown := [name for name in names if name not in FEATURES]:
        raise InputError(f'There is no feature "{unknown[0]}". Choose from {", ".join(FEATURES)}.')
    if not names or bands < 1:
        raise InputError("A model needs at least one feature, and at least one band.")
    if counts.node.shape[0] == 1:
        return counts
    window = Window(counts, bands)
    parts: list[Value] = [getattr(window, name) for name in dict.fromkeys(names)]
    stacked = build.concat([part.node for part in parts], axis=0).named("features")
    step = np.concatenate([np.tile(part.step, part.node.shape[0]) for part in parts])
    zero = np.concatenate([np.tile(part.zero, part.node.shape[0]) for part in parts])
    return counts.derive(build.reshape(stacked, 1, stacked.size), step, zero)


def one_hot(counts: Value, states: int) -> Value:
    """A column for each state of one channel: 1 while it is in that state."""
    distance = Abs()(build.sub(build.clamp(counts.node, -1, states), np.arange(states)))
    return counts.derive(build.sub(build.constant(1), build.clamp(distance, 0, 1)))


def all_features(contract: Contract, counts: Value, names: Sequence[str] | None, bands: int) -> Value:
    """The numeric channels' features, then each state's share of the window. With no names, the samples themselves."""
    numeric = [at for at, channel in enumerate(contract.channels) if not channel.states]
    states = [one_hot(counts[[at]], len(c.states)) for at, c in enumerate(contract.channels) if c.states]
    if names is None:
        return side_by_side([counts[numeric], *states] if numeric else states)
    shares = [counts.derive(Sum(0)(state.node).named("states"), 1 / contract.window) for state in states]
    return side_by_side([window_features(counts[numeric], names, bands), *shares] if numeric else shares)
