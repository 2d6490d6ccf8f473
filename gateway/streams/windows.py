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
"""A sender repeats only what was unacknowledged, which is usually at most 20 messages."""
SILENCE_SECONDS = 10
"""Where messages have no time or the model no rate, a pause this much longer than expected is an outage."""
REORDERING = 8
"""A message number further back than this is that of a device that has started anew."""
MAX_TICK_SECONDS = 1.001
TIME = struct.Struct("d")


class Cadence(msgspec.Struct, frozen=True):
    """What a model expects of a stream."""

    window: int
    hop: int
    size: int
    """Bytes in a sample."""
    period: float
    """0 for a model with no rate."""
    gap: float

    @staticmethod
    def of(contract: Contract) -> "Cadence":
        period = 1 / contract.rate_hz if contract.rate_hz else 0.0
        gap = contract.gap_seconds or GAP_PERIODS * period
        return Cadence(contract.window, contract.hop, 4 * len(contract.channels), period, gap)

    def coarse(self, count: int) -> bool:
        """Whether the clock ticks so rarely that two real messages of so many samples may be equal, time and all."""
        return self.gap > 2 * GAP_PERIODS * self.period * count


class FullWindow(NamedTuple):
    t: float
    values: bytearray
    key: str
    """Tells it from the device's other windows, and is the same whenever its messages are taken again."""
    first: bool
    """Whether it is the first since a break."""


