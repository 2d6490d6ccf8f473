"""Each feature's formula. A feature has a column for each channel, and a row for each of its bands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.build import add, clamp, concat, ints, lookup, mul, shift, sub, take
from edge_ml.ir.ops.elementwise import LOG_ONE, Abs, Log2, Max, Sqrt, Square
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.ops.spectral import FftBands, Haar
from edge_ml.quantize.gain import amplified, quietness
from edge_ml.quantize.value import Value, side_by_side

MAX_HAAR_LEVELS = 8
PARTS = 8
FINER = 4
"""`fine` has this many times the bands of `fft`."""
SQUARING = ("std", "rms", "crest", "kurtosis", "corr")
SWEEPING = ("mean", "min", "max", "p2p", "crossings", "fft", "fine", *SQUARING)
"""These need a channel's mean, min or max, as those in `SQUARING` need its energy. Each is computed once for all."""


def square_bits(rows: int) -> int:
    """How wide the numbers may be whose squares are summed."""
    return (31 - (rows - 1).bit_length()) // 2


def root(energy: Node, doublings: Node, rows: int) -> tuple[Node, float]:
    """From the summed squares of amplified rows, their length and its step."""
    return shift(mul(Sqrt()(energy), 2**6), doublings), 2.0 ** (16 - square_bits(rows) - 6)


def log(x: Node) -> Node:
    return Log2()(add(x, 1))


def magnitudes(counts: Value, sensors: Sequence[tuple[int, ...]]) -> Value:
    """Each sample's length across each sensor's axes, from the real zero, in a step that keeps it in 16 bits."""
    axes, limit = [counts[list(channels)] for channels in zip(*sensors, strict=True)], 18_900
    reach = np.max([np.abs(axis.zero) + 2**15 * axis.step for axis in axes], axis=0)
    step = 2.0 ** np.ceil(np.log2(reach / limit))
    parts = (add(shift(axis.node, np.log2(step / axis.step).clip(0, 30)), axis.zero / step) for axis in axes)
    return counts.derive(Sqrt()(reduce(add, (Square()(clamp(x, -limit, limit)) for x in parts))).named("length"), step)


def band_edges(bins: int, bands: int) -> Ints:
    """Bands over bins 1 to `bins` that widen with frequency, each at least one bin wide."""
    bands = min(bands, bins)
    return ints(1 + np.arange(bands + 1) + np.floor((bins - bands) * np.linspace(0, 1, bands + 1) ** 2 + 1e-9))


@dataclass(frozen=True)
class Signals:
    counts: Value
    bands: int
    wanted: Mapping[str, Sequence[tuple[int, ...]]]
    """For each feature, its columns: single ones, or for corr, pairs."""
    windows: dict[tuple[int, ...], "Window"] = field(default_factory=dict)

    def __getitem__(self, columns: tuple[int, ...]) -> "Window":
        return self.windows.setdefault(columns, Window(self, columns))

    def columns(self, *features: str) -> tuple[int, ...]:
        return tuple(sorted({column for name in features for each in self.wanted.get(name, ()) for column in each}))

    @cached_property
    def sweeps(self) -> list[tuple[int, ...]]:
        """The C gets mean, min, max and Haar bands in one pass, if they are of the very same columns."""
        banded = self.columns("haar")
        return [banded, tuple(column for column in self.columns(*SWEEPING) if column not in banded)]

    def feature(self, name: str) -> Value:
        first, *second = (self[columns] for columns in zip(*self.wanted[name], strict=True))
        return first.corr(*second) if second else getattr(first, name)


def shared(formula: Callable[["Window"], Value]) -> "cached_property[Value]":
    def own_columns(window: "Window") -> Value:
        signals, name = window.signals, formula.__name__
        wholes = [signals.columns(*SQUARING)] if name == "energy" else signals.sweeps
        if window.columns in wholes:
            return formula(window)
        wholes = [whole for whole in wholes if set(whole) & set(window.columns)]
        places = [column for whole in wholes for column in whole]
        return side_by_side([getattr(signals[whole], name) for whole in wholes])[
            list(map(places.index, window.columns))
        ]

    return cached_property(own_columns)


