"""Fills missing values from their neighbours, or drops the rows that lack them, and those that came twice."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.origins import UNTIL
from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.contract import MIN_WINDOWED_HZ
from edge_ml.time.ordering import order_of_sending, without_duplicates
from edge_ml.time.pace import COARSE_SHARE

MAX_FILL = 10
"""A run of missing values is filled only if it is no longer than this."""


def filled(recordings: Recordings) -> Recordings:
    """Fills numbers by linear interpolation, and states with the state before. It never fills across a gap."""
    values = recordings.values.copy()
    rows = np.arange(len(values))
    stretch = np.searchsorted(recordings.stretches, rows, "right")
    count = 0
    for channel, column in zip(recordings.channels, values.T, strict=True):
        known = rows[~np.isnan(column)]
        holes = rows[np.isnan(column)]
        if len(known) and len(holes):
            after = np.searchsorted(known, holes)
            left = known[np.maximum(after - 1, 0)]
            right = known[np.minimum(after, len(known) - 1)]
            near = (left < right) & (right - left <= MAX_FILL + 1) & (stretch[left] == stretch[right])
            column[holes[near]] = column[left[near]] if channel.states else np.interp(holes[near], known, column[known])
            count += int(near.sum())
    notes = list(recordings.notes)
    if count:
        notes.append(f"Filled {count:,} missing values from their neighbours.")
    return replace(recordings, values=values, notes=notes)


def missing_from(recordings: Recordings, lacking: NDArray[np.bool_]) -> Floats:
    """Returns, for each row that an incomplete one of its recording follows, the time of that one. Others get NaN."""
    about = recordings.about
    is_followed = np.append(lacking[1:] & (np.diff(about["take"]) == 0), False)
    return np.where(is_followed, np.roll(about["t"], -1), about.get(UNTIL, np.nan))


def without_rows(recordings: Recordings, lacking: NDArray[np.bool_], parts: bool) -> Recordings:
    """Drops these rows. With `parts`, each leaves a gap, however short."""
    rows = np.flatnonzero(~lacking)
    gaps = (recordings.about["parted"].to_numpy() | (lacking & parts)).cumsum()
    changes = {UNTIL: missing_from(recordings, lacking)[rows]} if "t" in recordings.about else {}
    return recordings.of_rows(rows, recordings.values[rows], parted=np.diff(gaps[rows], prepend=0) > 0, **changes)


def complete(recordings: Recordings) -> Recordings:
    """Drops incomplete rows. If no time column shows the gap that this leaves, the next row is marked `parted`."""
    holes = np.isnan(recordings.values)
    timed = "t" in recordings.about
    lacking = np.asarray(holes.any(axis=1))
    if timed:
        lacking = lacking | recordings.about["t"].isna().to_numpy()
    if not lacking.any():
        return recordings
    worst = f'"{recordings.names[holes.sum(axis=0).argmax()]}" is missing in {holes.sum(axis=0).max():,}'
    if lacking.all():
        raise InputError(f"{recordings.source} has no complete row: {worst}. Leave it out with --channels.")
    whole = without_rows(recordings, lacking, parts=not timed)
    note = f"Dropped {lacking.sum():,} of {len(holes):,} rows as incomplete"
    if holes.any():
        note += f"; {worst}"
    return replace(whole, notes=[*recordings.notes, f"{note}."])


def as_sent(recordings: Recordings) -> Recordings:
    """Drops a fast signal's duplicate rows, and puts stray ones in their place, unless its clock is too coarse."""
    timing, rate = recordings.timing, recordings.rate_hz
    if not timing or not rate or rate < MIN_WINDOWED_HZ:
        return recordings
    t, takes = np.asarray(timing.t, np.float64), np.asarray(timing.takes)
    if not 0 < np.count_nonzero((t[1:] <= t[:-1]) & (takes[1:] == takes[:-1])) <= COARSE_SHARE * len(t):
        return recordings
    kept = without_duplicates(t, takes, recordings.values)
    rows = kept[order_of_sending(t[kept], takes[kept], 1 / rate)]
    notes = []
    if duplicates := len(t) - len(rows):
        notes.append(f"Dropped {duplicates:,} rows that repeat an earlier one, time and all.")
    if moved := np.count_nonzero(rows != kept):
        notes.append(f"Put {moved:,} rows in the order of their times.")
    if not notes:
        return recordings
    return replace(recordings.of_rows(rows, recordings.values[rows]), notes=[*recordings.notes, *notes])
