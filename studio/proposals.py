"""Proposes the takes inside a long recording: the stretches that move far more than its rest does."""

import numpy as np

from studio.recordings import Recording

FRAME_SECONDS = 0.1
FEWEST_ROWS = 8
"""A frame has at least this many rows, so that it has a variance."""
USUAL_RATE = 100
"""A recording with no time is taken to have this rate."""
PAUSE_FRAMES = 3
"""A pause of up to this many frames lies within a take."""
SHORTEST_FRAMES = 2
CONTRAST = 6
"""A take has at least this many times the variance of rest."""
QUIET, LOUD = 0.2, 0.99
"""These quantiles of the frames stand for rest and for a take."""


def proposed(recording: Recording) -> list[tuple[int, int]]:
    """Returns the first row and the end of each take, with a frame of rest on both sides."""
    size = max(FEWEST_ROWS, round(FRAME_SECONDS * (recording.rate or USUAL_RATE)))
    frames = len(recording) // size
    if frames < SHORTEST_FRAMES:
        return []
    activity = np.zeros(frames)
    for samples in recording.channels.values():
        variance = np.nan_to_num(samples[: frames * size].reshape(frames, size).var(axis=1, dtype=np.float32))
        if variance.any():
            activity += variance / max(np.quantile(variance, QUIET), 1e-4 * variance.mean())
    quiet, loud = np.quantile(activity, [QUIET, LOUD]).clip(min=1)
    active = np.flatnonzero(activity > max(CONTRAST * quiet, quiet ** (2 / 3) * loud ** (1 / 3)))
    runs = np.split(active, np.flatnonzero(np.diff(active) > PAUSE_FRAMES + 1) + 1)
    return [
        (max(0, int(run[0] - 1) * size), min(len(recording), int(run[-1] + 2) * size))
        for run in runs
        if len(run) >= SHORTEST_FRAMES
    ]
