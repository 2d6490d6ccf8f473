"""Defines the input that a model takes, and how real values become counts."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Node
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.overlap import overlap_in, windows_of
from edge_ml.model.names import folded, identity, name_and_unit

MAX_WINDOW = 2**15
MAX_HOP = 2**30
MAX_CHANNELS = 4096
MAX_WINDOW_VALUES = 2**20
MAX_STATES = 256
MAX_HELD_SAMPLES = 2**24
MIN_WINDOWED_HZ = 5
"""Below this rate, a sensor counts as slow: each row is an example of its own."""
GAP_PERIODS = 2.5
"""A step between samples is a gap if it is longer than this many usual steps."""
RATE_TOLERANCE = 0.1
"""The rate of data may differ from a model's by this share."""
LIMITS = {8: (-(2**7), 2**7 - 1), 16: (-(2**15), 2**15 - 1), 32: (-(2**30), 2**30)}
COUNT_TYPES = {8: np.int8, 16: np.int16, 32: np.int32}
AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])|[xyz]$|^[xyz]")
BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))
"""Adding this to a float32's magnitude and truncating rounds half away from zero.

With 0.5, this very value would be rounded up.
"""


@dataclass(frozen=True)
class Channel:
    """Describes one input channel, whose count is (value - offset) / step, rounded half up and saturated.

    The step is a power of two, so dividing by it is exact and no compiler's fused multiply-add can change a count.
    Counts of 8 bits are a TFLite network's input tensor. They keep its scale as their step, are rounded half away from
    zero, and have its zero point added before they saturate.
    """

    name: str
    unit: str = ""
    offset: float = 0.0
    step: float = 1.0
    states: tuple[str, ...] = ()
    """These name the states of a categorical channel, whose value is then the index of its state."""
    zero: int = 0
    """This zero point is the count that stands for `offset`. It is 0 unless the counts have 8 bits."""

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) for text in (self.name, self.unit, *self.states)):
            raise InputError("A channel's name, unit and states are text.")
        if not 2.0**-120 <= self.step <= 2.0**120 or float(np.float32(self.step)) != self.step:
            raise InputError(f'"{self.name}" needs a step of {self.step:g}, which does not fit a float32.')
        if type(self.zero) is not int or not -128 <= self.zero <= 127:
            raise InputError(f'"{self.name}" has a zero point of {self.zero}, which is no int8.')
        if not abs(self.offset) < 2.0**127 or float(np.float32(self.offset)) != self.offset:
            raise InputError(f'"{self.name}" has an offset of {self.offset:g}, which is no float32.')

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {identity(state): index for index, state in enumerate(self.states)}

    def index_of(self, state: object) -> int:
        if identity(state) not in self._indices:
            raise InputError(f'"{self.name}" is "{str(state)[:40]}", which is none of {", ".join(self.states)}.')
        return self._indices[identity(state)]


