"""Samples a log of changes as `edge_ml.time.holding` says, and goes on by the wall clock while a device is quiet.

It takes the place of the sequencer for a model with `hold_seconds`. As there, what it does depends only on the messages
and on the times that are passed in, and all that it remembers is in the stream.
"""

import math
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from edge_ml.time.holding import SLACK
from edge_ml.time.ordering import REORDERING
from gateway.decoding import Rejected, Samples
from gateway.streams.cadence import VALUE_BYTES, Cadence
from gateway.streams.delivery import Delivery
from gateway.streams.held import LATENESS_SECONDS, Change, HeldValues
from gateway.streams.holes import HOLD_MESSAGES
from gateway.streams.stream import DeviceStream
from gateway.streams.windows import TIME_BYTES, FullWindow

MAX_WINDOWS = 10_000
MAX_TICKS = 2**20
"""One message fills at most this many windows and ticks. The rest of a longer silence becomes a gap."""
CHUNK_BYTES = 2**16
LAST_TICK = 2**52
"""A float64 tells the ticks apart up to this one."""
RETRY_SECONDS = 0.01
ON_TICKS = Samples(b"", t=0.0)
"""This tells a window that its samples have exact times."""


class Holder:
    """Each method that yields windows must be run to its end."""

    def __init__(self, cadence: Cadence, rate: float, codes: Sequence[float], counts: Counter[str]) -> None:
        self.cadence = cadence
        self.rate = rate
        self.codes = set(array("f", codes))
        self.channels = cadence.size // VALUE_BYTES
        self.counts = counts
        self.reset_seconds = max(REORDERING * cadence.period, LATENESS_SECONDS)
        """A reading that is further back than this shows a clock that was reset."""
        self.room = 0
        """The message at hand may fill this many more ticks."""
        self.lag = self.lossy_until = self.lost_until = 0.0
        """These three mean the same as in the journal's `Batch` at hand."""

    def note_batch(self, lag: float, lossy_until: float, lost_until: float) -> None:
        self.lag = lag
        self.lossy_until = lossy_until
        self.lost_until = lost_until

    def take(self, stream: DeviceStream, delivery: Delivery, is_queued: bool, listening: float) -> Iterator[FullWindow]:
        """Takes a new message. `is_queued` says that the broker would have kept it for a gateway that was away."""
        arrived = delivery.arrived
        if any(abs(row.t or row.ago) * self.rate > LAST_TICK for row in delivery.rows):
            raise Rejected("bad_time", "the time is too large for any clock")
        held = self.resume(stream, arrived, listening)
        stream.recent.note(delivery.fingerprint, arrived)
        held.note_message(is_queued)
        has_waited = arrived - self.lag < listening + LATENESS_SECONDS
        now = arrived - held.offset
        if now < held.newest < now + self.reset_seconds:  # the host's clock was set back a little
            now = held.newest
        for row in delivery.rows:
            for change in self.changes_in(row, now):
                if held.seconds_back(change) > self.reset_seconds:
                    self.counts["clock_reset"] += 1
                    yield from self.sample(stream, held, held.newest)
                    held.forget_time()
                elif held.tick_at(change.t) < held.tick and row.t is not None and not has_waited:
                    self.counts["late"] += 1
                if row.t is not None:
                    held.set_clock(change.t, arrived, has_waited)
                held.add(change)
                is_full = len(held.waiting) > HOLD_MESSAGES
                yield from self.sample(stream, held, held.newest - (0 if is_full else held.lateness))
        self.schedule(stream, held, arrived, listening)

    def is_duplicate(self, stream: DeviceStream, delivery: Delivery) -> bool:
        """Returns whether a message has come before. Within one stamp, a value may well return."""
        t = delivery.rows[0].t
        is_old = stream.held is not None and t is not None and t < stream.held.newest
        return is_old and delivery.fingerprint in stream.recent.fingerprints

    def take_retained(self, stream: DeviceStream, rows: list[Samples], arrived: float, listening: float) -> None:
        """A retained message tells the last value, but not whether its device is still there. So it starts no hold."""
        held = self.resume(stream, arrived, listening)
        stream.recent.hear(stream.recent.heard or arrived)
        for row in reversed(rows):
            held.fill(self.changes_in(row, arrived)[-1].values)
        self.schedule(stream, held, arrived, listening)

    def expire(self, stream: DeviceStream, now: float, listening: float) -> Iterator[FullWindow]:
        """Yields the windows that have filled by `now`, with no new reading."""
        held = self.resume(stream, now, listening)
        if now - self.lag >= listening + held.lateness:  # until then, readings may wait at the broker
            yield from self.sample(stream, held, now - self.lag - held.offset - held.lateness)
        self.schedule(stream, held, now, listening)

    def changes_in(self, row: Samples, now: float) -> list[Change]:
        """Returns a reading for each sample. With no time of their own, they end at the device's `now`."""
        values = [math.inf if value in self.codes else value for value in array("f", row.values)]
        count, period = len(values) // self.channels, row.period or self.cadence.period
        first = now - row.ago - (count - 1) * period if row.t is None else row.t
        return [Change(first + n * period, values[n * self.channels : (n + 1) * self.channels]) for n in range(count)]

    def resume(self, stream: DeviceStream, now: float, listening: float) -> HeldValues:
        """Returns a device's held values, after allowing for what may have been missed since they were last used.

        No hole shows in a log of changes. So an absence or an overload is bridged only if the broker has kept every
        message, and each has its own time. If they were kept but have none, only their last values are of use.
        """
        self.room = self.cadence.window + min(MAX_WINDOWS * self.cadence.hop, MAX_TICKS)
        held = stream.held or stream.start_holding(HeldValues.unknown(self.channels, self.rate, now))
        if held.rate != self.rate:
            held.change_rate(self.rate)
            stream.window.restart()
        was_behind = 0 < held.checked <= self.lossy_until
        was_deaf = was_behind or held.checked < listening <= now
        has_lost = 0 < held.checked <= self.lost_until or (was_deaf and not held.is_queued)
        if has_lost or (was_deaf and not held.is_timed):
            self.pass_over(stream, held, min(now, max(listening, self.lossy_until, self.lost_until)), was_behind)
        if has_lost:
            held.forget_values()
        held.note_check(now)
        return held

    def pass_over(self, stream: DeviceStream, held: HeldValues, until: float, was_behind: bool) -> None:
        """Breaks the window, and leaves out the ticks up to a Unix time."""
        while held.waiting:
            held.use_next()
        if held.pass_to(held.end_of_hold(until - held.offset, self.cadence.hold)) or stream.window.times:
            self.counts["behind" if was_behind else "missed"] += 1
        stream.window.restart()

    def sample(self, stream: DeviceStream, held: HeldValues, until: float) -> Iterator[FullWindow]:
        """Samples the ticks before a time of the device's clock."""
        while held.waiting and (t := held.waiting[0].t) <= until:
            yield from self.repeat(stream, held, t)
            held.use_next()
            if held.pass_to(held.tick_at(t)):
                stream.window.restart()
        yield from self.repeat(stream, held, until)

    def repeat(self, stream: DeviceStream, held: HeldValues, until: float) -> Iterator[FullWindow]:
        """Gives the values to each tick before a time at which they still hold."""
        first, end = held.tick, held.end_of_hold(until, self.cadence.hold)
        if not held.pass_to(end):
            return
        filled = min(end, first + self.room) if held.is_whole else first
        self.room -= filled - first
        sample = array("f", held.values).tobytes()
        step = 1 + CHUNK_BYTES // (len(sample) + TIME_BYTES)
        for start in range(first, filled, step):
            ticks = np.arange(start, min(start + step, filled))
            stream.window.extend(sample * len(ticks), (ticks / self.rate).tobytes())
            yield from stream.window.cut(ON_TICKS, stream.clock, self.cadence, self.counts)
        if filled < end:
            stream.window.restart()
            if not all(map(math.isnan, held.values)):  # values that were forgotten have been counted
                self.counts["long_silence" if held.is_whole else "no_value"] += 1

    def schedule(self, stream: DeviceStream, held: HeldValues, now: float, listening: float) -> None:
        """Notes when the next window may be full. A quiet device costs nothing in between."""
        window = self.cadence.window
        lacking = stream.window.skip + window - len(stream.window.times) // TIME_BYTES
        if held.waiting:  # any of them may start a new window
            last = max(held.tick + min(lacking, window), held.tick_at(held.waiting[0].t) + 1) - 1
        else:
            last = held.tick + lacking - 1
            if not held.is_whole or last >= held.end_of_hold(math.inf, self.cadence.hold):
                held.wake_at(math.inf)
                return
        closes = max((last + 2 * SLACK) / self.rate + held.offset, listening)
        due = closes + held.lateness
        if due <= now:  # a lag counts only from here on, as the gateway may have caught up by then
            due += self.lag
        held.wake_at(max(due, now + RETRY_SECONDS))
