"""Holds what one device senses, and what is really going on meanwhile."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model import Channel, Contract
from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.model.names import folded


class Emission(NamedTuple):
    due: float
    """The message is due this many true seconds after the fleet began."""
    topic: str
    payload: bytes
    label: str = ""
    """This is the true label of the message's samples."""


@dataclass(frozen=True)
class Timeline:
    device: str
    channels: list[Channel]
    rate_hz: float | None
    values: NDArray[np.float32]
    t: Floats
    """This is each sample's time by the device's clock."""
    due: Floats
    """This is each sample's true time, in seconds since the fleet began."""
    edges: Ints
    """Each unbroken run starts at one of these samples. The last entry is the number of samples."""
    truth: NDArray[Any]
    """Each sample has an index into `labels` here, or -1."""
    labels: tuple[str, ...]
    origin: float = 0.0
    """Messages add this to `t`."""

    @property
    def runs(self) -> list[tuple[int, int]]:
        return list(pairwise(self.edges.tolist()))

    def until(self, seconds: float) -> "Timeline":
        end = max(1, int(np.searchsorted(self.due, seconds)))
        cut = {name: getattr(self, name)[:end] for name in ("values", "t", "due", "truth")}
        return replace(self, edges=np.unique(self.edges.clip(max=end)), **cut)

    def window_ends(self, contract: Contract) -> Ints:
        """Returns the index of the last sample of each window that a model answers for."""
        return np.concatenate([np.arange(first + contract.window - 1, end, contract.hop) for first, end in self.runs])

    def as_taken_by(self, contract: Contract) -> "Timeline":
        """Returns the timeline with only a model's channels, in its order and with its indices for states."""
        places = {folded(channel.name): at for at, channel in enumerate(self.channels)}
        if lacking := [name for name in contract.names if folded(name) not in places]:
            raise InputError(f'{self.device} has no channel "{lacking[0]}"; it has {", ".join(places)}.')
        rate = self.rate_hz
        wanted = contract.rate_hz
        if contract.window > 1 and rate and wanted and abs(rate / wanted - 1) > RATE_TOLERANCE:
            raise InputError(f"{self.device} samples at {rate:g} Hz, and the model is for {wanted:g} Hz.")
        order = [places[folded(name)] for name in contract.names]
        values = self.values[:, order]
        for at, channel in enumerate(contract.channels):
            if channel.states:
                own = self.channels[order[at]].states
                states = [own[int(value)] if own else value for value in values[:, at].tolist()]
                values[:, at] = [channel.index_of(state) for state in states]
        return replace(self, channels=list(contract.channels), values=values)
