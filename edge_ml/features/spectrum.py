"""Defines the frequency-domain features. Each gives a column for each signal, and a row for each band."""

import numpy as np

from edge_ml.features.statistics import PEAK_BITS, exponent, log, normalised
from edge_ml.features.window import Window
from edge_ml.ir import Ints, Node
from edge_ml.ir.build import clamp, ints, mul, sub
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.spectral import FftBands, Haar
from edge_ml.quantize.value import Value

MAX_HAAR_LEVELS = 8
FINER = 4
"""`fine` has this many times the bands of `fft`."""
FLOOR_OCTAVES = 4
"""An FFT band reads no lower than this many octaves below one count."""


def band_edges(bins: int, bands: int) -> Ints:
    """Returns the edges of bands over bins 1 to `bins`. They widen with frequency, and each has at least one bin."""
    bands = min(bands, bins)
    return ints(1 + np.arange(bands + 1) + np.floor((bins - bands) * np.linspace(0, 1, bands + 1) ** 2 + 1e-9))


def in_octaves(window: Window, logs: Node, one_count: float) -> Value:
    """Scales `logs` as log2 of a real amplitude, given that it reads `one_count` octaves for one count."""
    return window.counts.derive(logs, 1 / LOG_ONE, np.log2(window.counts.step) - one_count)


def haar(window: Window) -> Value:
    """Gives log2 of the summed detail magnitudes at each level of the Haar wavelet transform, finest first."""
    levels = int(np.clip(window.samples.bit_length() - 2, 1, MAX_HAAR_LEVELS))
    return in_octaves(window, log(Haar(levels)(window.counts.node)), one_count=0)


def fft_bands(window: Window, count: int) -> Value:
    """Gives log2 of the summed amplitudes in each band, lowest first. The FFT runs in block floating point."""
    stages = max(2, (window.samples - 1).bit_length())
    twiddle_bits = (31 - stages) // 2
    bits_for_products = 30 - stages - twiddle_bits  # each stage adds a bit, and then comes a twiddle factor
    bits_for_widest_band = 36 - 2 * stages
    bits = min(bits_for_products, bits_for_widest_band)
    transform = FftBands(2**stages, twiddle_bits, band_edges(2**stages // 2, count))
    logs = sub(log(transform(normalised(window, bits))), mul(exponent(window).node, LOG_ONE))
    one_count = np.log2(window.samples) + bits - PEAK_BITS
    return in_octaves(window, clamp(logs, round((one_count - FLOOR_OCTAVES) * LOG_ONE), 2**15 - 1), one_count)


def fft(window: Window) -> Value:
    return fft_bands(window, window.signals.bands)


def fine(window: Window) -> Value:
    return fft_bands(window, FINER * window.signals.bands)
