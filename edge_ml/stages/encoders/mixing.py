"""Draws batches of takes in noise, afresh each time. It mixes the powers of mel bands, so no FFT is repeated."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_ml.data.sounds import END_OF_A_TAKE, LOUDEST_SECONDS, STEADY_DECIBELS
from edge_ml.data.takes import Samples
from edge_ml.features.sound import Spectrogram
from edge_ml.ir import Floats, Ints
from edge_ml.stages.encoders.convolutional import Batch, moving_means

WHOLE, REVERSED, HALVED, SPLICED, OTHER, NOISE = COUNTS = 19, 5, 6, 5, 9, 4
"""A batch has so many whole, reversed and halved takes, spliced and plain other sounds, and stretches of noise."""
BATCH = sum(COUNTS)
KINDS = np.eye(len(COUNTS), dtype=bool).repeat(COUNTS, axis=1)
"""Each row marks the examples of one of those kinds."""
BACKWARDS = 0.25
"""This share of the other sounds is reversed too."""
CROSSED, FILLED = 0.6, 0.7
"""A halved take gets half of another word with the first chance, and else another sound with the second."""
WINDOWS = 20
"""An example holds this many windows in a row."""
FOUND_SECONDS = (0.04, 0.44)
"""A take must be found in some window that ends this long after it."""
SHORTEST_SPOILT_SECONDS = 0.16
"""Half of a shorter take, such as a knock, still sounds like the take."""
NOISE_DECIBELS = (0, 30)
CLEAN_DECIBELS = (30, 100)
FLOOR_DECIBELS = (45, 90)
"""Noise, the noise of a clean example, and the weakest sound that the counts can show lie this far under a take."""
GATED, GATE = 0.5, 4
"""That share of sounds loses so many times its own hiss, which would else tell the takes from the background."""
MARGIN_SECONDS = 0.1
CLEAN = 0.1
TALKING = 0.15
TALKER_DECIBELS = (8, 30)
"""That share of examples also has other sounds, this far under the take."""
STALE = 0.15
STALE_SECONDS = (0.6, 1.2)
"""That share also has a take that ended so long before the first window. It must not be found a second time."""
SWITCHED = 0.2
SWITCH_DECIBELS = (5, 45)
"""In that share, a noise so far under the take starts or stops."""
PRECEDED = 0.3
"""In this share of examples, another sound ends shortly before the take."""
TEMPO = 0.18
"""Tempo changes by up to this much either way, as a natural logarithm."""
PITCH = 0.13
TAKE_TILT_DECIBELS, NOISE_TILT_DECIBELS = 5, 6
ECHOING = 0.25
ECHO_SECONDS = (0.15, 0.8)
"""That share of examples is heard in a room, whose echo takes this long to fall by 60 dB."""


def from_decibels(decibels: Floats) -> Samples:
    return np.asarray(np.exp(math.log(10) / 10 * decibels), np.float32)


class Mixer:
    """It is given windows of bands in dB. In each window of a take, that ends at `END_OF_A_TAKE`."""

    def __init__(
        self,
        X: Floats,
        y: Ints,
        background: int,
        stride: int,
        spectrogram: Spectrogram,
        frame_rate: float,
        rng: Generator,
    ) -> None:
        self.y = y
        self.background = background
        self.frame_rate = frame_rate
        self.rng = rng
        self.hertz = spectrogram.hertz[1:-1]
        self.frames = X.shape[1]
        self.window_ends = self.frames - 1 + stride * np.arange(WINDOWS)
        self.time = np.arange(self.window_ends[-1] + 1)
        self.end = END_OF_A_TAKE * self.frames

        powers = np.empty(X.shape, np.float32)
        for bands, own in zip(X, powers, strict=True):
            own[:] = from_decibels(bands - bands.max())
        widths = np.resize(spectrogram.hertz[2:] - spectrogram.hertz[:-2], X.shape[2])
        # A band sums magnitudes, so its square counts its width twice.
        energy = powers @ (1 / widths).astype(np.float32)
        levels = moving_means(energy[:, :, None], round(LOUDEST_SECONDS * frame_rate))[:, :, 0]
        loudest = levels.max(axis=1)
        self.powers = np.divide(powers, loudest[:, None, None], out=powers)
        self.floor = (widths * widths / widths.sum()).astype(np.float32)
        """This is white noise, as loud as a take."""
        shares = energy.cumsum(axis=1) / energy.sum(axis=1, keepdims=True)
        self.starts, self.middles, ends = ((shares < share).sum(axis=1) for share in (0.02, 0.5, 0.98))

        self.hiss = np.array([self.hiss_of(row, self.starts[row], end) for row, end in enumerate(ends)], np.float32)

        is_steady = levels.min(axis=1) > loudest * from_decibels(np.array(-STEADY_DECIBELS))
        self.takes = [np.flatnonzero(y == label) for label in np.unique(y) if label != background]
        self.noises = np.flatnonzero((y == background) & is_steady)
        self.others = np.flatnonzero((y == background) & ~is_steady)
        self.long_takes = np.flatnonzero(
            (y != background) & (ends - self.starts >= SHORTEST_SPOILT_SECONDS * frame_rate)
        )
        if not len(self.noises):
            self.noises = self.others
        if not len(self.others):
            self.others = self.noises

    def hiss_of(self, row: int, first: int, last: int) -> Samples:
        """Returns the bands' usual powers around a window's sound, or 0 if too little was recorded there."""
        frames, margin = np.arange(1, self.frames), MARGIN_SECONDS * self.frame_rate
        is_padding = (np.diff(self.powers[row], axis=0) == 0).all(axis=1)
        around = self.powers[row, frames[~is_padding & ((frames < first - margin) | (frames > last + margin))]]
        return np.asarray(np.median(around, axis=0) if len(around) >= margin else np.zeros(around.shape[1]))

    def timbres(self, tilt: float) -> Samples:
        """Draws a matrix for each example, which moves the bands to another pitch and tilts their levels."""
        bands = np.arange(len(self.hertz))
        places = np.interp(self.hertz * np.exp(self.rng.uniform(-PITCH, PITCH, (BATCH, 1))), self.hertz, bands)
        moved = np.maximum(1 - np.abs(bands[:, None] - places[:, None], dtype=np.float32), 0)
        curves = np.cos(np.pi * np.outer([1, 2, 3], bands) / len(bands)) / [[1], [2], [3]]
        return np.asarray(moved * from_decibels(self.rng.normal(0, tilt, (BATCH, 3)) @ curves)[:, None])

    def coloured(self, powers: Samples, tilt: float) -> Samples:
        return (powers.reshape(BATCH, -1, len(self.hertz)) @ self.timbres(tilt)).reshape(powers.shape)

    def places(self, ends: Floats) -> Floats:
        """Returns the frames of a window that each example plays, at any tempo, so that a take would end at `ends`."""
        return np.asarray(self.end + (self.time - ends[:, None]) * np.exp(self.rng.uniform(-TEMPO, TEMPO, (BATCH, 1))))

    def played(self, rows: Ints, places: Floats) -> Samples:
        """Plays these windows at those places. Beyond its ends, a window runs back and forth."""
        last = self.frames - 1
        frames = last - np.abs(np.rint(places).astype(np.intp) % (2 * last) - last)
        all_frames: Samples = self.powers.reshape(-1, self.powers.shape[2])
        return np.asarray(all_frames.take(rows[:, None] * self.frames + frames, axis=0))

    def anywhere_in(self, rows: Ints) -> Samples:
        return self.played(self.rng.choice(rows, BATCH), self.places(self.rng.uniform(0, 2 * self.frames, BATCH)))

    def chance(self, share: float) -> NDArray[np.bool_]:
        return self.rng.random((BATCH, 1)) < share

    def gains(self, decibels: tuple[float, float], share: float = 1) -> Samples:
        """Draws a gain so many dB under 1 for that share of the examples, and 0 for the rest."""
        shape = BATCH, 1, 1
        return from_decibels(-self.rng.uniform(*decibels, shape)) * (self.rng.random(shape) < share)

    def foreground(self, ends: Floats) -> tuple[Samples, Ints]:
        """Returns the sounds that the examples are about, and their labels.

        Other speech is always too scarce, so more is made by reversing and splicing it, and the takes.
        """
        rng = self.rng
        whole = [rng.choice(self.takes[at]) for at in rng.integers(len(self.takes), size=WHOLE)]
        spoilable = self.long_takes if len(self.long_takes) else self.others
        spoilt, others = rng.choice(spoilable, REVERSED + HALVED), rng.choice(self.others, SPLICED + OTHER)
        rows = np.concatenate([whole, spoilt, others, rng.choice(self.noises, NOISE)])
        _, is_reversed, is_halved, is_spliced, *_ = KINDS[:, :, None]
        places = self.places(ends)
        starts, middles = self.starts[rows, None], self.middles[rows, None]
        is_background = self.y[rows, None] == self.background
        places = np.where(is_reversed | is_background & self.chance(BACKWARDS), starts + self.end - places, places)
        sounds = self.played(rows, places) * (is_background | (places >= 0) & (places < self.frames))[:, :, None]
        sounds = np.maximum(sounds - (GATE * self.hiss[rows] * self.chance(GATED))[:, None], 0)

        other = self.played(rng.choice(self.others, BATCH), self.places(ends))
        donors = rng.choice(spoilable, BATCH)
        is_donated = is_halved & (self.y[donors] != self.y[rows])[:, None] & self.chance(CROSSED)
        donated = self.played(donors, places - middles + self.middles[donors, None])
        filling = other * np.where(is_halved[:, :, None], self.gains((0, 6), FILLED), np.float32(1))
        is_replaced = is_halved & ((places < middles) == self.chance(0.5))
        is_replaced |= is_spliced & (places >= rng.uniform(starts.clip(max=self.end), self.end))
        sounds = np.where(is_replaced[:, :, None], np.where(is_donated[:, :, None], donated, filling), sounds)

        is_before = places < starts - rng.uniform(0, 0.6 * self.frame_rate, (BATCH, 1))
        sounds += np.roll(other, -self.frames // 2, axis=1) * (is_before[:, :, None] * self.gains((-6, 10), PRECEDED))
        return sounds, np.where(np.arange(BATCH) < WHOLE, self.y[rows], self.background)

    def distractions(self) -> Samples:
        """Returns what says nothing of the label: other talk, a take that is over, and noise that starts or stops."""
        rng = self.rng
        places = self.places(self.window_ends[0] - rng.uniform(*STALE_SECONDS, BATCH) * self.frame_rate)
        stale = self.played(rng.choice(np.concatenate(self.takes), BATCH), places) * (places < self.frames)[:, :, None]
        is_on = (self.time < rng.uniform(0, len(self.time), (BATCH, 1))) == self.chance(0.5)
        switched = np.where(self.chance(0.5)[:, :, None], self.anywhere_in(self.noises), self.floor) * is_on[:, :, None]
        talk = self.anywhere_in(self.others) * self.gains(TALKER_DECIBELS, TALKING)
        return np.asarray(talk + stale * self.gains((-6, 6), STALE) + switched * self.gains(SWITCH_DECIBELS, SWITCHED))

    def in_a_room(self, sounds: Samples) -> Samples:
        delays = self.time[:, None] - self.time
        decibels = -60 * delays.clip(0) / (self.rng.uniform(*ECHO_SECONDS) * self.frame_rate)
        echo = from_decibels(decibels) * ((delays > 0) & (decibels > -80))
        return np.asarray(sounds + (echo / echo[-1].sum()) @ sounds * self.gains((0, 15), ECHOING))

    def draw(self) -> Batch:
        earliest, latest = np.multiply(FOUND_SECONDS, self.frame_rate)
        ends = self.rng.uniform(self.window_ends[0] - latest / 2, self.window_ends[-1] - latest / 2, BATCH)
        sounds, y = self.foreground(ends)
        sounds += self.distractions()
        clean = self.gains(CLEAN_DECIBELS, CLEAN)
        noise = self.anywhere_in(self.noises) * np.where(clean, clean, self.gains(NOISE_DECIBELS))
        powers = self.in_a_room(self.coloured(sounds, TAKE_TILT_DECIBELS)) + self.coloured(noise, NOISE_TILT_DECIBELS)
        powers += self.floor * self.gains(FLOOR_DECIBELS)
        since = self.window_ends - ends[:, None]
        return Batch(
            10 * np.log10(powers), y, (y[:, None] == self.background) | ((since >= earliest) & (since <= latest))
        )
