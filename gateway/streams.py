"""One device's samples, cut into the same windows as its recordings would be."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from edge_ml.model import Contract
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE
from gateway.payloads import Samples

REMEMBERED_MESSAGES = 64
"""A broker sends again only what was unacknowledged, which for mosquitto is at most 20 messages."""
SILENCE_SECONDS = 10
"""Where messages have no time or the model no rate, a pause this much longer than expected is an outage."""


class Window(NamedTuple):
    t: float
    values: bytes


class Stream(msgspec.Struct, array_like=True):
    values: bytearray = msgspec.field(default_factory=bytearray)
    """The float32 samples of the window that is filling."""
    times: list[float] = []
    skip: int = 0
    """Samples to pass over, where the hop is longer than the window."""
    began: float | None = None
    ended: float = 0.0
    """The times of the last message's first and last sample."""
    since: float = 0.0
    count: int = 0
    """The pause before the last message, and its number of samples."""
    recent: list[int] = []
    """Fingerprints of the last messages."""

    def restart(self) -> None:
        self.values, self.times, self.skip = bytearray(), [], 0

    def break_before(self, t: float, timed: bool, contract: Contract) -> str | None:
        """What, if anything, keeps a message at time t from continuing the last one."""
        if self.began is None or contract.window == 1:
            return None
        since, lasted = t - self.ended, self.ended - self.began
        if not contract.rate_hz:
            silent = since > SILENCE_SECONDS * self.count + 10 * self.since
            return "clock_reset" if timed and since < 0 else "gap" if silent else None
        gap = contract.gap_seconds or GAP_PERIODS / contract.rate_hz
        if not timed:
            return "gap" if since > gap + lasted + SILENCE_SECONDS else None
        # A device whose rate is a little off ends each long block early or late by the same amount.
        if abs(since) <= gap or (abs(since - self.since) <= gap and abs(since) <= RATE_TOLERANCE * lasted):
            return None
        if t < self.began:
            return "late" if -since < contract.window / contract.rate_hz / 2 else "clock_reset"
        return "gap" if since > 0 else "wrong_rate"

    def add(
        self, samples: Samples, fingerprint: int, arrived: float, contract: Contract, counts: Counter[str]
    ) -> Iterator[Window]:
        """The windows that these samples complete. What is amiss goes into `counts`."""
        timed, t = samples.t is not None, arrived if samples.t is None else samples.t
        period, size = 1 / contract.rate_hz if contract.rate_hz else 0.0, 4 * len(contract.channels)
        gap, count = contract.gap_seconds or GAP_PERIODS * period, len(samples.values) // len(contract.channels)
        coarse = gap > 2 * GAP_PERIODS * period * count  # then two real messages may be equal, time and all
        if timed and not coarse and fingerprint in self.recent:
            counts["duplicate"] += 1
            return
        if fault := self.break_before(t, timed, contract):
            counts[fault] += 1
            if fault == "late":
                return
            self.restart()
        elif timed and self.times and period and not coarse and self.count == 1 and t - self.ended > 1.5 * period:
            counts["gap"] += 1  # one lost sample, which a window bridges as it does in training
        self.since, self.count = 0.0 if self.began is None else t - self.ended, count
        counts["taken"] += 1
        self.recent = [*self.recent[1 - REMEMBERED_MESSAGES :], fingerprint]
        self.values += samples.values
        self.times += [t + k * period for k in range(count)]
        self.began, self.ended = t, self.times[-1]
        start, span = self.skip, (contract.window - 1) * period
        while (end := start + contract.window) <= len(self.times):
            lasted = self.times[end - 1] - self.times[start]
            if timed and span and abs(lasted - span) > 2 * RATE_TOLERANCE * span + gap:
                counts["wrong_rate"] += 1
            else:
                yield Window(self.times[end - 1], bytes(self.values[start * size : end * size]))
            start += contract.hop
        self.skip = max(0, start - len(self.times))
        del self.values[: start * size], self.times[:start]
