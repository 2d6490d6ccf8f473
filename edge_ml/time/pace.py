"""Finds the rate and the gaps of one recording or stream, from the steps between its time stamps."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE

BURST_SECONDS = 1
"""A pause between two bursts of a radio may last this long without being a gap."""
MIN_BURST_STEPS = 100
"""With fewer steps, a few gaps would pass for the pauses between bursts, so more of them must be pauses."""
MIN_JUDGED_ROWS = 30
CLOSE = 0.01
"""A steady recording whose rate is off by less than this share counts as being at that rate."""
SHARED_STAMPS = 0.4
"""If more than this share of steps are under half a period, the rate is measured between the clock's ticks."""
COARSE_SHARE = 0.1
"""A clock that stands still in more than this share of its steps is coarse."""
MAX_LOST_SHARE = 0.03
"""Up to this share of double steps in an otherwise even recording are lost samples. More are part of its pace."""
DRIFT_STEPS = 16
"""Drift is judged on sums of this many steps. Independent errors then spread 4 times as widely; jitter does not."""
UNEVEN_SHARE = 1 / 4
"""A recording is uneven only if more than this share of its steps stray from the period."""


def median_tick(steps: Floats) -> float:
    """Returns the median of the steps by which time advances, or 0 if it never does."""
    ticks = steps[steps > 0]
    return float(np.median(ticks, overwrite_input=True)) if len(ticks) else 0.0


def usual_step(steps: Floats) -> float:
    """Returns the longest step that is no gap: the clock's tick, or the pause between a radio's bursts."""
    ticks = steps[steps > 0]
    tick = np.median(ticks, overwrite_input=True)
    if ticks.max() <= GAP_PERIODS * tick:  # as in most recordings, which need no slow quantile then
        return float(tick)
    pause = 0.0
    if len(ticks) >= MIN_BURST_STEPS:
        pause = float(np.quantile(ticks, 0.95, overwrite_input=True))
    elif len(steps) >= MIN_BURST_STEPS:
        pause = float(np.nanquantile(steps, 0.95))
    elif len(steps) >= MIN_JUDGED_ROWS:
        pause = float(np.nanquantile(steps, 0.9))
    return float(pause if GAP_PERIODS * tick < pause <= BURST_SECONDS else tick)


def fills_tick(tick: float, lasted: float, lasts: float) -> bool:
    """Says whether samples that `lasted` so long fill a coarse clock's tick, to within what one message `lasts`."""
    return abs(tick - lasted) <= RATE_TOLERANCE * tick + lasts


def between_ticks(steps: Floats, ticks: Ints) -> Floats:
    """Returns the steps from the first tick of each stretch to its last. `steps` is NaN at gaps.

    A coarse clock does not tell how long the samples before the first tick and after the last one took.
    """
    stretch = np.cumsum(np.isnan(steps))
    ticks_so_far = np.searchsorted(ticks, np.arange(len(steps)))
    before = np.append(-1, stretch[ticks])[ticks_so_far]
    after = np.append(stretch[ticks], -1)[ticks_so_far]
    return np.compress((before == stretch) & (after == stretch), steps)


def span_of(steps: Floats, gap: float) -> tuple[float, int]:
    """Returns the seconds that one recording lasts without its gaps, and how many periods of its rate that is."""
    is_usual = np.abs(steps) <= gap
    usual = steps[is_usual]
    seconds = float(usual.sum())
    if seconds <= 0:
        return 0, 0
    period = seconds / len(usual)
    short = np.count_nonzero(usual < period / 2)
    if short > SHARED_STAMPS * len(usual):
        marked = np.where(is_usual, steps, np.nan)
        inner = between_ticks(marked, np.flatnonzero(marked >= period / 2))
        if inner.sum() > 0:
            return float(inner.sum()), len(inner)
    lost = np.count_nonzero(usual > 1.8 * period)
    if lost and not short and lost <= MAX_LOST_SHARE * len(usual):
        return seconds, len(usual) + int(lost)
    return seconds, len(usual)


@dataclass(frozen=True)
class Pace:
    """Describes how the samples of one recording are spaced in time."""

    period: float
    gap: float
    outage: float
    """Steps up to this long are interpolated across. It exceeds `gap` in a log of changes, which slows when idle."""
    bursts: bool
    """This is set if samples share a stamp, or nearly: the clock is coarse, or they were stamped on arrival."""
    stray: float
    """This share of the steps is off by over half a period."""
    drifts: bool
    """This is set if the steps' errors add up, whereas those of jitter cancel."""

    @property
    def uneven(self) -> bool:
        return not self.bursts and self.drifts and self.stray > UNEVEN_SHARE

    @property
    def smooth(self) -> bool:
        return self.outage == self.gap and (self.bursts or not self.stray)

    @property
    def steady(self) -> bool:
        return self.outage == self.gap and not self.uneven


def outage_of(steps: Floats, gap: float) -> float:
    """Returns `Pace.outage`. A real outage is one long step, whereas a slow pace is several in a row."""
    shorter = np.minimum(steps[1:], steps[:-1])
    slow = shorter[shorter > gap]
    has_slow_pace = len(slow) >= max(3, (steps > gap).sum() / 10)
    return GAP_PERIODS * float(np.quantile(slow, 0.9)) if has_slow_pace else gap


def pace_of(steps: Floats) -> Pace | None:
    """Judges one recording by the steps between its time stamps. Returns None if its time does not advance."""
    if not (steps > 0).any():
        return None
    gap = GAP_PERIODS * usual_step(steps)
    usual = steps[np.abs(steps) <= gap]
    seconds, periods = span_of(steps, gap)
    if not periods:
        return None
    period = seconds / periods
    shares_stamps = (usual == 0).mean() > COARSE_SHARE
    stamped_on_arrival = (np.abs(usual) < period / 10).mean() > 0.4
    summed_steps = np.convolve(usual, np.ones(DRIFT_STEPS), "valid")
    return Pace(
        period=period,
        gap=gap,
        outage=outage_of(steps, gap),
        bursts=bool(shares_stamps or stamped_on_arrival),
        stray=float((np.abs(usual / period - 1) > 0.5).mean()),
        drifts=bool(summed_steps.std() > 2 * usual.std()),
    )