@dataclass(frozen=True)
class Contract:
    channels: tuple[Channel, ...]
    window: int = 1
    hop: int = 1
    rate_hz: float | None = None
    bits: int = 16
    gap_seconds: float | None = None
    """Samples further apart than this have a gap between them, which no window spans."""
    hold_seconds: float | None = None
    """If this is set, the sensor reports on change. Each reading then holds for up to so long, sampled at the rate."""

    def __post_init__(self) -> None:
        check_window(self.window, self.hop, len(self.channels), MAX_WINDOW_VALUES if self.bits == 8 else MAX_WINDOW)
        for channel in self.channels:
            if self.bits != 8 and (math.frexp(channel.step)[0] != 0.5 or channel.zero):
                raise InputError(f'"{channel.name}" needs a step that is a power of two, and no zero point.')
        times = self.rate_hz, self.gap_seconds, self.hold_seconds
        if not all(number is None or 0 < number < math.inf for number in times):
            raise InputError("A rate, a gap and a hold are numbers above 0.")
        if self.hold_seconds and not 0 < self.hold_seconds * (self.rate_hz or 0) <= MAX_HELD_SAMPLES:
            raise InputError(f"A reading may hold for up to {MAX_HELD_SAMPLES:,} samples of the rate. Lower --rate.")

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @cached_property
    def numeric(self) -> list[int]:
        """Returns the indices of the channels that hold numbers, and not states."""
        return [at for at, channel in enumerate(self.channels) if not channel.states]

    @cached_property
    def sensors(self) -> list[tuple[int, ...]]:
        """Groups the channels whose names differ only in x, y and z. Failing that, groups three or six in threes."""
        channels = self.numeric
        found = defaultdict(list)
        for at in channels:
            if AXIS.search(name := folded(self.channels[at].name)):
                found[AXIS.sub("*", name, count=1), self.channels[at].unit].append(at)
        named = [tuple(axes) for axes in found.values() if len(axes) in (2, 3)]
        if named or len(channels) not in (3, 6):
            return named
        return [tuple(channels[at : at + 3]) for at in range(0, len(channels), 3)]

    @cached_property
    def origins(self) -> NDArray[np.float64]:
        """Returns each channel's real value at a count of 0."""
        return np.asarray(self.offsets - self.zeros * self.steps.astype(np.float64))

    @cached_property
    def offsets(self) -> NDArray[np.float32]:
        return np.array([channel.offset for channel in self.channels], np.float32)

    @cached_property
    def steps(self) -> NDArray[np.float32]:
        return np.array([channel.step for channel in self.channels], np.float32)

    @cached_property
    def zeros(self) -> NDArray[np.float32]:
        return np.array([channel.zero for channel in self.channels], np.float32)

    @cached_property
    def offsets_and_steps_of_a_window(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return np.tile(self.offsets, (self.window, 1)), np.tile(self.steps, (self.window, 1))

    @property
    def limits(self) -> tuple[int, int]:
        """Returns the two counts at which quantizing saturates. Both are exact as float32."""
        return LIMITS[self.bits]

    @property
    def window_bytes(self) -> int:
        return self.window * len(self.channels) * self.bits // 8

    def input(self) -> Node:
        return Input(self.window, len(self.channels), self.bits)()

    def values_of(self, X: Any) -> Any:
        """Puts a DataFrame's columns in the channels' order, and replaces states by their indices."""
        headers = [name for name in getattr(X, "columns", ()) if isinstance(name, str)]
        if headers:
            X = X[self.headers_among(headers)]
        if len(self.numeric) < len(self.channels) and np.shape(X)[-1:] == (len(self.channels),):
            X = np.array(X, object)
            for at, channel in enumerate(self.channels):
                if channel.states:
                    X[..., at] = np.frompyfunc(channel.index_of, 1, 1)(X[..., at])
        return X

    def headers_among(self, headers: list[str]) -> list[str]:
        """Finds each channel's header: its exact name, or one that differs in case or unit and fits no other."""
        loosely = {folded(name_and_unit(header)[0]): header for header in headers} | {folded(h): h for h in headers}
        found = [name if name in headers else loosely.get(folded(name), "") for name in self.names]
        for name, header in zip(self.names, found, strict=True):
            if not header or (name != header and found.count(header) > 1):
                raise InputError(f'X has no column "{name}". The model takes {", ".join(self.names)}.')
        return found

    def as_windows(self, X: NDArray[Any]) -> NDArray[Any]:
        """Reshapes a network's own tensors, such as images, to examples × window × channels.

        Leaves other arrays alone.
        """
        channels = len(self.channels)
        size = self.window * channels
        long_axes = [length for length in X.shape if length > 1]
        has_channels_last = 1 in (channels, self.window) or long_axes[-1:] in ([channels], [size])
        if X.size and has_channels_last and size in (X.size, math.prod(X.shape[1:])):
            return X.reshape(-1, self.window, channels)
        return X

    def holds_counts(self, X: NDArray[Any]) -> bool:
        """Says whether X is already quantized: an int8 network takes int8 as its input tensor, as in LiteRT."""
        return self.bits == 8 and X.dtype == np.int8 and X.shape[-1:] == (len(self.channels),)

    def reals(self, counts: ArrayLike) -> NDArray[np.float32]:
        """Dequantizes counts to the real values for which they stand."""
        return np.asarray((np.asarray(counts) - self.zeros) * self.steps + self.offsets, np.float32)

    def quantize(self, values: ArrayLike) -> NDArray[Any]:
        """Turns real values into counts of the same shape, by the same float32 operations as the generated C."""
        if (overlap := overlap_in(values)) and np.isfinite(samples := as_numbers(overlap.samples)).all():
            return windows_of(self.quantize(samples), np.shape(values)[1], overlap.hop)  # they still overlap
        numbers = as_numbers(values)
        if not np.isfinite(numbers).all():
            place = np.argwhere(~np.isfinite(numbers))[0].tolist()
            raise InputError(f"X{place} is NaN or infinite. Fill it in, or leave that example out.")
        if numbers.shape[-1:] != (len(self.channels),):
            raise InputError(f"The model takes {len(self.channels)} channels, but X has the shape {numbers.shape}.")
        offsets, steps = self.offsets, self.steps
        if numbers.shape[-2:-1] == (self.window,):  # NumPy is slow to repeat a few channels down a window's rows
            offsets, steps = self.offsets_and_steps_of_a_window
        with np.errstate(over="ignore"):
            scaled = np.subtract(numbers, offsets, dtype=np.float32)
            scaled /= steps
        if self.bits == 8:
            scaled = np.trunc(scaled + np.copysign(BELOW_HALF, scaled)) + self.zeros
        else:
            scaled += np.float32(0.5)
        bottom, top = self.limits
        np.minimum(np.maximum(scaled, bottom, out=scaled), top, out=scaled)
        counts: NDArray[Any] = np.floor(scaled, out=scaled).astype(COUNT_TYPES[self.bits], order="C")
        return counts


def as_numbers(values: ArrayLike) -> NDArray[np.floating[Any]]:
    try:
        numbers = np.asarray(values)
        return numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X is not an array of numbers: {error}.") from None


def check_window(window: int, hop: int, channels: int, longest: int = MAX_WINDOW) -> None:
    if not (type(window) is int and 1 <= window <= longest):
        raise InputError(f"A window has 1 to {longest:,} samples, not {window}.")
    if not (type(hop) is int and 1 <= hop <= MAX_HOP):
        raise InputError(f"A hop is 1 to {MAX_HOP:,} samples, not {hop}.")
    if not 1 <= channels <= MAX_CHANNELS or window * channels > MAX_WINDOW_VALUES:
        raise InputError(
            f"A model takes 1 to {MAX_CHANNELS:,} channels and up to {MAX_WINDOW_VALUES:,} values in a window, "
            f"not {channels:,} channels × {window:,} samples."
        )
