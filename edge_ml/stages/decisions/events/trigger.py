"""Sets the trigger, under which a window is background, so that a chip can skip the classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Contract
from edge_ml.model.guard import WIDEST_SWING
from edge_ml.model.names import identity
from edge_ml.stages.decisions.events.takes import Takes

TRIGGER_SHARE = 0.4
"""The trigger lies at this share of the swing of the faintest take."""
NOISE_SWING = 8
"""The peak-to-peak of white noise is less than this many of its typical steps from sample to sample."""


def trigger_for(contract: Contract, takes: Takes) -> tuple[int, ...]:
    """Returns each channel's trigger level, all at one share of their usual swing. Channels of mere noise are off."""
    swings, typical_steps = np.empty((2, len(takes.events), len(contract.channels)))
    for at, (take, _) in enumerate(takes.events):
        counts = contract.quantize(takes.recordings.values[slice(*take)]).astype(np.int64)
        swings[at] = np.ptp(counts, axis=0)
        typical_steps[at] = np.median(np.abs(np.diff(counts, axis=0)), axis=0)
    steps = np.median(typical_steps, axis=0)
    labels = np.array([identity(label) for _, label in takes.events])
    usual = np.max([np.median(swings[labels == label], axis=0) for label in np.unique(labels)], axis=0)
    used = usual > NOISE_SWING * steps
    if not used.any():
        used = usual > 0
    if not used.any():
        return ()
    faintest = (swings[:, used] / usual[used]).max(axis=1).min()
    return tuple(np.where(used, TRIGGER_SHARE * faintest * usual, WIDEST_SWING).astype(int).tolist())


def sketched_trigger(counts: NDArray[Any]) -> tuple[int, ...]:
    """Returns a trigger for these windows that costs what the real one does, to a few bytes."""
    return tuple((TRIGGER_SHARE * np.ptp(counts.astype(np.int64), axis=1).mean(axis=0)).astype(int).tolist())
