"""Describes what a front end gives an encoder: the samples themselves, or the frames of their spectrogram."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.features.sound import FRONT_ENDS, Spectrogram
from edge_ml.ir import Node, evaluate
from edge_ml.model import Contract
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.value import Value


def is_front_end(term: str) -> bool:
    return term.strip().casefold().partition(":")[0] in FRONT_ENDS


def front_end_in(terms: Sequence[str]) -> str:
    """Returns the term of `--features` that names a front end, or an empty text."""
    fronts = list(dict.fromkeys(term.strip().casefold() for term in terms if is_front_end(term)))
    if len(fronts) > 1:
        raise InputError(f"--features takes one front end for sound, not {' and '.join(fronts)}.")
    return "".join(fronts)


class TimeSeries(NamedTuple):
    """Holds a value with a row for each sample or frame of the window."""

    window: Node
    """This is the model's input."""
    value: Value
    layout: Contract
    """Its window counts the rows of the value, and its channels name the columns."""
    terms: tuple[str, ...] = ()
    """These terms of `--features` ask for the series."""

    @staticmethod
    def of_samples(contract: Contract) -> "TimeSeries":
        counts = counts_of(contract)
        return TimeSeries(counts.node, counts, contract)

    @staticmethod
    def of_sound(contract: Contract, term: str) -> "TimeSeries":
        counts = counts_of(contract)
        spectrogram = Spectrogram.of(term, contract)
        frames = spectrogram.frames(counts, contract.rate_hz or 0)
        return TimeSeries(counts.node, frames, spectrogram.layout(contract), (term,))

    def channel_of(self, column: int) -> int:
        """Returns the model's channel that a column comes from. Each channel has equally many."""
        return column * self.window.shape[1] // self.value.width

    def on(self, counts: NDArray[Any]) -> NDArray[Any]:
        """Computes the series for these windows."""
        return evaluate([self.value.node], {self.window: counts})[0]
