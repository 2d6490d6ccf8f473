"""Makes the training windows for events: it places each take in the window, and cuts up all the background."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from edge_ml.data import Recordings
from edge_ml.data.clips import in_silence
from edge_ml.data.sounds import END_OF_A_TAKE, loudness, made_up_noise, sounding
from edge_ml.data.takes import Rests, Samples, TakeRows
from edge_ml.ir import Ints
from edge_ml.model import Label
from edge_ml.stages.augmentation import Placed, Variation, at_any_loudness
from edge_ml.stages.decisions.events.takes import Scene, Takes
from edge_ml.stages.front_ends.sound import clipping_for

WHOLE = 0.8
"""A window that holds this share of a take gets the take's label."""
PART = 0.5
"""A window with less than this share of a take's motion is background. Those in between are not trained on."""
FAINT = 0.25
"""Within a take that is longer than the window, this share of the liveliest window's motion is enough."""
WANTED_WINDOWS = 3600
FEWEST_SHIFTS, MOST_SHIFTS = 2, 40
MOST_VALUES = 2**24
PURE_REST = 0.25
"""This share of the synthetic background windows holds no part of a take."""
NOISE_DECIBELS = (5, 40)
"""In a fixed window of sound, made-up noise lies this far under the loudest part."""
FEWEST_NOISES = 16
RECORDED_NOISES = 4
"""Takes that are mixed get one made-up noise for this many windows of recorded background."""
MOST_NOISES = 64
LEVEL_DECIBELS = (-70, 10)
"""Made-up noises span these levels about that of the takes, so that the guard allows a quiet room and a loud one."""


