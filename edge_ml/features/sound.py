"""Builds the front ends `mel` and `mfcc`. They turn sound into frames, whose bands the features read as channels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats, GraphError, Node, Update, build
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.mel import TAPER_BITS, LogMel
from edge_ml.model import Channel, Contract
from edge_ml.quantize.value import Value

FRONT_ENDS = ("mel", "mfcc")
POOLED = ("mean", "std", "parts")
"""These features are taken of the frames if the user names no others."""
USUAL_FRAME_SECONDS = 0.032
SHORTEST_FRAME, LONGEST_FRAME = 32, 4096
DECIBELS_IN_AN_OCTAVE = 20 * np.log10(2)
WEIGHT_BITS = (7, 6, 5, 4, 3)
"""A band's weights get the first of these numbers of bits with which no sum can overflow."""
DCT_BITS = 8
"""The DCT's weights have this many fraction bits, so they fit bytes if there are 9 bands or more."""
SETTING = re.compile(r"([a-z]+)=(\d{1,6})")


def mels(hertz: float) -> float:
    """Converts a frequency to mels, by the formula of HTK."""
    return float(2595 * np.log10(1 + hertz / 700))


def rate_for(term: str, contract: Contract) -> float:
    if not contract.rate_hz:
        raise InputError(f"--features {term.partition(':')[0]} takes samples at a known rate. Give it with --rate.")
    return contract.rate_hz


def settings_in(term: str, names: Sequence[str]) -> dict[str, int]:
    given = {}
    for setting in filter(None, term.partition(":")[2].split("/")):
        if not (found := SETTING.fullmatch(setting)) or found[1] not in names:
            raise InputError(f"--features {term}: a setting is a whole number for one of {', '.join(names)}.")
        given[found[1]] = int(found[2])
    return given


def fft_bits(size: int) -> tuple[int, int]:
    """Returns the bits of the samples and of the twiddles with which no product in an FFT of this size overflows."""
    spare = 31 - size.bit_length()
    return spare - spare // 2, spare // 2


