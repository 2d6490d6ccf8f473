"""Made-up sounds."""

import numpy as np
from scipy.io import wavfile

RATE = 8000


def chirp(rising, length, rng):
    """A tone that glides between a low and a high pitch, at any loudness."""
    pitch = np.linspace(rng.uniform(300, 500), rng.uniform(1500, 2000), length)[:: 1 if rising else -1]
    tone = np.sin(2 * np.pi * np.cumsum(pitch) / RATE) * np.hanning(length)
    return tone * 10 ** rng.uniform(2.7, 4.3) + rng.normal(0, 10, length)


def chirps(each, seed, length=2048):
    rng, y = np.random.default_rng(seed), np.tile([0, 1], each)
    return np.array([chirp(rising, length, rng) for rising in y])[:, :, None], y


def syllables(decibels, length=9920):
    """Two bursts of harmonics over faint noise, at 16 kHz and this far from full scale."""
    t = np.arange(length) / 16000
    tones = sum(np.sin(2 * np.pi * 140 * n * t * (1 + t)) / n for n in range(1, 20)) * np.sin(10 * t) ** 4
    sound = tones + np.random.RandomState(0).normal(0, 0.02, length)
    return np.rint(sound / np.abs(sound).max() * 32767 * 10 ** (decibels / 20)).clip(-32768, 32767).astype(np.int16)


def write_clips(folder, each, seed=0, rate=RATE):
    """WAV files of `up` and `down`, of different lengths, with some quiet around each."""
    rng = np.random.default_rng(seed)
    for label in ("up", "down"):
        (folder / label).mkdir(parents=True)
        for number in range(each):
            before, after = (rng.normal(0, 10, rng.integers(400)) for _ in range(2))
            sound = np.concatenate([before, chirp(label == "up", rng.integers(1200, 2400), rng), after])
            resampled = np.interp(np.arange(0, len(sound), RATE / rate), np.arange(len(sound)), sound)
            wavfile.write(folder / label / f"{number}.wav", rate, resampled.astype(np.int16))
    return folder
