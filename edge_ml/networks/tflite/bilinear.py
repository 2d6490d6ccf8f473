"""RESIZE_BILINEAR on bytes is one layer, since LiteRT rounds only once in it."""

from edge_ml.ir.node import require
from edge_ml.networks.exact.resizing import Bilinear
from edge_ml.networks.layers import Layer
from edge_ml.networks.tflite.operands import Operands, grid_of


def resize_bytes(given: Operands) -> Layer:
    x, sizes = given.layer(), given.numbers(1)
    (output,) = given.operator.outputs
    require(output.dtype == "int8", f"it computes in {output.dtype}. Convert the whole network to int8")
    require(len(x.shape) == 4 and len(sizes) == 2 and min(sizes) > 0, f"it resizes the shape {x.shape} to {sizes}")
    options = (bool(given.option(name, False)) for name in ("alignCorners", "halfPixelCenters"))
    return Bilinear("bilinear", (x,), (x.shape[0], *sizes, x.shape[3]), *options, grid=grid_of(output))
