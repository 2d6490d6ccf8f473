"""Finds the rate and the gaps of a set of recordings. It alone in this package needs pandas."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.model.contract import GAP_PERIODS
from edge_ml.time.pace import MIN_JUDGED_ROWS, Pace, fills_tick, median_tick, pace_of, span_of, usual_step


@dataclass(frozen=True)
class Timing:
    t: "pd.Series[float]"
    takes: "pd.Series[int]"

    @property
    def steps(self) -> "pd.Series[float]":
        """Returns the time since the sample before, or NaN at a recording's start. It is too large to be cached."""
        t = self.t.to_numpy(np.float64)
        steps = np.empty(len(t))
        np.subtract(t[1:], t[:-1], out=steps[1:])
        steps[[a for a, b in self.edges if a < b]] = np.nan
        return pd.Series(steps, self.t.index, copy=False)

    @cached_property
    def gap_seconds(self) -> float | None:
        """Samples further apart than this have a gap between them."""
        steps = np.asarray(self.steps, np.float64)
        if not (steps > 0).any():
            return None
        return float(f"{GAP_PERIODS * usual_step(steps):.5g}")

    @cached_property
    def spans(self) -> pd.DataFrame:
        """Returns, for each recording, the `sum` of its steps without its gaps, and the `count` of periods in that."""
        steps = np.asarray(self.steps, np.float64)
        recordings = (steps[a + 1 : b] for a, b in self.edges)
        spans = [span_of(own, max(GAP_PERIODS * median_tick(own), self.gap_seconds or 0)) for own in recordings]
        takes = self.takes.to_numpy()[[a for a, _ in self.edges]]
        return pd.DataFrame(spans, index=takes, columns=["sum", "count"]).query("sum > 0")

    @cached_property
    def edges(self) -> list[tuple[int, int]]:
        """Returns the first row of each recording, and the row after its last."""
        return list(pairwise([0, *(np.flatnonzero(np.diff(self.takes)) + 1).tolist(), len(self.takes)]))

    @cached_property
    def paces(self) -> dict[int, Pace]:
        """Returns the pace of each recording that is long enough to judge, keyed by its first row."""
        steps = np.asarray(self.steps, np.float64)
        return {a: pace for a, b in self.edges if b - a > MIN_JUDGED_ROWS and (pace := pace_of(steps[a + 1 : b]))}

    def after_unfilled_seconds(self, period: float) -> NDArray[np.bool_]:
        """Marks the rows that follow a hole, if the clock counts whole seconds. A recording's first may be partial."""
        t = self.t.to_numpy(np.float64)
        follows_hole = np.zeros(len(t), bool)
        for a, b in () if (t % 1).any() else self.edges:
            ticks = (a + 1 + np.flatnonzero(np.diff(t[a:b]))).tolist()
            for start, end in pairwise([a, *ticks]):
                is_filled = start == a or fills_tick(1, (end - start) * period, period)
                follows_hole[end] = t[end] - t[start] != 1 or not is_filled
        return follows_hole

    def rates_unlike(self, expected: float) -> dict[int, float]:
        """Returns the rate of each recording whose length does not fit the expected rate, keyed by its first row.

        A clock tells a length only to within a tick or two, so a short recording fits many rates.
        """
        length_error = (self.spans["count"] / expected - self.spans["sum"]).abs()
        spans = self.spans[length_error > (self.gap_seconds or 0)]
        firsts = np.searchsorted(self.takes.to_numpy(), spans.index)
        return dict(zip(firsts.tolist(), spans["count"] / spans["sum"], strict=True))

    @property
    def rate_hz(self) -> float | None:
        return float(f"{self.spans['count'].sum() / self.spans['sum'].sum():.5g}") if len(self.spans) else None

    @cached_property
    def commonest_rate(self) -> float | None:
        rates = (self.spans["count"] / self.spans["sum"]).round()
        return float(rates.mode()[0]) if len(rates) else None
