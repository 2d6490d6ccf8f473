"""Chooses the window that a model gets if the user gives none."""

import logging
from typing import NamedTuple

import numpy as np

from edge_ml.data import Recordings
from edge_ml.data.untimed import LONGEST_TAKE, SHORTEST_TAKE, Rows
from edge_ml.model.contract import MIN_WINDOWED_HZ

log = logging.getLogger(__name__)

USUAL_SECONDS = 2
LONGEST_USUAL_WINDOW = 1024


def usual_hop(window: int, stride: int = 1) -> int:
    """Returns half the window, in whole strides."""
    return max(1, window // stride // 2) * stride


class Framing(NamedTuple):
    window: int
    hop: int
    searched: bool = False
    """Says whether `--model auto` may try other windows near this one."""

    @staticmethod
    def of(window: int, searched: bool = False) -> "Framing":
        return Framing(window, usual_hop(window), searched)


def rows_of_a_gesture(recordings: Recordings) -> int | None:
    """Returns the length of the shortest whole recording, if the recordings are short and of like length."""
    lengths = np.diff(recordings.stretches)
    typical = recordings.typical_length
    whole = lengths[lengths >= typical / 2]
    enough = 4 if np.ptp(whole) <= typical / 10 else 8  # the closer their lengths, the fewer it takes to tell
    alike = len(whole) >= max(enough, 0.8 * len(lengths))
    return int(whole.min()) if alike and SHORTEST_TAKE <= typical <= LONGEST_TAKE else None


def untimed_framing(recordings: Recordings) -> Framing:
    """Chooses a window for rows with no rate: a whole gesture, or some rows of a smooth signal, or else one row."""
    rows = Rows(recordings) if recordings.from_files else None  # in a table from Python, a row is an example
    gesture = rows_of_a_gesture(recordings)
    take = rows.take_length() if rows else None
    if take and not (gesture and gesture < 3 * take):  # one jump within a short recording is a part of its gesture
        log.info(
            "The values jump every %d rows, where one take ends and the next begins, so a window spans one take. "
            "For another length, give --window.",
            take,
        )
        return Framing(take, take)
    if gesture:
        log.info(
            "The recordings are short and of like length, so a window spans one: %d rows. "
            "For single rows, give --window 1.",
            gesture,
        )
        return Framing.of(gesture)
    if rows and (window := rows.signal_window()):
        log.info(
            "The rows are samples of a smooth signal, so they are read in windows. "
            "Give --rate if you know it, or --window 1 for single rows."
        )
        return Framing.of(window, searched=True)
    log.info("Each row is one example, as the rows have no rate. For signals, give --window.")
    return Framing.of(1)


def usual_framing(recordings: Recordings) -> Framing:
    """Chooses a window of about two seconds that fits a typical recording. At a slow rate, each row is an example."""
    rate = recordings.rate_hz
    if not rate:
        return untimed_framing(recordings)
    if rate < MIN_WINDOWED_HZ:
        log.info("Each row is one example, as rows come at %g Hz. For signals, give --window.", rate)
        return Framing.of(1)
    exponent = min(round(np.log2(USUAL_SECONDS * rate)), np.floor(np.log2(recordings.typical_length)))
    window = int(min(2**exponent, LONGEST_USUAL_WINDOW))
    return Framing.of(window, searched=window > 1)
