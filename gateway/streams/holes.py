"""Tells from a device's clock whether messages are missing before one that has come. It keeps no state."""

from gateway.decoding import Samples
from gateway.streams.cadence import Cadence
from gateway.streams.clock import LAST_NUMBERS, DeviceClock
from gateway.streams.coarse_clock import MAX_TICK_SECONDS
from gateway.streams.delivery import Delivery

HOLD_SECONDS = 1.0
HOLD_MESSAGES = 64
HOLD_BYTES = 2**18
"""The messages after a hole are held back until the first of these three limits is passed."""
MAX_HOLE_SECONDS = 300
"""Nothing waits for a longer hole. paho keeps what it could not send, and reconnects within 120 s."""
MAX_HOLE_NUMBERS = 2**16
MAX_HOLE_AT_WRAP = 64
"""Where a counter wraps around, a longer step is a reboot."""
JITTER_PERIODS = 0.5


def numbers_ahead(clock: DeviceClock, seq: int | None) -> int:
    """Returns how far a number is past the last one. It is negative for an older one, and 0 if either is missing."""
    if seq is None or clock.seq is None:
        return 0
    step = seq - clock.seq
    wrapped = (step + last + 1 for last in LAST_NUMBERS if clock.seq <= last)
    past_wrap = next(wrapped, 0) if step < 0 else 0
    return past_wrap if 0 < past_wrap <= MAX_HOLE_AT_WRAP else step


def is_behind(clock: DeviceClock, first: Samples) -> bool:
    return numbers_ahead(clock, first.seq) < 0 or (first.t is not None and first.t < clock.began)


def hole_in_time(clock: DeviceClock, t: float, cadence: Cadence) -> bool:
    pause = t - clock.ended
    if not cadence.period or not 0 < pause <= MAX_HOLE_SECONDS:
        return False
    has_ticked = clock.coarse.still_seconds and clock.pause <= 0 and pause < MAX_TICK_SECONDS
    if has_ticked or clock.follows_long_block(t, cadence):
        return False
    if not clock.is_in_step(pause, cadence):
        return True
    last_came_early = clock.pause > 0 and clock.pause + pause <= (2 + JITTER_PERIODS) * cadence.period
    return clock.skips_a_sample(pause, cadence) and not last_came_early


def follows_hole(clock: DeviceClock, first: Samples, cadence: Cadence) -> bool:
    """Returns whether messages that are worth waiting for are missing between the last one and this."""
    if is_behind(clock, first):
        return False
    step = numbers_ahead(clock, first.seq)
    if step == 1 or step > MAX_HOLE_NUMBERS:
        return False
    if step and clock.break_in_numbers(first.seq):
        return True
    return first.t is not None and hole_in_time(clock, first.t, cadence)


def was_jitter(clock: DeviceClock, held: list[Delivery], cadence: Cadence) -> bool:
    """Returns whether the held samples have caught up with the clock, so that there is no room for a missing one."""
    first, last = held[0].rows[0], held[-1].rows[-1]
    if first.t is None or last.t is None or first.seq is not None or first.t - clock.ended > cadence.gap:
        return False
    count = sum(len(each.rows) for each in held)
    return last.t - clock.ended <= (count + JITTER_PERIODS) * cadence.period


def is_too_much(held: list[Delivery]) -> bool:
    return len(held) > HOLD_MESSAGES or sum(each.size for each in held) > HOLD_BYTES


def starts_anew(clock: DeviceClock, first: Samples, cadence: Cadence) -> bool:
    """Returns whether a message shows a reboot or a long outage, which the held ones came before."""
    if clock.is_straggler(first.t):
        return False
    fault = clock.break_in_numbers(first.seq)
    if fault or first.t is None:
        return fault in ("reboot", "gap")
    if first.t < clock.began:
        return not clock.is_late(first.t, cadence)
    return first.t - clock.ended > MAX_HOLE_SECONDS


def shows_loss(clock: DeviceClock, first: Samples, cadence: Cadence) -> bool | None:
    """Returns whether a message's number or time leaves room for another one before it, or None if they cannot tell."""
    if first.seq is not None and clock.seq is not None and first.seq != clock.seq:
        return clock.break_in_numbers(first.seq) in ("lost", "gap")
    if first.t is None or not (clock.count and cadence.period) or cadence.coarse(clock.count) or clock.coarse.tick:
        return None
    pause = first.t - clock.ended
    is_short = pause <= (1 + clock.count / 2) * cadence.period
    return pause > 0 and not (is_short and clock.is_in_step(pause, cadence))
