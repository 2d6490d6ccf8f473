"""Builds the front end `micro`, which follows that of TFLite Micro as ESPHome and micro_speech set it up.

It takes the root of the power in each mel band, subtracts a running estimate of the noise, divides by that estimate
(the gain control, PCAN), and takes the logarithm. It rounds down where TFLite Micro does, since that
shapes what a network hears of quiet sound.
"""

from dataclasses import dataclass, replace

import numpy as np

from edge_ml.features.sound import Spectrogram, fft_bits, mels, rate_for, settings_in
from edge_ml.ir import INT32_MAX, INT32_MIN, Function, Ints, Node, Update, build
from edge_ml.ir.ops.elementwise import LOG_BITS, LOG_ONE, Log2, Max
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.mel import WHOLE_TAPER_BITS, LogMelPower
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import state
from edge_ml.model import Contract
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.value import Value

MICRO = "micro"
USUAL_RATE = 16000
SHORTEST_FRAME, LONGEST_FRAME = 128, 1024
FFT_NOISE = 0.7
"""TFLite Micro's 16-bit FFT leaves about this much power of rounding in a bin. It is all that an empty band holds."""
LEVEL_BITS = 20
"""A band's level, the root of its power, has at most this many bits."""
POWER_BITS = 8
"""A power of two has this many fraction bits until it is rounded down."""
NOISE_BITS = 10
"""The estimate of the noise has this many fraction bits."""
SHARE_BITS = 14
SMOOTHING = (409, 983)
"""Each frame moves the noise by this share of the way to the level: 0.025 in even bands, and 0.06 in odd ones."""
LEAST_KEPT = 819
"""This share of a level, 0.05, is kept however loud the noise is."""
STRENGTH, OFFSET = 0.95, 80
"""The ratio of signal to noise is signal / (noise + OFFSET) ^ STRENGTH."""
RATIO_STEPS = 128
LEAST_OCTAVE, MOST_OCTAVE = -3, 7
"""The table of features has `RATIO_STEPS` entries for each octave of the ratio, and no ratio outside it differs."""
COUNTS_IN_A_UNIT = 25.6
"""Networks are trained on TFLite Micro's counts divided by this, which gives 0 to 26."""


def rounded_down(x: Node, bits: int) -> Node:
    return build.shift(build.sub(x, 1 << bits >> 1), bits)


