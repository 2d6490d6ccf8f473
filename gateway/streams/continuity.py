"""Whether a message follows the one before: duplicates, gaps, late messages, reboots and clocks that stand still.

The gateway and the recorder both go by these rules.
"""

from collections import Counter

from edge_ml.model.contract import RATE_TOLERANCE
from gateway.decoding import Samples
from gateway.streams.cadence import LOST_PERIODS, Cadence
from gateway.streams.windows import SILENCE_SECONDS, Stream

REMEMBERED_BYTES = 64 * 4
"""The fingerprints of 64 messages. A sender repeats only what was unacknowledged, which is usually at most 20."""
MAX_RECENT_BYTES = 2 * REMEMBERED_BYTES
REORDERING = 8
"""A message that is more numbers or samples back than this is that of a device that has started anew."""
MAX_STRAGGLERS = 64
"""The most messages in a row that are dropped because they belong in a hole that was given up."""
SILENCE_PAUSES = 10
"""For a model with no rate, an outage must also last this many times the pause before it."""
LAST_NUMBERS = (2**8 - 1, 2**16 - 1, 2**32 - 1)
"""After these, a counter of 8, 16 or 32 bits wraps around."""
MAX_TICK_SECONDS = 1.001
"""The coarsest clock that is accepted counts whole seconds."""
LONG_BLOCK_SECONDS = 0.5
"""With longer blocks, a second may hold only one, and so cannot show the rate."""
JUDGED_SECONDS = 10
"""Over this long, a clock in whole seconds shows it."""
HABIT = 3
"""After this many breaks in a row, they are the device's own pace and no losses."""


