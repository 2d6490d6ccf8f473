"""Fills missing values from their neighbours, or drops the rows that lack them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.origins import UNTIL
from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError
from edge_ml.ir import Floats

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
    rows = np.flatnonzero(~lacking)
    parted = np.zeros(len(rows), bool) if timed else np.diff(rows, prepend=0) > 1
    changes = {UNTIL: missing_from(recordings, lacking)[rows]} if timed else {}
    whole = recordings.of_rows(rows, recordings.values[rows], parted=parted, **changes)
    note = f"Dropped {lacking.sum():,} of {len(holes):,} rows as incomplete"
    if holes.any():
        note += f"; {worst}"
    return replace(whole, notes=[*recordings.notes, f"{note}."])
