"""Gives each sample of one device a time, and parts them into recordings where a gateway's window would break."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model import Contract
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE
from gateway.decoding import Joiner, Rejected, Samples
from gateway.recorder.pace import DevicePace
from gateway.streams.cadence import Cadence
from gateway.streams.delivery import Delivery
from gateway.streams.holes import is_too_much
from gateway.streams.sequencer import Sequencer
from gateway.streams.stream import DeviceStream

NOMINAL_WINDOW = 2**16
"""The recorder has no model. A long window makes no message urgent, and every break matter."""
WAIT_SECONDS = 2
"""Single samples wait this long for others to show their rate, and a block for the next to show its end."""


@dataclass
class Piece:
    """Holds the samples of one message."""

    t: float
    values: NDArray[np.float32]
    label: str
    arrived: float
    period: float
    timed: bool
    """Says whether `t` is from a clock that is fine enough to place it."""
    recording: int


Rows = tuple[Floats, Piece]
"""The file's rows are made from the time of each sample, and the piece."""


class Track:
    def __init__(self, contract: Contract, joiner: Joiner | None, whole_messages: bool, counts: Counter[str]) -> None:
        cadence = replace(Cadence.of(contract, whole_messages, bool(joiner)), window=NOMINAL_WINDOW)
        self.stated_period = cadence.period
        self.joiner = joiner
        self.counts = counts
        """This counts what was dropped, by its cause."""
        self.sequencer = Sequencer(cadence, Counter())
        self.stream = DeviceStream()
        self.pace = DevicePace()
        self.unpaced: list[Delivery] | None = None if cadence.period or whole_messages or joiner else []
        """The first messages wait here until they show their rate. It is None from then on."""
        self.last: Piece | None = None
        """This piece waits for the next, which shows where it ends."""
        self.recording = 0
        self.continues_at = -math.inf
        """A sample that followed the last piece would have this time."""

    def add(self, delivery: Delivery) -> Iterator[Rows]:
        """Takes a message, and yields the samples that need wait no longer."""
        cadence, first = self.sequencer.cadence, delivery.rows[0]
        if not self.stated_period:
            if len(first.values) > cadence.size and not first.period and (cadence.whole_messages or first.t is None):
                raise Rejected("no_rate", "its blocks have no time that shows their rate. Give --rate")
            for row in delivery.rows:
                row.ticks = None  # only a stated rate can tell their unit
        if not self.joiner:  # partial messages share their times, and come faster than samples
            for row in delivery.rows:
                self.observe(row, delivery)
        if self.unpaced is None:
            yield from self.sequence(delivery)
            return
        self.unpaced.append(delivery)
        if self.pace.is_settled or first.period or is_too_much(self.unpaced):
            yield from self.begin()

    def observe(self, row: Samples, delivery: Delivery) -> None:
        """Brings the cadence in line with the rate that the device shows, unless one is stated."""
        cadence = self.sequencer.cadence
        stamp = row.t if row.ticks is None else row.ticks
        t = delivery.arrived - row.ago if stamp is None else stamp
        self.pace.note(t, len(row.values) // cadence.size, delivery.fingerprint, timed=stamp is not None)
        period = self.stated_period or row.period or self.pace.period
        scale = self.stream.clock.unit.scale
        self.sequencer.cadence = replace(cadence, period=period, gap=self.pace.gap(period, scale or 1))

    def begin(self) -> Iterator[Rows]:
        waiting = self.unpaced or []
        self.unpaced = None
        for delivery in waiting:
            yield from self.sequence(delivery)

    def sequence(self, delivery: Delivery) -> Iterator[Rows]:
        yield from self.place(self.sequencer.take(self.stream, delivery, listening=0) or ())

    def place(self, ready: Iterable[Delivery]) -> Iterator[Rows]:
        """Makes pieces of the messages that the sequencer lets through."""
        stream, faults = self.stream, self.sequencer.counts
        for delivery in ready:
            for samples in delivery.rows:
                row: Samples | None = samples
                if self.joiner:
                    row = self.joiner.row(stream.round, samples, delivery.arrived, False, self.counts)
                    if row:
                        self.observe(row, delivery)
                if row and stream.follows(row, delivery.arrived, 0, self.sequencer.cadence, faults):
                    piece = self.piece_of(row, delivery)
                    yield from self.finish_last(piece)
                    self.last = piece
        self.counts.update({cause: faults[cause] for cause in ("duplicate", "late") if faults[cause]})
        faults.clear()

    def piece_of(self, row: Samples, delivery: Delivery) -> Piece:
        clock = self.stream.clock
        period = row.period or self.sequencer.cadence.period
        timed = row.t is not None and not (self.pace.coarse and clock.count > 1)
        t = clock.began
        if self.stream.window.take_break():
            self.recording += 1
        elif not timed and (clock.count > 1 or (self.last and len(self.last.values) > 1)):
            t = self.continues_at
        self.continues_at = t + clock.count * period
        values = np.frombuffer(row.values, np.float32).reshape(clock.count, -1)
        return Piece(t, values, delivery.label, delivery.arrived, period, timed, self.recording)

    def finish_last(self, following: Piece | None = None) -> Iterator[Rows]:
        if not (piece := self.last):
            return
        self.last = None
        size, period = len(piece.values), piece.period
        # Stamps jitter, and a clock runs a little fast or slow: a block is spread up to the next, if that is near.
        slack = max((GAP_PERIODS - 1) * period, RATE_TOLERANCE * size * period)
        if following and piece.timed and size > 1 and abs(following.t - piece.t - size * period) <= slack:
            period = (following.t - piece.t) / size
        yield piece.t + period * np.arange(size), piece

    def release(self, now: float = math.inf) -> Iterator[Rows]:
        """Yields the samples that have waited long enough by `now`; by default, all."""
        size = self.sequencer.cadence.size
        if self.unpaced and self.unpaced[0].arrived + WAIT_SECONDS < now:
            has_blocks = any(len(each.rows[0].values) > size for each in self.unpaced)
            if now == math.inf or not has_blocks:
                yield from self.begin()
        if now >= self.stream.reordering.due:
            yield from self.place(self.sequencer.expire(self.stream, now, listening=0))
        if self.last and self.last.arrived + WAIT_SECONDS < now:
            yield from self.finish_last()

    def end_recording(self) -> Iterator[Rows]:
        """Yields all that waits. What comes next is another recording."""
        yield from self.release()
        self.stream.window.restart()
