"""Resize and Upsample pick the nearest element, or blend the two nearest, along each axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Layer
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.resizing import interpolated
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, data_of

PLACES: dict[bytes, Callable[..., Any]] = {
    b"asymmetric": lambda at, scale, _length: at / scale,
    b"half_pixel": lambda at, scale, _length: (at + 0.5) / scale - 0.5,
    b"pytorch_half_pixel": lambda at, scale, _length: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    b"half_pixel_symmetric": lambda at, scale, length: (at + 0.5 - len(at) / 2) / scale + (length - 1) / 2,
    b"tf_half_pixel_for_nn": lambda at, scale, _length: (at + 0.5) / scale,
    b"align_corners": lambda at, _scale, length: at * (length - 1) / max(1, len(at) - 1),
}
"""For each mode, this gives the places in an input of some length from which the results are taken."""
ROUNDINGS: dict[bytes, Callable[..., Any]] = {
    b"round_prefer_floor": lambda places: np.ceil(places - 0.5),
    b"round_prefer_ceil": lambda places: np.floor(places + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}


def resized(attributes: Attributes, x: Layer, scales: Any, sizes: Any = ()) -> Layer:
    mode = attributes.get("mode", b"nearest")
    placing = attributes.get("coordinate_transformation_mode", b"half_pixel")
    require(mode in (b"nearest", b"linear", b"bilinear"), f"its mode is {mode.decode()}, and not nearest or linear")
    require(placing in PLACES, f"its mode {placing.decode()} is not supported")
    axes = attributes.get("axes", range(len(x.shape)))
    lengths = np.array([x.shape[axis] for axis in axes], np.float32)  # the runtime works in float32 too
    scales = np.asarray(sizes, np.float32) / lengths if len(sizes) else np.asarray(scales, np.float32)
    if (policy := attributes.get("keep_aspect_ratio_policy", b"stretch")) != b"stretch" and len(sizes):
        scales[:] = scales.min() if policy == b"not_larger" else scales.max()
        sizes = np.floor(lengths * scales + 0.5)
    require(not attributes.get("antialias") or scales.min() >= 1, "its antialiasing is not supported")
    for axis, scale, size in zip(axes, scales, sizes if len(sizes) else lengths * scales, strict=True):
        if scale == 1:
            continue
        places = PLACES[placing](layout.index_range(0, int(size)).astype(np.float32), scale, x.shape[axis])
        if mode == b"nearest":
            places = ROUNDINGS[attributes.get("nearest_mode", b"round_prefer_floor")](places)
        x = interpolated(x, axis, places.astype(np.float64))
    return x


def upsample(attributes: Attributes, x: Layer, given: Layer | None = None) -> Layer:
    scales = data_of(given, attributes.get("scales"))
    fixed = {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"ceil" if min(scales) < 1 else b"floor"}
    return resized(attributes | fixed, x, scales)


def resize(attributes: Attributes, x: Layer, *given: Layer | None) -> Layer:
    if attributes["opset"] < 11:
        return upsample(attributes, x, *given)
    return resized(attributes, x, *(data_of(each, ()) for each in given[1:]))


TRANSLATIONS: dict[str, OnnxTranslation] = {"Resize": resize, "Upsample": upsample}
