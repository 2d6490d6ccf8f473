"""Keeps windows from spanning the listener's absence, where messages have neither a time nor a number.

Messages may be missing in two places. Those with QoS 0 were never queued, so the hole is before the first that comes.
A broker whose queue is full drops the newest, so that hole is between its backlog and the live messages.
While the listener is behind, that queue may be full at any time, and so a hole may be before any message.
"""

import math
from collections import Counter
from collections.abc import Iterator

from edge_ml.model.contract import RATE_TOLERANCE
from gateway.decoding import Samples
from gateway.streams import continuity
from gateway.streams.cadence import VALUE_BYTES, Cadence
from gateway.streams.holes import HOLD_BYTES, HOLD_SECONDS
from gateway.streams.windows import Backlog, Delivery, Stream

LONG_BACKLOG = 256
"""A backlog of this many messages, from all devices, may have filled the broker's queue."""
CONNECTING_SECONDS = 0.1
"""The broker may have queued live messages this long before the listener knew that it was connected."""
MAX_SETTLING_SECONDS = 4
MAX_TAIL_MESSAGES = 4096


def shows_loss(stream: Stream, first: Samples, cadence: Cadence) -> bool | None:
    """Whether a message's number or time leaves room for another one before it; None if they cannot tell."""
    if first.seq is not None and stream.seq is not None and first.seq != stream.seq:
        return continuity.break_in_numbers(stream, first.seq) in ("lost", "gap")
    if first.t is None or not (stream.count and cadence.period) or cadence.coarse(stream.count) or stream.tick:
        return None
    pause = first.t - stream.ended
    is_short = pause <= (1 + stream.count / 2) * cadence.period
    return pause > 0 and not (is_short and continuity.is_in_step(stream, pause, cadence))


def allow_for_loss(stream: Stream, first: Samples, cadence: Cadence, counts: Counter[str]) -> bool:
    """Breaks the window before a message that may follow dropped ones, and returns whether it did.

    Not even a single sample is bridged, and the hole is no fault of the device.
    """
    breaks = shows_loss(stream, first, cadence)
    if breaks is None:
        is_joining = cadence.partial and cadence.size > VALUE_BYTES
        breaks = is_joining or (cadence.spans_messages and stream.count > 0)
    if breaks:
        counts["behind"] += 1
        stream.break_window()
        stream.count = 0
        stream.seq = None
    return breaks


def note_absence(stream: Stream, cadence: Cadence, counts: Counter[str]) -> Iterator[Delivery]:
    """Breaks the window before the first message after an absence. Yields what was held from before it."""
    lag = stream.backlog.lag if stream.backlog else 0.0
    yield from release(stream, cadence, counts)
    counts["gap"] += 1
    stream.break_window()
    stream.count = 0
    if cadence.period and not cadence.partial:
        stream.backlog = Backlog(lag)


def take(
    stream: Stream, delivery: Delivery, silence: float, listening: float, devices: int, cadence: Cadence
) -> Iterator[Delivery]:
    """Yields the messages that are known to be from the backlog, and all of them once it proves to be whole.

    `silence` is the time since the device's last message, and `devices` the number that share the broker's queue.
    """
    backlog = stream.backlog
    assert backlog
    delivery.after_loss = False  # the time that the backlog accounts for tells more
    byte_seconds = cadence.period / cadence.size
    lasts = delivery.size * byte_seconds
    connected = max(0.0, delivery.arrived - listening)
    backlog.lag += silence - lasts
    backlog.messages += 1
    is_long = backlog.messages * devices >= LONG_BACKLOG
    if backlog.lag <= cadence.gap + lasts or (connected > HOLD_SECONDS and not is_long):
        stream.backlog = None
        stream.due = math.inf
        yield from (*backlog.tail, delivery)
        return
    if not is_long:
        yield delivery
        return
    backlog.tail.append(delivery)
    backlog.tail_bytes += delivery.size
    backlog.surged = backlog.surged or delivery.arrived
    may_be_live = (1 + RATE_TOLERANCE) * connected + CONNECTING_SECONDS + lasts
    while backlog.tail:
        surges = backlog.tail_bytes * byte_seconds > may_be_live
        if not (surges or backlog.tail_bytes > HOLD_BYTES or len(backlog.tail) > MAX_TAIL_MESSAGES):
            break
        if surges:
            backlog.surged = delivery.arrived
        backlog.tail_bytes -= backlog.tail[0].size
        yield backlog.tail.pop(0)
    stream.due = backlog.surged + HOLD_SECONDS + min(lasts, MAX_SETTLING_SECONDS)


def release(stream: Stream, cadence: Cadence, counts: Counter[str]) -> Iterator[Delivery]:
    """Ends a backlog that fell short. If live messages have followed it, the hole is somewhere in its tail."""
    backlog = stream.backlog
    stream.backlog = None
    stream.due = math.inf
    if not backlog or not backlog.tail:
        return
    last = backlog.tail[-1]
    went_live = last.arrived - backlog.surged > max(CONNECTING_SECONDS, last.size / cadence.size * cadence.period / 2)
    if not went_live:
        yield from backlog.tail
    counts["gap"] += 1
    stream.break_window()
