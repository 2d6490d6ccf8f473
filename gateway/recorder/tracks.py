"""One device's messages, put in order, given a time for each sample, and parted into recordings."""

import math
from bisect import insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE
from gateway.decoding import Rejected, Samples
from gateway.streams.windows import SILENCE_SECONDS, Stream

HELD_MESSAGES = 8
HELD_SECONDS = 2
"""Within these limits a message waits for those that it overtook, and for the next, which shows a block's rate."""
REMEMBERED_MESSAGES = 256
REMEMBERED_STEPS = 32
LONG_STEP = 0.9
"""The quantile of recent steps that is the period of single samples, which often come in bursts."""
SHORT_STEP = 0.25
"""The quantile that is the period within a block, as pauses between blocks lengthen many steps."""


@dataclass
class Piece:
    """The samples of one message."""

    t: float
    values: NDArray[np.float32]
    label: str
    arrived: float
    period: float | None
    """The seconds between its samples, if the message or the user states them."""
    timed: bool
    """Whether `t` is from the device's clock."""
    starts_recording: bool = False


Rows = tuple[int, Floats, Piece]
"""The recording's number, the time of each sample, and the piece."""


class Track:
    def __init__(self, rate: float | None, whole_messages: bool = False) -> None:
        self.period = 1 / rate if rate else None
        self.held: list[Piece] = []
        """The pieces that are not yet released, in order of time."""
        self.whole_messages = whole_messages
        """Whether each message is a recording. The time to the next then says nothing of its rate."""
        self.seen: deque[tuple[float | None, int]] = deque(maxlen=REMEMBERED_MESSAGES)
        self.steps: deque[float] = deque(maxlen=REMEMBERED_STEPS)
        """Seconds for each sample, from one message to the next."""
        self.numbers = Stream()
        """Is used only to follow the sequence numbers, by the gateway's own rule."""
        self.coarse = False
        """Whether the device's clock ticks more slowly than it sends."""
        self.broken = True
        """Whether the next piece starts a recording."""
        self.latest: Piece | None = None
        self.recording = 0
        self.written = self.ended = -math.inf
        """The times of the first and last sample of the last piece that was released."""

    def is_new(self, samples: Samples, fingerprint: int) -> bool:
        """Returns False for a duplicate. Equal messages are kept unless a number or a fine clock tells them apart."""
        key = samples.t, fingerprint
        has_identity = samples.seq is not None or (samples.t is not None and not self.coarse)
        if has_identity and key in self.seen:
            return False
        if self.seen and samples.t is not None and self.seen[-1][0] == samples.t:
            self.coarse = True
        self.seen.append(key)
        if self.whole_messages:
            self.broken = True
        return True

    def usual_step(self, quantile: float) -> float:
        return sorted(self.steps)[int(quantile * len(self.steps))] if self.steps else 0.0

    def place_untimed(self, piece: Piece, seq: int | None) -> None:
        """Decides whether a piece with no time of its own starts a recording. If not, a block follows the last."""
        if self.numbers.break_in_numbers(seq) not in (None, "lost"):
            piece.starts_recording = True
        self.numbers.seq = seq
        self.numbers.count = len(piece.values)
        latest = self.latest
        if not latest:
            return
        lasted = len(latest.values) * (piece.period or self.usual_step(LONG_STEP))
        if lasted and piece.arrived - latest.arrived > GAP_PERIODS * lasted + SILENCE_SECONDS:
            piece.starts_recording = True
        in_blocks = len(piece.values) > 1 or len(latest.values) > 1
        if in_blocks and piece.period and not piece.starts_recording:
            piece.t = latest.t + lasted

    def add(self, samples: Samples, values: NDArray[np.float32], label: str, arrived: float) -> Iterator[Rows]:
        """Holds a message's samples, and yields the earlier ones that need wait no longer."""
        period = samples.period or self.period
        t = arrived - samples.ago if samples.t is None else samples.t
        timed = samples.t is not None and not (self.coarse and len(values) > 1)
        if len(values) > 1 and not period and (self.whole_messages or not timed):
            raise Rejected("no_rate", "its blocks have no time that shows their rate. Give --rate")
        piece = Piece(t, values, label, arrived, period=period, timed=timed, starts_recording=self.broken)
        if not timed:
            self.place_untimed(piece, samples.seq)
        latest = self.latest
        if latest and piece.t > latest.t:
            self.steps.append((piece.t - latest.t) / len(latest.values))
        self.latest = piece
        self.broken = False
        if self.held and piece.t < self.held[-1].t:
            since = self.held[0].t if self.written == -math.inf else self.written
            clock_was_set_back = piece.t <= since or any(each.t == piece.t for each in self.held)
            if clock_was_set_back:
                yield from self.release()
                piece.starts_recording = True
        if piece.starts_recording:
            yield from self.release()
            self.written = -math.inf
        insort(self.held, piece, key=lambda each: each.t)
        while len(self.held) > HELD_MESSAGES:
            yield self.oldest()

    def oldest(self) -> Rows:
        piece = self.held.pop(0)
        size = len(piece.values)
        period = piece.period or self.usual_step(LONG_STEP if size == 1 else SHORT_STEP)
        # Stamps jitter, and a clock runs a little fast or slow: a block is spread up to the next, if that is near.
        slack = max((GAP_PERIODS - 1) * period, RATE_TOLERANCE * size * period)
        if piece.timed and size > 1 and self.held and abs(self.held[0].t - piece.t - size * period) <= slack:
            period = (self.held[0].t - piece.t) / size
        longest = period + slack if size > 1 else GAP_PERIODS * max(period, self.usual_step(LONG_STEP))
        gap = piece.timed and longest and piece.t - self.ended > longest
        if piece.starts_recording or gap or piece.t < self.ended:
            self.recording += 1
        times = piece.t + period * np.arange(size)
        self.written = piece.t
        self.ended = times[-1]
        return self.recording, times, piece

    def release(self, now: float = math.inf) -> Iterator[Rows]:
        """Yields the pieces that have waited long enough by `now`; by default, all."""
        while self.held and self.held[0].arrived + HELD_SECONDS < now:
            piece = self.held[0]
            rate_is_unknown = len(piece.values) > 1 and not piece.period and len(self.steps) < HELD_MESSAGES
            if rate_is_unknown and now < math.inf:
                return
            yield self.oldest()