class Stream(msgspec.Struct, array_like=True, gc=False):
    values: bytearray = msgspec.field(default_factory=bytearray)
    times: bytearray = msgspec.field(default_factory=bytearray)
    """Of the window that is filling: its samples in float32, and their times in float64."""
    skip: int = 0
    """Samples to pass over, where the hop is longer than the window."""
    began: float = -math.inf
    ended: float = -math.inf
    """The times of the last message's first and last sample."""
    since: float = 0.0
    count: int = 0
    """The pause before the last message, and its number of samples."""
    seq: int | None = None
    heard: float = 0.0
    """When the last message arrived."""
    recent: bytearray = msgspec.field(default_factory=bytearray)
    """Fingerprints of the last messages."""
    stamp: str = ""
    repeats: int = 0
    """The last window's time or number, and how many before it had the same."""
    broken: bool = True
    held: list[Any] = []
    """What is kept of partial samples."""
    answers: list[dict[str, Any]] = []
    """The last answers, for smoothing."""
    shown: dict[str, Any] | None = None
    """The last result that was published."""
    stuck: tuple[float | None, int | None] | None = None
    """A time and a number that different messages have had, and that so tell no duplicate."""
    lates: int = 0
    """Messages in a row whose number was late."""
    still: float = 0.0
    tick: float = 0.0
    """Of a coarse clock: the seconds of earlier samples with the last one's time, and its step if that fits them."""

    def restart(self) -> None:
        self.values, self.times, self.skip, self.broken = bytearray(), bytearray(), 0, True

    def is_new(self, samples: Samples, fingerprint: bytes, cadence: Cadence) -> bool:
        """A message with neither time nor number may well equal an earlier one."""
        t, seq = samples.t, samples.seq
        suspect = (
            t <= self.began and not cadence.coarse(len(samples.values) // cadence.size) if t is not None else False
        )
        if (suspect or (seq is not None and seq - 1 != self.seq)) and (t, seq) != self.stuck:
            if fingerprint in self.recent:
                return False
            if seq == self.seq and t in (None, self.began):
                self.stuck = t, seq
        self.recent += fingerprint
        if len(self.recent) > 2 * REMEMBERED_BYTES:
            del self.recent[:REMEMBERED_BYTES]
        return True

    def break_in_numbers(self, seq: int | None) -> str | None:
        if seq is None or self.seq is None or (step := seq - self.seq) in (0, 1, self.count):
            return None
        if step > 0:
            return "lost" if step == 2 and self.count == 1 else "gap"
        if seq <= 1:
            return None if self.seq in (2**8 - 1, 2**16 - 1, 2**32 - 1) else "reboot"
        return "late" if step >= -REORDERING and self.lates < REORDERING else "reboot"

    def keeps_ticking(self, t: float, cadence: Cadence) -> bool:
        """Whether the clock is coarser than the model's, and the samples of each of its ticks show the right rate."""
        step, message = t - self.began, self.count * cadence.period
        lasted = self.still + message
        if not step:
            self.still, self.tick = lasted, self.tick * (lasted < 2 * self.tick)
        else:
            fits = self.still and 0 < step < MAX_TICK_SECONDS and abs(step - lasted) <= RATE_TOLERANCE * step + message
            self.still, self.tick = 0.0, step if fits else 0.0
        return self.tick > 0

    def break_in_time(self, t: float, timed: bool, cadence: Cadence) -> str | None:
        since, lasted = t - self.ended, self.ended - self.began
        if not cadence.period:
            silent = cadence.window > 1 and since > SILENCE_SECONDS * self.count + 10 * self.since
            return "clock_reset" if timed and since < 0 else "gap" if silent else None
        if not timed:
            return "gap" if since > cadence.gap + lasted + SILENCE_SECONDS else None
        if self.keeps_ticking(t, cadence):
            return None
        # A device whose rate is a little off ends each long block early or late by the same amount.
        if abs(since) <= cadence.gap or (
            abs(since - self.since) <= cadence.gap and abs(since) <= RATE_TOLERANCE * lasted
        ):
            return "lost" if since > 1.5 * cadence.period and self.count == 1 and not cadence.coarse(1) else None
        if t < self.began:
            return "late" if -since < cadence.window * cadence.period / 2 else "clock_reset"
        return "gap" if since > 0 else "wrong_rate"

    def admits(self, samples: Samples, t: float, listening: float, cadence: Cadence, counts: Counter[str]) -> bool:
        """Counts what keeps a message from continuing the last one, and starts anew where it must."""
        timed, fault = samples.t is not None, self.break_in_numbers(samples.seq)
        self.lates = self.lates + 1 if fault == "late" else 0
        # Numbered messages that waited at the broker while the gateway was away show no silence of the device's.
        if self.count and fault in (None, "lost") and (timed or samples.seq is None or self.heard >= listening):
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
        """The windows that these samples complete. The gateway has been connected since `listening`."""
        t = arrived if samples.t is None else samples.t
        since, count = t - self.ended, len(samples.values) // cadence.size
        usual = samples.seq is None and 0 < since <= 1.5 * cadence.period
        if not (usual or self.admits(samples, t, listening, cadence, counts)):
            return []
        self.since, self.count, self.began, self.ended = since if self.count else 0.0, count, t, t
        self.values += samples.values
        if count == 1:
            self.times += TIME.pack(t)
        else:
            period = samples.period or cadence.period
            self.times += struct.pack(f"{count}d", *[t + k * period for k in range(count)])
            self.ended = t + (count - 1) * period
        return self.cut(samples, cadence, counts) if len(self.times) >= 8 * (self.skip + cadence.window) else []

    def cut(self, samples: Samples, cadence: Cadence, counts: Counter[str]) -> Iterator[FullWindow]:
        """One by one, as a long block's windows may together be far larger than it is."""
        start, span, held = self.skip, (cadence.window - 1) * cadence.period, len(self.times) // 8
        while (end := start + cadence.window) <= held:
            (first,), (last,) = TIME.unpack_from(self.times, 8 * start), TIME.unpack_from(self.times, 8 * end - 8)
            if samples.t is not None:
                wrong = abs(last - first - span) > 2 * RATE_TOLERANCE * span + max(cadence.gap, self.tick)
            else:  # arrivals bunch up, but only a slow device spreads them
                wrong = samples.seq is None and last - first > 2 * span + cadence.gap + SILENCE_SECONDS
            if wrong and span:
                counts["wrong_rate"] += 1
            else:
                stamp = repr(last) if samples.t is not None or samples.seq is None else f"#{samples.seq}"
                self.stamp, self.repeats = stamp, (self.repeats + 1) * (stamp == self.stamp)
                values = self.values[start * cadence.size : end * cadence.size]
                yield FullWindow(last, values, f"{stamp} {self.repeats}", self.broken)
                self.broken = False
            start += cadence.hop
        self.skip = max(0, start - held)
        del self.values[: start * cadence.size], self.times[: start * 8]
