"""Leaves out the samples that the studio's table excludes, and puts a gap in their place."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.labels import rearranged
from edge_ml.data.missing import without_rows
from edge_ml.data.origins import LENGTH, SKIPPED, Origins, edges_of
from edge_ml.data.readers.table import Table
from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError


def excluded_in(tables: list[Table]) -> NDArray[np.bool_] | None:
    """Marks the excluded rows of all the tables, end to end. It returns None if there are none."""
    if all(table.excluded is None for table in tables):
        return None
    return np.concatenate([np.zeros(len(t), bool) if t.excluded is None else t.excluded for t in tables])


def sound_without(recordings: Recordings, excluded: NDArray[np.bool_]) -> Recordings:
    """Makes a run of each piece that is left, so that no sample needs an origin of its own."""
    files = recordings.stretches
    edges = np.union1d(files, np.flatnonzero(np.diff(excluded)) + 1)
    is_kept = ~excluded[edges[:-1]]
    firsts, lengths = edges[:-1][is_kept], np.diff(edges)[is_kept]
    owners = np.searchsorted(files, firsts, "right") - 1
    skipped = firsts - files[owners]
    runs = recordings.origins.runs.iloc[owners].reset_index(drop=True)
    runs = runs.assign(parted=skipped > 0, **{SKIPPED: skipped, LENGTH: lengths})
    values = recordings.values[~excluded]
    answers = rearranged(recordings.answers, len(values), lambda codes: codes[~excluded])
    return replace(recordings, values=values, origins=Origins(runs, edges_of(lengths)), answers=answers)


def without_excluded(recordings: Recordings, excluded: NDArray[np.bool_]) -> Recordings:
    """`excluded` marks the rows in the order of the files."""
    if excluded.all():
        raise InputError(f"All of {recordings.source} is excluded by the table of labels. Include a take again.")
    decision = f"Left out {excluded.sum():,} of {len(excluded):,} rows, which the table of labels excludes."
    recordings = replace(recordings, decisions=[*recordings.decisions, decision])
    if recordings.origins.are_sound:
        return sound_without(recordings, excluded)
    return without_rows(recordings, excluded[recordings.about.index], parts=True)
