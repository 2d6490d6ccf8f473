"""Every format's reader gives a `NetworkFile`, whose operations are then translated to a `Network`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import FreeShape, RuntimeSession
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.model import Label
from edge_ml.networks.layers import Grid, Layer, Move, Sizes, beneath_moves, variable
from edge_ml.networks.network import Network, refusing
from edge_ml.networks.normalise.arithmetic import quantized
from edge_ml.networks.rolling.network import rolled
from edge_ml.networks.spelled import ON_DATA, UNLOWERED
from edge_ml.networks.translation import Known, Operation, needed_for

MAX_LAYERS = 4000
OWN_EVALUATION = "edge-ml's own float evaluation"
"""This is the runtime of a file that nothing else here can run."""
NO_SESSION = RuntimeSession((), dict)


class End(NamedTuple):
    """An end is an input or an output of a file."""

    key: Hashable
    shape: FreeShape
    """This is the shape that the file declares, with the batch. It is empty if an output declares none."""
    grid: Grid | None = None


class Carried(NamedTuple):
    """Describes a state between calls: the tensor `before` holds what the tensor `after` held in the call before."""

    before: Hashable
    after: Hashable
    shape: Sizes
    grid: Grid | None = None
    start: ArrayLike = 0.0
    """With a grid, these first values are its integers."""


def as_held(new: Layer, held: Layer) -> Layer:
    """An int8 network may pass its state on in floats. Those are rounded here, as the next call would round them."""
    is_float = beneath_moves(new).kind == "dequantize"
    return replace(quantized(new, held.grid), place="its state") if held.grid and is_float else new


@dataclass(frozen=True)
class NetworkFile:
    """A reader lists all the inputs that its file has. `with_one_input` of `ends.py` then makes one of them."""

    path: Path
    runtime: str
    """This names the program in which `session` runs the file."""
    session: RuntimeSession
    """With `OWN_EVALUATION` as the runtime, a reader gives `NO_SESSION`."""
    inputs: Mapping[str, End]
    """The inputs stand under their names, in the order in which `session` takes them."""
    outputs: Mapping[str, End]
    """The outputs stand under the names that `session` gives to them."""
    operations: Sequence[Operation]
    is_int8: bool = False
    states: Sequence[Carried] = ()
    labels: tuple[Label, ...] = ()
    """These are the labels that the file itself names."""
    ranked: str | None = None
    """This names the output of which the file itself takes the greatest, if it does."""
    window: int | None = None
    """This is the window, if the way in which several inputs were joined has settled it."""

    def states_for(self, output: str) -> list[Carried]:
        """Lists the states on which an output depends, in this call or a later one."""
        kept: list[Carried] = []
        while True:
            wanted = [self.outputs[output].key, *(state.after for state in kept)]
            read = {*wanted, *(key for each in needed_for(self.operations, wanted) for key in each.inputs)}
            if len(found := [state for state in self.states if state.before in read]) == len(kept):
                return found
            kept = found

    def operations_for(self, output: str) -> list[Operation]:
        """Lists the operations that an output needs, and refuses any that cannot be imported."""
        wanted = [self.outputs[output].key, *(state.after for state in self.states_for(output))]
        kept = needed_for(self.operations, wanted)
        for operation in kept:
            operation.check(self.path)
        return kept

    def network(self, output: str, input_shape: Sizes) -> Network:
        """Translates what leads to an output, for an input of that shape. Constants are folded on the way."""
        (end,) = self.inputs.values()
        given = Layer("input", (), input_shape, grid=end.grid, place="its input")
        states = {variable(each.shape, each.start, each.grid): each for each in self.states_for(output)}
        known = Known(self.path, {end.key: given} | {each.before: held for held, each in states.items()})
        known.translate(self.operations_for(output))
        with refusing(self.path, "its state"):
            updates = {held: as_held(known[each.after], held) for held, each in states.items()}
            require(all(new.size == held.size for held, new in updates.items()), "it changes its size between calls")
        last = known.get(self.outputs[output].key)
        if last is None or given not in ordered([last, *updates.values()]):
            raise InputError(f"{self.path} has an output that does not depend on its input.")
        for layer in ordered([last, *updates.values()]):
            if layer.kind in UNLOWERED:
                raise InputError(f"{self.path}: {layer.place} {ON_DATA}.")
        with refusing(self.path, "its chain of layers"):
            network = rolled(Network(self.path, given, last, self.is_int8, updates=updates))
            count = sum(bool(layer.inputs) and not isinstance(layer, Move) for layer in network.layers)
            require(count <= MAX_LAYERS, f"it has over {MAX_LAYERS:,} layers that are not the like steps of a loop")
        return network
