"""A log of changes has a reading whenever a value changes, and perhaps at a heartbeat. Each holds until the next.

Its samples lie at the ticks, which are the whole multiples of the period. So a file and a stream of messages give the
same samples, wherever each of them begins.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import GAP_PERIODS, MIN_WINDOWED_HZ

SLACK = 0.001
"""A reading that comes less than this share of a period after a tick counts as being on it, whatever its rounding."""
FEWEST_STEPS = 8
FEWEST_IN_A_ROW = 3
"""So many long steps that follow long ones are a pace of their own, and no outages."""
ON_THE_BEAT = 0.05
"""A heartbeat's steps differ by less than this share."""
BEATING_SHARE = 0.5
"""At least this share of the steps that last half a heartbeat or more are heartbeats."""
SPREAD = 10
"""With no heartbeat, most of the time passes in steps that are this many times as long as the shorter ones."""
STRAY_SHARE = 0.1
"""And more than this share of the steps differ from the median by over half of it."""
AT_REST = 0.02
"""A channel rests within this share of its range from its lowest value."""


def first_tick(t: ArrayLike, rate: float) -> Ints:
    """Returns the number of the first tick that has a reading of this time. Tick k lies at k / rate seconds."""
    return np.asarray(np.ceil(np.multiply(t, rate) - SLACK), np.int64)


def ticks_held(t: ArrayLike, following: ArrayLike, rate: float, hold_seconds: float) -> Ints:
    """Counts the ticks, from its first on, at which a reading holds: until the following one, or for `hold_seconds`."""
    return first_tick(np.minimum(following, np.add(t, hold_seconds)), rate) - first_tick(t, rate)


def typical_silence(steps: Floats) -> float:
    """Returns the length of the step in which a typical second lies."""
    rising = np.sort(steps)
    return float(rising[np.searchsorted(rising.cumsum(), rising.sum() / 2)])


def lasting_steps(steps: Floats) -> Floats:
    """Returns the shorter of each two steps in a row, rising. That leaves out outages, which come singly."""
    return np.sort(np.minimum(steps[1:], steps[:-1]))


def heartbeat_of(steps: Floats) -> float | None:
    """Returns the period at which a quiet sensor reports, if it has one: the longest step that comes again and again.

    A sensor that is polled has such a step too, but it spends most of its time in longer silences.
    """
    rising = lasting_steps(steps)
    alike = np.searchsorted(rising, rising * (1 + ON_THE_BEAT), "right") - np.arange(len(rising))
    as_long = len(rising) - np.searchsorted(rising, rising / 2)
    if not len(firsts := np.flatnonzero(alike >= np.maximum(FEWEST_IN_A_ROW, BEATING_SHARE * as_long))):
        return None
    beat = float(np.median(rising[firsts[-1] :][: alike[firsts[-1]]]))
    longer = steps[steps > GAP_PERIODS * beat]
    return beat if len(longer) < FEWEST_IN_A_ROW or longer.sum() < steps.sum() / 2 else None


def rests_in_silence(steps: Floats, levels: Floats) -> bool:
    """Says whether a channel is at its lowest whenever the sensor falls silent, as a plug's power is."""
    is_silence = steps >= SPREAD * np.median(steps)
    if is_silence.sum() < 2:
        return False
    is_low = levels < AT_REST
    return bool(((is_low[is_silence].mean(axis=0) > 0.75) & (is_low[~is_silence].mean(axis=0) < 0.25)).any())


def samples_in_sessions(steps: Floats, levels: Floats) -> bool:
    """Says whether the silences only part long runs of readings, which end at any level, and at no level of rest."""
    silences = np.flatnonzero(steps >= SPREAD * np.median(steps))
    if not len(silences) or np.median(np.diff(silences, prepend=-1)) < FEWEST_STEPS:
        return False
    rest = np.median(levels[silences], axis=0) if len(silences) >= FEWEST_IN_A_ROW else 0
    comes_to_rest = (np.abs(levels[silences] - rest) < AT_REST).mean(axis=0) > 0.5
    return not (comes_to_rest & levels.any(axis=0)).any()


def reports_on_change(steps: Floats, values: NDArray[Any], is_long_form: bool) -> bool:
    """Tells a log of changes from a sampled signal, by its readings and the steps from each to the next.

    A sampled signal moves the more the longer it waits, whereas only a change makes a sensor report early. Home
    automation writes the long form, so there uneven steps are proof enough.
    """
    levels = (values - values.min(axis=0)) / np.ptp(values, axis=0).clip(min=1e-30)
    advances = steps > 0
    changes = np.abs(np.diff(levels, axis=0)).max(axis=1)[advances]
    steps, levels = steps[advances], levels[:-1][advances]
    if not len(steps) or typical_silence(steps) < 1 / MIN_WINDOWED_HZ:
        return False
    is_uneven = bool((np.abs(steps / np.median(steps) - 1) > 0.5).mean() > STRAY_SHARE)
    if len(steps) < FEWEST_STEPS:
        return is_uneven and is_long_form
    is_spread = typical_silence(steps) >= SPREAD * np.quantile(steps, 0.25)
    if is_uneven and (is_long_form or (is_spread and not samples_in_sessions(steps, levels))):
        return True
    if lasting_steps(steps)[-FEWEST_IN_A_ROW] >= SPREAD * np.median(steps) >= SPREAD / MIN_WINDOWED_HZ:
        return True
    if np.median(steps) >= 1 / MIN_WINDOWED_HZ and rests_in_silence(steps, levels):
        return True
    is_early = steps < (1 - 2 * ON_THE_BEAT) * (heartbeat_of(steps) or 0)
    return bool(is_early.any() and np.median(changes[is_early]) > np.quantile(changes[~is_early], 0.95))


def longest_hold(steps: Floats) -> float:
    """Returns for how long a value may hold: a few heartbeats or, with none, longer than any silence that was seen."""
    steps = steps[steps > 0]
    beat = heartbeat_of(steps) if len(steps) >= FEWEST_STEPS else None
    return float(f"{GAP_PERIODS * (beat or steps.max()):.3g}")
