"""An operator's tensors are read as layers, weights and grids. Only this differs between float and int8 files."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Grid, Layer, Sizes, Weights, constant
from edge_ml.networks.tflite.records import Operator, TfliteTensor
from edge_ml.networks.translation import Known

BYTES = ("int8", "uint8")


def grid_of(tensor: TfliteTensor) -> Grid:
    """Returns a quantized tensor's grid. A uint8 tensor is held as an int8 one, 128 lower."""
    require(tensor.dtype in BYTES, f'"{tensor.name}" is {tensor.dtype}, and only int8 is taken')
    require(tensor.scales.size == 1, f'"{tensor.name}" needs one scale, and has {tensor.scales.size}')
    grid = Grid(float(tensor.scales[0]), int(tensor.zeros[0]) - (128 if tensor.dtype == "uint8" else 0))
    is_valid = 0 < grid.scale < np.inf and grid.lo <= grid.zero <= grid.hi
    require(is_valid, f'"{tensor.name}" has no valid scale and zero point')
    return grid


def grids_of(tensor: TfliteTensor) -> Grid:
    """Returns a tensor's grid in a calibrated network, which may have a scale for each place along an axis."""
    if tensor.scales.size == 1:
        return grid_of(tensor)
    require(tensor.dtype == "int8" and tensor.scales.min() > 0, f'"{tensor.name}" has no valid scales')
    along = [-1 if axis == tensor.axis else 1 for axis in range(len(tensor.shape))]
    return Grid(tensor.scales.reshape(along), tensor.zeros.reshape(along))


def stored(tensor: TfliteTensor) -> NDArray[Any]:
    require(tensor.data is not None, f'"{tensor.name}" must be a dense constant of a usual type')
    return np.asarray(tensor.data)


@lru_cache(maxsize=64)  # each step of a loop reads the same weights
def real_values(tensor: TfliteTensor) -> NDArray[Any]:
    """Returns a constant as float32, whether the file keeps it so, as float16 or as int8. Indices become int64."""
    data = stored(tensor)
    if not tensor.scales.size or data.dtype.kind == "f":
        return data.astype(np.float32 if data.dtype.kind == "f" else np.int64, copy=False)
    along = [-1 if axis == tensor.axis else 1 for axis in range(data.ndim)]
    return np.asarray((data - tensor.zeros.reshape(along)) * tensor.scales.reshape(along), np.float32)


@dataclass(frozen=True)
class Operands:
    """These are the inputs and options of one operator."""

    operator: Operator
    known: Known
    is_int8: bool
    rounds: bool = False
    """This is true in a calibrated network that has quantized tensors, and not only such weights."""

    def tensor(self, at: int) -> TfliteTensor:
        return self.operator.needed(at)

    def layer(self, at: int = 0) -> Layer:
        return self.held_in(self.tensor(at))

    def held_in(self, tensor: TfliteTensor) -> Layer:
        """Returns a tensor that is computed or constant."""
        if tensor in self.known:
            return self.known[tensor]
        if not self.is_int8:
            return constant(real_values(tensor), was_quantized=self.rounds and tensor.dtype == "int8")
        if tensor.dtype == "int8":
            return constant(stored(tensor), grid_of(tensor))
        return constant(stored(tensor).astype(np.int64, casting="safe"))

    def layers(self) -> list[Layer]:
        return [self.layer(at) for at in range(len(self.operator.inputs))]

    def values(self, at: int) -> NDArray[Any]:
        """Returns an input that must be a constant."""
        x = self.layer(at)
        require(isinstance(x, Constant), f'"{self.tensor(at).name}" must be a constant')
        assert isinstance(x, Constant)
        return x.data

    def numbers(self, at: int) -> list[Any]:
        return list(self.values(at).ravel().tolist())

    def option(self, name: str, default: Any = None) -> Any:
        """Returns an option. One that has no default must be in the file."""
        found = self.operator.options.get(name)
        require(found is not None or default is not None, "it lacks its options")
        return default if found is None else found

    def weights(self, order: Sizes, bias_at: int = 2) -> Weights:
        """Returns the second input, with its axes put in the order of `Weights`, and the bias."""
        tensor = self.tensor(1)
        values = stored(tensor) if self.is_int8 else self.values(1)
        require(values.ndim == len(order), f"its weights have the shape {values.shape}")
        outputs = values.shape[order[0]]
        has_bias = self.operator.input(bias_at) is not None
        bias = self.values(bias_at).ravel() if has_bias else np.zeros(outputs, np.int64)
        weights = Weights(values.transpose(order), bias)
        if not self.is_int8:
            stored_as = self.layer(1)
            return replace(weights, were_quantized=isinstance(stored_as, Constant) and stored_as.was_quantized)
        scales = tensor.scales.astype(np.float64)
        fits = scales.size == 1 or (scales.size == outputs and tensor.axis == order[0])
        require(fits and np.isfinite(scales).all() and scales.min() >= 0, "its weights have no valid scales")
        require(not tensor.zeros.any(), "its weights have a zero point other than 0")
        require(not has_bias or self.tensor(bias_at).dtype == "int32", "its bias is not int32")
        return replace(weights, scales=scales)
