"""Lists number formats, and searches for the cheapest one in which a model keeps its answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from edge_ml.quantize import wide
from edge_ml.quantize.value import Value

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """Holds the widths of a model's integers."""

    weight_bits: int
    """Weights, stored points and the leaves of trees have 8, 16 or 32 bits."""
    activation_bits: int = 16
    """The images and signals between a network's layers have 8, 16 or 24 bits."""
    count_bits: int = 16
    """The input has 16 or 32 bits. A caller whose counts are already fixed ignores this."""
    saturates_outliers: bool = False
    """If true, the ranges leave out a few outliers, to give the other examples finer steps."""

    def applied_to(self, x: Value) -> Value:
        """Returns x with these widths, which all values derived from it inherit."""
        return replace(x, bits=self.weight_bits, activation_bits=self.activation_bits)


WEIGHT_FORMATS = (NumberFormat(weight_bits=8), NumberFormat(weight_bits=16), NumberFormat(weight_bits=32))
"""These formats are tried where only the weights can be widened."""
INT8 = NumberFormat(weight_bits=8, activation_bits=8)
"""Convolutions are fastest in this format, and take the least RAM."""
WIDE = NumberFormat(weight_bits=32, activation_bits=wide.BITS, count_bits=32)
"""This is the last resort for a network with state, whose rounding errors add up."""


@dataclass(frozen=True)
class FormatTrial(Generic[Result]):
    """Holds what one format gave."""

    result: Result
    agreement: float
    """The result answers as the float model does on this share of the examples."""
    good_enough: bool
    """If true, there is no need to try a wider format."""


def widen(
    formats: Iterable[NumberFormat],
    attempt: Callable[[NumberFormat], FormatTrial[Result]],
    *,
    eligible: Callable[[list[FormatTrial[Result]]], list[FormatTrial[Result]]] = list,
    margin: float = 0.0,
    sufficient: float = 1.0,
) -> FormatTrial[Result]:
    """Tries the formats, which are listed from the cheapest up, until one is good enough, and picks among those tried.

    `eligible` is given all the trials. It returns those that may be picked, or raises an error if there are none.
    The pick is the cheapest whose agreement is within `margin` of the best one's, or is at least `sufficient`.
    """
    tried = []
    for number_format in formats:
        trial = attempt(number_format)
        tried.append(trial)
        if trial.good_enough:
            break
    candidates = eligible(tried)
    best = max(trial.agreement for trial in candidates)
    needed = min(sufficient, best - margin)
    return next(trial for trial in candidates if trial.agreement >= needed)
