"""Takes a device's messages as they arrive, and gives them back once each, in order, with their times in seconds.

The gateway and the recorder both use it. What it does depends only on the messages and on the times that are passed
in, and all that it remembers is in the stream, so a replay of the journal does the same.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.decoding import Samples
from gateway.streams.cadence import LOST_PERIODS, Cadence
from gateway.streams.clock import SILENCE_SECONDS, run_past_midnight
from gateway.streams.delivery import Delivery
from gateway.streams.holes import HOLD_SECONDS, is_too_much
from gateway.streams.reordering import MAX_UNIT_SECONDS
from gateway.streams.stream import DeviceStream
from gateway.streams.time_unit import JUDGED_STAMPS


@dataclass
class Sequencer:
    """The caller must pass each message's rows to `DeviceStream.follows` before it asks for the next message."""

    cadence: Cadence
    counts: Counter[str]
    lossy_until: float = 0.0
    """Messages may last have been dropped at this Unix time, as the listener was behind. 0 means never."""
    stalled_until: float = 0.0
    """The listener was last held up until this Unix time. A wait for a missing message begins again then."""

    def passes(
        self, stream: DeviceStream, samples: Samples, fingerprint: bytes, arrived: float, listening: float
    ) -> bool:
        """Does the work of `take` and `DeviceStream.follows` for the usual message: one that is plainly the next.

        For any other it leaves the stream as it is, and returns False.
        """
        t = samples.t
        seq = samples.seq
        cadence = self.cadence
        clock = stream.clock
        if samples.ticks is not None:
            if not clock.unit.sure:
                return False
            samples.t = t = samples.ticks / clock.unit.scale
        elif samples.cycle:
            run_past_midnight([samples], clock.began)
            t = samples.t
        if stream.reordering.due != math.inf or cadence.partial or cadence.whole_messages:
            return False
        if t is None:
            t = arrived - samples.ago
            if t - clock.ended > SILENCE_SECONDS or stream.recent.heard < listening or stream.reordering.backlog:
                return False
            if seq is None and self.may_follow_loss(stream):
                return False
        elif not 0 < t - clock.ended <= LOST_PERIODS * cadence.period:
            return False
        if seq is not None and seq - 1 != clock.seq:
            return False
        stream.recent.note(fingerprint, arrived)
        clock.step_on(samples, t, cadence)
        return True

    def may_follow_loss(self, stream: DeviceStream) -> bool:
        return 0 < stream.recent.heard <= self.lossy_until

    def take(
        self, stream: DeviceStream, delivery: Delivery, listening: float, devices: int = 1
    ) -> Iterable[Delivery] | None:
        """Returns the messages that need not wait, or None if this one is a duplicate.

        The listener has been connected since `listening`, and hears this many `devices`.
        """
        cadence, clock, reordering = self.cadence, stream.clock, stream.reordering
        first = delivery.rows[0]
        heard = stream.recent.heard
        if heard < listening:
            was_heard = heard > 0 or clock.count > 0
            host_clock_went_back = listening > delivery.arrived + HOLD_SECONDS
            delivery.after_absence = was_heard and heard < delivery.arrived and not host_clock_went_back
        delivery.after_loss = self.may_follow_loss(stream)
        if first.ticks is not None:
            if clock.unit.sure:
                clock.unit.convert(delivery.rows)
            elif cadence.period and not cadence.whole_messages:
                return self.find_unit(stream, delivery, listening, devices)
        elif first.cycle:
            run_past_midnight(delivery.rows, clock.began)
        if reordering.opening:
            return self.open(stream, listening, devices, delivery)
        if self.is_duplicate(stream, delivery):
            return None
        is_unmarked = first.t is None and first.seq is None and not delivery.after_absence
        is_next = is_unmarked or (first.seq is not None and first.seq - 1 == clock.seq)
        if is_next and not (reordering.early or reordering.backlog or cadence.whole_messages):
            stream.recent.note(delivery.fingerprint, delivery.arrived)
            return (delivery,)
        return self.place(stream, delivery, listening, devices)

    def is_duplicate(self, stream: DeviceStream, delivery: Delivery) -> bool:
        """Returns whether a message has come before, and counts it if so."""
        if stream.recent.is_new(delivery, stream.clock, bool(stream.reordering.early), self.cadence):
            return False
        self.counts["duplicate"] += 1
        return True

    def place(self, stream: DeviceStream, delivery: Delivery, listening: float, devices: int) -> Iterator[Delivery]:
        """Deals with a new message that is not plainly the next."""
        cadence, reordering, first = self.cadence, stream.reordering, delivery.rows[0]
        silence = delivery.arrived - stream.recent.heard
        stream.recent.note(delivery.fingerprint, delivery.arrived)
        if cadence.whole_messages:
            stream.start_anew()
        if not cadence.spans_messages:
            yield from self.flush(stream, listening)  # what an earlier model or setting held
            yield delivery
        elif first.t is None and (first.seq is None or cadence.partial):
            if reordering.early:
                yield from reordering.release(stream.clock, math.inf, listening, cadence)
            if delivery.after_absence:
                yield from self.note_absence(stream)
            if reordering.backlog:
                delivery.after_loss = False  # the time that the backlog accounts for tells more
                yield from reordering.through_backlog(delivery, silence, listening, devices, cadence)
            else:
                yield delivery
        elif cadence.partial:
            yield delivery
        else:
            if reordering.backlog:
                yield from self.give_up_backlog(stream)
            yield from reordering.in_order(delivery, stream.clock, max(listening, self.stalled_until), cadence)

    def note_absence(self, stream: DeviceStream) -> Iterator[Delivery]:
        """Breaks the window before the first message after an absence. Yields what was held from before it."""
        backlog = stream.reordering.backlog
        yield from self.give_up_backlog(stream)
        self.counts["gap"] += 1
        stream.window.restart()
        stream.clock.forget_time()
        if self.cadence.period and not self.cadence.partial:
            stream.reordering.begin_backlog(backlog.lag if backlog else 0.0)

    def give_up_backlog(self, stream: DeviceStream) -> Iterator[Delivery]:
        """Ends a backlog that fell short. Yields its tail, unless the hole may be inside that."""
        backlog = stream.reordering.backlog
        stream.reordering.end_backlog()
        if backlog and backlog.tail:
            if not backlog.went_live(self.cadence):
                yield from backlog.tail
            self.counts["gap"] += 1
            stream.window.restart()

    def find_unit(self, stream: DeviceStream, delivery: Delivery, listening: float, devices: int) -> Iterator[Delivery]:
        """Deals with a message whose unit of time is in doubt. The first ones wait, until they would give a result."""
        cadence, unit, first = self.cadence, stream.clock.unit, delivery.rows[0]
        last_stamp = unit.stamps[-1][0] if unit.stamps else None
        unit.note(delivery.rows, cadence.size)
        is_opening = not stream.clock.count and (cadence.spans_messages or cadence.period <= MAX_UNIT_SECONDS)
        waiting = [*stream.reordering.opening, delivery]
        fills_window = is_opening and sum(each.size for each in waiting) >= cadence.window * cadence.size
        is_full = is_opening and (is_too_much(waiting) or len(unit.stamps) == JUDGED_STAMPS)
        scale = unit.judge(first, delivery.arrived, cadence, urgent=fills_window or is_full)
        if scale != unit.scale and stream.clock.count:
            yield from self.flush(stream, listening)
            if scale and last_stamp is not None:
                stream.move_to(last_stamp / scale)
        unit.adopt(scale)
        # A block's own result would state the time in the wrong unit. millis() and micros() give whole numbers.
        may_be_misread = first.t is None or (isinstance(first.ticks, int) and first.ticks > 0)
        awaits_more = may_be_misread and (len(waiting) == 1 or cadence.window == 1)
        if unit.sure or not is_opening or is_full or (fills_window and not awaits_more):
            yield from self.open(stream, listening, devices, delivery)
            return
        stream.reordering.await_unit(delivery)
        stream.recent.hear(delivery.arrived)
        if fills_window:
            stream.reordering.await_second_block(listening, cadence)

    def open(self, stream: DeviceStream, listening: float, devices: int, *more: Delivery) -> Iterator[Delivery]:
        """Lets the messages that waited for the unit go on, as if they came now."""
        for delivery in [*stream.reordering.end_opening(), *more]:
            stream.clock.unit.convert(delivery.rows)
            if not self.is_duplicate(stream, delivery):
                yield from self.place(stream, delivery, listening, devices)

    def expire(self, stream: DeviceStream, now: float, listening: float) -> Iterator[Delivery]:
        """Yields the messages that have waited long enough. Time before `listening` does not count."""
        reordering = stream.reordering
        reading = max(listening, self.stalled_until)
        if reordering.opening:
            reordering.await_second_block(reading, self.cadence)
            if now < reordering.due:
                return
            yield from self.open(stream, listening, 1)
        if reordering.backlog:
            yield from self.give_up_backlog(stream)
        yield from reordering.release(stream.clock, now, reading, self.cadence)

    def flush(self, stream: DeviceStream, listening: float) -> Iterable[Delivery]:
        """Returns all the messages that are held back."""
        return self.expire(stream, math.inf, listening) if stream.reordering.is_holding else ()
