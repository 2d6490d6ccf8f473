"""These layers work along the sides of a signal or an image. Each is written for channels that come last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.keras.activations import curve_of
from edge_ml.networks.keras.parts import Part, unsupported
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.normalise import layout, sliding
from edge_ml.networks.normalise.arithmetic import reduced
from edge_ml.networks.normalise.resizing import interpolated
from edge_ml.networks.normalise.transposed import transposed_conv

Translation = Callable[[Part, Layer], Layer]


def has_channels_first(part: Part) -> bool:
    order = part.option("data_format", None) or "channels_last"
    require(order in ("channels_first", "channels_last"), unsupported("data_format", order))
    return order == "channels_first"


def with_channels_last(part: Part, x: Layer) -> Layer:
    return layout.transposed(x, (0, *range(2, len(x.shape)), 1)) if has_channels_first(part) else x


def in_its_format(translation: Translation, part: Part, x: Layer) -> Layer:
    """Translates a layer with its channels where it has them. A convolution's activation works on that form."""
    x = translation(part, with_channels_last(part, x))
    if has_channels_first(part):
        x = layout.transposed(x, (0, -1, *range(1, len(x.shape) - 1)))
    return curve_of(part)(x) if "Conv" in part.kind else x


def for_each_side(part: Part, option: str, x: Layer, default: Any = 1) -> list[int]:
    given = part.option(option, None)
    return [int(each) for each in np.broadcast_to(default if given is None else given, len(x.shape) - 2)]


def padded_as(part: Part, sides: list[Axis]) -> list[Axis]:
    padding = part.option("padding")
    require(padding in ("valid", "same", "causal"), unsupported("padding", padding))
    if padding == "causal":
        return [side._replace(before=side.reach - 1) for side in sides]
    return [sliding.with_same_padding(side) for side in sides] if padding == "same" else sides


def sides_of(part: Part, x: Layer) -> list[Axis]:
    sizes = part.weights["kernel"].shape[:-2]
    require(len(sizes) == len(x.shape) - 2, f"its window has {len(sizes)} dimensions, and its input is {x.shape}")
    require(for_each_side(part, "kernel_size", x) == list(sizes), "its weights do not fit its kernel_size")
    strides, dilations = (for_each_side(part, option, x) for option in ("strides", "dilation_rate"))
    return sliding.sides_over(x.shape[1:-1], sizes, strides, dilations)


def weights_of(part: Part, kernel: NDArray[Any], count: int) -> Weights:
    """Takes a kernel with the outputs along its last axis, of which the layer's options call for `count`."""
    require(kernel.shape[-1] == count, "its weights do not fit its number of outputs")
    return Weights(np.moveaxis(kernel, -1, 0), part.weights["bias"] if part.option("use_bias") else np.zeros(count))


def conv(part: Part, x: Layer) -> Layer:
    kernel = part.weights["kernel"]
    require(kernel.shape[-2] * part.option("groups", 1) == x.shape[-1], "its weights do not fit its input")
    return sliding.conv(x, padded_as(part, sides_of(part, x)), weights_of(part, kernel, part.option("filters")))


def depthwise(part: Part, x: Layer) -> Layer:
    """Translates a depthwise convolution, or a separable one, in which the bias belongs to the second step."""
    *sizes, channels, _ = part.weights["kernel"].shape
    require(channels == x.shape[-1], "its weights do not fit its input")
    kernel = part.weights["kernel"].reshape(*sizes, 1, -1)
    weights = weights_of(part, kernel, channels * part.option("depth_multiplier"))
    sides = padded_as(part, sides_of(part, x))
    if "pointwise" not in part.weights:
        return sliding.conv(x, sides, weights)
    x = sliding.conv(x, sides, Weights(weights.values, np.zeros(len(weights.values))))
    points = [Axis(length) for length in x.shape[1:-1]]
    return sliding.conv(x, points, weights_of(part, part.weights["pointwise"], part.option("filters")))


def conv_transpose(part: Part, x: Layer) -> Layer:
    sides = sides_of(part, x)
    require(all(side.dilation == 1 for side in sides), "it has a dilation")
    is_same = part.option("padding") == "same"
    usual = [side.stride - side.size % 2 if is_same else max(side.stride - side.size, 0) for side in sides]
    grown = [
        side._replace(length=(side.length - 1) * side.stride + (side.size % 2 if is_same else side.size) + extra)
        for side, extra in zip(sides, for_each_side(part, "output_padding", x, usual), strict=True)
    ]
    undone = padded_as(part, grown)
    require([side.outputs for side in undone] == list(x.shape[1:-1]), "its output_padding does not fit its strides")
    return transposed_conv(x, undone, weights_of(part, part.weights["kernel"].swapaxes(-1, -2), part.option("filters")))


def pool(kind: str, part: Part, x: Layer) -> Layer:
    sizes = for_each_side(part, "pool_size", x)
    sides = sliding.sides_over(x.shape[1:-1], sizes, for_each_side(part, "strides", x, sizes), [1] * len(sizes))
    return sliding.pool(kind, x, padded_as(part, sides))


def global_pool(kind: str, part: Part, x: Layer) -> Layer:
    return reduced(kind, x, range(1, len(x.shape) - 1), part.option("keepdims", False))


def margins(part: Part, option: str, x: Layer) -> NDArray[np.int64]:
    """Returns the widths before and after each axis."""
    widths = np.array(part.option(option), np.int64).reshape(len(x.shape) - 2, 2)
    require(widths.min() >= 0, unsupported(option, widths.tolist()))
    return np.pad(widths, [(1, 1), (0, 0)])


def cropping(part: Part, x: Layer) -> Layer:
    return layout.sliced(x, [slice(before, -after or None) for before, after in margins(part, "cropping", x).tolist()])


def resized(part: Part, x: Layer, lengths: list[int]) -> Layer:
    """Resizes with the pixels' centres at halves. Before 2.4, Keras's bilinear form depends on its TensorFlow."""
    way = part.option("interpolation", "nearest")
    require(way == "nearest" or (way == "bilinear" and part.version >= (2, 4)), unsupported("interpolation", way))
    for axis, length in enumerate(lengths, start=1):
        centres = (layout.index_range(0, length) + 0.5).astype(np.float32) * np.float32(x.shape[axis] / length)
        x = interpolated(x, axis, np.floor(centres) if way == "nearest" else centres.astype(np.float64) - 0.5)
    return x


def upsampling(part: Part, x: Layer) -> Layer:
    factors = for_each_side(part, "size", x)
    return resized(part, x, [length * factor for length, factor in zip(x.shape[1:-1], factors, strict=True)])


FAMILIES: dict[str, Translation] = {
    "Conv{}D": conv,
    "DepthwiseConv{}D": depthwise,
    "SeparableConv{}D": depthwise,
    "Conv{}DTranspose": conv_transpose,
    "MaxPooling{}D": partial(pool, "max_pool"),
    "AveragePooling{}D": partial(pool, "average_pool"),
    "GlobalMaxPooling{}D": partial(global_pool, "reduce_max"),
    "GlobalAveragePooling{}D": partial(global_pool, "mean"),
    "ZeroPadding{}D": lambda part, x: layout.padded(x, margins(part, "padding", x)),
    "Cropping{}D": cropping,
    "UpSampling{}D": upsampling,
    "Resizing": lambda part, x: resized(part, x, [part.option("height"), part.option("width")]),
}
IMAGE_LAYERS: dict[str, Translation] = {
    family.format(sides): partial(in_its_format, translation)
    for family, translation in FAMILIES.items()
    for sides in (1, 2)
}
