"""Rows that lack a value: filled from their neighbours, or dropped."""

from dataclasses import replace

import numpy as np

from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError

MAX_FILL = 10
"""The most values in a row that are made up."""


def filled(recordings: Recordings) -> Recordings:
    """A number lies on the line between its neighbours and a state is the one before, but never across a gap."""
    values, rows, count = recordings.values.copy(), np.arange(len(recordings.values)), 0
    stretch = np.searchsorted(recordings.stretches, rows, "right")
    for channel, column in zip(recordings.channels, values.T, strict=True):
        known, holes = rows[~np.isnan(column)], rows[np.isnan(column)]
        if len(known) and len(holes):
            after = np.searchsorted(known, holes)
            left, right = known[np.maximum(after - 1, 0)], known[np.minimum(after, len(known) - 1)]
            near = (left < right) & (right - left <= MAX_FILL + 1) & (stretch[left] == stretch[right])
            column[holes[near]] = column[left[near]] if channel.states else np.interp(holes[near], known, column[known])
            count += int(near.sum())
    notes = [f"Filled {count:,} missing values from their neighbours."] * bool(count)
    return replace(recordings, values=values, notes=recordings.notes + notes)


def complete(recordings: Recordings) -> Recordings:
    """Without a clock to show where rows were lost, the next row is marked as parted."""
    holes, about = np.isnan(recordings.values), recordings.about
    lacking = holes.any(axis=1) | (about["t"].isna().to_numpy() if "t" in about else False)
    if not lacking.any():
        return recordings
    worst = f'"{recordings.names[holes.sum(axis=0).argmax()]}" is missing in {holes.sum(axis=0).max():,}'
    if lacking.all():
        raise InputError(f"{recordings.source} has no complete row: {worst}. Leave it out with --channels.")
    rows = np.flatnonzero(~lacking)
    whole = recordings.of_rows(
        rows, recordings.values[rows], parted=(np.diff(rows, prepend=0) > 1) & ("t" not in about)
    )
    note = f"Dropped {lacking.sum():,} of {len(holes):,} rows as incomplete" + f"; {worst}" * bool(holes.any())
    return replace(whole, notes=[*recordings.notes, f"{note}."])
