"""Two layers are alike if they do the same to their inputs. Weights and constants are compared by value."""

from collections.abc import Hashable
from dataclasses import fields
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.networks.layers import Layer, Weights


class Likeness(dict[Layer, int]):
    """This gives each layer a number, which is the same just for those that are alike."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[Hashable, int] = {}
        self.digests: dict[Hashable, bytes] = {}
        """Many layers view the same weights. The layers are kept here, so an address goes on naming the same values."""

    def __missing__(self, layer: Layer) -> int:
        parts = (getattr(layer, each.name) for each in fields(layer) if each.name not in ("inputs", "place"))
        key = (id(type(layer)), tuple(x.shape for x in layer.inputs), *map(self.frozen, parts))
        self[layer] = self.numbers.setdefault(key, len(self.numbers))
        return self[layer]

    def frozen(self, value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype, self.digest(value)
        if isinstance(value, Weights):
            return self.frozen(tuple(vars(value).values()))
        if isinstance(value, tuple | list):
            return tuple(map(self.frozen, value))
        return value if value is None or isinstance(value, str | int | float | np.generic) else ("at", id(value))

    def digest(self, array: NDArray[Any]) -> bytes:
        view = array.ctypes.data, array.shape, array.strides, array.dtype
        if view not in self.digests:
            self.digests[view] = sha256(array.tobytes()).digest()
        return self.digests[view]
