"""Each Keras layer with one output is translated here. To support another, add it to `LAYERS` or `MERGES`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import require
from edge_ml.networks.keras.activations import ACTIVATION_LAYERS, curve_of
from edge_ml.networks.keras.images import IMAGE_LAYERS, Translation, weights_of, with_channels_last
from edge_ml.networks.keras.parts import Part
from edge_ml.networks.layers import Layer
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import binary, dense, scaled, standardized

LEAST_DEVIATION = 1e-7
IDLE = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomContrast", "RandomBrightness"),
    *("RandomHeight", "RandomWidth", "ActivityRegularization", "Identity"),
)
"""These layers only work in training, whatever their options."""


def idle(part: Part, x: Layer) -> Layer:
    part.read.update(part.config)
    return x


def fully_connected(part: Part, x: Layer) -> Layer:
    return curve_of(part)(dense(x, weights_of(part, part.weights["kernel"], part.option("units"))))


def axes_of(part: Part, x: Layer) -> list[int]:
    given = part.option("axis")
    return sorted(layout.axis_in(len(x.shape), axis) for axis in np.ravel([] if given is None else given).tolist())


def along(axes: Sequence[int], x: Layer, values: Any) -> NDArray[np.float64]:
    """Shapes values that lie along some axes of x, so that they broadcast with it."""
    lengths = [x.shape[axis] for axis in axes]
    given = np.asarray(values, np.float64)
    whole = given if given.size == np.prod(lengths) else np.broadcast_to(given, lengths)
    return whole.reshape([length if axis in axes else 1 for axis, length in enumerate(x.shape)][min(axes, default=0) :])


def gain_and_offset(part: Part, axes: Sequence[int], x: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    gain = part.weights["gamma"] if part.option("scale") else 1.0
    offset = part.weights["beta"] if part.option("center") else 0.0
    return along(axes, x, gain), along(axes, x, offset)


def batch_normalization(part: Part, x: Layer) -> Layer:
    axes = axes_of(part, x)
    mean, variance = (along(axes, x, part.weights[role]) for role in ("mean", "variance"))
    gain, offset = gain_and_offset(part, axes, x)
    gain = gain / np.sqrt(variance + part.option("epsilon"))
    return scaled(x, gain, offset - mean * gain)


def layer_normalization(part: Part, x: Layer) -> Layer:
    axes = axes_of(part, x)
    return scaled(standardized(x, axes, part.option("epsilon")), *gain_and_offset(part, axes, x))


def normalization(part: Part, x: Layer) -> Layer:
    """The statistics are weights if the layer was adapted, and options if they were given."""
    axes = axes_of(part, x)
    mean, variance = (along(axes, x, part.weights.get(role, part.option(role, None))) for role in ("mean", "variance"))
    deviation = np.maximum(np.sqrt(variance), LEAST_DEVIATION)
    return scaled(x, deviation, mean) if part.option("invert", False) else scaled(x, 1 / deviation, -mean / deviation)


def repeat_vector(part: Part, x: Layer) -> Layer:
    return layout.tiled(layout.expanded(x, [1]), [1, part.option("n"), 1])


def merged(kind: str, _part: Part, parts: Sequence[Layer]) -> Layer:
    """An input with fewer axes than the others gets new ones after the batch."""
    rank = max(len(x.shape) for x in parts)
    return reduce(partial(binary, kind), [layout.expanded(x, range(1, 1 + rank - len(x.shape))) for x in parts])


def subtract(part: Part, parts: Sequence[Layer]) -> Layer:
    require(len(parts) == 2, "it does not have two inputs")
    return merged("sub", part, parts)


LAYERS: dict[str, Translation] = {
    **ACTIVATION_LAYERS,
    **IMAGE_LAYERS,
    **dict.fromkeys(IDLE, idle),
    "Dense": fully_connected,
    "BatchNormalization": batch_normalization,
    "LayerNormalization": layer_normalization,
    "Normalization": normalization,
    "Rescaling": lambda part, x: scaled(x, part.option("scale"), part.option("offset")),
    "Flatten": lambda part, x: layout.reshaped(with_channels_last(part, x), (x.shape[0], -1)),
    "Reshape": lambda part, x: layout.reshaped(x, (x.shape[0], *part.option("target_shape"))),
    "Permute": lambda part, x: layout.transposed(x, (0, *part.option("dims"))),
    "RepeatVector": repeat_vector,
}
MERGES: dict[str, Callable[[Part, Sequence[Layer]], Layer]] = {
    "Add": partial(merged, "add"),
    "Subtract": subtract,
    "Multiply": partial(merged, "mul"),
    "Maximum": partial(merged, "maximum"),
    "Minimum": partial(merged, "minimum"),
    "Average": lambda part, parts: scaled(merged("add", part, parts), 1 / len(parts)),
    "Concatenate": lambda part, parts: layout.joined(parts, part.option("axis")),
}
