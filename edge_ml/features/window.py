"""Each feature's formula. A feature has a column for each channel, and a row for each of its bands."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.build import add, clamp, concat, ints, mul, shift, sub, take
from edge_ml.ir.elementwise import LOG_ONE, Abs, Log2, Max, Sqrt, Square
from edge_ml.ir.reductions import Greatest, Least, Sum
from edge_ml.ir.spectral import FftBands, Haar
from edge_ml.lowering import Value
from edge_ml.lowering.gain import amplified, quietness

MAX_HAAR_LEVELS = 8


def length(x: Node, doublings: Node) -> tuple[Node, float]:
    """The root of each column's sum of squares, and its step."""
    bits = (31 - (x.shape[0] - 1).bit_length()) // 2
    root = Sqrt()(Sum(0)(Square()(amplified(x, doublings, bits))))
    return shift(mul(root, 2**6), doublings), 2.0 ** (16 - bits - 6)


def band_edges(bins: int, bands: int) -> Ints:
    """Bands over bins 1 to `bins` that widen with frequency, each at least one bin wide."""
    bands = min(bands, bins)
    return ints(1 + np.arange(bands + 1) + np.floor((bins - bands) * np.linspace(0, 1, bands + 1) ** 2 + 1e-9))


@dataclass(frozen=True)
class Window:
    counts: Value
    bands: int

    @property
    def samples(self) -> int:
        return self.counts.node.shape[0]

    @property
    def value(self) -> Value:
        return self.counts

    def level(self, node: Node) -> Value:
        return self.counts.derive(node, self.counts.step, self.counts.zero)

    def logarithm(self, node: Node, unit: float) -> Value:
        """Octaves, where the log of one count is `unit`."""
        return self.counts.derive(node, 1 / LOG_ONE, np.log2(self.counts.step) - unit)

    def deviations(self, rows: slice = slice(None)) -> Node:
        """Made anew for each use, so that the C computes it in passing and needs no second window of RAM."""
        return sub(take(self.counts.node, np.arange(self.samples)[rows], axis=0), self.mean.node)

    @cached_property
    def doublings(self) -> Node:
        return quietness(Max()(sub(self.max.node, self.mean.node), sub(self.mean.node, self.min.node)))

    @cached_property
    def mean(self) -> Value:
        n, total = self.samples, Sum(0)(self.counts.node)
        bits = (n - 1).bit_length()
        mean = shift(total, bits)
        if n != 2**bits:  # no division: an estimate by the reciprocal, mended by what it leaves over
            reciprocal = round(2 ** (14 + bits) / n)
            estimate = clamp(shift(mul(mean, reciprocal), 14), -(2**15), 2**15 - 1)
            rest = clamp(sub(total, mul(estimate, n)), -4 * n, 4 * n)
            mean = add(estimate, shift(mul(rest, round(2**28 / n)), 28))
        return self.level(clamp(mean, -(2**15), 2**15 - 1).named("mean"))

    @cached_property
    def min(self) -> Value:
        return self.level(Least(0)(self.counts.node).named("min"))

    @cached_property
    def max(self) -> Value:
        return self.level(Greatest(0)(self.counts.node).named("max"))

    @cached_property
    def p2p(self) -> Value:
        return self.counts.derive(sub(self.max.node, self.min.node).named("p2p"), self.counts.step)

    @cached_property
    def std(self) -> Value:
        root, step = length(self.deviations(), self.doublings)
        return self.counts.derive(root.named("std"), self.counts.step * step / self.samples**0.5)

    @cached_property
    def rms(self) -> Value:
        """√(mean² + std²), from the real zero and not from the channel's offset."""
        zero = np.clip(self.counts.zero / self.counts.step, -(2**29), 2**29)
        down = ints(np.ceil(np.log2(1 + np.abs(zero) / 2**15)))
        level = Abs()(shift(add(self.mean.node, zero), down))
        per_count = (self.counts.step / self.std.step)[0]
        spread = shift(mul(self.std.node, round(2**13 / per_count)), 13 + down)
        parts = clamp(concat([level, spread], axis=0), 0, 2**16 - 1)
        root, step = length(parts, quietness(Greatest(0)(parts)))
        return self.counts.derive(root.named("rms"), self.counts.step * step * 2.0**down)

    @cached_property
    def crossings(self) -> Value:
        """How often the signal crosses its own mean."""
        before, after = (clamp(self.deviations(rows), 0, 1) for rows in (slice(None, -1), slice(1, None)))
        return self.counts.derive(Sum(0)(Abs()(sub(after, before))).named("crossings"))

    @cached_property
    def haar(self) -> Value:
        """log2 of the summed detail magnitudes at each level, finest first."""
        levels = int(np.clip(self.samples.bit_length() - 2, 1, MAX_HAAR_LEVELS))
        return self.logarithm(Log2()(add(Haar(levels)(self.counts.node), 1)), unit=0)

    @cached_property
    def fft(self) -> Value:
        """log2 of the summed amplitudes in each band, lowest first, and no less than that of 1/16 count."""
        stages = max(2, (self.samples - 1).bit_length())
        twiddle_bits = (31 - stages) // 2
        bits = min(30 - stages - twiddle_bits, 36 - 2 * stages)  # room for the products, and for the widest band
        spectrum = FftBands(2**stages, twiddle_bits, band_edges(2**stages // 2, self.bands))
        bands = spectrum(amplified(self.deviations(), self.doublings, bits))
        logs = sub(Log2()(add(bands, 1)), mul(self.doublings, LOG_ONE))
        unit = np.log2(self.samples) + bits - 16
        return self.logarithm(clamp(logs, round((unit - 4) * LOG_ONE), 2**15 - 1), unit)
