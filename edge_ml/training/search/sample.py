"""The examples that candidates are compared on, and how they are split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings, cut
from edge_ml.data.folds import Folds, groupings, make_folds
from edge_ml.errors import InputError
from edge_ml.features import lower_features
from edge_ml.features.groups import Group, in_order
from edge_ml.ir import Floats, Graph, Ints
from edge_ml.model import Contract
from edge_ml.quantize.counts import counts_of
from edge_ml.training import targets, tasks
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import Recipe
from edge_ml.training.learners.job import sampled
from edge_ml.training.pipeline import answers_of

Split = tuple[Ints, Ints]
FEWEST_EXAMPLES = 16
MOST_VALUES = 2**23


def windows_near(examples: Examples, contract: Contract, budget: Budget) -> list[int]:
    """The usual window, or as much as RAM allows; half of it; and twice, if nearly all runs of one label hold that."""
    recordings, window = examples.recordings, examples.window
    if window == 1 or not recordings.rate_hz:
        return [window]
    longest = 0.7 * budget.limits.ram_bytes / (2 * len(contract.channels))
    while window > max(8, longest):
        window //= 2
    answers = recordings.answers.astype(str)
    changes = np.flatnonzero(answers.ne(answers.shift()).any(axis=1))
    runs = np.diff(np.union1d(recordings.stretches, changes))
    roomy = 2 * window <= longest and np.quantile(runs, 0.1) >= 3 * window and runs.sum() >= 200 * window
    return [window, *[window // 2] * (window >= 16), *[2 * window] * bool(roomy)]


def nested(examples: Examples, strata: Ints, folds: Folds, seed: int) -> list[Split]:
    """Splits such that, for each fold, some know nothing of it. One model that lacks two folds serves both."""
    if len(folds.pairs) > 2:
        return [(np.intersect1d(a, c), np.union1d(b, d)) for (a, b), (c, d) in combinations(folds.pairs, 2)]
    return [(t[a], t[b]) for t, _ in folds.pairs for a, b in make_folds(examples[t], strata[t], seed).pairs]


class Bench(NamedTuple):
    """All that a worker needs to try a candidate."""

    contract: Contract
    recipe: Recipe
    own: tuple[Group, ...]
    columns: dict[Group, Ints]
    """Of the candidate's own features, and of those that it may add."""
    targets: targets.Targets
    weights: Floats
    trials: list[Split]
    counts: NDArray[Any]
    """A few windows, to measure instructions on."""


@dataclass(frozen=True)
class Sample:
    """Shorter windows lie in the middle of the longest ones, so that all candidates answer for the same moments."""

    contract: Contract
    recipe: Recipe
    hop: int | None
    examples: dict[int, Examples]
    """For each window, every labelled example."""
    answers: dict[int, targets.Targets]
    folds: Folds
    rows: Ints
    """The examples that candidates are fitted on. What follows counts within these."""
    sides: list[Ints]
    """What each fold trains on."""
    trials: list[Split]
    weights: Floats
    units: Ints
    """Examples of one unit, such as a subject, are no independent evidence."""
    computed: dict[tuple[int, Group], NDArray[Any]] = field(default_factory=dict)

    @staticmethod
    def of(
        recordings: Recordings, contract: Contract, recipe: Recipe, windows: list[int], hop: int | None, seconds: float
    ) -> "Sample":
        longest, task, seed = max(windows), recipe.task, recipe.seed
        anchors = cut(recordings, longest, hop or max(1, windows[0] // 2))
        examples = {w: replace(anchors, window=w, starts=anchors.starts + (longest - w) // 2) for w in windows}
        labels = answers_of(examples[windows[0]], task).labels
        answers = {w: targets.SUPERVISED[task](each, labels) for w, each in examples.items()}
        known = [given & (y < len(labels)) if task == "classify" else given for y, given, _ in answers.values()]
        if not (kept := np.all(known, axis=0)).any():
            raise InputError(f"{recordings.source} has no labelled example.")
        anchors, examples = anchors[kept], {w: each[kept] for w, each in examples.items()}
        answers = {w: targets.Targets(y[kept], given[kept], labels) for w, (y, given, _) in answers.items()}

        y = answers[windows[0]].y
        folds = make_folds(anchors, strata := tasks.strata(task, y), seed)
        narrow = longest * len(contract.channels) <= 16
        most = min(
            (1200 if narrow else 400) * min(max(seconds, 1), 3600) ** 0.5,
            max(400, MOST_VALUES / longest / len(contract.channels)),
        )
        rows = sampled(strata, int(most), seed)

        def within(some: Ints) -> Ints:
            return np.flatnonzero(np.isin(rows, some))

        splits = nested(anchors, strata, folds, seed) if len(rows) >= FEWEST_EXAMPLES else []
        trials = [(within(train), within(held)) for train, held in splits]
        trials = [
            (a, b) for a, b in trials if len(b) and all(tasks.learnable(task, t.y[rows[a]]) for t in answers.values())
        ]
        # A class counts as the root of its size: between accuracy, which forgets rare classes, and their mean recall.
        kinds = np.unique(strata, return_inverse=True)[1]
        weights = (np.bincount(kinds) ** 0.5 / np.bincount(kinds[rows]))[kinds[rows]]
        blocks = np.argsort(np.argsort(anchors.places)) * 20 // len(anchors)
        units = dict(groupings(anchors)).get(folds.apart, blocks)[rows]
        sides = [within(train) for train, _ in folds.pairs]
        return Sample(contract, recipe, hop, examples, answers, folds, rows, sides, trials, weights, units)

    def contract_for(self, window: int) -> Contract:
        return replace(self.contract, window=window, hop=self.hop or max(1, window // 2))

    def columns(self, window: int, groups: Sequence[Group]) -> dict[Group, Ints]:
        if missing := in_order(group for group in groups if (window, group) not in self.computed):
            contract, examples = self.contract_for(window), self.examples[window][self.rows]
            row, columns = lower_features(contract, counts := counts_of(contract), missing, self.recipe.bands)
            matrix = examples.run(contract, Graph(counts.node, {"x": row.node}).run)["x"].astype(np.int32)
            self.computed.update({(window, g): matrix[:, [own == g for own, _ in columns]] for g in missing})
        return {group: self.computed[window, group] for group in groups}

    def bench(self, window: int, own: tuple[Group, ...]) -> Bench:
        contract, examples = self.contract_for(window), self.examples[window][self.rows]
        y, given, labels = self.answers[window]
        return Bench(
            contract,
            replace(self.recipe, window=window, hop=contract.hop),
            own,
            self.columns(window, own),
            targets.Targets(y[self.rows], given[self.rows], labels),
            self.weights,
            self.trials,
            np.concatenate(list(examples[:: 1 + len(examples) // 12].counts(contract))),
        )
