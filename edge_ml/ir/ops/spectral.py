"""Defines the ops that split each column into frequency bands."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.elementwise import shifted

MAX_FFT = 2**15


@dataclass(frozen=True, eq=False)
class Haar(Op):
    """Gives a row for each level of a Haar transform, finest first: the sum of |a - b| over neighbouring pairs.

    The next level works on the pairs' sums. An element without a partner is dropped.
    """

    levels: int

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(0 < self.levels < rows.bit_length(), "haar has more levels than its window allows")
        return self.levels, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        return Bounds(np.array(0), x.peak.sum(axis=0))

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        bands = []
        for _ in range(self.levels):
            a, b = x[:, 0:-1:2], x[:, 1::2]
            bands.append(np.abs(a - b).sum(axis=1))
            x = a + b
        return np.stack(bands, axis=1)


@dataclass(frozen=True, eq=False)
class FftBands(Op):
    """Sums twice the magnitudes of a real FFT in bands. Band b has the bins from edges[b] to just before edges[b + 1].

    Each column is padded with zeros to `size`, a power of two. Its pairs go as complex numbers through radix-2
    butterflies that never scale down, and a last step parts the even samples from the odd. A magnitude is the
    larger part, or 7/8 of it plus half the smaller if that is more: within 3% of the true one.
    """

    size: int
    twiddle_bits: int
    edges: Ints

    @property
    def sines(self) -> Ints:
        """Returns the sines of a quarter of a turn, in steps of 2π / size, with `twiddle_bits` fraction bits."""
        angles = 2 * np.pi * np.arange(self.size // 4 + 1) / self.size
        return np.asarray(np.rint(np.sin(angles) * 2**self.twiddle_bits), np.int64)

    @property
    def twiddles(self) -> tuple[Ints, Ints]:
        """Returns the cosines and the sines of half a turn."""
        sines = self.sines
        return np.append(sines[::-1], -sines[1:-1]), np.append(sines, sines[-2:0:-1])

    @property
    def order(self) -> Ints:
        """Returns the indices of the pairs of samples in bit-reversed order."""
        order = np.zeros(1, np.int64)
        while len(order) < self.size // 2:
            order = np.append(2 * order, 2 * order + 1)
        return order

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (count,) = self.edges.shape
        require(max(4, rows) <= self.size <= MAX_FFT and self.size.bit_count() == 1, "an FFT's size is a power of two")
        require(self.size <= 2 * max(2, rows) and 1 <= self.twiddle_bits <= 14, "an FFT's settings are out of range")
        require((np.diff([0, *self.edges, self.size // 2 + 2]) > 0).all(), "bands must rise from bin 1 to size / 2")
        return count - 1, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Tracks the largest complex modulus through the stages, which also bounds each part and each product."""
        one = 2**self.twiddle_bits
        turned = 1 + 1 / one  # the most that a rounded twiddle stretches
        length = inputs[0].peak.max(axis=0) * 2**0.5
        for _ in range(self.size.bit_length() - 2):
            length = length * (1 + turned) + 1
        magnitude = 1.01 * (2 * length * (1 + turned) + 1) + 1
        # 11 is the 7 + 4 by which the function `magnitude` weighs the two parts before its shift.
        require_int32("the FFT", 2 * length * turned * one + one, 11 * magnitude)
        # A stage stretches the vector of all elements by at most √2 × turned, and its rounding adds under √size. So
        # all bins together are no longer than √2 × (magnitude + rounding), and k of them sum to √k times that.
        bins = np.diff(self.edges)[:, None]
        rounding = 4 * self.size
        return Bounds(np.array(0), np.ceil(np.sqrt(2 * bins) * (magnitude + rounding)).astype(np.int64))

    def spectrum(self, x: Ints) -> tuple[Ints, Ints]:
        """Returns twice the real and the imaginary parts, with a row for each bin and a column for each of x's."""
        half = self.size // 2
        padded = np.zeros((self.size, len(x) * x.shape[2]), np.int32)
        padded[: x.shape[1]] = x.transpose(1, 0, 2).reshape(x.shape[1], -1)
        cosines, sines = (table.astype(np.int32)[:, None] for table in self.twiddles)

        def turn(re: Ints, im: Ints, by: slice) -> tuple[Ints, Ints]:
            cos, sin = cosines[by], sines[by]
            return shifted(re * cos + im * sin, self.twiddle_bits), shifted(im * cos - re * sin, self.twiddle_bits)

        re, im = padded[0::2][self.order], padded[1::2][self.order]
        for span in 2 ** np.arange(half.bit_length() - 1):
            pairs = [part.reshape(-1, 2, span, part.shape[1]) for part in (re, im)]
            turned = turn(pairs[0][:, 1], pairs[1][:, 1], slice(0, half, half // span))
            for pair, b in zip(pairs, turned, strict=True):
                pair[:, 1] = pair[:, 0] - b
                pair[:, 0] += b
        k = np.arange(half // 2 + 1)
        even_re, even_im = re[k] + re[-k], im[k] - im[-k]
        odd_re, odd_im = turn(im[k] + im[-k], re[-k] - re[k], slice(0, half // 2 + 1))
        re, im = np.empty((2, half + 1, padded.shape[1]), np.int32)
        re[half - k], im[half - k] = even_re - odd_re, odd_im - even_im
        re[k], im[k] = even_re + odd_re, even_im + odd_im
        return re, im

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        bins = magnitude(*self.spectrum(x)).astype(np.int64)
        bands = np.stack([bins[a:b].sum(axis=0) for a, b in pairwise(self.edges)])
        return bands.reshape(-1, len(x), x.shape[2]).transpose(1, 0, 2)


def magnitude(re: Ints, im: Ints) -> Ints:
    re, im = np.abs(re), np.abs(im)
    larger, smaller = np.maximum(re, im), np.minimum(re, im)
    return np.maximum(larger, shifted(7 * larger + 4 * smaller, 3))
