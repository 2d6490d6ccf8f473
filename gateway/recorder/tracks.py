"""One device's messages, put in order, given a time for each sample, and parted into recordings."""

import math
from bisect import insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE
from gateway.decoding import Rejected, Samples
from gateway.streams.windows import SILENCE_SECONDS, Stream

HELD_MESSAGES, HELD_SECONDS = 8, 2
"""How long a message waits for those that it overtook, and for the next, which shows a block's rate."""
REMEMBERED_MESSAGES = 256


@dataclass
class Piece:
    t: float
    values: NDArray[np.float32]
    label: str
    arrived: float
    period: float | None
    """If it is stated."""
    timed: bool
    parted: bool = False


Rows = tuple[int, Floats, Piece]
"""The recording's number, and the time of each of the piece's samples."""


class Track:
    def __init__(self, rate: float | None, whole_messages: bool = False) -> None:
        self.period, self.held = rate and 1 / rate, list[Piece]()
        self.whole_messages = whole_messages
        """Each is a recording, so the time to the next says nothing of its rate."""
        self.seen: deque[tuple[float | None, int]] = deque(maxlen=REMEMBERED_MESSAGES)
        self.steps: deque[float] = deque(maxlen=32)
        """Seconds for each sample, from one message to the next."""
        self.numbers, self.coarse, self.broken = Stream(), False, True
        self.latest: Piece | None = None
        self.recordings, self.recording = count(1), 0
        self.written = self.ended = -math.inf
        """The times of the first and last sample of the last piece that was released."""

    def is_new(self, samples: Samples, fingerprint: int) -> bool:
        """With no number, and no time that tells messages apart, two real ones may well be equal."""
        key = samples.t, fingerprint
        if key in self.seen and (samples.seq is not None or (samples.t is not None and not self.coarse)):
            return False
        self.coarse |= bool(self.seen) and samples.t is not None and self.seen[-1][0] == samples.t
        self.seen.append(key)
        self.broken |= self.whole_messages
        return True

    def usual(self, quantile: float) -> float:
        return sorted(self.steps)[int(quantile * len(self.steps))] if self.steps else 0.0

    def add(self, samples: Samples, values: NDArray[np.float32], label: str, arrived: float) -> Iterator[Rows]:
        period, latest = samples.period or self.period, self.latest
        t = arrived - samples.ago if samples.t is None else samples.t
        timed = samples.t is not None and not (self.coarse and len(values) > 1)
        if len(values) > 1 and not period and (self.whole_messages or not timed):
            raise Rejected("no_rate", "its blocks have no time that shows their rate. Give --rate")
        piece = Piece(t, values, label, arrived, period, timed, self.broken)
        if not timed:
            piece.parted |= self.numbers.break_in_numbers(samples.seq) not in (None, "lost")
            self.numbers.seq, self.numbers.count = samples.seq, len(values)
            if latest:
                lasted = len(latest.values) * (period or self.usual(0.9))
                piece.parted |= bool(lasted) and arrived - latest.arrived > GAP_PERIODS * lasted + SILENCE_SECONDS
                if period and not piece.parted and (len(values) > 1 or len(latest.values) > 1):
                    piece.t = latest.t + lasted
        if latest and piece.t > latest.t:
            self.steps.append((piece.t - latest.t) / len(latest.values))
        self.latest, self.broken = piece, False
        if self.held and piece.t < self.held[-1].t:
            since = self.held[0].t if self.written == -math.inf else self.written
            if not since < piece.t or any(each.t == piece.t for each in self.held):  # its clock was set back
                yield from self.release()
                piece.parted = True
        if piece.parted:
            yield from self.release()
            self.written = -math.inf
        insort(self.held, piece, key=lambda each: each.t)
        while len(self.held) > HELD_MESSAGES:
            yield self.oldest()

    def oldest(self) -> Rows:
        piece = self.held.pop(0)
        size = len(piece.values)
        period = piece.period or self.usual(0.9 if size == 1 else 0.25)
        # Stamps jitter, and a clock runs a little fast or slow: a block is spread up to the next, if that is near.
        slack = max((GAP_PERIODS - 1) * period, RATE_TOLERANCE * size * period)
        if piece.timed and size > 1 and self.held and abs(self.held[0].t - piece.t - size * period) <= slack:
            period = (self.held[0].t - piece.t) / size
        longest = period + slack if size > 1 else GAP_PERIODS * max(period, self.usual(0.9))
        gap = piece.timed and longest and piece.t - self.ended > longest
        if piece.parted or gap or piece.t < self.ended:
            self.recording = next(self.recordings)
        times = piece.t + period * np.arange(size)
        self.written, self.ended = piece.t, times[-1]
        return self.recording, times, piece

    def release(self, now: float = math.inf) -> Iterator[Rows]:
        """What has waited long enough by `now`; by default, all."""
        while self.held and self.held[0].arrived + HELD_SECONDS < now:
            piece = self.held[0]
            if now < math.inf and len(piece.values) > 1 and not piece.period and len(self.steps) < HELD_MESSAGES:
                return
            yield self.oldest()
