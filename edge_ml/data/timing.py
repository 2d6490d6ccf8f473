"""The rate of recordings and their gaps, from their time stamps."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from edge_ml.ir import Floats
from edge_ml.model.contract import GAP_PERIODS

BURST_SECONDS = 1
MIN_JUDGED_ROWS = 30


def usual_step(steps: Floats) -> float:
    """The longest step that is no gap: the clock's tick if it is coarse, or the pause between a radio's bursts."""
    tick = np.median(steps[steps > 0])
    pause = np.nanquantile(steps, 0.95) if len(steps) >= 100 else 0
    return float(pause if GAP_PERIODS * tick < pause <= BURST_SECONDS else tick)


@dataclass(frozen=True)
class Pace:
    """How the samples of one recording follow each other."""

    period: float
    gap: float
    outage: float
    """Longer than `gap` where the log has a slow pace too, as one of changes has while nothing happens."""
    bursts: bool
    """Samples share a stamp, or nearly: the clock is coarse, or they were stamped on arrival."""
    stray: float
    """The share of steps that are off by over half a period."""
    drifts: bool
    """The steps' errors add up, whereas those of jitter cancel."""

    @property
    def uneven(self) -> bool:
        return not self.bursts and self.drifts and self.stray > 1 / 4

    @property
    def smooth(self) -> bool:
        return self.outage == self.gap and (self.bursts or not self.stray)

    @property
    def steady(self) -> bool:
        return self.outage == self.gap and not self.uneven


def pace_of(steps: Floats) -> Pace | None:
    if not (steps > 0).any():
        return None
    gap = GAP_PERIODS * usual_step(steps)
    usual = steps[np.abs(steps) <= gap]
    if (period := float(usual.mean())) <= 0:
        return None
    shorter = np.minimum(steps[1:], steps[:-1])
    slow = shorter[shorter > gap]  # an outage comes alone, but a slow pace repeats
    outage = GAP_PERIODS * float(np.quantile(slow, 0.9)) if len(slow) >= max(3, (steps > gap).sum() / 10) else gap
    bursts = bool((usual == 0).mean() > 0.1 or (np.abs(usual) < period / 10).mean() > 0.4)
    drifts = bool(np.convolve(usual, np.ones(16), "valid").std() > 2 * usual.std())  # by chance alone, 4 times as much
    return Pace(period, gap, outage, bursts, float((np.abs(usual / period - 1) > 0.5).mean()), drifts)


@dataclass(frozen=True)
class Timing:
    t: "pd.Series[float]"
    takes: "pd.Series[int]"

    @cached_property
    def steps(self) -> "pd.Series[float]":
        return self.t.groupby(self.takes).diff()

    @cached_property
    def gap_seconds(self) -> float | None:
        """Samples further apart than this have a gap between them."""
        return (
            float(f"{GAP_PERIODS * usual_step(np.asarray(self.steps, np.float64)):.5g}")
            if self.steps.gt(0).any()
            else None
        )

    @cached_property
    def spans(self) -> pd.DataFrame:
        """For each recording, the `sum` of its steps without its own gaps, and their `count`."""
        own = GAP_PERIODS * self.steps.where(self.steps > 0).groupby(self.takes).transform("median")
        spans = self.steps.where(self.steps.abs() <= own.clip(lower=self.gap_seconds)).groupby(self.takes)
        return spans.agg(["sum", "count"]).query("sum > 0")

    @cached_property
    def paces(self) -> dict[int, Pace]:
        """Of the recordings that are long enough to judge, by their first row."""
        steps = np.asarray(self.steps, np.float64)
        edges = pairwise([0, *(np.flatnonzero(np.diff(self.takes)) + 1).tolist(), len(steps)])
        return {a: pace for a, b in edges if b - a > MIN_JUDGED_ROWS and (pace := pace_of(steps[a + 1 : b]))}

    @property
    def rate_hz(self) -> float | None:
        return float(f"{self.spans['count'].sum() / self.spans['sum'].sum():.5g}") if len(self.spans) else None
