"""Defines a small network of convolutions over time: its arithmetic in float, and its lowering to integers.

The arithmetic is written once, for the arrays of NumPy and of JAX alike. Only `descent.py` imports JAX.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_ml.data.takes import Samples
from edge_ml.features.sound import DECIBELS_IN_AN_OCTAVE
from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.ops.sliding import Axis, SumPool, axes
from edge_ml.lowering.registry import lowers
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.networks import encoder
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.network import Network
from edge_ml.networks.normalise.arithmetic import clipped, dense, reduced
from edge_ml.networks.normalise.sliding import conv
from edge_ml.quantize.dense import linear
from edge_ml.quantize.narrowing import BYTE_MAX, BYTE_MIN
from edge_ml.quantize.value import Value

Parameters = list[dict[str, Any]]
"""Each convolution has its `weights`, and a batch norm's `gain` and `bias`. The last entry is the dense layer's."""
EPSILON = 1e-5
DECIBELS_IN_A_STEP = DECIBELS_IN_AN_OCTAVE / 16
"""A band's distance from its moving mean is a byte with this step, so it reaches 48 dB either way."""
STEPS_IN_A_UNIT = 32
"""The network reads this many of those steps as 1."""
STATISTICS_BATCHES = 16
CALIBRATED_ONE_IN = 3
"""The finished network's batch norms are set on so many batches, and its 8-bit ranges on that part of them."""
PREDICTED_AT_ONCE = 256
HEADROOM = 3
"""The 8-bit activations are calibrated for samples this many times louder than the examples."""


class Convolution(NamedTuple):
    size: int
    stride: int = 1
    filters: int | None = None
    """A convolution with no number of filters is depthwise. Each other one is followed by a batch norm and a ReLU."""
    padding: int = 0

    def along(self, steps: int) -> Axis:
        return Axis(steps, self.size, self.stride, before=self.padding, after=self.padding)


class Architecture(NamedTuple):
    """The last convolution's outputs are averaged over the window, and a dense layer gives the logits."""

    steps: int
    """A window has this many samples or frames."""
    layers: tuple[Convolution, ...]
    moving_mean: int = 0
    """If this power of two is set, the input is in dB, and each band first loses its mean over so many frames."""

    @property
    def steps_read(self) -> int:
        """Returns how many steps the first convolution reads."""
        return self.steps - max(0, self.moving_mean - 1)

    @property
    def columns(self) -> int:
        """Returns how many steps the last convolution gives for a window."""
        steps = self.steps_read
        for layer in self.layers:
            steps = layer.along(steps).outputs
        return steps

    @property
    def stride(self) -> int:
        return math.prod(layer.stride for layer in self.layers)


class Batch(NamedTuple):
    x: Samples
    """The shape is examples × steps × channels. An example that is longer than a window holds several."""
    y: Ints
    counts: NDArray[np.bool_]
    """For each example, it marks the windows in which its label may be found. It must be found in one of them."""


def first_parameters(architecture: Architecture, channels: int, classes: int, rng: Generator) -> Parameters:
    def drawn(*shape: int, inputs: int) -> Samples:
        return (rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32)

    parameters = []
    for size, _, filters, _ in architecture.layers:
        if filters:
            norm = {"gain": np.ones(filters, np.float32), "bias": np.zeros(filters, np.float32)}
            parameters.append({"weights": drawn(size, channels, filters, inputs=size * channels), **norm})
            channels = filters
        else:
            parameters.append({"weights": drawn(size, channels, inputs=size)})
    return [*parameters, {"weights": drawn(channels, classes, inputs=channels), "bias": np.zeros(classes, np.float32)}]


def moving_means(x: Any, length: int) -> Any:
    """Returns the mean of each run of that many steps."""
    lags = np.arange(x.shape[1]) - np.arange(x.shape[1] - length + 1)[:, None]
    return (((lags >= 0) & (lags < length)) / np.float32(length)) @ x


def network_input(x: Samples, architecture: Architecture) -> Samples:
    if not (frames := architecture.moving_mean):
        return x.astype(np.float32)
    steps = (x[:, frames - 1 :] - moving_means(x, frames)) / float(DECIBELS_IN_A_STEP)
    return np.asarray(steps.clip(BYTE_MIN, BYTE_MAX) / STEPS_IN_A_UNIT, np.float32)


def convolved(x: Any, layer: Convolution, weights: Any, arrays: Any) -> Any:
    """Convolves by slices and one product of matrices, which on a CPU is far faster than XLA's own convolution."""
    side = layer.along(x.shape[1])
    x = arrays.pad(x, [(0, 0), (side.before, side.after), (0, 0)]) if layer.padding else x
    taps = [x[:, side.passing(tap)] for tap in range(layer.size)]
    if not layer.filters:
        return sum(tap * weights[at] for at, tap in enumerate(taps))
    rows = arrays.concatenate(taps, axis=2).reshape(len(x) * side.outputs, -1)
    return (rows @ weights.reshape(-1, layer.filters)).reshape(len(x), side.outputs, -1)


