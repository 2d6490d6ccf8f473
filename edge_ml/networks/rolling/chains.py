"""A chain holds the steps in which a pattern follows itself, and becomes one run of a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_ml.ir.graph import ordered
from edge_ml.networks.evaluation import RULES, evaluate
from edge_ml.networks.layers import Cell, Constant, Conv, Dense, Layer, Recurrence, constant, variable
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.folding import as_constant
from edge_ml.networks.normalise.picking import Picks, merged, picks_of
from edge_ml.networks.normalise.recurrent import at_step, scanned
from edge_ml.networks.rolling.pattern import Match, Pattern

TRIAL_SCALES = np.geomspace(1e-3, 1e3, 64)
"""A first step that a converter has simplified is tried on random rows of each of these sizes."""
MAX_TRIAL_SIZE = 2**18


def joined(parts: Sequence[Layer], axis: int) -> Layer:
    first, *others = merged(parts, axis)
    return replace(layout.joined([first, *others], axis), grid=first.grid) if others else first


@dataclass(frozen=True)
class Chain:
    pattern: Pattern
    steps: Sequence[Match]

    @staticmethod
    def of(pattern: Pattern, layers: Sequence[Layer]) -> "Chain":
        """Follows the pattern back from its own step, and then on through the network's layers."""
        (hole,) = (hole for hole, update in pattern.updates.items() if update is pattern.last)
        steps = [{layer: layer for layer in (*pattern.holes, *pattern.layers)}]
        while (earlier := pattern.match(steps[-1][hole])) and pattern.follows(steps[-1], earlier):
            steps.append(earlier)
        steps.reverse()
        for layer in layers[layers.index(pattern.last) + 1 :]:
            if (later := pattern.match(layer)) and pattern.follows(later, steps[-1]):
                steps.append(later)
        return Chain(pattern, steps)

    @staticmethod
    def without_state(pattern: Pattern, ends: Sequence[Layer]) -> "Chain | None":
        """Returns steps that share weights and nothing else, as Keras 3 writes a TimeDistributed layer."""
        steps = list(filter(None, map(pattern.match, ends)))
        has_weights = any(isinstance(layer, Dense | Conv) for layer in pattern.layers)
        return Chain(pattern, steps) if has_weights and len(steps) == len(ends) else None

    @property
    def starts(self) -> list[Layer]:
        return [self.steps[0][hole] for hole in self.pattern.updates]

    @property
    def starts_from_constants(self) -> bool:
        return all(isinstance(start, Constant) for start in self.starts)

    def from_zeros(self) -> "Chain":
        """Adds a step before the first, if that gives the chain's starts from states of 0.

        A converter folds the zeros into the first step, in ways of its own. So only its results can be compared.
        """
        pattern = self.pattern
        holes: Match = {hole: constant(np.zeros(hole.shape, np.float32)) for hole in pattern.updates}
        sources = []
        for row in pattern.rows:
            first, second = (picks_of(step[row]) for step in self.steps[:2])
            indices = 2 * first.indices - second.indices
            if first.source is not second.source or indices.min() < 0 or indices.max() >= first.source.size:
                return self
            holes[row] = Picks(first.source, indices).layer()
            sources.append(first.source)
        made = pattern.filled(holes)
        if not give_the_same([made[update] for update in pattern.updates.values()], self.starts, sources):
            return self
        return Chain(pattern, [holes | dict(zip(pattern.updates.values(), self.starts, strict=True)), *self.steps])

    def replacements(self, batch: int) -> Match:
        """Returns a step of a recurrent layer for each of the chain's layers, or nothing if it cannot be one."""
        pattern = self.pattern
        places = {
            step[layer]: (layer, at)
            for at, step in enumerate(self.steps)
            for layer in pattern.recurring
            if layer in step
        }
        rows = [step[row] for step in self.steps for row in pattern.rows]
        is_fed_back = not places.keys().isdisjoint(ordered([*rows, *self.starts]))
        grids = {pattern.likeness.frozen(row.grid) for row in pattern.rows}
        if (
            is_fed_back
            or len(grids) > 1
            or any(x.size % batch or not x.size for x in (*pattern.holes, *pattern.recurring))
        ):
            return {}
        x = joined([layout.reshaped(row, (batch, -1)) for row in rows], 1)
        x, cell, made = self.cell_over(layout.reshaped(x, (batch, len(self.steps), -1)))
        runs = {}
        for layer in pattern.recurring:
            result = made[layer]
            shape = (batch, len(self.steps), result.shape[1])
            runs[layer] = Recurrence("recurrence", (x,), shape, cell, result, grid=layer.grid, place=layer.place)
        return {old: layout.reshaped(at_step(runs[layer], at), old.shape) for old, (layer, at) in places.items()}

    def cell_over(self, x: Layer) -> tuple[Layer, Cell, Match]:
        """Returns the cell's input, the cell, and its layer of batch × width for each of the pattern's."""
        pattern, batch = self.pattern, x.shape[0]
        made: Match = {}

        def step(row: Layer, *states: Layer) -> list[Layer]:
            parts = layout.split(row, 1, [hole.size // batch for hole in pattern.rows])
            pairs = zip([*pattern.rows, *pattern.updates], [*parts, *states], strict=True)
            filled = pattern.filled({hole: layout.reshaped(value, hole.shape) for hole, value in pairs})
            made.update({layer: layout.reshaped(filled[layer], (batch, -1)) for layer in pattern.recurring})
            return [made[update] for update in pattern.updates.values()]

        starts = [layout.reshaped(start, (batch, -1)) for start in self.starts]
        if not self.starts_from_constants:
            run, *_ = scanned(step, x, starts)
            assert isinstance(run, Recurrence)
            return run.inputs[0], run.cell, made
        row = Layer("input", (), (batch, x.shape[2]), grid=x.grid)
        held = [variable(start.shape, start.data, start.grid) for start in map(as_constant, starts) if start]
        updates = dict(zip(held, step(row, *held), strict=True))
        last = made[pattern.last]
        return x, Cell(row, updates or {variable(last.shape): last}), made  # a cell needs a variable, if only unread


def give_the_same(own: Sequence[Layer], others: Sequence[Layer], sources: Sequence[Layer]) -> bool:
    """Returns whether two lists of float layers agree to float32's precision, for random values of the sources."""
    layers = ordered([*own, *others], set(sources))
    if not all(isinstance(layer, Constant) or (layer.kind in RULES and not layer.grid) for layer in layers):
        return False
    if any(layer.size > MAX_TRIAL_SIZE for layer in (*sources, *layers)):
        return False
    rng = np.random.default_rng(0)
    given = {
        x: (rng.normal(size=(len(TRIAL_SCALES), x.size)) * TRIAL_SCALES[:, None]).reshape(-1, *x.shape) for x in sources
    }
    pairs = zip(evaluate(own, given), evaluate(others, given), strict=True)
    return all(np.allclose(a, b, rtol=1e-5, atol=1e-6) for a, b in pairs)
