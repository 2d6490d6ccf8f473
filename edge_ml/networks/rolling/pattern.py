"""A pattern is one step of a chain, with holes for its states and its rows.

A guess only chooses the pattern. Wherever it matches, the layers there compute just what it computes from its holes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edge_ml.ir.graph import ordered
from edge_ml.networks.layers import Constant, Layer, Recurrence
from edge_ml.networks.normalise.picking import moves_to
from edge_ml.networks.rolling.likeness import Likeness

MAX_CELL_LAYERS = 400

Match = dict[Layer, Layer]
"""A match leads from each layer and each hole of a pattern to the layer that stands for it in one step."""


@dataclass(frozen=True)
class Pattern:
    last: Layer
    """All the step's layers lead to this one."""
    updates: Mapping[Layer, Layer]
    """Each hole for a state leads to the layer of the pattern that fills it in the next step."""
    rows: Sequence[Layer]
    """These holes are for what the step reads from outside the chain."""
    likeness: Likeness

    @cached_property
    def holes(self) -> set[Layer]:
        return {*self.updates, *self.rows}

    @cached_property
    def layers(self) -> list[Layer]:
        return ordered([self.last], self.holes)

    @cached_property
    def recurring(self) -> list[Layer]:
        """Lists the layers that depend on a state or, if there is none, the last."""
        found = dict.fromkeys(self.updates)
        for layer in self.layers:
            if not found.keys().isdisjoint(layer.inputs):
                found[layer] = None
        return list(found)[len(self.updates) :] or [self.last]

    def match(self, last: Layer) -> Match | None:
        """Returns the step that ends in this layer, if it is like the pattern."""
        found: Match = {}
        pending = [(self.last, last)]
        while pending:
            own, other = pending.pop()
            if own in self.holes:
                fits = own.shape == other.shape and self.likeness.frozen(own.grid) == self.likeness.frozen(other.grid)
            else:
                fits = self.likeness[own] == self.likeness[other]
            if not fits or (found.get(own, other) is not other and own not in self.constants):
                return None
            if own not in found and own not in self.holes:
                pending += zip(own.inputs, other.inputs, strict=True)
            found[own] = other
        return found

    @cached_property
    def constants(self) -> set[Layer]:
        return {layer for layer in self.layers if isinstance(layer, Constant)}

    def follows(self, step: Match, earlier: Match) -> bool:
        return all(step[hole] is earlier[update] for hole, update in self.updates.items())

    def filled(self, holes: Match) -> Match:
        """Makes the step anew, on other states and rows."""
        made = dict(holes)
        for layer in self.layers:
            made[layer] = replace(layer, inputs=tuple(made[x] for x in layer.inputs))
        return made


def pattern_of(first: Layer, second: Layer, third: Layer, likeness: Likeness) -> Pattern | None:
    """Guesses that three steps in a row end in these layers. Returns the third's pattern, if the second is like it."""
    if likeness[second] != likeness[third]:
        return None
    older = set(ordered([first]))
    previous = set(ordered([second], older))
    own = set(ordered([third], older | previous))
    if not 0 < len(own) <= MAX_CELL_LAYERS or not all(map(may_be_in_a_cell, own)):
        return None
    rows = {x for layer in own for x in layer.inputs if is_row(x, older)}
    layers = ordered([third], rows | previous)
    read = dict.fromkeys(x for layer in layers for x in layer.inputs)
    states = [x for x in read if x in previous and x not in rows and not isinstance(x, Constant)]
    draft = Pattern(third, dict.fromkeys(states, third), [x for x in read if x in rows], likeness)
    if (states and second not in states) or not draft.rows or not (earlier := draft.match(second)):
        return None
    updates = {other: layer for layer, other in earlier.items() if layer in draft.recurring and other in states}
    return replace(draft, updates={x: updates[x] for x in states}) if len(updates) == len(states) else None


def may_be_in_a_cell(layer: Layer) -> bool:
    """Two variables may be alike and yet hold different values, so they can only come in through a hole."""
    return isinstance(layer, Constant) or (bool(layer.inputs) and not isinstance(layer, Recurrence))


def is_row(x: Layer, older: set[Layer]) -> bool:
    """Returns whether x only picks from what was computed before the previous step."""
    source = moves_to(x)[0]
    return source in older and not isinstance(source, Constant)
