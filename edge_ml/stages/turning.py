"""`--turn` also trains on windows in which the x, y, z sensors are turned, as when another person wears them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from edge_ml.data import Recordings, cut
from edge_ml.data.takes import Samples, TakeRows
from edge_ml.errors import InputError
from edge_ml.features.groups import sensors
from edge_ml.model import Contract
from edge_ml.model.names import folded
from edge_ml.stages.augmentation import Placed, Variation


def turned(axes: Sequence[Sequence[int]], degrees: float, windows: Samples, rng: Generator) -> Samples:
    """Turns each window about a random axis, by up to `degrees`. Its sensors are on one board, so they turn alike."""
    pivots = rng.normal(size=(int(np.prod(windows.shape[:-2])), 3))
    angles = rng.uniform(0, degrees, (len(pivots), 1))
    turns = Rotation.from_rotvec(angles * pivots / np.linalg.norm(pivots, axis=1, keepdims=True), degrees=True)
    matrices = turns.as_matrix().reshape(*windows.shape[:-2], 3, 3)
    result = windows.copy()
    for columns in axes:
        result[..., columns] = windows[..., columns] @ matrices
    return result


def turning(recordings: Recordings, degrees: float) -> Variation:
    """Returns the variation that turns the recordings' sensors of three axes."""
    if recordings.is_held:
        raise InputError(f"--turn needs evenly sampled motion, and {recordings.source} is a log of changes.")
    names = recordings.names
    found = [axes for axes in sensors(Contract(tuple(recordings.channels))) if len(axes) == 3]
    if not found:
        raise InputError(
            f"--turn needs a sensor with three axes, named like ax, ay and az. The channels are {', '.join(names)}."
        )
    return partial(turned, [sorted(axes, key=lambda at: folded(names[at])) for axes in found], degrees)


def windows_and_copies(hop: int | None, recordings: Recordings, window: int, _: Generator) -> Iterator[Placed]:
    """Yields each labelled window as it is, and a copy to vary. Those of one recording count as one take."""
    examples = cut(recordings, window, hop or max(1, window // 2))
    y, labels = examples.labels()
    if y.max() < 0:
        raise InputError(f"{recordings.source} has no labelled example.")
    takes = examples.about["take"].to_numpy()
    firsts: dict[int, int] = {}
    for at in np.argsort(examples.starts):
        start = int(examples.starts[at])
        first = firsts.setdefault(takes[at], start)
        if y[at] >= 0:
            for is_original in (True, False):
                samples = recordings.values[start : start + window]
                yield Placed(TakeRows(first, first + window), samples, labels[y[at]], is_original)
