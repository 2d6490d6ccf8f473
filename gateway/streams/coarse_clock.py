"""Follows a device's clock that ticks more slowly than the device samples, such as one in whole seconds."""

import msgspec

from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.time.pace import fills_tick

MAX_TICK_SECONDS = 1.001
"""The coarsest clock that is accepted counts whole seconds."""
JUDGED_SECONDS = 10
"""Over this long, a clock in whole seconds shows whether the device has the model's rate."""


class CoarseClock(msgspec.Struct, gc=False):
    """Each method takes the `step` from one message's time to the next's, and the seconds that the first `lasts`."""

    still_seconds: float = 0.0
    """The earlier samples that have the same time as the last message last this long."""
    tick: float = 0.0
    """The clock steps by this many seconds. It is 0 unless that agrees with the number of samples in a step."""
    keeps_pace: bool | None = None
    """Says whether a clock in whole seconds has kept pace with the samples. It is None until that is judged."""
    clock_seconds: float = 0.0
    """Such a clock has advanced this far since its pace was last judged."""
    sample_seconds: float = 0.0
    """The samples that came meanwhile last this long."""

    @property
    def resolution(self) -> float:
        """A sample's time may be off by this many seconds, as the clock is coarse."""
        return 1.0 if self.keeps_pace else self.tick

    def keeps_ticking(self, step: float, lasts: float) -> bool:
        """Returns whether the clock is coarser than the model's, and the samples of each tick show the right rate."""
        lasted = self.still_seconds + lasts
        if step == 0:
            self.still_seconds = lasted
            has_stopped = lasted >= 2 * self.tick
            if has_stopped:
                self.tick = 0.0
        else:
            is_tick = self.still_seconds and 0 < step < MAX_TICK_SECONDS
            fits_rate = is_tick and fills_tick(step, lasted, lasts)
            self.still_seconds = 0.0
            self.tick = step if fits_rate else 0.0
        return self.tick > 0 and self.keeps_pace is not False

    def judge_pace(self, step: float, lasts: float, fits_whole_seconds: bool) -> None:
        """Compares a clock in whole seconds with the number of samples, over each unbroken JUDGED_SECONDS."""
        if not fits_whole_seconds:
            self.clock_seconds = self.sample_seconds = 0.0
            return
        self.clock_seconds += step
        self.sample_seconds += lasts
        if self.sample_seconds >= JUDGED_SECONDS:
            self.keeps_pace = abs(self.clock_seconds / self.sample_seconds - 1) <= 2 * RATE_TOLERANCE
            self.clock_seconds = self.sample_seconds = 0.0
