"""The original is the user's network as its own arithmetic runs it. The model must give its answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings
from edge_ml.ir import Floats
from edge_ml.model import Contract, Task
from edge_ml.model.guard import Guard
from edge_ml.networks.encoder import check
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.importing.scaling import Scaling
from edge_ml.networks.layers import Grid, Sizes
from edge_ml.networks.network import Network
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.value import Value


@dataclass(frozen=True)
class Original(ABC):
    file: NetworkFile
    output: str
    """This names the one output of the file that the model is made of."""
    network: Network
    scaling: Scaling
    examples: Examples | None
    """These are None only for an int8 network, which may be imported without data."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Returns how many values the network takes for one example, and how many it gives."""

    @abstractmethod
    def run(self, windows: NDArray[Any]) -> tuple[Floats, Floats]:
        """Returns the network's input and its output, each with a row of real numbers for each window."""

    @abstractmethod
    def guard(self, contract: Contract, task: Task, classes: NDArray[Any] | None, has_every_class: bool) -> Guard:
        """Fits the range guard to the examples, and to their classes if the network chooses any."""

    def outputs(self, examples: Examples) -> Floats:
        return np.concatenate([self.run(windows)[1] for windows in examples.batches()])

    def input_of(self, contract: Contract) -> Value:
        """Returns the counts as the real numbers that the network takes."""
        counts = counts_of(contract)
        if grid := self.network.input_grid:
            return counts.derive(counts.node, grid.scale, (grid.middle - grid.zero) * grid.scale)
        return counts.scaled(1 / self.scaling.std, -self.scaling.mean / self.scaling.std)


def checked_network(file: NetworkFile, output: str, input_shape: Sizes) -> Network:
    """Translates a network, and refuses it if no task could make a model of it."""
    network = file.network(output, input_shape)
    check(network.before_probabilities())
    return network


def on_grid(contract: Contract, grid: Grid, scaling: Scaling) -> Contract:
    """Makes the counts the network's own bytes, so that the input is rounded only once."""
    with np.errstate(over="ignore"):
        offsets, steps = (values.astype(np.float32).tolist() for values in (scaling.mean, scaling.std * grid.scale))
    zeros = np.broadcast_to(grid.zero - grid.middle, len(steps)).tolist()
    channels = (
        replace(channel, offset=offset, step=step, zero=zero)
        for channel, offset, step, zero in zip(contract.channels, offsets, steps, zeros, strict=True)
    )
    return replace(contract, channels=tuple(channels), bits=8)


def timed_as(contract: Contract, recordings: Recordings) -> Contract:
    return recordings.timed(contract)