def batch_norm(x: Any, own: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the factors and the offsets that normalise this batch."""
    mean = x.mean(axis=(0, 1))
    factors = own["gain"] / ((x * x).mean(axis=(0, 1)) - mean * mean + EPSILON) ** 0.5
    return factors, own["bias"] - mean * factors


def logits(parameters: Parameters, x: Any, architecture: Architecture, arrays: Any = np) -> Any:
    """Returns examples × windows × classes. Parameters that still have a batch norm are normalised on x."""
    for layer, own in zip(architecture.layers, parameters, strict=False):
        x = convolved(x, layer, own["weights"], arrays)
        if layer.filters:
            factors, offsets = batch_norm(x, own) if "gain" in own else (1, own["bias"])
            x = arrays.maximum(x * factors + offsets, 0)
    return moving_means(x @ parameters[-1]["weights"], architecture.columns) + parameters[-1]["bias"]


def with_norms_folded(parameters: Parameters, x: Samples, architecture: Architecture) -> Parameters:
    """Folds each batch norm, with its statistics on x, into its convolution."""
    folded = []
    for layer, own in zip(architecture.layers, parameters, strict=False):
        x = convolved(x, layer, own["weights"], np)
        if layer.filters:
            factors, offsets = batch_norm(x.astype(np.float64), own)
            x = np.maximum(x * factors + offsets, 0, dtype=np.float32)
            own = {"weights": (own["weights"] * factors).astype(np.float32), "bias": offsets.astype(np.float32)}
        folded.append(own)
    return [*folded, parameters[-1]]


@dataclass(frozen=True)
class Convolutional:
    """Holds a trained network."""

    architecture: Architecture
    parameters: Parameters
    calibration: Samples
    """These windows are as training saw them. They set the ranges of the 8-bit activations."""

    @staticmethod
    def trained(
        architecture: Architecture,
        draw: Callable[[], Batch],
        classes: int,
        updates: int,
        background: int,
        rng: Generator,
    ) -> "Convolutional":
        """Trains on `updates` batches from `draw`. Each logit counts by its lead over that of `background`."""
        samples = np.concatenate([draw().x for _ in range(STATISTICS_BATCHES)])
        parameters = first_parameters(architecture, samples.shape[2], classes, rng)
        if updates:
            from edge_ml.stages.encoders.descent import descended  # only this needs JAX

            parameters = descended(parameters, architecture, draw, updates, background)
        folded = with_norms_folded(parameters, network_input(samples, architecture), architecture)
        return Convolutional(architecture, folded, samples[::CALIBRATED_ONE_IN, -architecture.steps :].copy())

    def predict(self, windows: Floats) -> Ints:
        parts = np.array_split(windows, math.ceil(len(windows) / PREDICTED_AT_ONCE))
        found = [logits(self.parameters, network_input(part, self.architecture), self.architecture) for part in parts]
        return np.asarray(np.concatenate(found)[:, 0].argmax(axis=1))

    @property
    def network(self) -> Network:
        x = given = Layer("input", (), (1, self.architecture.steps_read, self.calibration.shape[2]))
        for layer, own in zip(self.architecture.layers, self.parameters, strict=False):
            weights = own["weights"].astype(np.float64)
            sides = [layer.along(x.shape[1])]
            if layer.filters:
                x = conv(x, sides, Weights(weights.transpose(2, 0, 1), own["bias"].astype(np.float64)))
                x = clipped(x, (0, math.inf))
            else:
                x = conv(x, sides, Weights(weights.T[:, :, None], np.zeros(weights.shape[1])))
        last = Weights(*(self.parameters[-1][name].T.astype(np.float64) for name in ("weights", "bias")))
        return Network("The network", given, dense(reduced("mean", x, [1], keeps_axes=False), last))


def less_moving_mean(bands: Value, frames: int) -> Value:
    """Builds what `network_input` computes, in bytes."""
    steps = bands.node.shape[0]
    sums = SumPool(axes(Axis(), Axis(steps, frames)))(bands.node).named("moving_sum")
    latest = build.take(bands.node, np.arange(frames - 1, steps), axis=0)
    distance = build.sub(latest, build.shift(sums, frames.bit_length() - 1))
    in_steps = build.shift(distance, round(math.log2(DECIBELS_IN_A_STEP / bands.step[0])))
    return bands.derive(build.clamp(in_steps, BYTE_MIN, BYTE_MAX).named("less_mean"), 1 / STEPS_IN_A_UNIT)


def with_louder_copies(windows: Samples) -> Samples:
    centre = windows.mean(axis=(0, 1))
    return np.concatenate([windows, centre + (windows[::2] - centre) * HEADROOM])


@lowers("Convolutional")
def lower_convolutional(trained: Convolutional, x: Value) -> Value:
    """Lowers the trained network, and names the input of its last layer as the model's feature row."""
    frames = trained.architecture.moving_mean
    windows = trained.calibration
    if frames:  # the level is of no account, but the bands' integers start at 0
        windows = windows - windows.min() + x.zero
    elif x.activation_bits == 8:
        windows = with_louder_copies(windows)
    x = replace(x, known={x.node: x.quantize(windows).clip(*x.node.bounds)})
    scores = encoder.lower(trained.network, less_moving_mean(x, frames) if frames else x).value
    assert scores.origin
    pooled, weights, bias = scores.origin
    return linear(pooled.named(FEATURE_ROW), weights, bias, one_step=True).named("output")
