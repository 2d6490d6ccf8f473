"""In `--model cnn`, strided convolutions lead down to 16 steps, and one more looks across those."""

import math
from dataclasses import dataclass

from edge_ml.stages.chain import Chain
from edge_ml.stages.encoders.convolutional import Architecture, Convolution
from edge_ml.stages.encoders.network import NetworkEncoder

WIDTHS = (16, 32, 32, 32)


def stride_and_size(depth: int, steps: int) -> tuple[int, int]:
    """Returns the stride and the size of the convolution at this depth, whose input is `steps` long."""
    if depth == len(WIDTHS) - 1:
        return 1, 3
    if steps <= 16:
        return 1, 5
    # The first layer leaves at most 128 steps; the others aim for 32, by a factor of 2 to 4.
    stride = max(2, math.ceil(steps / 128)) if depth == 0 else min(4, max(2, steps // 32))
    return stride, min(2 * stride + 1, 65)


@dataclass(frozen=True, kw_only=True)
class CnnEncoder(NetworkEncoder):
    asked_by = ("model", "cnn")

    def architecture(self, steps: int, chain: Chain) -> Architecture:
        layers = []
        left = steps
        for depth, filters in enumerate(WIDTHS):
            stride, size = stride_and_size(depth, left)
            layers.append(Convolution(size, stride, filters, padding=size // 2))
            left = math.ceil(left / stride)
        return Architecture(steps, tuple(layers))
