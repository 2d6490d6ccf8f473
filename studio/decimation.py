"""Reduces any number of samples to what a plot can show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints

FRAME = 256
"""Each column of a spectrogram is the spectrum of this many samples."""
DECIBELS = 70
"""A spectrogram shows this range below its loudest point."""


def envelope(samples: NDArray[Any], columns: int) -> tuple[Ints, NDArray[Any]]:
    """Returns rows and values to draw: all, or the least and the greatest of each column, so that no spike is lost."""
    if len(samples) <= 2 * columns:
        return np.arange(len(samples)), samples
    firsts = np.arange(columns) * len(samples) // columns
    extremes = np.stack([np.fmin.reduceat(samples, firsts), np.fmax.reduceat(samples, firsts)], axis=1)
    return firsts.repeat(2), extremes.ravel()


def spectrogram(samples: NDArray[Any], columns: int) -> NDArray[np.uint8]:
    """Returns levels as frequencies × columns, with the highest frequency first. The frames are spread evenly."""
    if len(samples) < FRAME:
        return np.zeros((FRAME // 2, columns), np.uint8)
    firsts = np.linspace(0, len(samples) - FRAME, columns).astype(np.int64)
    frames = np.nan_to_num(samples[firsts[:, None] + np.arange(FRAME)].astype(np.float64))
    spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * np.hanning(FRAME))
    levels = 20 * np.log10(np.abs(spectra[:, :0:-1].T) + 1e-12)
    shares = (1 + (levels - max(levels.max(), -100)) / DECIBELS).clip(0, 1)
    return np.asarray(255 * shares, np.uint8)
