"""An int8 network's input tensor is the model's window, and its exact lowering gives its own answers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Source, read_recordings
from edge_ml.data.windows import cut_for
from edge_ml.errors import InputError
from edge_ml.interchange.foreign import hop_for
from edge_ml.ir import Floats
from edge_ml.lowering.outputs import assemble
from edge_ml.model import Channel, Contract, Task
from edge_ml.model.contract import MAX_CHANNELS, MAX_WINDOW_VALUES
from edge_ml.model.guard.fitting import fit_guard, most_saturated
from edge_ml.model.guard.limits import MOST_OVERFLOWING, Guard, overflows
from edge_ml.model.names import listed
from edge_ml.networks.encoder import Lowered, lower
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.importing.calibration import LEAST_EXAMPLES
from edge_ml.networks.importing.options import ImportOptions
from edge_ml.networks.importing.original import Original, checked_network, on_grid, timed_as
from edge_ml.networks.importing.scaling import Scaling
from edge_ml.networks.network import Network
from edge_ml.quantize.value import Value


def count_channels(network: Network, given: int, window: int | None) -> int:
    """The last axis is the channels. The user may pass over one of length 1, or read a flat input as a window."""
    shape, size = network.input.shape, network.input.size
    last = shape[-1] if shape else 1
    usual = last if last <= MAX_CHANNELS else 1
    count = given or (size // window if window else usual)
    long_axes = [length for length in shape if length > 1]
    is_flat = size == last
    fits = count in (usual, *long_axes[-1:]) or (is_flat and count > 0 and size % count == 0)
    if not fits or window not in (None, size // count):
        asked = [f"{given} channels"] if given else []
        asked += [] if window is None else [f"windows of {window} samples"]
        raise InputError(
            f"{network.source} takes {' × '.join(map(str, shape))} values, with the channels last. "
            f"That does not fit {' and '.join(asked)}. Check --channels and --window."
        )
    return count


def contract_of(network: Network, channels: list[Channel], scaling: Scaling, hop: int | None) -> Contract:
    window = network.input.size // len(channels)
    if not (grid := network.input_grid):
        raise InputError(f"{network.source} has a float input that is not quantized with one scale.")
    usual_hop = window if network.updates else hop_for(network.input.shape, window)
    try:
        plain = Contract(tuple(channels), window, usual_hop if hop is None else hop, bits=8)
        return on_grid(plain, grid, scaling)
    except InputError as error:
        raise InputError(f"{network.source}: {error}") from None


def stated_channels(network: Network, options: ImportOptions, reading: Reading) -> list[Channel]:
    """Returns the channels that follow from the file and the options alone."""
    if options.layout not in (None, "channels-last"):
        raise InputError("An int8 network keeps its input's own order, with the channels last. Leave --layout out.")
    names = listed(reading.channels)
    if len(set(names)) < len(names):
        raise InputError("--channels has a name twice.")
    is_flat = network.input.shape[-1:] == (network.input.size,)
    count = count_channels(network, len(names) or (Scaling.count(options) if is_flat else 0), options.window)
    return [Channel(name) for name in names or [f"ch{number + 1}" for number in range(count)]]


@dataclass(frozen=True)
class Int8Original(Original):
    contract: Contract

    @staticmethod
    def of(file: NetworkFile, data: Source | None, options: ImportOptions, reading: Reading) -> "Int8Original":
        """Any recordings give the contract its names, units and rate."""
        (output,) = file.outputs
        shape = tuple(length or 0 for length in file.session.shape)
        if not 0 < (size := math.prod(shape)) <= MAX_WINDOW_VALUES:
            raise InputError(f"{file.path} takes {size:,} values, and a model takes 1 to {MAX_WINDOW_VALUES:,}.")
        network = checked_network(file, output, shape)
        channels = stated_channels(network, options, reading)
        scaling = Scaling.stated(len(channels), options)
        contract = replace(contract_of(network, channels, scaling, options.hop), rate_hz=reading.rate)
        if data is None:
            if options.standardize:
                raise InputError("--standardize needs DATA. Without any, give --input-mean and --input-std.")
            return Int8Original(file, output, network, scaling, None, contract)
        recordings = read_recordings(data, reading=replace(reading, known_tensor=contract))
        count_channels(network, len(recordings.channels), options.window)
        scaling = Scaling.asked(recordings, options)
        contract = timed_as(contract_of(network, recordings.channels, scaling, options.hop), recordings)
        return Int8Original(file, output, network, scaling, cut_for(contract, recordings), contract)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.network.input.size, self.network.output.size

    @cached_property
    def lowered(self) -> tuple[Value, Lowered]:
        """Returns the network's input and its output."""
        x = self.input_of(self.contract)
        return x, lower(self.network, x)

    def run(self, windows: NDArray[Any]) -> tuple[Floats, Floats]:
        x, (y, _) = self.lowered
        counts = self.contract.quantize(windows)
        return (counts * x.step + x.zero).reshape(len(windows), -1), y.reals({x.node: counts})

    def outputs(self, examples: Examples) -> Floats:
        """Runs the network as a model of its own, which has a faster engine than `run`."""
        _, (y, updates) = self.lowered
        model = assemble(self.contract, Task.REGRESS, range(y.width), y, {}, updates=updates)
        return model.real(examples.outputs(model))

    def guard(self, contract: Contract, task: Task, classes: NDArray[Any] | None, has_every_class: bool) -> Guard:
        """The examples set limits only as far as they can stand for those that the network was trained on."""
        guard = Guard(most_saturated=most_saturated(contract))
        if not (examples := self.examples):
            return guard
        overflowing = np.concatenate([overflows(contract, windows) for windows in examples.batches()])
        if overflowing.mean() > MOST_OVERFLOWING:
            return guard
        if len(examples) >= LEAST_EXAMPLES and has_every_class:
            guard = fit_guard(contract, examples.counts(contract), classes, task)
        return replace(guard, most_saturated=most_saturated(contract, examples[~overflowing].counts(contract)))