def is_new(stream: Stream, samples: Samples, fingerprint: bytes, cadence: Cadence) -> bool:
    """Returns False for a duplicate: a message that equals a recent one, and whose time or number is out of order.

    Equal messages are kept if they have neither, or if the device's clock ticks more slowly than it sends.
    """
    t, seq = samples.t, samples.seq
    may_be_old = t is not None and (t <= stream.began or bool(stream.early))
    old_time = may_be_old and not cadence.coarse(len(samples.values) // cadence.size)
    out_of_sequence = seq is not None and seq - 1 != stream.seq
    if (old_time or out_of_sequence) and (t, seq) != stream.stuck:
        if fingerprint in stream.recent:
            return False
        if seq == stream.seq and t in (None, stream.began):
            stream.stuck = t, seq
    stream.recent += fingerprint
    if len(stream.recent) > MAX_RECENT_BYTES:
        del stream.recent[:REMEMBERED_BYTES]
    return True


def break_in_numbers(stream: Stream, seq: int | None) -> str | None:
    """Returns the fault that a sequence number shows, if any. A device may count its messages or its samples."""
    if seq is None or stream.seq is None:
        return None
    step = seq - stream.seq
    if step in (0, 1) or (step == stream.count and stream.stride != 1):
        return None
    if step > 0:
        return "lost" if step == 2 and stream.count == 1 else "gap"
    if seq <= 1:
        return None if stream.seq in LAST_NUMBERS else "reboot"
    return "late" if step >= -REORDERING and stream.late_in_a_row < REORDERING else "reboot"


def keeps_ticking(stream: Stream, t: float, cadence: Cadence) -> bool:
    """Whether the clock is coarser than the model's, and the samples of each of its ticks show the right rate."""
    step = t - stream.began
    message_seconds = stream.count * cadence.period
    lasted = stream.still_seconds + message_seconds
    if step == 0:
        stream.still_seconds = lasted
        clock_has_stopped = lasted >= 2 * stream.tick
        if clock_has_stopped:
            stream.tick = 0.0
    else:
        is_tick = stream.still_seconds and 0 < step < MAX_TICK_SECONDS
        fits_rate = is_tick and abs(step - lasted) <= RATE_TOLERANCE * step + message_seconds
        stream.still_seconds = 0.0
        stream.tick = step if fits_rate else 0.0
    return stream.tick > 0


def fits_whole_seconds(stream: Stream, t: float, cadence: Cadence) -> bool:
    """Whether a clock in whole seconds could give this time to the next message."""
    are_whole = t % 1 == 0 and stream.began % 1 == 0
    return are_whole and abs(t - stream.began - stream.count * cadence.period) < 1 - cadence.period / 2


def judge_whole_seconds(stream: Stream, t: float, cadence: Cadence) -> None:
    """Compares a clock in whole seconds with the number of samples, over each unbroken JUDGED_SECONDS."""
    if not fits_whole_seconds(stream, t, cadence):
        stream.clock_seconds = stream.sample_seconds = 0.0
        return
    stream.clock_seconds += t - stream.began
    stream.sample_seconds += stream.count * cadence.period
    if stream.sample_seconds >= JUDGED_SECONDS:
        stream.keeps_pace = abs(stream.clock_seconds / stream.sample_seconds - 1) <= 2 * RATE_TOLERANCE
        stream.clock_seconds = stream.sample_seconds = 0.0


def follows_long_block(stream: Stream, t: float, cadence: Cadence) -> bool:
    """Whether the time is the next one of a clock in whole seconds that has kept pace."""
    is_long = stream.count * cadence.period > LONG_BLOCK_SECONDS
    return bool(stream.keeps_pace) and is_long and fits_whole_seconds(stream, t, cadence)


def is_in_step(stream: Stream, pause: float, cadence: Cadence) -> bool:
    """Whether a window may span this pause after the last message."""
    if abs(pause) <= cadence.gap:
        return True
    # A device whose rate is a little off ends each long block early or late by the same amount.
    return abs(pause - stream.pause) <= cadence.gap and abs(pause) <= RATE_TOLERANCE * (stream.ended - stream.began)


def skips_a_sample(stream: Stream, pause: float, cadence: Cadence) -> bool:
    return pause > LOST_PERIODS * cadence.period and stream.count == 1 and not cadence.coarse(1)


def is_straggler(stream: Stream, t: float | None) -> bool:
    """Whether a message belongs in the hole that was last given up."""
    if t is None or not stream.hole or stream.late_in_a_row >= MAX_STRAGGLERS:
        return False
    return stream.hole[0] < t < min(stream.hole[1], stream.began)


def is_late(stream: Stream, t: float, cadence: Cadence) -> bool:
    """Whether a time that has gone back is that of a late message, and not of a clock that was reset."""
    return stream.began - t <= (min(REORDERING, cadence.window / 2) + 0.5) * cadence.period or is_straggler(stream, t)


def break_in_time(stream: Stream, t: float, timed: bool, cadence: Cadence) -> str | None:
    """Returns the fault that a message's time shows, if any. Unless it is `timed`, `t` is its time of arrival."""
    pause = t - stream.ended
    if not cadence.period:
        if timed and pause < 0:
            return "clock_reset"
        silent = pause > SILENCE_SECONDS * stream.count + SILENCE_PAUSES * stream.pause
        return "gap" if silent and cadence.window > 1 else None
    if not timed:
        return "gap" if pause > cadence.gap + stream.ended - stream.began + SILENCE_SECONDS else None
    judge_whole_seconds(stream, t, cadence)
    ticks = keeps_ticking(stream, t, cadence) and stream.keeps_pace is not False
    if ticks or follows_long_block(stream, t, cadence):
        return None
    if is_in_step(stream, pause, cadence):
        return "lost" if skips_a_sample(stream, pause, cadence) else None
    if t < stream.began:
        return "late" if is_late(stream, t, cadence) else "clock_reset"
    return "gap" if pause > 0 else "wrong_rate"


def counted_as(stream: Stream, fault: str, pause: float, cadence: Cadence) -> str:
    """The same hole before every message is a device that is too slow, unless each message is a window."""
    if fault not in ("lost", "gap"):
        return fault
    is_habit = stream.breaks_in_a_row > HABIT and abs(pause - stream.pause) <= cadence.gap
    return "wrong_rate" if is_habit and stream.count < cadence.window and stream.seq is None else "gap"


def admits(
    stream: Stream, samples: Samples, t: float, listening: float, cadence: Cadence, counts: Counter[str]
) -> bool:
    """Counts any fault between the last message and this, and breaks the window if it must.

    Returns False for a late message, which is to be dropped.
    """
    timed = samples.t is not None
    fault = break_in_numbers(stream, samples.seq)
    if fault == "reboot" and is_straggler(stream, samples.t):
        fault = "late"
    # The arrival of a numbered message that waited at the broker says nothing about the device.
    waited_at_broker = not timed and samples.seq is not None and stream.began < listening
    if stream.count and fault in (None, "lost") and not waited_at_broker:
        fault = break_in_time(stream, t, timed, cadence) or fault
    stream.late_in_a_row = stream.late_in_a_row + 1 if fault == "late" else 0
    stream.breaks_in_a_row = stream.breaks_in_a_row + 1 if fault else 0
    if fault:
        counts[counted_as(stream, fault, t - stream.ended, cadence)] += 1
        if fault == "late" and cadence.window > 1:
            return False
        if fault != "lost":  # one lost sample is bridged, as it is in training
            stream.break_window()
        if fault in ("reboot", "clock_reset"):
            stream.hole = None
        if stream.clock and stream.breaks_in_a_row > HABIT:  # new firmware may count in another unit
            stream.clock.sure = False
        stream.stride = 0
    elif stream.count > 1 and samples.seq is not None and stream.seq is not None:
        stream.stride = samples.seq - stream.seq
    stream.seq = samples.seq
    return True


def follows(
    stream: Stream, samples: Samples, arrived: float, listening: float, cadence: Cadence, counts: Counter[str]
) -> bool:
    """Makes these samples the stream's last, unless they are late. The listener has been there since `listening`."""
    t = arrived - samples.ago if samples.t is None else samples.t
    pause = t - stream.ended
    if samples.seq is None and 0 < pause <= LOST_PERIODS * cadence.period:
        stream.breaks_in_a_row = stream.late_in_a_row = 0
    elif not admits(stream, samples, t, listening, cadence, counts):
        return False
    stream.pause = pause if stream.count else 0.0
    stream.count = count = len(samples.values) // cadence.size
    stream.began = t
    stream.ended = t if count == 1 else t + (count - 1) * (samples.period or cadence.period)
    return True
