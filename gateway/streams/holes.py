"""Holds back the messages after a hole, briefly, so that those that they overtook can go first."""

import math
from bisect import insort
from collections.abc import Iterator

from gateway.decoding import Samples
from gateway.streams import continuity
from gateway.streams.cadence import Cadence
from gateway.streams.windows import Delivery, Stream

HOLD_SECONDS = 1.0
HOLD_MESSAGES = 64
HOLD_BYTES = 2**18
"""A device's messages are held until the first of these three limits is passed."""
MAX_HOLE_SECONDS = 300
"""Nothing waits for more than this. paho keeps what it could not send, and reconnects within 120 s."""
MAX_HOLE_NUMBERS = 2**16
MAX_HOLE_AT_WRAP = 64
"""Where a counter wraps around, a longer step is a reboot."""
JITTER_PERIODS = 0.5


def numbers_ahead(stream: Stream, seq: int | None) -> int:
    """How far a number is past the stream's last one. It is negative for an older one, and 0 if either is missing."""
    if seq is None or stream.seq is None:
        return 0
    step = seq - stream.seq
    wrapped = (step + last + 1 for last in continuity.LAST_NUMBERS if stream.seq <= last)
    past_wrap = next(wrapped, 0) if step < 0 else 0
    return past_wrap if 0 < past_wrap <= MAX_HOLE_AT_WRAP else step


def is_behind(stream: Stream, first: Samples) -> bool:
    return numbers_ahead(stream, first.seq) < 0 or (first.t is not None and first.t < stream.began)


def hole_in_time(stream: Stream, t: float, cadence: Cadence) -> bool:
    pause = t - stream.ended
    if not cadence.period or not 0 < pause <= MAX_HOLE_SECONDS:
        return False
    has_ticked = stream.still_seconds and stream.pause <= 0 and pause < continuity.MAX_TICK_SECONDS
    if has_ticked or continuity.follows_long_block(stream, t, cadence):
        return False
    if not continuity.is_in_step(stream, pause, cadence):
        return True
    last_came_early = stream.pause > 0 and stream.pause + pause <= (2 + JITTER_PERIODS) * cadence.period
    return continuity.skips_a_sample(stream, pause, cadence) and not last_came_early


def follows_hole(stream: Stream, first: Samples, cadence: Cadence) -> bool:
    """Whether messages are missing between the stream's last and this one."""
    if is_behind(stream, first):
        return False
    step = numbers_ahead(stream, first.seq)
    if step == 1 or step > MAX_HOLE_NUMBERS:
        return False
    if step and continuity.break_in_numbers(stream, first.seq):
        return True
    return first.t is not None and hole_in_time(stream, first.t, cadence)


def was_jitter(stream: Stream, cadence: Cadence) -> bool:
    """Whether the held samples have caught up with the clock, so that there is no room for a missing one."""
    first, last = stream.early[0].rows[0], stream.early[-1].rows[-1]
    if first.t is None or last.t is None or first.seq is not None or first.t - stream.ended > cadence.gap:
        return False
    count = sum(len(each.rows) for each in stream.early)
    return last.t - stream.ended <= (count + JITTER_PERIODS) * cadence.period


def is_too_much(held: list[Delivery]) -> bool:
    return len(held) > HOLD_MESSAGES or sum(each.size for each in held) > HOLD_BYTES


def release(stream: Stream, now: float, listening: float, cadence: Cadence) -> Iterator[Delivery]:
    """Yields the held messages that follow the stream's last, and those that have waited long enough by `now`."""
    while stream.early:
        first = stream.early[0].rows[0]
        if follows_hole(stream, first, cadence) and not was_jitter(stream, cadence):
            stream.due = max(listening, min(each.arrived for each in stream.early)) + HOLD_SECONDS
            if now < stream.due and not is_too_much(stream.early):
                return
            stream.hole = None if first.t is None else (stream.ended, first.t)
        yield stream.early.pop(0)
    stream.due = math.inf


def in_order(stream: Stream, delivery: Delivery, listening: float, cadence: Cadence) -> Iterator[Delivery]:
    """Yields the messages that need not wait, now that this one has come."""
    first = delivery.rows[0]
    may_wait = stream.count and (stream.early or stream.breaks_in_a_row <= continuity.HABIT)
    if may_wait and follows_hole(stream, first, cadence):
        insort(stream.early, delivery, key=lambda each: (numbers_ahead(stream, each.rows[0].seq), each.rows[0].t or 0))
    else:
        if stream.early and starts_anew(stream, first, cadence):
            yield from release(stream, math.inf, listening, cadence)
        yield delivery
    yield from release(stream, delivery.arrived, listening, cadence)


def starts_anew(stream: Stream, first: Samples, cadence: Cadence) -> bool:
    """Whether a message shows a reboot or a long outage, which the held ones came before."""
    if continuity.is_straggler(stream, first.t):
        return False
    fault = continuity.break_in_numbers(stream, first.seq)
    if fault or first.t is None:
        return fault in ("reboot", "gap")
    if first.t < stream.began:
        return not continuity.is_late(stream, first.t, cadence)
    return first.t - stream.ended > MAX_HOLE_SECONDS
