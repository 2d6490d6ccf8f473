"""Every format's reader gives a `NetworkFile`, whose operations are then translated to a `Network`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import RuntimeSession
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.model import Label
from edge_ml.networks.layers import Constant, Grid, Layer, Sizes, Take
from edge_ml.networks.network import Network, refusing
from edge_ml.networks.normalise.folding import folded

MAX_OPERATIONS = 1000
MAX_WORKED_OUT = 2**26
"""Translation works out at most this many indices and constants, so that a small file cannot fill the memory."""
UNKNOWN = "is not supported. docs/networks.md lists the operators that can be imported"
RECURRENT = "is not supported. Recurrent layers, loops and state cannot be imported"

Known = Mapping[Hashable, Layer]
"""This holds the layer for each tensor that is computed so far, under the format's own key for that tensor."""


class Operation(NamedTuple):
    """An operation is one node of a file."""

    place: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    translate: Callable[[Known], Layer]
    """This function builds the layer for the first output, with the functions of `normalise`."""
    refusal: str = ""
    """If the operation cannot be imported whatever its input's shape, this ends a sentence that says why."""


@dataclass(frozen=True)
class NetworkFile:
    path: Path
    runtime: str
    """This names the program in which `session` runs the file."""
    session: RuntimeSession
    input: Hashable
    outputs: Mapping[str, Hashable]
    """Each output's key stands under the name that `session` gives to that output."""
    operations: Sequence[Operation]
    is_int8: bool = False
    input_grid: Grid | None = None
    labels: tuple[Label, ...] = ()
    """These are the labels that the file itself names."""
    ranked: str | None = None
    """This names the output of which the file itself takes the greatest, if it does."""

    def operations_for(self, output: str) -> list[Operation]:
        """Lists the operations that an output needs, and refuses any that cannot be imported."""
        needed = {self.outputs[output]}
        kept: list[Operation] = []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                kept.insert(0, operation)
        for operation in kept:
            if operation.refusal:
                raise InputError(f"{self.path}: {operation.place} {operation.refusal}.")
            if needed.intersection(operation.outputs[1:]):
                raise InputError(f"{self.path}: {operation.place} is not supported, except for its first output.")
        return kept

    def network(self, output: str, input_shape: Sizes) -> Network:
        """Translates what leads to an output, for an input of that shape. Constants are folded on the way."""
        given = Layer("input", (), input_shape, grid=self.input_grid, place="its input")
        known = {self.input: given}
        settled = {given: given}
        worked_out = 0
        for operation in self.operations_for(output):
            with refusing(self.path, operation.place):
                result = operation.translate(known)
                for draft in ordered([result], settled):
                    inputs = tuple(settled[x] for x in draft.inputs)
                    layer = folded(replace(draft, inputs=inputs, place=draft.place or operation.place))
                    settled[draft] = settled[layer] = layer
                    worked_out += values_held(layer)
                    require(worked_out <= MAX_WORKED_OUT, "the network is too large")
                known[operation.outputs[0]] = settled[result]
        last = known.get(self.outputs[output])
        if last is None or given not in ordered([last]):
            raise InputError(f"{self.path} has an output that does not depend on its input.")
        return Network(self.path, given, last, self.is_int8)


def values_held(layer: Layer) -> int:
    if isinstance(layer, Take):
        return layer.indices.size
    return layer.size if isinstance(layer, Constant) and layer.data.flags.owndata else 0