def shifts_of(take: Samples, spread: Samples, window: int) -> tuple[Ints, Ints]:
    """Returns the starts of the windows that show the event, and of those that show too little of it.

    The starts count from the take's first sample.
    """
    motion = (((take - np.median(take, axis=0)) / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1)
    total = np.append(0, np.cumsum(motion + 1e-9))
    starts = np.arange(-window + 1, len(take))
    first, end = starts.clip(0), (starts + window).clip(max=len(take))
    moved = total[end] - total[first]
    overlap = (end - first) / min(window, len(take))
    holds_the_take = (overlap >= WHOLE) & (moved >= WHOLE * moved.max())
    lies_in_a_bout = (end - first == window) & (moved >= FAINT * moved.max())
    whole = holds_the_take | lies_in_a_bout
    if not whole.any():
        whole = moved == moved.max()
    return starts[whole], starts[(moved < PART * moved.max()) & ~whole & (overlap < WHOLE)]


def spread_over(starts: Ints, count: int, rng: Generator) -> Ints:
    """Draws one start at random from each of `count` equal parts of `starts`."""
    return starts[((np.arange(count) + rng.random(count)) / count * len(starts)).astype(int)] if len(starts) else starts


def windows_of(take: Samples, rests: Rests, window: int, count: int) -> Iterator[tuple[Samples, bool]]:
    """Yields windows, each with whether it shows the event."""
    whole, part = shifts_of(take, rests.spread, window)
    pure = rests.rng.binomial(count, PURE_REST)
    chosen = [(start, True) for start in spread_over(whole, count, rests.rng)]
    chosen += [(start, False) for start in spread_over(part, count - pure, rests.rng)]
    chosen += [(len(take), False)] * pure
    for start, shows_event in chosen:
        stream = np.concatenate([rests.before(take, window), take, rests.after(take, window)])
        yield stream[window + start :][:window], shows_event


def windows_in(scene: Scene, takes: Takes, rests: Rests, window: int, count: int) -> Iterator[tuple[Samples, Label]]:
    """Yields the windows of a recorded stream, in which each take has its real surroundings.

    The background gets as many as the takes, and at least two for each window of its length.
    """
    values = takes.recordings.values[slice(*scene.rows)]
    margin = window // 2 if scene.events else max(0, window - len(values))
    stream = np.concatenate([rests.before(values, margin), values, rests.after(values, margin)], dtype=np.float32)
    is_background = np.ones(len(stream) - window + 1, bool)
    for take, label in scene.events:
        core = takes.cores[take]
        offset = core.first - scene.rows.first + margin
        whole, part = (starts + offset for starts in shifts_of(stream[offset:][: core.length], rests.spread, window))
        too_much = np.setdiff1d(np.arange(offset - window + 1, offset + core.length), part)
        is_background[too_much[(too_much >= 0) & (too_much < len(is_background))]] = False
        for start in spread_over(whole.clip(0, len(is_background) - 1), count, rests.rng):
            yield stream[start : start + window], label
    starts = np.flatnonzero(is_background)
    all_quiet = sum(take.length for take in takes.quiet)
    share = count * len(takes.events) / 2 * sum(take.length for take in scene.quiet) / all_quiet
    wanted = math.ceil(max(share + count * len(scene.events) / 2, 2 * len(starts) / window))
    for start in np.unique(spread_over(starts, wanted, rests.rng)):
        yield stream[start : start + window], takes.background


def shifted(takes: Takes, recordings: Recordings, window: int, rng: Generator) -> Iterator[Placed]:
    """Yields each take at many shifts in the window, and the background. A single take gets made-up rest around it."""
    rests = Rests(recordings, list(takes.cores.values()), rng)
    room = min(WANTED_WINDOWS, MOST_VALUES // (window * len(recordings.channels)))
    count = int(np.clip(room // (2 * len(takes.events)), FEWEST_SHIFTS, MOST_SHIFTS))
    for scene in takes.scenes(window):
        if scene.quiet:
            yield from (Placed(scene.rows, *each) for each in windows_in(scene, takes, rests, window, count))
            continue
        for take, label in scene.events:
            for samples, shows_event in windows_of(recordings.values[slice(*takes.cores[take])], rests, window, count):
                yield Placed(scene.rows, samples, label if shows_event else takes.background)


def in_a_room(recordings: Recordings) -> list[Variation]:
    """Returns the variations for fixed windows of sound: any noise, at any level."""
    rate = recordings.rate_hz or 0

    def with_noise(window: Samples, rng: Generator) -> Samples:
        level = loudness(window, rate) * 10 ** (-rng.uniform(*NOISE_DECIBELS) / 20)
        return window + made_up_noise(window.shape, rate, rng) * level

    return [with_noise, at_any_loudness, clipping_for(recordings)]


def aligned(takes: Takes, recordings: Recordings, window: int, rng: Generator) -> Iterator[Placed]:
    """Yields what a `Mixer` draws from: each take with its end at one place, all the background, and some noises."""
    values, rate = recordings.values, recordings.rate_hz or 0

    def ending_at(end: int, clip: TakeRows) -> Samples:
        return in_silence(values[slice(*clip)], end - clip.first - int(END_OF_A_TAKE * window) + np.arange(window))

    scenes = takes.scenes(window)
    recorded = sum(math.ceil(take.length / window) for take in takes.quiet)
    count = int(np.clip(recorded // RECORDED_NOISES, FEWEST_NOISES, MOST_NOISES))
    levels = takes.loudness * 10 ** (np.linspace(*LEVEL_DECIBELS, count) / 20)
    owners = np.arange(count) * len(scenes) // count  # the made-up noises are shared out among the scenes
    clipped = clipping_for(recordings)
    for number, scene in enumerate(scenes):
        for take, label in scene.events:
            core = takes.cores[take]
            before = min([take.first, *(each.first for each in scene.quiet if each.end == take.first)])
            after = max([take.end, *(each.end for each in scene.quiet if each.first == take.end)])
            for end in range(core.end, min(core.end - 1, core.first + window // 2), -window // 2):  # more if it lasts
                yield Placed(scene.rows, ending_at(end, TakeRows(before, after)), label)
        for take in scene.quiet:
            if take.length < window:
                pieces = [ending_at(sounding(values, take, rate).end, take)]
            else:
                starts = np.linspace(take.first, take.end - window, math.ceil(take.length / window), dtype=int)
                pieces = [values[start : start + window] for start in starts]
            yield from (Placed(scene.rows, piece, takes.background) for piece in pieces)
        for level in levels[owners == number]:
            noise = made_up_noise((window, values.shape[1]), rate, rng) * level
            yield Placed(scene.rows, clipped(noise, rng), takes.background)
