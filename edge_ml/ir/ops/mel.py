"""Defines the front end for sound, a log mel spectrogram."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.elementwise import LOG_ONE, Log2, shifted
from edge_ml.ir.ops.spectral import FftBands

TAPER_BITS = 15
MAX_WORK = 2**24
"""All the frames of a window may hold at most this many samples together."""


@dataclass(frozen=True, eq=False)
class LogMel(Op):
    """Turns each frame of 16-bit samples into a row: 256 log2 of the magnitudes in triangular bands of each column.

    Each frame of each column has its own gain (block floating point). With s the bits of its largest sample, it is
    multiplied by `taper` and shifted so that 2^s would become 2^`sample_bits`. The FFT and its magnitudes are those
    of `FftBands`. A band is 256 s more than the logarithm of 1 plus its weighted sum.
    """

    stride: int
    taper: Ints
    """This is the window function. Its length is the frame's, a power of two."""
    sample_bits: int
    twiddle_bits: int
    corners: Ints
    """Band b rises from bin corners[b] to just before corners[b + 1], and falls from there to corners[b + 2]."""
    rising: Ints
    """Each bin from the first corner on has this weight in the band that rises there.

    It has the rest of `whole_weight` in the band that falls there.
    """
    whole_weight: int

    @cached_property
    def transform(self) -> FftBands:
        """Returns the FFT that gives the magnitude of each bin from the first corner to the last."""
        return FftBands(len(self.taper), self.twiddle_bits, np.arange(self.corners[0], self.corners[-1] + 1))

    @property
    def weights(self) -> Ints:
        """Returns the mel filter bank, as bands × the bins of `transform`."""
        sides = np.searchsorted(self.corners, self.transform.edges[:-1], side="right") - 1
        bands = np.arange(len(self.corners) - 2)[:, None]
        return np.asarray((sides == bands) * self.rising + (sides == bands + 1) * (self.whole_weight - self.rising))

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (size,), (corners,) = self.taper.shape, self.corners.shape
        require(size <= rows and 0 < self.stride <= size, "frames must fit the samples")
        require(corners > 2 and (np.diff(self.corners) >= 0).all(), "a mel band's corners must rise")
        require(self.corners[0] < self.corners[-1] <= size, "mel bands must lie within the spectrum")
        bins, _ = self.transform.shape((size, 1))
        fits = self.rising.shape == (bins,) and self.rising.min() >= 0 and self.rising.max() <= self.whole_weight
        require(fits and 0 < self.sample_bits < TAPER_BITS, "mel bands have the wrong weights")
        require(self.taper.min() >= 0 and self.taper.max() < 2**TAPER_BITS, "a taper lies between 0 and 1")
        frames = (rows - size) // self.stride + 1
        require(max(frames * columns * size, bins * corners) <= MAX_WORK, "there are too many frames or bands")
        return frames, columns * (corners - 2)

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        require(x.lo.min() >= -(2**15) and x.hi.max() < 2**15, "frames take samples of 16 bits")
        peak = np.full((len(self.taper), 1), 2**self.sample_bits)
        widest = int((self.corners[2:] - self.corners[:-2]).max())
        of_widest = FftBands(len(self.taper), self.twiddle_bits, np.array([1, 1 + widest]))
        most = self.whole_weight * of_widest.bounds(Bounds(-peak, peak)).hi + 1
        require_int32("a mel band", most)
        return Bounds(np.array(0), Log2().run(most) + LOG_ONE * TAPER_BITS)

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        frames: Ints = sliding_window_view(x, len(self.taper), axis=1)[:, :: self.stride]
        count = frames.shape[1]
        frames = frames.reshape(len(x), count * x.shape[2], len(self.taper))
        bits = np.frexp(np.maximum(frames, ~frames).max(axis=2, keepdims=True))[1].astype(np.int64)
        tapered = shifted(frames * self.taper, TAPER_BITS + bits - self.sample_bits)
        magnitudes = self.transform.run(tapered.swapaxes(1, 2)).swapaxes(1, 2)
        sums = (magnitudes.astype(np.float64) @ self.weights.T.astype(np.float64)).astype(np.int64)
        logs = Log2().run(sums + 1) + LOG_ONE * bits
        return np.asarray(logs.reshape(len(x), count, x.shape[2] * logs.shape[2]))
