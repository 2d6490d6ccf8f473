"""One device's samples, cut into the same windows as its recordings would be."""

import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from edge_ml.model import Contract
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE
from gateway.decoding import Samples

REMEMBERED_BYTES = 64 * 4
"""The fingerprints of 64 messages. A sender repeats only what was unacknowledged, which is usually at most 20."""
SILENCE_SECONDS = 10
"""Where messages have no time or the model no rate, a pause this much longer than expected is an outage."""
REORDERING = 8
"""A message number further back than this is that of a device that has started anew."""
SILENCE_PAUSES = 10
"""For a model with no rate, an outage must also last this many times the pause before it."""
LOST_PERIODS = 1.5
"""A longer step between two samples means that one was lost."""
LAST_NUMBERS = (2**8 - 1, 2**16 - 1, 2**32 - 1)
"""After these, a counter of 8, 16 or 32 bits wraps around."""
MAX_TICK_SECONDS = 1.001
"""The coarsest clock that is accepted counts whole seconds."""
VALUE_BYTES = 4
TIME_BYTES = 8
TIME = struct.Struct("d")


class Cadence(msgspec.Struct, frozen=True):
    """What a model expects of a stream."""

    window: int
    hop: int
    size: int
    """Bytes in a sample."""
    period: float
    """Seconds from one sample to the next; 0 for a model with no rate."""
    gap: float
    """A longer pause, in seconds, breaks a window."""

    @staticmethod
    def of(contract: Contract) -> "Cadence":
        period = 1 / contract.rate_hz if contract.rate_hz else 0.0
        gap = contract.gap_seconds or GAP_PERIODS * period
        return Cadence(contract.window, contract.hop, VALUE_BYTES * len(contract.channels), period, gap)

    def coarse(self, count: int) -> bool:
        """Whether the device's clock ticks more slowly than it sends messages of `count` samples."""
        return self.gap > 2 * GAP_PERIODS * self.period * count


class FullWindow(NamedTuple):
    t: float
    values: bytearray
    key: str
    """Tells it from the device's other windows, and is the same whenever its messages are taken again."""
    first: bool
    """Whether it is the first since a break."""


