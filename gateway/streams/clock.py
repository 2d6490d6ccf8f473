"""Judges by its time and number whether a message follows the one before, or shows a gap, a delay or a reboot.

The gateway and the recorder both go by these rules.
"""

import math
from collections import Counter
from enum import Enum, auto

import msgspec

from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.time.ordering import REORDERING
from gateway.decoding import Samples
from gateway.streams.cadence import LOST_PERIODS, Cadence
from gateway.streams.coarse_clock import CoarseClock
from gateway.streams.time_unit import TimeUnit

SILENCE_SECONDS = 10
"""Where messages have no time or the model no rate, a pause this much longer than expected is an outage."""
SILENCE_PAUSES = 10
"""For a model with no rate, an outage must also last this many times the pause before it."""
MAX_STRAGGLERS = 64
"""At most this many messages in a row are dropped because they belong in a hole that was given up."""
LAST_NUMBERS = (2**8 - 1, 2**16 - 1, 2**32 - 1)
"""After these, a counter of 8, 16 or 32 bits wraps around."""
LONG_BLOCK_SECONDS = 0.5
"""With longer blocks, a second may hold only one, and so cannot show the rate."""
HABIT = 3
"""After this many breaks in a row, they are the device's own pace and no losses."""


def run_past_midnight(rows: list[Samples], last: float) -> None:
    """Moves each time of day on to the day of the device's `last` time, as is done in a file."""
    for row in rows:
        if row.cycle and row.t is not None and row.t < last:
            row.t += row.cycle * round((last - row.t) / row.cycle)


class Verdict(Enum):
    """Says what a message means for the window that is filling."""

    FOLLOWS = auto()
    BREAKS = auto()
    TOO_LATE = auto()


