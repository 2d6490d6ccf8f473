"""The window that a model gets where the user gives none."""

import logging

import numpy as np

from edge_ml.data import Recordings
from edge_ml.model.contract import MIN_WINDOWED_HZ

log = logging.getLogger(__name__)

USUAL_SECONDS = 2
LONGEST_USUAL_WINDOW = 1024
SHORTEST_GESTURE = 8


def usual_window(recordings: Recordings) -> int:
    """About two seconds, within a typical recording; a whole gesture; else one row."""
    lengths = np.diff(recordings.stretches)
    typical = np.median(np.repeat(lengths, lengths))
    whole = lengths[lengths >= typical / 2]
    enough = 4 if np.ptp(whole) <= typical / 10 else 8  # the closer their lengths, the fewer it takes to tell
    alike = len(whole) >= max(enough, 0.8 * len(lengths))
    if not recordings.rate_hz and alike and SHORTEST_GESTURE <= typical <= LONGEST_USUAL_WINDOW:
        log.info(
            "The recordings are short and of like length, so a window spans one: %d rows. "
            "For single rows, give --window 1.",
            whole.min(),
        )
        return int(whole.min())
    if (rate := recordings.rate_hz or 0) < MIN_WINDOWED_HZ:
        why = f"rows come at {rate:g} Hz" if rate else "the rows have no rate"
        log.info("Each row is one example, as %s. For signals, give --window.", why)
        return 1
    power_of_two = 2 ** min(round(np.log2(USUAL_SECONDS * rate)), np.floor(np.log2(typical)))
    return int(min(power_of_two, LONGEST_USUAL_WINDOW))