@dataclass(frozen=True, eq=False)
class Window:
    signals: Signals
    columns: tuple[int, ...]

    @cached_property
    def counts(self) -> Value:
        return self.signals.counts[list(self.columns)]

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
    def peak(self) -> Node:
        return Max()(sub(self.max.node, self.mean.node), sub(self.mean.node, self.min.node))

    @cached_property
    def doublings(self) -> Node:
        return quietness(self.peak)

    def loud(self) -> Node:
        """The deviations, amplified as far as their summed squares allow."""
        return amplified(self.deviations(), self.doublings, square_bits(self.samples))

    @shared
    def energy(self) -> Value:
        return self.counts.derive(Sum(0)(Square()(self.loud())).named("energy"))

    @shared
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

    @shared
    def min(self) -> Value:
        return self.level(Least(0)(self.counts.node).named("min"))

    @shared
    def max(self) -> Value:
        return self.level(Greatest(0)(self.counts.node).named("max"))

    @cached_property
    def p2p(self) -> Value:
        return self.counts.derive(sub(self.max.node, self.min.node).named("p2p"), self.counts.step)

    @cached_property
    def std(self) -> Value:
        length, step = root(self.energy.node, self.doublings, self.samples)
        return self.counts.derive(length.named("std"), self.counts.step * step / self.samples**0.5)

    @cached_property
    def rms(self) -> Value:
        """√(mean² + std²), from the real zero and not from the channel's offset."""
        zero = np.clip(self.counts.zero / self.counts.step, -(2**29), 2**29)
        down = ints(np.ceil(np.log2(1 + np.abs(zero) / 2**15)))
        level = Abs()(shift(add(self.mean.node, zero), down))
        per_count = (self.counts.step / self.std.step)[0]
        spread = shift(mul(self.std.node, round(2**13 / per_count)), 13 + down)
        parts = clamp(concat([level, spread], axis=0), 0, 2**16 - 1)
        doublings = quietness(Greatest(0)(parts))
        length, step = root(Sum(0)(Square()(amplified(parts, doublings, square_bits(2)))), doublings, 2)
        return self.counts.derive(length.named("rms"), self.counts.step * step * 2.0**down)

    def ratio(self, logs: Node, octaves: float) -> Value:
        """log2 of a ratio that lies between 1 and the number of samples, and that counts as 1 for a flat window."""
        logs = clamp(add(logs, round(octaves * LOG_ONE)), 0, LOG_ONE * self.samples.bit_length())
        return self.counts.derive(mul(logs, clamp(self.energy.node, 0, 1)), 1 / LOG_ONE)

    @cached_property
    def crest(self) -> Value:
        """log2 of the peak deviation over the standard one."""
        peak = Log2()(mul(clamp(self.peak, 1, 2**16), 2**8))
        logs = sub(add(peak, mul(self.doublings, LOG_ONE)), shift(log(self.energy.node), 1))
        return self.ratio(logs, np.log2(self.samples) / 2 + square_bits(self.samples) - 24).named("crest")

    @cached_property
    def kurtosis(self) -> Value:
        """log2 of the fourth moment over the squared second: of 3 for noise, and of more for knocks."""
        bits = square_bits(self.samples)
        squares = shift(Square()(amplified(self.deviations(), self.doublings, 15)), 30 - bits)
        logs = sub(log(Sum(0)(Square()(clamp(squares, 0, 2**bits - 1)))), mul(log(self.energy.node), 2))
        return self.ratio(logs, np.log2(self.samples) + 2 * bits).named("kurtosis")

    def corr(self, other: "Window") -> Value:
        """Pearson's, with no division: by a table, from the difference of logs."""
        together = Sum(0)(mul(self.loud(), other.loud()))
        behind = sub(add(log(self.energy.node), log(other.energy.node)), mul(log(Abs()(together)), 2))
        size = lookup(255 * 2 ** (-np.arange(224) / 32), clamp(shift(behind, 4), 0, 223))
        return self.counts.derive(mul(size, clamp(together, -1, 1)).named("corr"), 1 / 255)

    @cached_property
    def parts(self) -> Value:
        """The mean of each part of the window, earliest first."""
        count = min(PARTS, self.samples)
        length = self.samples // count
        starts = np.linspace(0, self.samples - length, count).round()
        sums = concat([Sum(0)(take(self.counts.node, start + np.arange(length), axis=0)) for start in starts], axis=0)
        return self.counts.derive(sums.named("parts"), self.counts.step / length, self.counts.zero)

    @cached_property
    def crossings(self) -> Value:
        """How often the signal crosses its own mean."""
        before, after = (clamp(self.deviations(rows), 0, 1) for rows in (slice(None, -1), slice(1, None)))
        return self.counts.derive(Sum(0)(Abs()(sub(after, before))).named("crossings"))

    @cached_property
    def haar(self) -> Value:
        """log2 of the summed detail magnitudes at each level, finest first."""
        levels = int(np.clip(self.samples.bit_length() - 2, 1, MAX_HAAR_LEVELS))
        return self.logarithm(log(Haar(levels)(self.counts.node)), unit=0)

    @cached_property
    def fft(self) -> Value:
        return self.spectrum(self.signals.bands)

    @cached_property
    def fine(self) -> Value:
        return self.spectrum(FINER * self.signals.bands)

    def spectrum(self, count: int) -> Value:
        """log2 of the summed amplitudes in each band, lowest first, and no less than that of 1/16 count."""
        stages = max(2, (self.samples - 1).bit_length())
        twiddle_bits = (31 - stages) // 2
        bits = min(30 - stages - twiddle_bits, 36 - 2 * stages)  # room for the products, and for the widest band
        spectrum = FftBands(2**stages, twiddle_bits, band_edges(2**stages // 2, count))
        bands = spectrum(amplified(self.deviations(), self.doublings, bits))
        logs = sub(log(bands), mul(self.doublings, LOG_ONE))
        unit = np.log2(self.samples) + bits - 16
        return self.logarithm(clamp(logs, round((unit - 4) * LOG_ONE), 2**15 - 1), unit)
