"""Guesses whether rows without a time column are a signal, and whether that comes in takes of equal length."""

from functools import cached_property

import numpy as np
import pandas as pd

from edge_ml.data.recordings import Recordings

LONGEST_WINDOW = 64
SHORTEST_TAKE = 8
LONGEST_TAKE = 1024
MOST_VALUES = 2**22
"""Only this many values are looked at, from the start of the data."""
SMOOTH = 0.2
"""Rows are a smooth signal if their `change` from row to row is below this.

Motion sensors at 50 Hz or more have 0.02 to 0.1; tables of measurements have 0.3 to 1.
"""
LIVELY = 0.5
"""A signal gets a window only if its `change` over half a window is above this.

A room's temperature changes less, and then a window tells no more than one row.
"""
JUMP = 2
"""A step is a jump if it is over this many times the mean of the steps beside it."""
BY_CHANCE = 1e-6
"""A take length is accepted if jumps at random places would fit it with less than this probability."""


class Rows:
    """Holds the first rows of the recordings' numeric channels, and judges how they change."""

    def __init__(self, recordings: Recordings) -> None:
        numeric = [not channel.states for channel in recordings.channels]
        self.values = pd.DataFrame(recordings.values[: MOST_VALUES // len(numeric), numeric], dtype=float)
        lengths = np.diff(recordings.stretches)
        self.stretches = pd.Series(np.repeat(np.arange(len(lengths)), lengths)[: len(self.values)])
        answers = recordings.answers.head(len(self.values)).reset_index(drop=True)
        marks = answers.assign(_stretch=self.stretches).astype(str)
        self.runs = marks.ne(marks.shift()).any(axis=1).cumsum()
        """Numbers the runs of one label. Change is judged within them, as a table sorted by class would seem smooth."""
        self.typical_run = float(self.runs.groupby(self.runs).transform("size").median())

    def change(self, rows: int) -> float:
        """Returns how far a typical channel moves in `rows` rows, from 0 (not at all) to 1 (as unrelated rows do)."""
        by_run = self.values.groupby(self.runs)
        spread = ((self.values - by_run.transform("mean")) ** 2).mean()
        moved = (by_run.diff(rows) ** 2).mean()
        return float((moved / (2 * spread)).dropna().median())

    @cached_property
    def smooth(self) -> bool:
        return self.typical_run >= SHORTEST_TAKE and self.change(1) < SMOOTH

    def signal_window(self) -> int | None:
        """Returns a window that fits four times into a typical run, if the rows are smooth and move within it."""
        window = min(LONGEST_WINDOW, int(2 ** np.floor(np.log2(self.typical_run / 4))))
        if self.smooth and window >= SHORTEST_TAKE and self.change(window // 2) > LIVELY:
            return window
        return None

    def take_length(self) -> int | None:
        """Returns the period at which a smooth signal jumps, counted from the start of each stretch, or None."""
        from scipy.stats import binom

        if not self.smooth:
            return None
        steps = ((self.values / self.values.std()).diff() ** 2).sum(axis=1) ** 0.5
        jumps = steps > JUMP * (steps.shift(1) + steps.shift(-1)) / 2
        places = self.stretches.groupby(self.stretches).cumcount()
        rows_at = np.bincount(places)
        jumps_at = np.bincount(places, jumps)

        periods = np.arange(2, LONGEST_TAKE + 1)  # short ones too, so that a value held for 4 rows is no take of 8
        ends = np.array([rows_at[period::period].sum() for period in periods])
        jumped = np.array([jumps_at[period::period].sum() for period in periods])
        log_chance = binom.logsf(jumped - 1, ends, jumps.mean())
        best = log_chance.argmin()
        if periods[best] >= SHORTEST_TAKE and log_chance[best] < np.log(BY_CHANCE):
            return int(periods[best])
        return None
