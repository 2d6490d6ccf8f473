"""skl2onnx writes the steps before an estimator with these operators."""

import math

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import binary
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, data_of


def scaler(attributes: Attributes, x: Layer) -> Layer:
    return binary("mul", binary("sub", x, constant(attributes["offset"])), constant(attributes["scale"]))


def columns(_attributes: Attributes, x: Layer, at: Layer) -> Layer:
    require(isinstance(at, Constant), "it may only pick fixed columns, or the label after a closing ArgMax")
    return layout.taken(x, -1, data_of(at).astype(np.int64).ravel())


def imputer(attributes: Attributes, x: Layer) -> Layer:
    """A model's input is never NaN, so nothing is left to replace."""
    replaced = attributes.get("replaced_value_float", 0.0)
    require(math.isnan(replaced), "it replaces a number, and only one that replaces NaN is supported")
    return x


TRANSLATIONS: dict[str, OnnxTranslation] = {"Scaler": scaler, "ArrayFeatureExtractor": columns, "Imputer": imputer}