class Stream(msgspec.Struct, array_like=True, gc=False):
    """One device's state. The journal stores it as an array, so the order of its fields is part of that format."""

    values: bytearray = msgspec.field(default_factory=bytearray)
    """The samples of the window that is filling, in float32."""
    times: bytearray = msgspec.field(default_factory=bytearray)
    """Their times, in float64."""
    skip: int = 0
    """Samples to pass over, where the hop is longer than the window."""
    began: float = -math.inf
    """The time of the last message's first sample."""
    ended: float = -math.inf
    """The time of its last sample."""
    pause: float = 0.0
    """The seconds between that message and the one before."""
    count: int = 0
    """Its number of samples."""
    seq: int | None = None
    """Its sequence number."""
    heard: float = 0.0
    """When it arrived."""
    recent: bytearray = msgspec.field(default_factory=bytearray)
    """Fingerprints of the last messages."""
    stamp: str = ""
    """The last window's time, or its sequence number."""
    repeats: int = 0
    """How many windows before it had the same stamp."""
    broken: bool = True
    """Whether no window has been cut since the last break."""
    held: list[Any] = []
    """The Joiner's state, for partial samples."""
    answers: list[dict[str, Any]] = []
    """The last answers, for smoothing."""
    shown: dict[str, Any] | None = None
    """The last result that was published."""
    stuck: tuple[float | None, int | None] | None = None
    """A time and a sequence number that different messages have shared. Messages with these are never duplicates."""
    late_in_a_row: int = 0
    """Messages in a row whose sequence number was late."""
    still_seconds: float = 0.0
    """For a coarse clock: the length of the earlier samples that have the same time as the last message."""
    tick: float = 0.0
    """That clock's step in seconds, if it agrees with the number of samples in a step; else 0."""

    def restart(self) -> None:
        self.values = bytearray()
        self.times = bytearray()
        self.skip = 0
        self.broken = True

    def is_new(self, samples: Samples, fingerprint: bytes, cadence: Cadence) -> bool:
        """Returns False for a duplicate: a message that equals a recent one, and whose time or number is out of order.

        Equal messages are kept if they have neither, or if the device's clock ticks more slowly than it sends.
        """
        t, seq = samples.t, samples.seq
        old_time = t is not None and t <= self.began and not cadence.coarse(len(samples.values) // cadence.size)
        out_of_sequence = seq is not None and seq - 1 != self.seq
        if (old_time or out_of_sequence) and (t, seq) != self.stuck:
            if fingerprint in self.recent:
                return False
            if seq == self.seq and t in (None, self.began):
                self.stuck = t, seq
        self.recent += fingerprint
        if len(self.recent) > 2 * REMEMBERED_BYTES:
            del self.recent[:REMEMBERED_BYTES]
        return True

    def break_in_numbers(self, seq: int | None) -> str | None:
        """Returns the fault that a sequence number shows, if any. A device may count its messages or its samples."""
        if seq is None or self.seq is None:
            return None
        step = seq - self.seq
        if step in (0, 1, self.count):
            return None
        if step > 0:
            return "lost" if step == 2 and self.count == 1 else "gap"
        if seq <= 1:
            return None if self.seq in LAST_NUMBERS else "reboot"
        return "late" if step >= -REORDERING and self.late_in_a_row < REORDERING else "reboot"

    def keeps_ticking(self, t: float, cadence: Cadence) -> bool:
        """Whether the clock is coarser than the model's, and the samples of each of its ticks show the right rate."""
        step = t - self.began
        message_seconds = self.count * cadence.period
        lasted = self.still_seconds + message_seconds
        if step == 0:
            self.still_seconds = lasted
            clock_has_stopped = lasted >= 2 * self.tick
            if clock_has_stopped:
                self.tick = 0.0
        else:
            is_tick = self.still_seconds and 0 < step < MAX_TICK_SECONDS
            fits_rate = is_tick and abs(step - lasted) <= RATE_TOLERANCE * step + message_seconds
            self.still_seconds = 0.0
            self.tick = step if fits_rate else 0.0
        return self.tick > 0

    def break_in_time(self, t: float, timed: bool, cadence: Cadence) -> str | None:
        """Returns the fault that a message's time shows, if any. Unless it is `timed`, `t` is its time of arrival."""
        pause = t - self.ended
        lasted = self.ended - self.began
        if not cadence.period:
            if timed and pause < 0:
                return "clock_reset"
            silent = pause > SILENCE_SECONDS * self.count + SILENCE_PAUSES * self.pause
            return "gap" if silent and cadence.window > 1 else None
        if not timed:
            return "gap" if pause > cadence.gap + lasted + SILENCE_SECONDS else None
        if self.keeps_ticking(t, cadence):
            return None
        # A device whose rate is a little off ends each long block early or late by the same amount.
        steady_offset = abs(pause - self.pause) <= cadence.gap and abs(pause) <= RATE_TOLERANCE * lasted
        if abs(pause) <= cadence.gap or steady_offset:
            lost_one = pause > LOST_PERIODS * cadence.period and self.count == 1 and not cadence.coarse(1)
            return "lost" if lost_one else None
        if t < self.began:
            within_half_a_window = -pause < cadence.window * cadence.period / 2
            return "late" if within_half_a_window else "clock_reset"
        return "gap" if pause > 0 else "wrong_rate"

    def admits(self, samples: Samples, t: float, listening: float, cadence: Cadence, counts: Counter[str]) -> bool:
        """Counts any fault between the last message and this, and restarts the window if it must.

        Returns False for a late message, which is to be dropped.
        """
        timed = samples.t is not None
        fault = self.break_in_numbers(samples.seq)
        self.late_in_a_row = self.late_in_a_row + 1 if fault == "late" else 0
        # The arrival of a numbered message that waited at the broker says nothing about the device.
        waited_at_broker = not timed and samples.seq is not None and self.heard < listening
        if self.count and fault in (None, "lost") and not waited_at_broker:
            fault = self.break_in_time(t, timed, cadence) or fault
        if fault:
            counts["gap" if fault == "lost" else fault] += 1
            if fault == "late" and cadence.window > 1:
                return False
            if fault != "lost":  # one lost sample is bridged, as it is in training
                self.restart()
        self.seq = samples.seq
        return True

    def add(
        self, samples: Samples, arrived: float, listening: float, cadence: Cadence, counts: Counter[str]
    ) -> Iterable[FullWindow]:
        """Returns the windows that these samples complete. The gateway has been connected since `listening`."""
        t = arrived if samples.t is None else samples.t
        pause = t - self.ended
        count = len(samples.values) // cadence.size
        on_time = samples.seq is None and 0 < pause <= LOST_PERIODS * cadence.period
        if not (on_time or self.admits(samples, t, listening, cadence, counts)):
            return []
        self.pause = pause if self.count else 0.0
        self.count = count
        self.began = self.ended = t
        self.values += samples.values
        if count == 1:
            self.times += TIME.pack(t)
        else:
            period = samples.period or cadence.period
            self.times += struct.pack(f"{count}d", *[t + k * period for k in range(count)])
            self.ended = t + (count - 1) * period
        if len(self.times) < TIME_BYTES * (self.skip + cadence.window):
            return []
        return self.cut(samples, cadence, counts)

    def cut(self, samples: Samples, cadence: Cadence, counts: Counter[str]) -> Iterator[FullWindow]:
        """Yields the full windows one by one, as those of a long block may together be far larger than it is."""
        start = self.skip
        span = (cadence.window - 1) * cadence.period
        held = len(self.times) // TIME_BYTES
        while (end := start + cadence.window) <= held:
            (first,) = TIME.unpack_from(self.times, TIME_BYTES * start)
            (last,) = TIME.unpack_from(self.times, TIME_BYTES * (end - 1))
            if samples.t is not None:
                wrong_rate = abs(last - first - span) > 2 * RATE_TOLERANCE * span + max(cadence.gap, self.tick)
            else:  # arrivals bunch up, but only a slow device spreads them
                wrong_rate = samples.seq is None and last - first > 2 * span + cadence.gap + SILENCE_SECONDS
            if wrong_rate and span:
                counts["wrong_rate"] += 1
            else:
                stamp = repr(last) if samples.t is not None or samples.seq is None else f"#{samples.seq}"
                self.repeats = self.repeats + 1 if stamp == self.stamp else 0
                self.stamp = stamp
                values = self.values[start * cadence.size : end * cadence.size]
                yield FullWindow(last, values, f"{stamp} {self.repeats}", self.broken)
                self.broken = False
            start += cadence.hop
        self.skip = max(0, start - held)
        del self.values[: start * cadence.size]
        del self.times[: start * TIME_BYTES]
