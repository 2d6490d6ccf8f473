"""Builds class probabilities, for classifiers whose `predict_proba` is not the softmax of their scores."""

from dataclasses import replace

import numpy as np

from edge_ml.ir import build
from edge_ml.ir.ops.elementwise import LOG_ONE, Log2
from edge_ml.ir.ops.reductions import Sum
from edge_ml.quantize.activations import interpolated
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.value import Value, rescale

SIGMOID_REACH = 11
"""Beyond this, the sigmoid is 0 or 1 in 15 bits."""
LAST_OCTAVE = 15
"""After this many halvings, 1 has shrunk to the last step of a 15-bit fraction."""


def sigmoid(x: Value) -> Value:
    curve = interpolated(replace(x, bits=16), lambda z: 1 / (1 + np.exp(-z)), -SIGMOID_REACH, SIGMOID_REACH)
    return curve.named("sigmoid")


def halved(octaves: Value) -> Value:
    """Returns 2^-octaves, for octaves from 0 up."""
    return interpolated(replace(octaves, bits=16), lambda behind: 2**-behind, 0, LAST_OCTAVE)


def as_fraction(x: Value) -> Value:
    """Requantizes x to a 15-bit fraction, saturated at 0 and 1."""
    return x.derive(rescale(x, 1 / INT16_MAX, 0, 0, INT16_MAX, exact=True).node, 1 / INT16_MAX)


def normalised(fractions: Value) -> Value:
    """Divides each column by the sum of all, as a difference of logarithms. If all are 0, the shares are equal.

    A single column is the probability of the second of two classes, and stays as it is.
    """
    if fractions.width == 1:
        return fractions
    weights = build.add(as_fraction(fractions).node, 1)
    octaves = fractions.derive(build.sub(Log2()(Sum(1)(weights)), Log2()(weights)), 1 / LOG_ONE)
    return halved(octaves).named("probabilities")