@dataclass(frozen=True)
class Spectrogram:
    kind: str
    frame: int
    stride: int
    """`frame` and `stride` are in samples."""
    bands: int
    coefficients: int
    low: int
    high: int
    """`low` and `high` are in Hz."""

    @staticmethod
    def of(term: str, contract: Contract) -> "Spectrogram":
        """Parses a term such as `mfcc` or `mel:frame=512/bands=40`, and fills in the defaults."""
        kind, rate = term.partition(":")[0], rate_for(term, contract)
        given = settings_in(term, [each.name for each in fields(Spectrogram)][1:])
        usual_frame = int(np.clip(2 ** round(np.log2(USUAL_FRAME_SECONDS * rate)), SHORTEST_FRAME, LONGEST_FRAME))
        frame = given.get("frame", usual_frame)
        bands = given.get("bands", min(frame // 4, 20 if rate <= 8000 else 32))
        usual = Spectrogram(kind, frame, frame // 2, bands, min(13, bands), round(rate / 200), int(rate / 2))
        return replace(usual, **given).checked(term, rate, contract.window)  # type: ignore[arg-type]

    @property
    def frame_need(self) -> dict[str, bool]:
        """Says in words which lengths a frame may have, and whether this one has such a length."""
        fits = self.frame.bit_count() == 1 and SHORTEST_FRAME <= self.frame <= LONGEST_FRAME
        return {f"a frame that is a power of two from {SHORTEST_FRAME} to {LONGEST_FRAME}": fits}

    def checked(self, term: str, rate: float, window: int) -> Self:
        needs = self.frame_need | {
            "a stride from an eighth of the frame to all of it": self.frame / 8 <= self.stride <= self.frame,
            f"a --window of at least {self.frame + self.stride} samples": window >= self.frame + self.stride,
            "2 bands or more, with two bins of the FFT for each": 2 <= self.bands <= self.frame // 4,
            "1 coefficient or more, and no more than it has bands": 1 <= self.coefficients <= self.bands,
            f"low and high within {rate / 2:g} Hz, and a few bins apart": self.high <= rate / 2
            and (self.high - self.low) * self.frame / rate >= 2,
        }
        for need, is_met in needs.items():
            if not is_met:
                raise InputError(f"--features {term} needs {need}.")
        return self

    def layout(self, of_samples: Contract) -> Contract:
        """Describes the frames as the features see them. With several channels, each name starts with its own."""
        if self.kind != "mfcc":
            names = [f"band{number + 1}" for number in range(self.bands)]
        else:
            names = [f"c{number}" for number in range(self.coefficients)]
        if len(of_samples.channels) > 1:
            names = [f"{channel}_{name}" for channel in of_samples.names for name in names]
        return Contract(tuple(map(Channel, names)), (of_samples.window - self.frame) // self.stride + 1)

    @property
    def hertz(self) -> Floats:
        """Returns the bands' corners. Each band rises from one, peaks at the next, and falls to the third."""
        return np.asarray(700 * (10 ** (np.linspace(mels(self.low), mels(self.high), self.bands + 2) / 2595) - 1))

    def log_mel(self, samples: Node, rate: float) -> Node:
        grid = np.linspace(0, rate / 2, self.frame // 2 + 1)
        hertz = self.hertz
        corners = np.searchsorted(grid, hertz).clip(1, self.frame // 2).astype(np.int64)
        rising = np.interp(grid[corners[0] : corners[-1]], hertz, np.arange(len(hertz))) % 1
        hann = np.sin(np.pi * np.arange(self.frame) / self.frame) ** 2
        sample_bits, twiddle_bits = fft_bits(self.frame)
        op = LogMel(
            stride=self.stride,
            taper=build.ints(hann * (2**TAPER_BITS - 1)),
            sample_bits=sample_bits,
            twiddle_bits=twiddle_bits,
            corners=corners,
            rising=build.ints(rising),
            whole_weight=1,
        )
        return self.finest(lambda one: replace(op, rising=build.ints(rising * one), whole_weight=one), samples)

    def finest(self, weighted: Callable[[int], LogMel], samples: Node) -> Node:
        """Applies the op that `weighted` makes for the largest whole weight with which no sum can overflow."""
        for bits in WEIGHT_BITS:
            try:
                return weighted(2**bits)(samples)
            except GraphError:
                continue
        raise InputError(f"--features {self.kind}: the bands are too wide for frames this long. Give more bands.")

    def streamed(self, counts: Value, rate: float) -> tuple[Value, dict[Node, Update]]:
        """Builds the frames of a window whose first follows the last one before, and the updates of any states."""
        return self.frames(counts, rate), {}

    def frames(self, counts: Value, rate: float) -> Value:
        """Builds the frames, in dB of the samples' own unit. No band reads below the magnitude of one count."""
        logs = self.log_mel(counts.node, rate).named("log_mel")
        op = logs.op.attributes
        one_count = LOG_ONE * (op["sample_bits"] + op["whole_weight"].bit_length())  # the FFT gives twice the bins
        above_a_count = build.clamp(build.sub(logs, one_count), 0, 2**15 - 1)
        step, zeros = DECIBELS_IN_AN_OCTAVE / LOG_ONE, DECIBELS_IN_AN_OCTAVE * np.log2(counts.step)
        if self.kind == "mel":
            return counts.derive(above_a_count.named("mel"), step, zeros.repeat(self.bands))
        dct = np.cos(np.pi * np.outer(np.arange(self.coefficients), np.arange(self.bands) + 0.5) / self.bands)
        dct *= np.sqrt(2 / self.bands)
        dct[0] /= np.sqrt(2)
        weights = build.ints(dct * 2**DCT_BITS)
        weights[1:, 0] -= weights[1:].sum(axis=1)  # so that loudness changes only the first coefficient
        transform = Dense(weights, np.zeros(self.coefficients, np.int64))
        of_each_channel = np.arange(logs.shape[1]).reshape(-1, self.bands)
        sums = build.concat([transform(build.take(above_a_count, bands, axis=1)) for bands in of_each_channel], axis=1)
        down = int(sums.bounds.peak.max()).bit_length() - 15
        cepstra = build.clamp(build.shift(sums, down), -(2**15), 2**15 - 1).named("mfcc")
        steps = step * 2.0 ** (down - DCT_BITS) * np.ones(self.coefficients)
        steps[0] *= dct[0, 0] * 2**DCT_BITS / weights[0, 0]
        return counts.derive(cepstra, np.tile(steps, len(zeros)), np.outer(zeros, dct.sum(axis=1)).ravel())
