"""A network that will be calibrated runs in its own runtime, on recordings that also tell its window and layout."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Source, cut, read_recordings
from edge_ml.errors import InputError
from edge_ml.interchange.answers import Results, fitting, scoring, widths
from edge_ml.interchange.foreign import BATCH, Foreign, example_shape, hop_for
from edge_ml.ir import Floats
from edge_ml.model import Contract, Task
from edge_ml.model.guard import Guard, fit_guard
from edge_ml.networks.evaluation import in_turns
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.importing.answers import answer_names
from edge_ml.networks.importing.calibration import LEAST_EXAMPLES
from edge_ml.networks.importing.options import ImportOptions, given_labels
from edge_ml.networks.importing.original import Original, checked_network
from edge_ml.networks.importing.scaling import Scaling
from edge_ml.networks.network import Network


def known_without_data(file: NetworkFile) -> Network | None:
    """Returns the network if its output and its shape are plain. So most refusals come before any data is read."""
    if len(file.outputs) > 1:
        return None
    (output,) = file.outputs
    session = file.session
    if None in session.shape[1:]:
        file.operations_for(output)
        return None
    shape = example_shape(file.path, session, 1, None)
    return checked_network(file, output, (session.shape[0] or 1, *shape))


def choose_output(file: NetworkFile, results: Results, count: int) -> str:
    """Returns the name of the output that holds the scores, of which `count` are expected."""
    if len(scores := scoring(results)) == 1:
        return next(iter(scores))
    if name := file.ranked or fitting(file.path, results, count):
        return name
    raise InputError(
        f"{file.path} gives {widths(results)} values, and it is not clear which are its scores. "
        "Name them with --labels, or export it with them alone."
    )


@dataclass(frozen=True)
class FloatOriginal(Original):
    examples: Examples
    foreign: Foreign

    @staticmethod
    def of(file: NetworkFile, data: Source | None, options: ImportOptions, reading: Reading) -> "FloatOriginal":
        network = known_without_data(file)
        if data is None:
            raise InputError(
                f"{file.path} computes in floats, so it needs DATA: recordings of typical input, which set the ranges "
                "of its integers. Only a TFLite network that is int8 throughout needs none."
            )
        recordings = read_recordings(data, reading=reading)
        foreign = Foreign.fitted(file.path, file.session, len(recordings.channels), options.window, options.layout)
        hop = hop_for(foreign.shape, foreign.window) if options.hop is None else options.hop
        if file.states:
            hop = foreign.window if options.hop is None else options.hop
        examples = cut(recordings, foreign.window, hop)
        scaling = Scaling.asked(recordings, options)
        if options.detects:
            count = math.prod(foreign.shape)
        else:
            count = len(given_labels(options.labels) or file.labels or answer_names(examples, options.task))
        results = foreign.outputs(scaling(next(examples.batches())[:BATCH]))
        output = choose_output(file, results, count)
        network = network or checked_network(file, output, (file.session.shape[0] or 1, *foreign.shape))
        network = replace(network, channels_first=foreign.channels_first)
        original = FloatOriginal(file, output, network, scaling, examples, foreign)
        if (width := results[output].shape[1]) != original.sizes[1]:
            raise InputError(
                f"{file.path} gives {width} values in {file.runtime}, but {original.sizes[1]} by its layers' shapes."
            )
        return original

    @property
    def sizes(self) -> tuple[int, int]:
        return math.prod(self.foreign.shape), self.network.output.size // self.network.input.shape[0]

    def run(self, windows: NDArray[Any]) -> tuple[Floats, Floats]:
        scaled = self.scaling(windows)
        outputs = self.finite(self.foreign.outputs(scaled)[self.output])
        return self.foreign.arranged(scaled).reshape(len(windows), -1), outputs

    def outputs(self, examples: Examples) -> Floats:
        """A network with state runs all its streams side by side, each from its first state."""
        network = self.network
        if not network.updates:
            return super().outputs(examples)
        calls = self.foreign.arranged(self.scaling(np.concatenate(list(examples.batches()))))
        calls = np.broadcast_to(calls[:, None].astype(np.float64), (len(calls), *network.input.shape))
        outputs = in_turns(network.output, network.input, network.updates, calls, examples.streams)
        return self.finite(outputs.reshape(len(calls), network.input.shape[0], -1)[:, 0])

    def finite(self, outputs: NDArray[Any]) -> Floats:
        if not np.isfinite(outputs).all():
            source = self.examples.recordings.source
            raise InputError(f"{self.file.path} gives NaN or infinite values for {source}. Check their units.")
        return outputs.astype(np.float64)

    def guard(self, contract: Contract, task: Task, classes: NDArray[Any] | None, has_every_class: bool) -> Guard:
        if len(self.examples) < LEAST_EXAMPLES:
            return Guard()
        return fit_guard(contract, self.examples.counts(contract), classes, task)
