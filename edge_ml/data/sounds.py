"""Finds the sound in a clip that has silence around it, and puts sounds into noise."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from edge_ml.data.clips import has_rate_of_sound
from edge_ml.data.recordings import Recordings
from edge_ml.data.takes import Rests, Samples, TakeRows, takes_of
from edge_ml.ir import Floats

FRAME_SECONDS = 0.02
LOUDEST_SECONDS = 0.2
"""A sound's level is its power over its loudest stretch of this length."""
STEADY_DECIBELS = 15
"""A sound counts as noise, and not as speech or the like, if its level varies by less than this."""
END_OF_A_TAKE = 0.88
"""Where a take is placed for mixing, its sound ends at this share of the window."""
QUIETEST = 0.1
OVER_THE_FLOOR = 2.5
UNDER_THE_PEAK = 1e-3
"""A frame sounds if its power is that many times that of the quietest share, and this share of the loudest one's."""
LONGEST_PAUSE_SECONDS = 0.3
"""A longer silence parts a sound from the clicks and breaths around it."""
QUIET_TAIL = 0.2
"""The end of a clip is quiet if it is under this share of the clip's loudness."""
STREAM_DECIBELS = (8, 25)
"""In a stream that scores a model, the noise lies this far under the takes."""
ROOM_SECONDS = 15
"""It changes this often."""
LOUDEST_FLOOR = 0.1
"""A clip's noise floor is at most this share of its loudness, since a trimmed clip holds only its word."""
SOFTEST_FLOOR = 0.5
"""It is at least this many counts of 16 bits, as no microphone is silent."""


def frame_powers(sound: Samples, rate: float) -> Floats:
    frame = min(len(sound), max(2, round(FRAME_SECONDS * rate)))
    frames = sound[: len(sound) // frame * frame].reshape(-1, frame, sound.shape[1])
    return np.asarray(frames.var(axis=1).mean(axis=1), np.float64)


def levels(sound: Samples, rate: float) -> Floats:
    powers = frame_powers(sound, rate)
    count = min(len(powers), round(LOUDEST_SECONDS / FRAME_SECONDS))
    return np.convolve(powers, np.full(count, 1 / count), "valid")


def loudness(sound: Samples, rate: float) -> float:
    """Returns the root of the sound's level."""
    return float(np.sqrt(levels(sound, rate).max()))


def is_steady(sound: Samples, rate: float) -> bool:
    low, high = np.quantile(levels(sound, rate), [0.05, 0.95])
    return bool(low > high * 10 ** (-STEADY_DECIBELS / 10))


def sounding(values: Samples, take: TakeRows, rate: float) -> TakeRows:
    """Returns the part of a take that holds its sound: the run of loud frames with the most energy."""
    powers = frame_powers(values[slice(*take)], rate)
    loud = np.flatnonzero(powers > max(OVER_THE_FLOOR * np.quantile(powers, QUIETEST), UNDER_THE_PEAK * powers.max()))
    if not len(loud):
        return take
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > LONGEST_PAUSE_SECONDS / FRAME_SECONDS) + 1)
    run = max(runs, key=lambda frames: powers[frames].sum())
    frame = take.length / len(powers)
    return TakeRows(take.first + int(run[0] * frame), take.first + int((run[-1] + 1) * frame))


class Pauses(Rests):
    """Draws the rest between clips of sound. Noise that starts or stops at a clip's edge would be heard as an event."""

    def floor(self, clip: Samples) -> float:
        quietest = float(np.sqrt(np.quantile(frame_powers(clip, self.rate), QUIETEST)))
        return max(SOFTEST_FLOOR, min(quietest, LOUDEST_FLOOR * loudness(clip, self.rate)))

    def between(self, earlier: Samples, later: Samples, length: int) -> Samples:
        """Draws noise that fades from the floor of one clip to that of the next."""
        floors = np.geomspace(self.floor(earlier), self.floor(later), length)[:, None]
        path = np.linspace(earlier[-1], later[0], length)
        return np.asarray(path + self.rng.normal(size=path.shape) * floors)


def rests_for(recordings: Recordings) -> type[Rests]:
    return Pauses if recordings.are_sound_files and has_rate_of_sound(recordings) else Rests


def made_up_noise(shape: tuple[int, ...], rate: float, rng: Generator) -> Samples:
    """Draws noise of any colour from white to brown, whose level sways. Its root mean square is 1."""
    length = shape[0]
    hertz = np.fft.rfftfreq(length, 1 / rate) + rate / 200
    octaves = np.log2(hertz / hertz[0])
    decibels = np.interp(octaves, np.arange(8), rng.normal(0, 4, 8)) - rng.uniform(0, 6) * octaves
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=shape), axis=0) * 10 ** (decibels[:, None] / 20), length, axis=0)
    sway = rng.normal(0, rng.uniform(0, 3), 2 + int(rng.uniform(0, 10) * length / rate))
    noise *= 10 ** (np.interp(np.linspace(0, len(sway) - 1, length), np.arange(len(sway)), sway)[:, None] / 20)
    return np.asarray(noise / noise.std(), np.float32)


def placed_by_end(recordings: Recordings, window: int) -> Recordings:
    """Pads each clip that is shorter than the window, so that its sound ends at `END_OF_A_TAKE`.

    What then lies past the window is dropped if it is quiet.
    """
    values, rate = recordings.values, recordings.rate_hz or 0
    lengths = np.diff(recordings.stretches)
    if lengths.min() >= window:
        return recordings
    starts = np.zeros_like(lengths)
    for at in np.flatnonzero(lengths < window):
        clip = values[recordings.stretches[at] :][: lengths[at]]
        starts[at] = min(0, sounding(clip, TakeRows(0, len(clip)), rate).end - int(END_OF_A_TAKE * window))
        tail = clip[window + starts[at] :]
        is_heard = len(tail) and loudness(tail, rate) > QUIET_TAIL * loudness(clip, rate)
        lengths[at] = window + (len(tail) if is_heard else 0)
    return recordings.refitted(starts, lengths, marks_padding=True)


def bring_to_level(stream: Recordings, level: float) -> None:
    """Makes each clip of a played stream so loud, unless it is steady noise."""
    for take in takes_of(stream)[1::2]:
        clip, rate = stream.values[slice(*take)], stream.rate_hz or 0
        if (own := loudness(clip, rate)) and not is_steady(clip, rate):
            clip += (clip - clip.mean(axis=0)) * (level / own - 1)


def add_noise(stream: Recordings, noises: Sequence[Samples], level: float, rng: Generator) -> None:
    """Adds noise to a stream whose takes have this level. With no recorded noises, it makes some up."""
    rate = stream.rate_hz or 0
    for room in np.array_split(stream.values, 1 + int(len(stream.values) / rate / ROOM_SECONDS)):
        if noises:
            recorded = noises[int(rng.integers(len(noises)))]
            noise = recorded.take(rng.integers(len(recorded)) + np.arange(len(room)), axis=0, mode="wrap")
            noise = (noise - noise.mean(axis=0)) / noise.std(axis=0).max()
        else:
            noise = made_up_noise(room.shape, rate, rng)
        room += noise * (level * 10 ** (-rng.uniform(*STREAM_DECIBELS) / 20))
