"""A file's operations are translated to layers one by one, within limits on time and memory."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, Take
from edge_ml.networks.network import refusing
from edge_ml.networks.normalise.folding import folded

MAX_OPERATIONS = 20_000
"""A file may have this many nodes, since an unrolled recurrent layer has some 20 for each step."""
MAX_TRANSLATED = 60_000
"""Each step of a loop counts its operations anew towards this limit."""
MAX_DEPTH = 8
MAX_WORKED_OUT = 2**26
"""Translation works out at most this many indices and constants, so that a small file cannot fill the memory."""
LINK = 8
"""Each input of a layer counts as this many values, for the time that it takes."""
UNKNOWN = "is not supported. docs/networks.md lists the operators that can be imported"


class Operation(NamedTuple):
    """An operation is one node of a file."""

    place: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    translate: Callable[["Known"], Layer | Sequence[Layer]]
    """This function builds the layers for the first outputs, with the functions of `normalise`."""
    refusal: str = ""
    """If the operation cannot be imported whatever its input's shape, this ends a sentence that says why."""

    def check(self, source: object) -> None:
        if self.refusal:
            raise InputError(f"{source}: {self.place} {self.refusal}.")


def needed_for(operations: Sequence[Operation], wanted: Iterable[Hashable]) -> list[Operation]:
    needed = set(wanted)
    kept = []
    for operation in reversed(operations):
        if needed.intersection(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


@dataclass
class Work:
    """Holds what the translation of one file has made so far, in its main graph and in any other."""

    settled: dict[Layer, Layer] = field(default_factory=dict)
    """Each layer that a translation has drafted leads to its folded form."""
    values: int = 0
    operations: int = 0


class Known(dict[Hashable, Layer]):
    """This holds the layer for each tensor that is computed so far, under the format's own key for that tensor."""

    def __init__(
        self, source: object, given: Mapping[Hashable, Layer], work: Work | None = None, depth: int = 0
    ) -> None:
        super().__init__(given)
        self.source = source
        self.work = work or Work()
        self.depth = depth
        self.work.settled.update({layer: layer for layer in given.values() if not layer.inputs})

    def within(self, given: Mapping[Hashable, Layer]) -> "Known":
        """Starts the translation of an inner graph, such as a loop's body, under the same limits."""
        require(self.depth < MAX_DEPTH, f"it lies within over {MAX_DEPTH} other graphs")
        return Known(self.source, given, self.work, self.depth + 1)

    def translate(self, operations: Sequence[Operation]) -> None:
        """Adds the operations' outputs. An output that a translation leaves out may not be read."""
        left_out: dict[Hashable, str] = {}
        for operation in operations:
            operation.check(self.source)
            if place := next(filter(None, map(left_out.get, operation.inputs)), None):
                raise InputError(f"{self.source}: {place} is not supported, except for its first output.")
            with refusing(self.source, operation.place):
                self.work.operations += 1
                require(self.work.operations <= MAX_TRANSLATED, f"its loops take over {MAX_TRANSLATED:,} operations")
                results = operation.translate(self)
                results = [results] if isinstance(results, Layer) else results
                for key, result in zip(operation.outputs, results, strict=False):
                    self[key] = self.settle(result, operation.place)
            left_out |= dict.fromkeys(operation.outputs[len(results) :], operation.place)

    def settle(self, result: Layer, place: str) -> Layer:
        """Folds the constants on the way to a new layer, and gives its parts their place."""
        work = self.work
        for draft in ordered([result], work.settled):
            inputs = tuple(work.settled[x] for x in draft.inputs)
            layer = folded(replace(draft, inputs=inputs, place=draft.place or place))
            work.settled[draft] = work.settled[layer] = layer
            work.values += values_held(layer) + LINK * len(inputs)
            require(work.values <= MAX_WORKED_OUT, "the network is too large")
        return work.settled[result]


def values_held(layer: Layer) -> int:
    if isinstance(layer, Take):
        return layer.indices.size
    return layer.size if isinstance(layer, Constant) and layer.data.flags.owndata else 0
