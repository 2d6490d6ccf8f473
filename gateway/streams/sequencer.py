"""Takes a device's messages as they arrive, and gives them back once each, in order, with their times in seconds.

The gateway and the recorder both use it. What it does depends only on the messages and on the times that are passed
in, and all of its state is in the stream, so a replay of the journal does the same.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gateway.decoding import Samples
from gateway.streams import absences, continuity, holes
from gateway.streams.cadence import LOST_PERIODS, Cadence
from gateway.streams.device_clock import JUDGED_STAMPS, DeviceClock
from gateway.streams.windows import SILENCE_SECONDS, Delivery, Stream

MAX_UNIT_SECONDS = 4
"""A first block waits for the second, which shows the unit, for its own length up to this, and for HOLD_SECONDS.

So does a first sample for a window of 1, unless the second is further off than this.
"""


def by_device(decoded: Sequence[Samples]) -> list[list[Samples]]:
    """Parts a decoded message into the rows of each of its devices."""
    if len(decoded) == 1:
        return [[decoded[0]]]
    return [list(rows) for _, rows in groupby(decoded, lambda samples: samples.device)]


@dataclass
class Sequencer:
    """The caller must pass each message's rows to `continuity.follows` before it asks for the next message."""

    cadence: Cadence
    counts: Counter[str]
    lossy_until: float = 0.0
    """The last Unix time at which messages may have been dropped because the listener was behind; 0 if never."""

    def passes(self, stream: Stream, samples: Samples, fingerprint: bytes, arrived: float, listening: float) -> bool:
        """Does the work of `take` and `continuity.follows` for the usual message: one that is plainly the next.

        For any other it leaves the stream as it is, and returns False.
        """
        t = samples.t
        seq = samples.seq
        cadence = self.cadence
        if samples.ticks is not None:
            clock = stream.clock
            if not (clock and clock.sure):
                return False
            samples.t = t = samples.ticks / clock.scale
        if stream.due != math.inf or cadence.partial or cadence.whole_messages:
            return False
        if t is None:
            t = arrived - samples.ago
            pause = t - stream.ended
            if pause > SILENCE_SECONDS or stream.heard < listening or stream.backlog:
                return False
            if seq is None and self.may_follow_loss(stream):
                return False
        elif not 0 < (pause := t - stream.ended) <= LOST_PERIODS * cadence.period:
            return False
        if seq is not None:
            if seq - 1 != stream.seq:
                return False
            stream.seq = seq
            if stream.count > 1:
                stream.stride = 1
        stream.recent += fingerprint
        if len(stream.recent) > continuity.MAX_RECENT_BYTES:
            del stream.recent[: continuity.REMEMBERED_BYTES]
        stream.breaks_in_a_row = stream.late_in_a_row = 0
        stream.heard = arrived
        stream.pause = pause
        stream.count = count = len(samples.values) // cadence.size
        stream.began = t
        stream.ended = t if count == 1 else t + (count - 1) * (samples.period or cadence.period)
        return True

    def may_follow_loss(self, stream: Stream) -> bool:
        return 0 < stream.heard <= self.lossy_until

    def take(self, stream: Stream, delivery: Delivery, listening: float, devices: int = 1) -> Iterable[Delivery] | None:
        """Returns the messages that need not wait, or None if this one is a duplicate.

        The listener has been connected since `listening`, and hears this many `devices`.
        """
        cadence = self.cadence
        first = delivery.rows[0]
        if stream.heard < listening:
            was_heard = stream.heard > 0 or stream.count > 0
            host_clock_went_back = listening > delivery.arrived + holes.HOLD_SECONDS
            delivery.after_absence = was_heard and stream.heard < delivery.arrived and not host_clock_went_back
        delivery.after_loss = self.may_follow_loss(stream)
        if first.ticks is not None:
            clock = stream.clock
            if clock and clock.sure:
                clock.convert(delivery.rows)
            elif cadence.period and not cadence.whole_messages:
                return self.find_unit(stream, delivery, listening, devices)
        if stream.opening:
            return self.open(stream, listening, devices, delivery)
        if not continuity.is_new(stream, first, delivery.fingerprint, cadence):
            self.counts["duplicate"] += 1
            return None
        is_unmarked = first.t is None and first.seq is None and not delivery.after_absence
        is_next = is_unmarked or (first.seq is not None and first.seq - 1 == stream.seq)
        if is_next and not (stream.early or stream.backlog or cadence.whole_messages):
            stream.heard = delivery.arrived
            return (delivery,)
        return self.place(stream, delivery, listening, devices)

    def place(self, stream: Stream, delivery: Delivery, listening: float, devices: int) -> Iterator[Delivery]:
        """Deals with a new message that is not plainly the next."""
        cadence, first = self.cadence, delivery.rows[0]
        silence = delivery.arrived - stream.heard
        stream.heard = delivery.arrived
        if cadence.whole_messages:
            stream.break_window()
            stream.count = 0
            stream.seq = None
        if not cadence.spans_messages:
            yield from self.flush(stream, listening)  # what an earlier model or setting held
            yield delivery
        elif first.t is None and (first.seq is None or cadence.partial):
            if stream.early:
                yield from holes.release(stream, math.inf, listening, cadence)
            if delivery.after_absence:
                yield from absences.note_absence(stream, cadence, self.counts)
            if stream.backlog:
                yield from absences.take(stream, delivery, silence, listening, devices, cadence)
            else:
                yield delivery
        elif cadence.partial:
            yield delivery
        else:
            if stream.backlog:
                yield from absences.release(stream, cadence, self.counts)
            yield from holes.in_order(stream, delivery, listening, cadence)

    def find_unit(self, stream: Stream, delivery: Delivery, listening: float, devices: int) -> Iterator[Delivery]:
        """Deals with a message whose unit of time is in doubt. The first ones wait, until they would give a result."""
        cadence, first = self.cadence, delivery.rows[0]
        clock = stream.clock = stream.clock or DeviceClock()
        last_stamp = clock.stamps[-1][0] if clock.stamps else None
        clock.note(delivery.rows, cadence.size)
        is_opening = not stream.count and (cadence.spans_messages or cadence.period <= MAX_UNIT_SECONDS)
        waiting = [*stream.opening, delivery]
        fills_window = is_opening and sum(each.size for each in waiting) >= cadence.window * cadence.size
        is_full = is_opening and (holes.is_too_much(waiting) or len(clock.stamps) == JUDGED_STAMPS)
        scale = clock.judge(first, delivery.arrived, cadence, urgent=fills_window or is_full)
        if scale != clock.scale and stream.count:
            yield from self.flush(stream, listening)
            if scale and last_stamp is not None:
                stream.move_to(last_stamp / scale)
        clock.scale = scale
        # A block's own result would state the time in the wrong unit. millis() and micros() give whole numbers.
        may_be_misread = first.t is None or (isinstance(first.ticks, int) and first.ticks > 0)
        awaits_more = may_be_misread and (len(waiting) == 1 or cadence.window == 1)
        if clock.sure or not is_opening or is_full or (fills_window and not awaits_more):
            yield from self.open(stream, listening, devices, delivery)
            return
        stream.opening = waiting
        stream.heard = delivery.arrived
        if fills_window:
            stream.due = self.second_block_due(waiting[0], listening)

    def second_block_due(self, delivery: Delivery, listening: float) -> float:
        lasts = delivery.size // self.cadence.size * self.cadence.period
        return max(delivery.arrived, listening) + min(lasts, MAX_UNIT_SECONDS) + holes.HOLD_SECONDS

    def open(self, stream: Stream, listening: float, devices: int, *more: Delivery) -> Iterator[Delivery]:
        """Lets the messages that waited for the unit go on, as if they came now."""
        waiting = [*stream.opening, *more]
        if stream.opening:
            stream.opening = []
            stream.due = math.inf
        for delivery in waiting:
            if stream.clock:
                stream.clock.convert(delivery.rows)
            if continuity.is_new(stream, delivery.rows[0], delivery.fingerprint, self.cadence):
                yield from self.place(stream, delivery, listening, devices)
            else:
                self.counts["duplicate"] += 1

    def expire(self, stream: Stream, now: float, listening: float) -> Iterator[Delivery]:
        """Yields the messages that have waited long enough. Time before `listening` does not count."""
        if stream.opening:
            stream.due = self.second_block_due(stream.opening[0], listening)
            if now < stream.due:
                return
            yield from self.open(stream, listening, 1)
        if stream.backlog:
            yield from absences.release(stream, self.cadence, self.counts)
        yield from holes.release(stream, now, listening, self.cadence)

    def flush(self, stream: Stream, listening: float) -> Iterable[Delivery]:
        """Returns all the messages that are held back."""
        is_holding = stream.opening or stream.early or stream.backlog
        return self.expire(stream, math.inf, listening) if is_holding else ()
