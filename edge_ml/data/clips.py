"""Turns clips of sound, such as spoken words, into one example each, whatever their length."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge_ml.data.recordings import Recordings
from edge_ml.data.takes import Samples, takes_of
from edge_ml.ir import Floats, Ints

log = logging.getLogger(__name__)

LOWEST_SOUND_RATE = 4000
LONGEST_CLIP_SECONDS = 3
HELD_WHOLE = 0.95
"""The window is made long enough to hold this share of the clips whole."""
HELD_ENERGY = 0.9
"""A longer clip is cut to one window if that holds this share of its energy."""
BLOCK = 2**18
"""Energy is computed for this many samples at a time, to bound memory."""
COPY = "copy"
"""This column of `Recordings.origins` marks augmented copies, which are trained on but never held out."""
MOST_COPIES = 3


def has_rate_of_sound(recordings: Recordings) -> bool:
    return (recordings.rate_hz or 0) >= LOWEST_SOUND_RATE


def in_mono(recordings: Recordings) -> Recordings:
    """Keeps only the first channel of stereo WAV files, with a warning. Leaves other recordings alone."""
    if len(recordings.channels) != 2 or not recordings.are_sound_files or not has_rate_of_sound(recordings):
        return recordings
    log.warning("The sound is stereo, and only ch1 is used. For the other, give --channels ch2; for both, ch1,ch2.")
    return replace(recordings, channels=recordings.channels[:1], values=recordings.values[:, :1])


def clip_length(recordings: Recordings) -> int | None:
    """Returns a length in samples that nearly all clips fit in, or None unless most recordings are labelled clips."""
    lengths = np.diff(recordings.stretches)
    of_clips = lengths[lengths <= LONGEST_CLIP_SECONDS * (recordings.rate_hz or 0)]
    are_labelled = recordings.answers.shape[1] == 1 and len(takes_of(recordings)) == len(lengths)
    return int(np.quantile(of_clips, HELD_WHOLE)) if are_labelled and 2 * len(of_clips) > len(lengths) else None


def energies(clip: Samples) -> Callable[[int, int], Floats]:
    """Returns a function that gives each sample's share of the clip's energy, for a span of samples.

    It works on spans because the energies of a long recording would take too much memory at once.
    """
    mean = clip.mean(axis=0)

    def energy(first: int, end: int) -> Floats:
        return np.asarray(((clip[first:end] - mean).astype(np.float64) ** 2).sum(axis=1) + 1e-30)

    total = sum(energy(at, at + BLOCK).sum() for at in range(0, len(clip), BLOCK))
    return lambda first, end: energy(first, end) / total


def start_in(clip: Samples, window: int) -> int:
    """Returns the start of a window around the centre of the clip's energy. It is below 0 if it lies before the clip.

    The window is moved as little as it must to hold the whole clip, or to lie within a longer one.
    """
    shares = energies(clip)
    blocks = pairwise([*range(0, len(clip), BLOCK), len(clip)])
    centre = int(sum(shares(first, end) @ np.arange(first, end) for first, end in blocks))
    earliest, latest = sorted((0, len(clip) - window))
    return min(max(centre - window // 2, earliest), latest)


def places_in(clip: Samples, window: int, shift: int = 0) -> Ints:
    """Returns the indices in the clip of the window that `start_in` chooses. Some may lie outside the clip."""
    return start_in(clip, window) + shift + np.arange(window, dtype=np.int64)


def fits_in(clip: Samples, window: int) -> bool:
    """Says whether one window holds nearly all of the clip's energy. A lasting sound or several words do not fit."""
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
    return np.where(is_inside[:, None], clip[places.clip(0, len(clip) - 1)], np.median(clip, axis=0))


def placed(recordings: Recordings, window: int) -> Recordings:
    """Cuts or pads each clip to exactly one window. A recording that does not fit in one stays as it is."""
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
