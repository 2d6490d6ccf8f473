"""Clips of sound, such as spoken words: each is one example, whatever its length."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge_ml.data.recordings import Recordings
from edge_ml.data.takes import Samples, made_up, takes_of
from edge_ml.ir import Floats, Ints

log = logging.getLogger(__name__)

LOWEST_SOUND_RATE = 4000
LONGEST_CLIP_SECONDS = 3
HELD_WHOLE = 0.95
"""A window is as long as this share of the clips."""
HELD_ENERGY = 0.9
"""A longer clip is cut to one window if that holds this share of its energy."""
COPY = "copy"
"""The column of `Recordings.about` that marks varied copies, which are trained on but never held out."""
MOST_COPIES = 3
MOST_VALUES = 2**25
SHIFT = 0.1
"""A copy lies up to this share of the window off its centre."""
STRETCH = 0.12
"""It is up to this much slower or faster, in natural logarithms."""
GAIN_DECIBELS = 14
NOISE_DECIBELS = (-80, -40)
"""Relative to the copy's peak."""
NOISELESS = 0.3
FULL_SCALE = 2**15 - 1


def has_rate_of_sound(recordings: Recordings) -> bool:
    is_one_signal = len(recordings.channels) == 1 and not recordings.channels[0].states
    return is_one_signal and (recordings.rate_hz or 0) >= LOWEST_SOUND_RATE


def in_mono(recordings: Recordings) -> Recordings:
    """Of stereo WAV files, the first channel."""
    if len(recordings.channels) != 2 or not recordings.are_wav_files or (recordings.rate_hz or 0) < LOWEST_SOUND_RATE:
        return recordings
    log.warning("The sound is stereo, and only ch1 is used. For the other, give --channels ch2.")
    return replace(recordings, channels=recordings.channels[:1], values=recordings.values[:, :1])


def clip_length(recordings: Recordings) -> int | None:
    """If most recordings are clips, and each has one label, the samples that nearly all clips fit in."""
    lengths = np.diff(recordings.stretches)
    of_clips = lengths[lengths <= LONGEST_CLIP_SECONDS * (recordings.rate_hz or 0)]
    are_labelled = recordings.answers.shape[1] == 1 and len(takes_of(recordings)) == len(lengths)
    return int(np.quantile(of_clips, HELD_WHOLE)) if are_labelled and 2 * len(of_clips) > len(lengths) else None


def energy_of(clip: Samples) -> Floats:
    """The share of each sample."""
    energy = (clip[:, 0] - clip.mean()).astype(np.float64) ** 2 + 1e-30
    return np.asarray(energy / energy.sum())


def places_in(clip: Samples, window: int, shift: int = 0) -> Ints:
    """The clip's samples in a window around the centre of its energy. Outside the clip they are below 0, or past it.

    The window is moved as little as it must to hold the whole clip, or to lie within a longer one.
    """
    centre = int(energy_of(clip) @ np.arange(len(clip)))
    earliest, latest = sorted((0, len(clip) - window))
    start = min(max(centre - window // 2, earliest), latest)
    return np.asarray(start + shift + np.arange(window))


def fits_in(clip: Samples, window: int) -> bool:
    """Not so a lasting sound, or several words."""
    return len(clip) <= window or energy_of(clip)[places_in(clip, window)].sum() >= HELD_ENERGY


def pieces_of(clip: Samples, window: int) -> list[Samples]:
    if fits_in(clip, window):
        return [clip]
    count, spare = divmod(len(clip), window)
    return np.split(clip[spare // 2 :][: count * window], count)


def in_silence(clip: Samples, places: Ints) -> Samples:
    is_inside = (places >= 0) & (places < len(clip))
    return np.where(is_inside[:, None], clip[places.clip(0, len(clip) - 1)], np.median(clip))


def placed(recordings: Recordings, window: int) -> Recordings:
    """Each clip as one window. A recording that does not fit in one stays as it is."""
    rows = []
    values = []
    ahead = []
    for first, end in pairwise(recordings.stretches.tolist()):
        clip = recordings.values[first:end]
        places = places_in(clip, window) if fits_in(clip, window) else np.arange(len(clip))
        rows.append(first + places.clip(0, len(clip) - 1))
        values.append(in_silence(clip, places))
        ahead.append(first + places - rows[-1])
    every_row = np.concatenate(rows)
    changes = {"parted": np.concatenate([np.arange(len(run)) == 0 for run in rows])}
    if "t" in recordings.about and recordings.rate_hz:
        changes["t"] = recordings.about["t"].to_numpy()[every_row] + np.concatenate(ahead) / recordings.rate_hz
    moved = recordings.of_rows(every_row, np.concatenate(values, dtype=np.float32), **changes)
    return replace(moved, gap_seconds=recordings.gap_seconds)


def variants(clip: Samples, window: int, copies: int, rng: np.random.Generator) -> Iterator[Samples]:
    """The clip as it is, and then at other speeds, places, gains and levels of noise."""
    yield in_silence(clip, places_in(clip, window))
    level = np.median(clip)
    loudest = max(FULL_SCALE, np.abs(clip).max())
    for _ in range(copies):
        times = np.arange(0, len(clip), np.exp(rng.uniform(-STRETCH, STRETCH)))
        sound: Samples = np.interp(times, np.arange(len(clip)), clip[:, 0] - level)[:, None]
        sound = in_silence(sound, places_in(sound, window, int(rng.uniform(-SHIFT, SHIFT) * window)))
        sound *= 10 ** (rng.uniform(-GAIN_DECIBELS, GAIN_DECIBELS) / 20)
        if rng.random() > NOISELESS:
            sound += rng.normal(0, np.abs(sound).max() * 10 ** (rng.uniform(*NOISE_DECIBELS) / 20), sound.shape)
        yield (level + sound).clip(-loudest, loudest)


def with_copies(recordings: Recordings, window: int, seed: int) -> Recordings:
    """Data augmentation: recordings of one window each. A clip's copies share its number, so no fold parts them."""
    rng = np.random.default_rng(seed)
    takes = takes_of(recordings)
    clips = [
        (number, take.first, piece)
        for number, take in enumerate(takes)
        for piece in pieces_of(recordings.values[slice(*take)], window)
    ]
    numbers, firsts, pieces = zip(*clips, strict=True)
    each = 1 + int(np.clip(MOST_VALUES // (window * len(clips)) - 1, 0, MOST_COPIES))
    values = np.empty((len(clips), each, window, 1), np.float32)
    for row, piece in zip(values, pieces, strict=True):
        row[:] = list(variants(piece, window, each - 1, rng))
    rows = np.repeat(firsts, each * window)
    made = made_up(
        recordings, rows, values.reshape(-1, 1), np.repeat(numbers, each * window), recordings.answers.iloc[rows]
    )
    made.about["parted"] = np.tile(np.arange(window) == 0, len(clips) * each)
    made.about[COPY] = np.tile(np.arange(each).repeat(window) > 0, len(clips))
    log.info(
        "Placed %s clips in windows of %d samples, each with %d varied copies", f"{len(clips):,}", window, each - 1
    )
    return made
