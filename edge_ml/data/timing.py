"""The rate of recordings and their gaps, from their time stamps."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from edge_ml.model.contract import GAP_PERIODS

BURST_SECONDS = 1


def usual_step(steps: "pd.Series[float]") -> float:
    """The longest step that is no gap: the clock's tick if it is coarse, or the pause between a radio's bursts."""
    tick, pause = steps[steps > 0].median(), steps.quantile(0.95)
    return float(pause if len(steps) >= 100 and GAP_PERIODS * tick < pause <= BURST_SECONDS else tick)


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
        return float(f"{GAP_PERIODS * usual_step(self.steps):.5g}") if self.steps.gt(0).any() else None

    @cached_property
    def spans(self) -> pd.DataFrame:
        """For each recording, the `sum` of its steps without its own gaps, and their `count`."""
        own = GAP_PERIODS * self.steps.where(self.steps > 0).groupby(self.takes).transform("median")
        spans = self.steps.where(self.steps.abs() <= own.clip(lower=self.gap_seconds)).groupby(self.takes)
        return spans.agg(["sum", "count"]).query("sum > 0")

    @property
    def rate_hz(self) -> float | None:
        return float(f"{self.spans['count'].sum() / self.spans['sum'].sum():.5g}") if len(self.spans) else None