class DeviceClock(msgspec.Struct, gc=False):
    """Knows where the last message that was let through lies, in time and in the device's numbering."""

    began: float = -math.inf
    """That message's first sample has this time."""
    ended: float = -math.inf
    """Its last sample has this time."""
    pause: float = 0.0
    """This many seconds lay between it and the message before."""
    count: int = 0
    """It had this many samples. 0 means that the next message's time is not to be compared with it."""
    seq: int | None = None
    """It had this sequence number."""
    stride: int = 0
    """The sequence number advanced this far over the last block; 0 means that this is not known."""
    late_in_a_row: int = 0
    """This many messages in a row were late."""
    breaks_in_a_row: int = 0
    """This many messages in a row did not follow the one before."""
    hole: tuple[float, float] | None = None
    """The samples between these times were the last to be waited for in vain."""
    unit: TimeUnit = msgspec.field(default_factory=TimeUnit)
    coarse: CoarseClock = msgspec.field(default_factory=CoarseClock)

    def step_on(self, samples: Samples, t: float, cadence: Cadence) -> None:
        """Does the work of `take` for samples that are plainly the next, and begin at `t`."""
        if samples.seq is not None:
            self.seq = samples.seq
            if self.count > 1:
                self.stride = 1
        self.breaks_in_a_row = self.late_in_a_row = 0
        self.pause = t - self.ended
        self.count = count = len(samples.values) // cadence.size
        self.began = t
        self.ended = t if count == 1 else t + (count - 1) * (samples.period or cadence.period)

    def take(
        self, samples: Samples, arrived: float, listening: float, cadence: Cadence, counts: Counter[str]
    ) -> Verdict:
        """Makes these samples the last, unless they are too late. The listener has been there since `listening`."""
        t = arrived - samples.ago if samples.t is None else samples.t
        pause = t - self.ended
        if samples.seq is None and 0 < pause <= LOST_PERIODS * cadence.period:
            self.breaks_in_a_row = self.late_in_a_row = 0
            verdict = Verdict.FOLLOWS
        else:
            verdict = self.judge(samples, t, listening, cadence, counts)
        if verdict is not Verdict.TOO_LATE:
            self.pause = pause if self.count else 0.0
            self.count = count = len(samples.values) // cadence.size
            self.began = t
            self.ended = t if count == 1 else t + (count - 1) * (samples.period or cadence.period)
        return verdict

    def judge(self, samples: Samples, t: float, listening: float, cadence: Cadence, counts: Counter[str]) -> Verdict:
        """Counts any fault between the last message and this one, and follows the device's numbering."""
        fault = self.fault_before(samples, t, listening, cadence)
        self.late_in_a_row = self.late_in_a_row + 1 if fault == "late" else 0
        self.breaks_in_a_row = self.breaks_in_a_row + 1 if fault else 0
        if fault:
            counts[self.counted_as(fault, t - self.ended, cadence)] += 1
            if fault == "late" and cadence.spans_samples:
                return Verdict.TOO_LATE
            if fault in ("reboot", "clock_reset"):
                self.hole = None
            if self.breaks_in_a_row > HABIT:  # new firmware may count in another unit
                self.unit.doubt()
            self.stride = 0
        elif self.count > 1 and samples.seq is not None and self.seq is not None:
            self.stride = samples.seq - self.seq
        self.seq = samples.seq
        is_bridged = fault in (None, "lost")  # one lost sample is, as in training
        return Verdict.FOLLOWS if is_bridged else Verdict.BREAKS

    def fault_before(self, samples: Samples, t: float, listening: float, cadence: Cadence) -> str | None:
        timed = samples.t is not None
        fault = self.break_in_numbers(samples.seq)
        if fault == "reboot" and self.is_straggler(samples.t):
            return "late"
        # The arrival of a numbered message that waited at the broker says nothing about the device.
        waited_at_broker = not timed and samples.seq is not None and self.began < listening
        if self.count and fault in (None, "lost") and not waited_at_broker:
            return self.break_in_time(t, timed, cadence) or fault
        return fault

    def break_in_numbers(self, seq: int | None) -> str | None:
        """Returns the fault that a sequence number shows, if any. A device may count its messages or its samples."""
        if seq is None or self.seq is None:
            return None
        step = seq - self.seq
        if step in (0, 1) or (step == self.count and self.stride != 1):
            return None
        if step > 0:
            return "lost" if step == 2 and self.count == 1 else "gap"
        if seq <= 1:
            return None if self.seq in LAST_NUMBERS else "reboot"
        return "late" if step >= -REORDERING and self.late_in_a_row < REORDERING else "reboot"

    def break_in_time(self, t: float, timed: bool, cadence: Cadence) -> str | None:
        """Returns the fault that a message's time shows, if any. Unless it is `timed`, `t` is its time of arrival."""
        pause = t - self.ended
        if not cadence.period:
            if timed and pause < 0:
                return "clock_reset"
            silent = pause > SILENCE_SECONDS * self.count + SILENCE_PAUSES * self.pause
            return "gap" if silent and cadence.spans_samples else None
        if not timed:
            return "gap" if pause > cadence.gap + self.ended - self.began + SILENCE_SECONDS else None
        step, lasts = t - self.began, self.count * cadence.period
        self.coarse.judge_pace(step, lasts, self.fits_whole_seconds(t, cadence))
        if self.coarse.keeps_ticking(step, lasts) or self.follows_long_block(t, cadence):
            return None
        if self.is_in_step(pause, cadence):
            return "lost" if self.skips_a_sample(pause, cadence) else None
        if t < self.began:
            return "late" if self.is_late(t, cadence) else "clock_reset"
        return "gap" if pause > 0 else "wrong_rate"

    def counted_as(self, fault: str, pause: float, cadence: Cadence) -> str:
        """The same hole before every message is a device that is too slow, unless each message is a window."""
        if fault not in ("lost", "gap"):
            return fault
        is_habit = self.breaks_in_a_row > HABIT and abs(pause - self.pause) <= cadence.gap
        return "wrong_rate" if is_habit and self.count < cadence.window and self.seq is None else "gap"

    def fits_whole_seconds(self, t: float, cadence: Cadence) -> bool:
        """Returns whether a clock in whole seconds could give this time to the next message."""
        are_whole = t % 1 == 0 and self.began % 1 == 0
        return are_whole and abs(t - self.began - self.count * cadence.period) < 1 - cadence.period / 2

    def follows_long_block(self, t: float, cadence: Cadence) -> bool:
        """Returns whether the time is the next one of a clock in whole seconds that has kept pace."""
        is_long = self.count * cadence.period > LONG_BLOCK_SECONDS
        return bool(self.coarse.keeps_pace) and is_long and self.fits_whole_seconds(t, cadence)

    def is_in_step(self, pause: float, cadence: Cadence) -> bool:
        """Returns whether a window may span this pause after the last message."""
        if abs(pause) <= cadence.gap:
            return True
        # A device whose rate is a little off ends each long block early or late by the same amount.
        return abs(pause - self.pause) <= cadence.gap and abs(pause) <= RATE_TOLERANCE * (self.ended - self.began)

    def skips_a_sample(self, pause: float, cadence: Cadence) -> bool:
        return pause > LOST_PERIODS * cadence.period and self.count == 1 and not cadence.coarse(1)

    def is_straggler(self, t: float | None) -> bool:
        """Returns whether a message belongs in the hole that was last given up."""
        if t is None or not self.hole or self.late_in_a_row >= MAX_STRAGGLERS:
            return False
        return self.hole[0] < t < min(self.hole[1], self.began)

    def is_late(self, t: float, cadence: Cadence) -> bool:
        """Returns whether a time that has gone back is that of a late message, and not of a clock that was reset."""
        return self.began - t <= (min(REORDERING, cadence.window / 2) + 0.5) * cadence.period or self.is_straggler(t)

    def give_up_hole(self, until: float | None) -> None:
        """Notes that the samples from the last one up to this time are no longer waited for."""
        self.hole = None if until is None else (self.ended, until)

    def forget_time(self) -> None:
        self.count = 0

    def forget_number(self) -> None:
        self.seq = None

    def move_to(self, began: float) -> None:
        self.ended += began - self.began
        self.began = began
