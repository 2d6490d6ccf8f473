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
"""For messages with no time of their own: a pause this much longer than expected is an outage."""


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
    recent: list[int] = []
    """Fingerprints of the last messages."""

    def restart(self) -> None:
        self.values, self.times, self.skip = bytearray(), [], 0

    def break_before(self, t: float, timed: bool, contract: Contract) -> str | None:
        """What, if anything, keeps a message at time t from continuing the last one."""
        if self.began is None or contract.window == 1:
            return None
        if not contract.rate_hz:
            return "clock_reset" if timed and t < self.began else None
        period, since = 1 / contract.rate_hz, t - self.ended
        slack = GAP_PERIODS * period + RATE_TOLERANCE * (self.ended - self.began)
        if not timed:
            return "gap" if since > slack + SILENCE_SECONDS else None
        if t < self.began:
            return "late" if -since < contract.window * period / 2 else "clock_reset"
        return "gap" if since > slack else "wrong_rate" if since < -slack else None

    def add(
        self, samples: Samples, fingerprint: int, arrived: float, contract: Contract, counts: Counter[str]
    ) -> Iterator[Window]:
        """The windows that these samples complete. What is amiss goes into `counts`."""
        timed, t = samples.t is not None, arrived if samples.t is None else samples.t
        if timed and fingerprint in self.recent:
            counts["duplicate"] += 1
            return
        period, size = 1 / contract.rate_hz if contract.rate_hz else 0.0, 4 * len(contract.channels)
        if fault := self.break_before(t, timed, contract):
            counts[fault] += 1
            if fault == "late":
                return
            self.restart()
        elif timed and self.times and period and self.began == self.ended and t - self.ended > 1.5 * period:
            counts["gap"] += 1  # one lost sample, which a window bridges as it does in training
        counts["taken"] += 1
        self.recent = [*self.recent[1 - REMEMBERED_MESSAGES :], fingerprint]
        self.values += samples.values
        self.times += [t + k * period for k in range(len(samples.values) // len(contract.channels))]
        self.began, self.ended = t, self.times[-1]
        start, span = self.skip, (contract.window - 1) * period
        while (end := start + contract.window) <= len(self.times):
            lasted = self.times[end - 1] - self.times[start]
            if timed and span and abs(lasted - span) > 2 * RATE_TOLERANCE * span + GAP_PERIODS * period:
                counts["wrong_rate"] += 1
            else:
                yield Window(self.times[end - 1], bytes(self.values[start * size : end * size]))
            start += contract.hop
        self.skip = max(0, start - len(self.times))
        del self.values[: start * size], self.times[:start]
