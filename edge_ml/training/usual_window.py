"""Chooses the window that a model gets if the user gives none."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_ml.data import Recordings
from edge_ml.data.labels import run_starts
from edge_ml.data.resampling import resampled
from edge_ml.data.untimed import LONGEST_TAKE, SHORTEST_TAKE, Rows
from edge_ml.features.catalogue import DEFAULT_FEATURES, HELD_FEATURES
from edge_ml.model.contract import MIN_WINDOWED_HZ
from edge_ml.time.clocks import ROUND_PERIODS

log = logging.getLogger(__name__)

USUAL_SECONDS = 2
LONGEST_USUAL_WINDOW = 1024
HELD_WINDOW, HELD_HOPS = 64, 8
"""A window of a log of changes has up to so many samples, and gives so many answers as it passes."""
FEWEST_HELD_WINDOWS = 20
FEWEST_STEPS_IN_A_SPAN = 2
"""Where the answers change about as often as the readings, each row is an example of its own."""
MOST_HELD_SAMPLES = 2**21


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


def span_of_changes(recordings: Recordings) -> float:
    """Returns the most seconds that a window of a log of changes may span, since it gets its commonest label.

    That is as long as the briefest label usually lasts, and a small part of the whole log.
    """
    assert recordings.timing and recordings.hold_seconds
    lasts = recordings.timing.steps.shift(-1).clip(0, recordings.hold_seconds).fillna(0).to_numpy()
    span = lasts.sum() / FEWEST_HELD_WINDOWS
    if recordings.answers.shape[1]:
        firsts = run_starts(recordings.answers)
        labels = recordings.answers.iloc[firsts].astype(str).agg(",".join, axis=1).to_numpy()
        span = min(span, pd.Series(np.add.reduceat(lasts, firsts)).groupby(labels).median().min())
    return float(span)


def at_usual_rate(recordings: Recordings, window: int | None) -> Recordings:
    """Samples a log of changes that has no rate yet, unless its rows are to stand alone."""
    if not recordings.timing or not recordings.hold_seconds or recordings.is_held or window == 1:
        return recordings
    steps = recordings.timing.steps.to_numpy()
    steps = steps[steps > 0]
    span = span_of_changes(recordings)
    if window is None and span < FEWEST_STEPS_IN_A_SPAN * np.quantile(steps, 0.25):
        return recordings
    # A full window fills the span, but samples come no faster than readings often do, and are not too many.
    shortest = np.quantile(steps, 0.1).clip(max=span / HELD_HOPS)
    wanted = np.max([span / HELD_WINDOW, shortest, steps.clip(max=recordings.hold_seconds).sum() / MOST_HELD_SAMPLES])
    period = ROUND_PERIODS[np.abs(np.log(ROUND_PERIODS / wanted)).argmin()]
    recordings = resampled(recordings, 1 / period)
    log.warning("%s For another rate, give --rate; for single rows, --window 1.", recordings.decisions[-1])
    return recordings


def usual_features(recordings: Recordings) -> tuple[str, ...]:
    """A log of changes has no spectrum to speak of, so a named kind of model gets other features for it."""
    return HELD_FEATURES if recordings.is_held else DEFAULT_FEATURES


def usual_framing(recordings: Recordings) -> Framing:
    """Chooses a window of about two seconds that fits a typical recording. At a slow rate, each row is an example."""
    rate = recordings.rate_hz
    if not rate:
        return untimed_framing(recordings)
    if recordings.is_held:
        window = int(2 ** np.round(np.log2(np.clip(span_of_changes(recordings) * rate, 1, HELD_WINDOW))))
        return Framing(window, max(1, window // HELD_HOPS))
    if rate < MIN_WINDOWED_HZ:
        log.info("Each row is one example, as rows come at %g Hz. For signals, give --window.", rate)
        return Framing.of(1)
    exponent = min(round(np.log2(USUAL_SECONDS * rate)), np.floor(np.log2(recordings.typical_length)))
    window = int(min(2**exponent, LONGEST_USUAL_WINDOW))
    return Framing.of(window, searched=window > 1)