@dataclass(frozen=True)
class MicroSpectrogram(Spectrogram):
    @staticmethod
    def of(term: str, contract: Contract) -> "MicroSpectrogram":
        """Parses a term such as `micro:stride=320`. The defaults are 40 bands, and 30 ms of sound every 10 ms."""
        rate = rate_for(term, contract)
        given = settings_in(term, ["frame", "stride", "bands", "low", "high"])
        high = min(7500, int(rate * 7500 / USUAL_RATE))
        usual = MicroSpectrogram(MICRO, 4 * round(0.03 * rate / 4), round(0.01 * rate), 40, 1, 125, high)
        return replace(usual, **given).checked(term, rate, contract.window)  # type: ignore[arg-type]

    @property
    def frame_need(self) -> dict[str, bool]:
        fits = self.frame % 4 == 0 and SHORTEST_FRAME <= self.frame <= LONGEST_FRAME
        return {f"a frame that is a multiple of 4 from {SHORTEST_FRAME} to {LONGEST_FRAME}": fits}

    @property
    def size(self) -> int:
        """Returns the length of the FFT."""
        return 1 << (self.frame - 1).bit_length()

    @property
    def level_shift(self) -> int:
        """A level is the root of a band's power, divided by 2 to this."""
        return self.size.bit_length() - 7

    def log_mel(self, samples: Node, rate: float) -> Node:
        grid = np.array([mels(hertz) for hertz in np.linspace(0, rate / 2, self.size // 2 + 1)])
        places = (grid - mels(self.low)) / (mels(self.high) - mels(self.low)) * (self.bands + 1)
        corners = np.searchsorted(places, np.arange(self.bands + 2), "right").clip(1, self.size // 2).astype(np.int64)
        rising = places[corners[0] : corners[-1]] - np.repeat(np.arange(self.bands + 1), np.diff(corners))
        hann = np.sin(np.pi * (np.arange(self.frame) + 0.5) / self.frame) ** 2
        sample_bits, twiddle_bits = fft_bits(self.size)
        noise = FFT_NOISE * (2 * self.size * 2.0 ** (sample_bits - 15)) ** 2

        def weighted(one: int) -> LogMelPower:
            taper, weights = build.ints(hann * 2**WHOLE_TAPER_BITS), build.ints(rising * one)
            op = LogMelPower(self.stride, taper, sample_bits, twiddle_bits, corners, weights, one, corners[2:] * 0)
            return replace(op, floors=build.ints(noise * op.weights.sum(axis=1)))

        return self.finest(weighted, samples)

    def log_levels(self, samples: Node, rate: float) -> Node:
        """Gives 512 log2 of each band's level."""
        logs = self.log_mel(samples, rate).named("log_mel")
        op = logs.op.attributes
        gain = op["whole_weight"].bit_length() - 1 + 2 * (op["sample_bits"] + 1 + self.level_shift)
        return build.sub(logs, LOG_ONE * gain)

    def noise_state(self, width: int) -> Node:
        return state("noise", (1, width), 0, 2 ** (LEVEL_BITS + NOISE_BITS), bits=32)

    def step(self, log_level: Node, noise: Node) -> tuple[Node, Node]:
        """Takes one frame. Returns its indices in `table`, and the next estimate of the noise."""
        level = levels_of(log_level).named("level")
        scaled = build.mul(level, 2**NOISE_BITS)
        shares = np.resize(np.resize(SMOOTHING, self.bands), level.shape) / 2**SHARE_BITS
        noise = build.add(noise, requantize(build.sub(scaled, noise), shares, lo=INT32_MIN, hi=INT32_MAX))
        noise = build.clamp(noise, 0, 2 ** (LEVEL_BITS + NOISE_BITS)).named("next_noise")
        least = rounded_down(build.mul(level, LEAST_KEPT), SHARE_BITS)
        kept = Max()(Max()(rounded_down(build.sub(scaled, noise), NOISE_BITS), least), build.constant(1))
        fraction = NOISE_BITS - self.level_shift
        log_noise = build.sub(Log2()(build.add(noise, OFFSET << fraction)), LOG_ONE * fraction)
        log_signal = build.add(Log2()(kept), LOG_ONE * (self.level_shift - LEAST_OCTAVE))
        one = 2**SHARE_BITS
        log_ratio = build.sub(build.mul(log_signal, one), build.mul(log_noise, STRENGTH * one))
        index = build.shift(log_ratio, SHARE_BITS + (LOG_ONE // RATIO_STEPS).bit_length() - 1)
        return build.clamp(index, 0, len(self.table) - 1).named("signal_to_noise"), noise

    @property
    def table(self) -> Ints:
        """Returns TFLite Micro's count for each ratio of signal to noise."""
        ratios = 2 ** np.arange(LEAST_OCTAVE, MOST_OCTAVE, 1 / RATIO_STEPS)
        shrunk = np.floor(np.where(ratios < 2, 16 * ratios**2, 64 * (ratios - 1)))
        return build.ints(64 * np.log(np.maximum(shrunk * 2**self.level_shift, 1)))

    def features(self, counts: Value, indices: Node) -> Value:
        return counts.derive(build.lookup(self.table, indices).named(MICRO), 1 / COUNTS_IN_A_UNIT)

    def frames(self, counts: Value, rate: float) -> Value:
        """Builds the frames of one window. The noise starts at 0, as it does for each clip in training."""
        logs = self.log_levels(counts.node, rate)
        row, noise = Input(1, logs.shape[1], 16)(), self.noise_state(logs.shape[1])
        indices, after = self.step(row, noise)
        body = Function({"row": row}, {"indices": indices}, [noise], {noise: Update(after)})
        return self.features(counts, Scan(body)(logs).named("gain_control"))

    def streamed(self, counts: Value, rate: float) -> tuple[Value, dict[Node, Update]]:
        logs = self.log_levels(counts.node, rate)
        first = noise = self.noise_state(logs.shape[1])
        rows = []
        for at in range(logs.shape[0]):
            indices, noise = self.step(build.take(logs, [at], axis=0), noise)
            rows.append(indices)
        return self.features(counts, build.concat(rows, axis=0)), {first: Update(noise)}


def levels_of(logs: Node) -> Node:
    """Gives 2^(logs / 512), rounded down, from a table of one octave."""
    steps = build.clamp(build.shift(logs, 1), -LOG_ONE, LEVEL_BITS * LOG_ONE - 1)
    octave = rounded_down(steps, LOG_BITS)
    within = build.clamp(build.sub(steps, build.mul(octave, LOG_ONE)), 0, LOG_ONE - 1)
    powers = build.lookup(2 ** (LEVEL_BITS + POWER_BITS + np.arange(LOG_ONE) / LOG_ONE), within)
    level = rounded_down(build.shift(powers, build.sub(build.constant(LEVEL_BITS), octave)), POWER_BITS)
    return build.clamp(level, 0, 2**LEVEL_BITS - 1)
