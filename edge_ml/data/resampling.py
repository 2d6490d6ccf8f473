"""Recordings brought to one even rate."""

import logging
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES
from edge_ml.data.recordings import Recordings
from edge_ml.data.timing import Pace, pace_of
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import RATE_TOLERANCE

log = logging.getLogger(__name__)

CLOSE = 0.01
"""A steady recording whose rate is off by less than this share is left as it is."""


class Run(NamedTuple):
    """Samples with no outage between them."""

    rows: Ints
    t: Floats
    pace: Pace | None
    """None if they are at the wanted rate already."""


def runs(recordings: Recordings, rate: float) -> list[Run]:
    t, parted = (recordings.about[key].to_numpy() for key in ("t", "parted"))
    found = []
    for take in np.split(np.arange(len(t)), np.flatnonzero(np.diff(recordings.about["take"])) + 1):
        pace = pace_of(steps := np.diff(t[take]))
        if not pace or (pace.steady and abs(pace.period * rate - 1) < (RATE_TOLERANCE if pace.bursts else CLOSE)):
            found.append(Run(take, t[take], None))
            continue
        breaks = (steps > max(pace.outage, 1 / rate)) | (steps < -pace.gap) | parted[take[1:]]
        for rows in np.split(take, np.flatnonzero(breaks) + 1):
            if pace.bursts:  # the order of the samples is better than their stamps
                found.append(Run(rows, t[rows[0]] + np.arange(len(rows)) * pace.period, pace))
            else:
                stamps, last = np.unique(t[rows][::-1], return_index=True)
                found.append(Run(rows[::-1][last], stamps, pace))
    return found


def channel_at(t: Floats, values: Floats, pace: Pace, grid: Floats, factor: int, held: bool) -> Floats:
    """Drawn at a multiple of the new rate that is no slower than the old one, then filtered down."""
    from scipy.interpolate import CubicSpline
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import resample_poly

    drawn: Floats
    if held and not pace.steady:  # steps, which a sharp filter would make ring
        drawn = uniform_filter1d(values[before(t, grid, pace)], factor, mode="nearest")[::factor]
        return drawn
    drawn = CubicSpline(t, values)(grid) if pace.smooth and len(t) > 3 else np.interp(grid, t, values)
    if factor > 1:
        drawn = resample_poly(drawn, 1, factor, padtype="edge") if len(drawn) > factor else drawn.mean(keepdims=True)
    return drawn


def before(t: Floats, grid: Floats, pace: Pace) -> Ints:
    """The latest sample at each moment of the grid."""
    return np.searchsorted(t, grid + pace.period / 100, "right") - 1


def resampled(recordings: Recordings, rate: float, held: bool) -> Recordings:
    """Labels and states are those of the latest sample; so are all values of a log of changes, if `held`."""
    plan = runs(recordings, rate)
    if not (paces := [run.pace for run in plan if run.pace]):
        return recordings
    drawn = sum(float(run.t[-1] - run.t[0]) * max(rate, 1 / run.pace.period) for run in plan if run.pace)
    if drawn * len(recordings.channels) > MAX_VALUES:
        raise InputError(f"{recordings.source} at {rate:g} Hz would take over {MAX_VALUES:,} values. Lower --rate.")
    parts: list[tuple[Ints, Floats, NDArray[Any]]] = []
    for rows, t, pace in plan:
        if not pace:
            parts.append((rows, t, recordings.values[rows]))
            continue
        factor, since = max(1, int(np.ceil((1 - CLOSE) / pace.period / rate))), t - t[0]
        fine = np.arange(int(since[-1] * rate * factor + 0.01) + 1) / (rate * factor)
        latest = rows[before(since, fine[::factor], pace)]
        values = recordings.values[latest]
        for at in (at for at, channel in enumerate(recordings.channels) if not channel.states):
            values[:, at] = channel_at(since, recordings.values[rows, at].astype(np.float64), pace, fine, factor, held)
        parts.append((latest, t[0] + fine[::factor], values))
    rows, t, values = map(np.concatenate, zip(*parts, strict=True))
    parted = recordings.about["parted"].to_numpy()[rows]
    for run, (first, end) in zip(plan, pairwise(np.cumsum([0, *(len(part[0]) for part in parts)])), strict=True):
        if run.pace:
            parted[first:end] = np.arange(end - first) == 0
    slowest, fastest = (f"{1 / pick(pace.period for pace in paces):.4g}" for pick in (max, min))
    was = "irregular times" if not all(pace.steady for pace in paces) else " to ".join({slowest: 0, fastest: 0}) + " Hz"
    log.warning("Resampled %s from %s to %g Hz.", recordings.source, was, rate)
    return recordings.of_rows(rows, values, t=t, parted=parted)
