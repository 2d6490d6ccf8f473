"""A `Network` holds the layers that lead from one input to one output, and to its next state."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import GraphError
from edge_ml.ir.graph import ordered
from edge_ml.networks.layers import Activation, Grid, Layer, Move, Recurrence, Variable, beneath_moves, constant
from edge_ml.networks.normalise.arithmetic import binary
from edge_ml.networks.normalise.layout import joined

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, struct.error)
"""Following the offsets and numbers of a damaged file can raise any of these."""
ROUNDINGS = ("quantize", "dequantize")
SOFTMAXES = ("softmax", "log_softmax")


@contextmanager
def refusing(source: object, place: str) -> Iterator[None]:
    """Turns whatever is wrong at one place in a network into one message. Within a cell, layers have no place."""
    if not place:
        yield
        return
    try:
        with np.errstate(all="ignore"):  # scales may overflow float32, as they do in the runtimes
            yield
    except InputError:
        raise
    except GraphError as error:
        raise InputError(f"{source}: {place} cannot be imported: {error}.") from None
    except MALFORMED:
        raise InputError(f"{source} is damaged: {place} is malformed. Copy or convert it again.") from None


@dataclass(frozen=True)
class Network:
    source: object
    """Messages call the network by this, which is usually its path."""
    input: Layer
    output: Layer
    is_int8: bool = False
    """An int8 network computes on integers throughout, and is lowered exactly. Any other is calibrated."""
    channels_first: bool = False
    """This is true if the input holds one channel after another, rather than one sample after another."""
    updates: Mapping[Variable, Layer] = field(default_factory=dict)
    """If the network keeps a state between calls, each of its variables takes the value of its layer after a call."""

    @cached_property
    def layers(self) -> list[Layer]:
        """Lists the layers that the output and the updates need, each after its inputs."""
        return ordered([self.output, *self.updates.values()])

    def cell_of(self, first: Recurrence, *others: Recurrence) -> "Network":
        """Returns one step of recurrent layers that share a cell, as a network with state that joins their results."""
        result = joined([each.result for each in (first, *others)], 1) if others else first.result
        return Network(self.source, first.cell.row, result, self.is_int8, updates=first.cell.updates)

    @cached_property
    def all_layers(self) -> list[Layer]:
        """Lists the layers, and those within the cells of the recurrent ones."""
        cells = (self.cell_of(layer) for layer in self.layers if isinstance(layer, Recurrence))
        return [*self.layers, *(layer for cell in cells for layer in cell.all_layers)]

    @cached_property
    def can_run_away(self) -> bool:
        """Returns whether a state is fed back through weights with no tanh to bound it, as in an LSTM with ReLUs."""
        is_unbounded = False
        for held, new in self.updates.items():
            on_the_way: set[Layer] = {held}
            for layer in ordered([new]):
                if on_the_way.intersection(layer.inputs):
                    on_the_way.add(layer)
            kinds = {layer.kind for layer in on_the_way}
            is_unbounded |= "dense" in kinds and "tanh" not in kinds
        cells = (self.cell_of(layer) for layer in self.layers if isinstance(layer, Recurrence))
        return is_unbounded or any(cell.can_run_away for cell in cells)

    @cached_property
    def readers(self) -> dict[Layer, list[Layer]]:
        found = defaultdict(list)
        for layer in self.layers:
            for x in layer.inputs:
                found[x].append(layer)
        return found

    @cached_property
    def rounds(self) -> bool:
        """Returns whether the network quantizes any tensor on its way."""
        return any(layer.kind == "quantize" for layer in self.layers)

    @cached_property
    def input_grid(self) -> Grid | None:
        """Returns the grid of bytes on which the input arrives, or to which it is rounded before anything else."""
        if self.input.grid:
            return self.input.grid
        first = [
            layer
            for layer in self.layers
            if not isinstance(layer, Move) and self.input in map(beneath_moves, layer.inputs)
        ]
        grids = {layer.grid if is_rounding_to_bytes(layer) else None for layer in first}
        return grids.pop() if len(grids) == 1 else None

    @cached_property
    def ending(self) -> Layer:
        """Returns the last layer that computes. Where the output is 1 - p beside p, it is the sigmoid that gives p."""
        last = beneath_moves(self.output, *ROUNDINGS)
        if last.kind == "concat" and len(last.inputs) == 2 and not self.is_int8:
            rest, p = (beneath_moves(x, *ROUNDINGS) for x in last.inputs)
            if (rest.kind, p.kind) == ("sub", "logistic") and beneath_moves(rest.inputs[1], *ROUNDINGS) is p:
                return p
        return last

    @property
    def gives_probabilities(self) -> bool:
        return self.ending.kind in (*SOFTMAXES, "logistic")

    @property
    def chooses_in_parts(self) -> bool:
        """Returns whether a softmax ends the network that works on parts of an example, such as each step's outputs."""
        return self.ending.kind in SOFTMAXES and self.ending.size > self.ending.shape[-1] * self.input.shape[0]

    @property
    def chooses(self) -> bool:
        """Returns whether the outputs are the probabilities of classes of which just one holds."""
        if self.ending.kind in SOFTMAXES:
            return 1 < self.output.size == self.output.shape[-1] if self.is_int8 else not self.chooses_in_parts
        return self.ending is not beneath_moves(self.output, *ROUNDINGS)

    def before_probabilities(self) -> "Network":
        """Leaves a closing softmax or sigmoid out if its input decides the same, or else returns this network.

        Rounding after a sigmoid moves the point at which a label holds, and an int8 network must stay whole.
        """
        ending = self.ending
        after = {layer.kind for layer in ordered([self.output], [ending])}
        is_needed = self.is_int8 or after & {"transpose", "take"} or ("quantize" in after and not self.chooses)
        if is_needed or self.chooses_in_parts or not self.gives_probabilities:
            return self
        (logits,) = ending.inputs
        if isinstance(ending, Activation) and ending.factor != 1:
            logits = binary("mul", logits, constant(ending.factor))
        return replace(self, output=logits)


def is_rounding_to_bytes(layer: Layer) -> bool:
    """Returns whether the layer quantizes its input to 8 bits, with one scale."""
    grid = layer.grid
    return layer.kind == "quantize" and grid is not None and np.isscalar(grid.scale) and grid.hi - grid.lo == 255
