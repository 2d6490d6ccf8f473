"""Resamples recordings to one even rate."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES
from edge_ml.data.origins import UNTIL, edges_of
from edge_ml.data.recordings import Recordings
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import MIN_WINDOWED_HZ, RATE_TOLERANCE
from edge_ml.time.holding import first_tick, longest_hold, reports_on_change, ticks_held
from edge_ml.time.pace import CLOSE, Pace, pace_of

SLACK = 0.01
"""Times that differ by less than this share of a period count as equal, whatever their rounding."""


class Run(NamedTuple):
    """Holds consecutive samples with no outage between them."""

    rows: Ints
    t: Floats
    pace: Pace | None
    """This is None if the samples are at the wanted rate already."""


def is_at_rate(pace: Pace, rate: float) -> bool:
    tolerance = RATE_TOLERANCE if pace.bursts else CLOSE
    return pace.steady and abs(pace.period * rate - 1) < tolerance


def runs(recordings: Recordings, rate: float) -> list[Run]:
    """Splits each recording that needs resampling at its outages, so that nothing is interpolated across one."""
    t = recordings.about["t"].to_numpy()
    parted = recordings.about["parted"].to_numpy()
    found = []
    for take in np.split(np.arange(len(t)), np.flatnonzero(np.diff(recordings.about["take"])) + 1):
        steps = np.diff(t[take])
        pace = pace_of(steps)
        if not pace or is_at_rate(pace, rate):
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


def channel_at(t: Floats, values: Floats, pace: Pace, grid: Floats, factor: int) -> Floats:
    """Interpolates on `grid`, which has `factor` times the new rate, then low-pass filters and decimates."""
    from scipy.interpolate import CubicSpline
    from scipy.signal import resample_poly

    drawn: Floats = CubicSpline(t, values)(grid) if pace.smooth and len(t) > 3 else np.interp(grid, t, values)
    if factor > 1:
        drawn = resample_poly(drawn, 1, factor, padtype="edge") if len(drawn) > factor else drawn.mean(keepdims=True)
    return drawn


def before(t: Floats, grid: Floats, pace: Pace) -> Ints:
    """Returns the index of the latest sample at each moment of the grid."""
    return np.searchsorted(t, grid + pace.period * SLACK, "right") - 1


def resample_run(recordings: Recordings, run: Run, rate: float) -> tuple[Ints, Floats, NDArray[np.float32]]:
    """Returns, for each new sample, the latest old row, the time and the values."""
    rows, t, pace = run
    if not pace:
        return rows, t, recordings.values[rows]
    # The fine grid is no slower than the old rate, so that the filter sees all that could alias.
    factor = max(1, int(np.ceil((1 - CLOSE) / pace.period / rate)))
    since = t - t[0]
    fine = np.arange(int(since[-1] * rate * factor + SLACK) + 1) / (rate * factor)
    latest = rows[before(since, fine[::factor], pace)]
    values = recordings.values[latest]
    for at, channel in enumerate(recordings.channels):
        if not channel.states:
            old = recordings.values[rows, at].astype(np.float64)
            values[:, at] = channel_at(since, old, pace, grid=fine, factor=factor)
    return latest, t[0] + fine[::factor], values


def describe_rates(paces: list[Pace]) -> str:
    if not all(pace.steady for pace in paces):
        return "irregular times"
    slowest = f"{1 / max(pace.period for pace in paces):.5g}"
    fastest = f"{1 / min(pace.period for pace in paces):.5g}"
    return f"{slowest} Hz" if slowest == fastest else f"{slowest} to {fastest} Hz"


def check_size(recordings: Recordings, rate: float, samples: float) -> None:
    if samples * len(recordings.channels) > MAX_VALUES:
        raise InputError(f"{recordings.source} at {rate:g} Hz would take over {MAX_VALUES:,} values. Lower --rate.")


def interpolated(recordings: Recordings, rate: float, least_rate: float | None) -> Recordings:
    """Resamples a sampled signal. Labels and states are those of the latest sample."""
    plan = runs(recordings, rate)
    paces = [run.pace for run in plan if run.pace]
    if not paces:
        return recordings
    slowest, row = min((1 / run.pace.period, run.rows[0]) for run in plan if run.pace)
    if slowest < (1 - RATE_TOLERANCE) * (least_rate or 0):
        raise InputError(
            f"{recordings.place(row, 'recording')} is sampled at {slowest:.5g} Hz, but the model was trained on "
            f"{least_rate:.5g} Hz or more. Pass --rate {rate:g} to resample it all the same."
        )
    drawn = sum(float(run.t[-1] - run.t[0]) * max(rate, 1 / run.pace.period) for run in plan if run.pace)
    check_size(recordings, rate, drawn)
    parts: list[tuple[Ints, Floats, NDArray[Any]]] = [resample_run(recordings, run, rate) for run in plan]
    rows, t, values = map(np.concatenate, zip(*parts, strict=True))
    parted = recordings.about["parted"].to_numpy()[rows]
    edges = np.cumsum([0, *(len(part[0]) for part in parts)])
    for run, (first, end) in zip(plan, pairwise(edges), strict=True):
        if run.pace:
            parted[first:end] = False
            parted[first] = True
    decision = f"Resampled {recordings.source} from {describe_rates(paces)} to {rate:g} Hz."
    even = recordings.of_rows(rows, values, t=t, parted=parted)
    return replace(even, slowest_rate=slowest, decisions=[*recordings.decisions, decision])


def hold_for(recordings: Recordings, is_long_form: bool) -> float | None:
    """Returns for how long a reading holds if the recordings are a log of changes, and else None."""
    assert recordings.timing
    if (recordings.rate_hz or 0) >= MIN_WINDOWED_HZ and not recordings.irregular:
        return None
    steps = np.abs(recordings.timing.steps.to_numpy()[1:])
    return longest_hold(steps) if reports_on_change(steps, recordings.values, is_long_form) else None


def held(recordings: Recordings, rate: float, hold_seconds: float) -> Recordings:
    """Resamples a log of changes: each tick gets the latest reading, with its labels, unless that is too old."""
    about = recordings.about
    t = about["t"].to_numpy()
    restarts = np.append(False, (np.diff(about["take"]) != 0) | (np.diff(t) < -hold_seconds))
    order = np.lexsort((t, restarts.cumsum()))
    t = t[order]
    is_last = np.append(restarts[1:], True)
    following = np.where(is_last, (first_tick(t, rate) + 0.5) / rate, np.roll(t, -1))
    if UNTIL in about:
        following = np.fmin(following, about[UNTIL].to_numpy()[order].clip(min=t))
    counts = ticks_held(t, following, rate, hold_seconds)
    check_size(recordings, rate, counts.sum(dtype=float))
    rows = order.repeat(counts)
    if not len(rows):
        raise InputError(f"No reading of {recordings.source} holds until a sample at {rate:g} Hz. Raise --hold.")
    ticks = np.arange(len(rows)) + (first_tick(t, rate) - edges_of(counts)[:-1]).repeat(counts)
    parted = np.diff(ticks, prepend=ticks[0] - 1) != 1
    decision = (
        f"{recordings.source} is a log of changes, so each reading holds until the next, for up to {hold_seconds:g} s. "
        f"It is sampled at {rate:g} Hz."
    )
    sampled = recordings.of_rows(rows, recordings.values[rows], t=ticks / rate, parted=parted)
    return replace(sampled, stated_rate=rate, decisions=[*recordings.decisions, decision])


def resampled(recordings: Recordings, rate: float, least_rate: float | None = None) -> Recordings:
    hold_seconds = recordings.hold_seconds
    return held(recordings, rate, hold_seconds) if hold_seconds else interpolated(recordings, rate, least_rate)
