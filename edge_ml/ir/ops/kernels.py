"""Defines add-only convolution kernels, after MiniRocket (Dempster, Schmidt and Webb, 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32

TAPS = 9
HALF = TAPS // 2
RAISED_TAPS = 3
"""This many of a kernel's taps have the weight 2, and the others -1."""
WHOLE_SHARE = 4096
"""A feature has about this value when every output lies above its threshold."""
MAX_LENGTH = 2**15 - 1
"""A window has at most this many samples, so that a count of outputs fits 16 bits."""
MAX_SHIFT = 14
MAX_WORK = 2**30
LONG_WINDOW = 1024
"""NumPy is fast along the axis that is adjacent in memory: make it time from this length on, and the batch below it."""


def positions(length: int, dilation: Any, padded: Any) -> Any:
    """Returns how many outputs a kernel has on a signal of this length."""
    return length - (1 - padded) * (TAPS - 1) * dilation


def taps_of(signal: NDArray[Any], dilation: int, padded: int) -> list[NDArray[Any]]:
    """Returns the samples that pass through each tap, for a signal with time down its first axis."""
    count = positions(len(signal), dilation, padded)
    margin = padded * HALF * dilation
    whole = np.zeros_like(signal, shape=(len(signal) + 2 * margin, *signal.shape[1:]))  # in the same memory order
    whole[margin : margin + len(signal)] = signal
    return [whole[tap * dilation :][:count] for tap in range(TAPS)]


def count_above(output: NDArray[np.int32], threshold: int) -> NDArray[Any]:
    """Counts the outputs above the threshold in each column."""
    above = output > threshold
    if len(output) >= LONG_WINDOW and above.flags.f_contiguous:
        return np.array([np.count_nonzero(column) for column in above.T])
    narrow = np.min_scalar_type(len(output))  # NumPy adds narrow numbers several times as fast
    return np.asarray(above.view(np.uint8).sum(axis=0, dtype=narrow))


@dataclass(frozen=True, eq=False)
class KernelShares(Op):
    """Gives as each feature the share of a kernel's outputs above a threshold: the proportion of positive values.

    Kernels come in banks. A bank reads one column at one dilation, with or without padding by zeros, and
    shifts its outputs right. Each output above the threshold adds `WHOLE_SHARE` / `positions`, rounded up.
    """

    columns: Ints
    dilations: Ints
    padded: Ints
    shifts: Ints
    """These four have a number for each bank."""
    banks: Ints
    """This is each feature's bank. The numbers never fall, and every bank has a feature."""
    raised: Ints
    """Each feature has a row here, which lists its taps of weight 2 in rising order."""
    thresholds: Ints

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (banks,), (features,) = self.dilations.shape, self.banks.shape
        by_bank = self.columns.shape == self.padded.shape == self.shifts.shape == (banks,)
        by_feature = self.raised.shape == (features, RAISED_TAPS) and self.thresholds.shape == (features,)
        require(by_bank and by_feature and features, "kernels have tables of the wrong shape")
        require(self.columns.min() >= 0 and self.columns.max() < columns, "a bank of kernels reads no column")
        require(np.isin(self.padded, (0, 1)).all(), "a bank of kernels is padded or not")
        require(self.thresholds.min() >= -(2**15) and self.thresholds.max() < 2**15, "a threshold has 16 bits")
        require(self.shifts.min() >= 0 and self.shifts.max() <= MAX_SHIFT, f"a shift is by 0 to {MAX_SHIFT} bits")
        fits = self.dilations.min() > 0 and self.dilations.max() <= rows
        require(fits and positions(rows, self.dilations, self.padded).min() > 0, "a kernel is longer than its input")
        in_order = np.isin(np.diff(self.banks, prepend=-1, append=banks), (0, 1)).all()
        require(in_order and self.banks[0] == 0 and self.banks[-1] == banks - 1, "kernels are out of order")
        require((np.diff(self.raised, prepend=-1, append=TAPS) > 0).all(), "a kernel's taps must rise")
        require(rows <= MAX_LENGTH, f"kernels take up to {MAX_LENGTH:,} samples")
        require(rows * features <= MAX_WORK, "kernels are too many for their input")
        return 1, features

    def increments(self, length: int) -> Ints:
        """Returns, for each bank, what one output above the threshold adds to a feature."""
        return np.asarray(-(-WHOLE_SHARE // positions(length, self.dilations, self.padded)))

    @property
    def is_new_kernel(self) -> NDArray[np.bool_]:
        """Says for each feature whether its kernel differs from that of the feature before it."""
        kernels = np.column_stack([self.banks, self.raised])
        return np.asarray(np.diff(kernels, axis=0, prepend=-1).any(axis=1))

    def keeping(self, features: Ints) -> "KernelShares":
        """Returns the op with only these features, given in rising order, and only the banks that they need."""
        used, banks = np.unique(self.banks[features], return_inverse=True)
        by_bank = {name: getattr(self, name)[used] for name in ("columns", "dilations", "padded", "shifts")}
        by_feature = {"raised": self.raised[features], "thresholds": self.thresholds[features]}
        return replace(self, **by_bank, **by_feature, banks=banks.astype(np.int64))

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Proves that an output, three times the raised taps less all nine, fits int32 with two bits to spare."""
        (x,) = inputs
        require_int32("a kernel's output", 4 * TAPS * x.peak[:, self.columns])
        length = len(x.lo)
        most = self.increments(length) * positions(length, self.dilations, self.padded)
        return Bounds(np.array(0), most[self.banks])

    def outputs(self, x: Ints) -> Iterator[NDArray[np.int32]]:
        """Yields the outputs of each feature's kernel, as positions × batch."""
        is_new_bank = np.diff(self.banks, prepend=-1) > 0
        for bank, raised, new_bank, new_kernel in zip(
            self.banks.tolist(), self.raised.tolist(), is_new_bank, self.is_new_kernel, strict=True
        ):
            if new_bank:
                signal = x[:, :, self.columns[bank]].T.astype(np.int32, order="F" if x.shape[1] >= LONG_WINDOW else "C")
                taps = taps_of(signal, int(self.dilations[bank]), int(self.padded[bank]))
                total = reduce(np.add, taps)
                tripled = taps_of(RAISED_TAPS * signal, int(self.dilations[bank]), int(self.padded[bank]))
            if new_kernel:
                output = tripled[raised[0]] - total
                output += tripled[raised[1]]
                output += tripled[raised[2]]
                output >>= int(self.shifts[bank])
            yield output

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        counts = list(map(count_above, self.outputs(x), self.thresholds.tolist()))
        return np.asarray(np.stack(counts, axis=1)[:, None] * self.increments(x.shape[1])[self.banks])
