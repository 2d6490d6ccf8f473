"""Defines the front ends for sound: log mel spectrograms of magnitudes, and of powers."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.elementwise import LOG_ONE, Log2, shifted
from edge_ml.ir.ops.spectral import FftBands

TAPER_BITS = 15
MAX_WORK = 2**24
"""All the frames of a window may hold at most this many samples together."""
WHOLE_TAPER_BITS = 12
"""The taper of `LogMelPower` has this many fraction bits."""
SQUARED_BITS = 9
"""A bin is cut to this many bits and a sign before it is squared."""


def bits_of(x: Ints, axis: int) -> Ints:
    """Returns how many bits the largest element along an axis has, apart from its sign."""
    return np.asarray(np.frexp(np.maximum(x, ~x).max(axis=axis, keepdims=True, initial=0))[1], np.int64)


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

    @property
    def size(self) -> int:
        """Returns the length of the FFT."""
        return len(self.taper)

    @cached_property
    def transform(self) -> FftBands:
        """Returns the FFT that gives the magnitude of each bin from the first corner to the last."""
        return FftBands(self.size, self.twiddle_bits, np.arange(self.corners[0], self.corners[-1] + 1))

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
        require(self.corners[0] < self.corners[-1] <= self.size, "mel bands must lie within the spectrum")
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
        logs = self.logs(frames.reshape(len(x), count * x.shape[2], len(self.taper)))
        return logs.reshape(len(x), count, x.shape[2] * logs.shape[2])

    def logs(self, frames: Ints) -> Ints:
        """Turns examples × frames × samples into examples × frames × bands."""
        bits = bits_of(frames, axis=2)
        tapered = shifted(frames * self.taper, TAPER_BITS + bits - self.sample_bits)
        magnitudes = self.transform.run(tapered.swapaxes(1, 2)).swapaxes(1, 2)
        sums = (magnitudes.astype(np.float64) @ self.weights.T.astype(np.float64)).astype(np.int64)
        return Log2().run(sums + 1) + LOG_ONE * bits


@dataclass(frozen=True, eq=False)
class LogMelPower(LogMel):
    """Gives 256 log2 of the powers in the bands, which is what the front end of TFLite Micro sums.

    As there, a tapered sample is rounded down to a whole number, and the frame is padded with zeros to a power of two.
    With s the bits of its largest tapered sample, it is scaled so that 2^s would become 2^`sample_bits`.

    The bins between two corners share a shift, which leaves `SQUARED_BITS` of the largest part. A band's two sides and
    its floor are added at the greater shift, e. The band is 512 (s + e) more than the logarithm of 1 plus that sum.
    """

    floors: Ints
    """This power is added to each band, as the rounding in a 16-bit FFT adds it."""

    @property
    def size(self) -> int:
        return 1 << (len(self.taper) - 1).bit_length()

    def shape(self, *inputs: Shape) -> Shape:
        shape = super().shape(*inputs)
        require(len(self.taper) % 4 == 0 and self.taper.max() <= 2**WHOLE_TAPER_BITS, "a taper of powers is wrong")
        require(self.floors.shape == (len(self.corners) - 2,) and self.floors.min() >= 0, "each band has one floor")
        return shape

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        require(x.lo.min() >= -(2**15) and x.hi.max() < 2**15, "frames take samples of 16 bits")
        peak = np.full((self.size, 1), 2**self.sample_bits)
        largest = int(self.transform.bounds(Bounds(-peak, peak)).hi.max())
        shift = max(0, largest.bit_length() - SQUARED_BITS)
        require(shift < 16, "a bin is too large to be squared")
        power = 2 * 4**SQUARED_BITS
        most = self.weights.sum(axis=1) * power + self.floors + 1
        require_int32("a mel band", most, np.diff(self.corners) * self.whole_weight * power)
        return Bounds(np.array(0), Log2().run(most.max(keepdims=True)) + 2 * LOG_ONE * (TAPER_BITS + shift))

    def logs(self, frames: Ints) -> Ints:
        tapered = frames * self.taper >> WHOLE_TAPER_BITS
        bits = bits_of(tapered, axis=2)
        scaled = shifted(tapered << (TAPER_BITS - bits), TAPER_BITS - self.sample_bits)
        parts = np.stack(self.transform.spectrum(scaled.swapaxes(1, 2)), axis=1).astype(np.int64)
        sides = []
        for first, end in pairwise(self.corners):
            side = parts[first:end].reshape(2 * (end - first), parts.shape[2])
            shift = (bits_of(side, axis=0)[0] - SQUARED_BITS).clip(0)
            powers = ((parts[first:end] >> shift) ** 2).sum(axis=1)
            rising = self.rising[first - self.corners[0] : end - self.corners[0]]
            sides.append((shift, rising @ powers, (self.whole_weight - rising) @ powers))
        shifts, risen, fallen = np.transpose(sides, (1, 2, 0)).reshape(3, *frames.shape[:2], -1)
        before, after = 2 * shifts[..., :-1], 2 * shifts[..., 1:]
        both = np.maximum(before, after)
        sums = (risen[..., :-1] >> (both - before)) + (fallen[..., 1:] >> (both - after)) + (self.floors >> both)
        return np.asarray(Log2().run(sums + 1) + LOG_ONE * (both + 2 * bits))
