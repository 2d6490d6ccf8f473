"""Finds the unit of one device's clock from the model's rate, as is done for a file."""

from itertools import pairwise
from statistics import median_low

import msgspec

from edge_ml.time import clocks
from gateway.decoding import Samples
from gateway.streams.cadence import Cadence

JUDGED_STAMPS = 8
RISING_SHARE = 2 / 3
"""A clock rises in more than this share of its steps, though its messages may be out of order."""
WATCHED_SECONDS = 5
"""Over this long, the times of arrival show how fast a clock runs."""
CLOSE_FIT = 0.01
"""Whole windows with what may be a Unix time must fit another unit this closely, since bursts have any interval."""
COUNTER_LIMIT = 2**32
"""A whole number below this may be an uptime, even if it has the size of a Unix time."""


def is_unix_time(samples: Samples, arrived: float) -> bool:
    """Returns whether the stamp's size leaves no doubt of its unit."""
    if samples.t is None or samples.ticks is None or not clocks.unit_by_size(samples.ticks):
        return False
    could_be_uptime = samples.ticks < COUNTER_LIMIT and samples.ticks % 1 == 0
    return not could_be_uptime or abs(samples.t - arrived) < clocks.DAY


class TimeUnit(msgspec.Struct, array_like=True, gc=False):
    """Learns the unit of stamps that do not state it. The journal stores its fields in this order."""

    scale: float = 0.0
    """A second has this many ticks. It is 0 while the decoder's reading stands."""
    sure: bool = False
    stamps: list[tuple[float, int]] = []
    """Until the unit is sure, this holds the last stamps as they came, each with its number of samples."""
    anchor: tuple[float, float] | None = None
    """Until the unit is sure, this holds the first stamp, and when it arrived."""

    def note(self, rows: list[Samples], size: int) -> None:
        for row in rows:
            if row.ticks is None:
                continue
            count = len(row.values) // size
            if self.stamps and self.stamps[-1][0] == row.ticks:
                count += self.stamps.pop()[1]
            self.stamps.append((row.ticks, count))
        del self.stamps[:-JUDGED_STAMPS]

    def steps(self) -> list[float]:
        """Returns the ticks for each sample, from stamp to stamp. A number that does not keep rising has none."""
        rises = sum(later > earlier for (earlier, _), (later, _) in pairwise(self.stamps))
        if rises <= RISING_SHARE * (len(self.stamps) - 1):
            return []
        in_order = sorted(dict(self.stamps).items())
        return [(later - earlier) / count for (earlier, count), (later, _) in pairwise(in_order)]

    def unit_by_steps(self, first: Samples, cadence: Cadence, urgent: bool) -> str | None:
        """Returns the unit that the stamps show so far. It is `urgent` if a result waits for it."""
        steps = self.steps()
        if not steps:
            return None
        rate = 1 / cadence.period
        is_continuous = len(first.values) < cadence.window * cadence.size
        may_be_dated_bursts = not is_continuous and first.ticks is not None and clocks.unit_by_size(first.ticks)
        fitting = [
            unit
            for step in steps
            if (unit := clocks.unit_by_rate(step, [rate]))
            and not (may_be_dated_bursts and abs(step * rate / clocks.UNITS[unit] - 1) > CLOSE_FIT)
        ]
        for unit in fitting:
            # One step alone could be an outage of 1,000 periods.
            is_as_read = first.ticks is not None and first.t == first.ticks / clocks.UNITS[unit]
            if is_as_read or fitting.count(unit) > 1 or (urgent and len(steps) == 1):
                return unit
        # A device may rest between messages that are whole windows, so there only an exact fit counts.
        if is_continuous and (urgent or len(self.stamps) == JUDGED_STAMPS):
            return clocks.unit_near_rate(median_low(steps), rate)
        return None

    def unit_by_arrivals(self, ticks: float, arrived: float) -> str | None:
        """Returns the unit in which the clock keeps pace with ours. That works even for a device that seldom sends."""
        if not self.anchor or ticks < self.anchor[0]:
            self.anchor = ticks, arrived
        seconds = arrived - self.anchor[1]
        return clocks.unit_by_rate(ticks - self.anchor[0], [1 / seconds]) if seconds >= WATCHED_SECONDS else None

    def judge(self, first: Samples, arrived: float, cadence: Cadence, urgent: bool) -> float:
        """Returns the scale that the noted stamps call for, and becomes `sure` if they settle it."""
        assert first.ticks is not None
        if is_unix_time(first, arrived):
            unit = clocks.unit_by_size(first.ticks)
        else:
            unit = self.unit_by_arrivals(first.ticks, arrived) or self.unit_by_steps(first, cadence, urgent)
        if unit:
            self.sure = True
            self.stamps = []
            self.anchor = None
            return clocks.UNITS[unit]
        is_no_clock = len(self.stamps) == JUDGED_STAMPS and not self.steps()
        return 0.0 if is_no_clock else self.scale

    def adopt(self, scale: float) -> None:
        """Changes to the scale that `judge` gave. The caller first deals with the messages that have the old one."""
        self.scale = scale

    def doubt(self) -> None:
        self.sure = False

    def convert(self, rows: list[Samples]) -> None:
        if self.scale:
            for row in rows:
                if row.ticks is not None:
                    row.t = row.ticks / self.scale
