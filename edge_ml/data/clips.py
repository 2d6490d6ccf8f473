"""Clips of sound, such as spoken words: each is one example, whatever its length."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge_ml.data.labels import rearranged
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
BLOCK = 2**18
"""The energy of so many samples is computed at once."""
COPY = "copy"
"""The column of `Recordings.origins` that marks varied copies, which are trained on but never held out."""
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


def energies(clip: Samples) -> Callable[[int, int], Floats]:
    """A function from a span of samples to each one's share of the clip's energy. An hour's are too many to hold."""
    mean = clip.mean()

    def energy(first: int, end: int) -> Floats:
        return np.asarray((clip[first:end, 0] - mean).astype(np.float64) ** 2 + 1e-30)

    total = sum(energy(at, at + BLOCK).sum() for at in range(0, len(clip), BLOCK))
    return lambda first, end: energy(first, end) / total


def start_in(clip: Samples, window: int) -> int:
    """Where a window starts that lies around the centre of the clip's energy. Before the clip, that is below 0.

    The window is moved as little as it must to hold the whole clip, or to lie within a longer one.
    """
    shares = energies(clip)
    blocks = pairwise([*range(0, len(clip), BLOCK), len(clip)])
    centre = int(sum(shares(first, end) @ np.arange(first, end) for first, end in blocks))
    earliest, latest = sorted((0, len(clip) - window))
    return min(max(centre - window // 2, earliest), latest)


def places_in(clip: Samples, window: int, shift: int = 0) -> Ints:
    """The clip's samples in that window. Outside the clip they are below 0, or past it."""
    return start_in(clip, window) + shift + np.arange(window, dtype=np.int64)


def fits_in(clip: Samples, window: int) -> bool:
    """Not so a lasting sound, or several words."""
    if len(clip) <= window:
        return True
    start = start_in(clip, window)
    return bool(energies(clip)(start, start + window).sum() >= HELD_ENERGY)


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
    clips = np.split(recordings.values, recordings.stretches[1:-1])
    fitting = np.array([fits_in(clip, window) for clip in clips])
    if not fitting.any():
        return recordings
    lengths = np.where(fitting, window, np.diff(recordings.stretches))
    starts = np.zeros(len(clips), np.int64)
    values = np.empty((lengths.sum(), recordings.values.shape[1]), np.float32)
    for at, (clip, new) in enumerate(zip(clips, np.split(values, lengths.cumsum()[:-1]), strict=True)):
        starts[at] = start_in(clip, window) if fitting[at] else 0
        new[:] = in_silence(clip, starts[at] + np.arange(window)) if fitting[at] else clip
    return recordings.refitted(starts, lengths, values)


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
    rows = np.repeat(firsts, each)
    labels = rearranged(recordings.answers, len(rows) * window, lambda codes: codes[rows].repeat(window))
    about = {"take": np.repeat(numbers, each), "parted": True, COPY: np.tile(np.arange(each) > 0, len(clips))}
    made = made_up(recordings, rows, np.full(len(rows), window), values.reshape(-1, 1), labels, **about)
    log.info(
        "Placed %s clips in windows of %d samples, each with %d varied copies", f"{len(clips):,}", window, each - 1
    )
    return made
