"""The examples that candidates are compared on, and how they are split."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings, cut
from edge_ml.data.folds import Folds, groupings, make_folds
from edge_ml.data.heap import trim_heap
from edge_ml.data.labels import run_starts
from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.groups import Group, groups_of
from edge_ml.features.kernels import kernel_columns, parts_of
from edge_ml.ir import Floats, Ints, Node
from edge_ml.ir.ops.kernels import KernelShares
from edge_ml.model import Contract, Label, Task
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.value import Value
from edge_ml.training import targets, tasks
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import integers_of
from edge_ml.training.learners.job import sampled
from edge_ml.training.pipeline import answers_of, typical_counts
from edge_ml.training.recipe import Recipe, usual_hop
from edge_ml.training.request import Request

Split = tuple[Ints, Ints]
FEWEST_EXAMPLES = 16
REPEATED_UP_TO = 500
"""So few examples are quick to fit on, and luck in their splits weighs more. They get two more cross-validations."""
MOST_EXAMPLES = 3_100
MOST_SMALL_EXAMPLES, FEW_VALUES = 9_300, 16
"""A sample may have more examples if each has only so few values."""
MOST_VALUES, LEAST_SAMPLE = 2**23, 400
"""The windows of a sample hold no more values together, unless that would leave fewer than so many windows."""
SOUND_SAVING = 4
"""Sound is read as frames, which takes so many times less work for each sample."""
WINDOW_SHARE_OF_RAM = 0.7
SHORTEST_WINDOW = 8
TIME_BLOCKS = 20
"""Where examples have no subjects or recordings, so many stretches of time stand in for them."""
MEASURED_WINDOWS = 12


def windows_near(examples: Examples, contract: Contract, budget: Budget) -> list[int]:
    """The usual window, or as much as RAM allows; half of it; and twice, if nearly all runs of one label hold that."""
    recordings = examples.recordings
    window = examples.window
    longest = WINDOW_SHARE_OF_RAM * budget.limits.ram_bytes / (2 * len(contract.channels))  # 2 bytes for a count
    if budget.stream:  # a stream need not hold its window
        longest = np.inf
    while window > max(SHORTEST_WINDOW, longest):
        window //= 2
    runs = np.diff(np.union1d(recordings.stretches, run_starts(recordings.answers)))
    windows = [window]
    if window // 2 >= SHORTEST_WINDOW:
        windows.append(window // 2)
    if 2 * window <= longest and np.quantile(runs, 0.1) >= 3 * window and runs.sum() >= 200 * window:
        windows.append(2 * window)
    return windows


def inner_splits(examples: Examples, strata: Ints, folds: Folds, seed: int) -> list[Split]:
    """The inner splits of nested cross-validation. A model that leaves out two outer folds serves both of them."""
    if len(folds.pairs) > 2:
        return [(np.intersect1d(a, c), np.union1d(b, d)) for (a, b), (c, d) in combinations(folds.pairs, 2)]
    return [(t[a], t[b]) for t, _ in folds.pairs for a, b in make_folds(examples[t], strata[t], seed).pairs]


def sample_size(window_values: int) -> int:
    """How many examples candidates are fitted on."""
    if window_values <= FEW_VALUES:
        return MOST_SMALL_EXAMPLES
    return min(MOST_EXAMPLES, max(LEAST_SAMPLE, MOST_VALUES // window_values))


def class_weights(strata: Ints, rows: Ints) -> Floats:
    """For each row. A class counts as the root of its size: between accuracy, which forgets rare ones, and recall."""
    classes = np.unique(strata, return_inverse=True)[1]
    return np.asarray((np.bincount(classes) ** 0.5 / np.bincount(classes[rows]))[classes[rows]])


class Bench(NamedTuple):
    """All that a worker needs to try a candidate."""

    contract: Contract
    recipe: Recipe
    counts: Value
    """The graph's input."""
    row: FeatureRow
    """The candidate's features, with their integers on the sample."""
    may_thin: bool
    targets: targets.Targets
    weights: Floats
    splits: list[Split]
    windows: NDArray[Any]
    """The counts of a few, to measure instructions on."""

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(group for group, _ in self.row.columns))


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The examples of a search.

    Shorter windows lie in the middle of the longest ones, so that all candidates answer for the same moments.
    """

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
    """What each outer fold trains on."""
    splits: list[Split]
    """The inner splits. There are none if the examples are too few."""
    weights: Floats
    units: Ints
    """Examples of one unit, such as a subject, are no independent evidence."""
    chooses_features: bool
    is_sound: bool
    benches: dict[tuple[int, str], Bench] = field(default_factory=dict)

    @staticmethod
    def of(
        recordings: Recordings, contract: Contract, recipe: Recipe, windows: list[int], request: Request
    ) -> "Sample":
        hop = request.hop
        longest = max(windows)
        task = recipe.task
        anchors = cut(recordings, longest, hop or usual_hop(windows[0]))
        examples = {w: replace(anchors, window=w, starts=anchors.starts + (longest - w) // 2) for w in windows}
        labels = answers_of(examples[windows[0]], task).labels
        answers = {w: targets.SUPERVISED[task](each, labels) for w, each in examples.items()}
        known = [given & (y < len(labels)) if task is Task.CLASSIFY else given for y, given, _ in answers.values()]
        if not (kept := np.all(known, axis=0)).any():
            raise InputError(f"{recordings.source} has no labelled example.")
        anchors = anchors[kept]
        examples = {w: each[kept] for w, each in examples.items()}
        answers = {w: targets.Targets(y[kept], given[kept], labels) for w, (y, given, _) in answers.items()}

        strata = targets.strata(task, answers[windows[0]].y)
        folds = make_folds(anchors, strata, recipe.seed)
        values = longest * len(contract.channels) // (SOUND_SAVING if request.sound else 1)
        rows = sampled(strata, sample_size(values), recipe.seed)

        def within(some: Ints) -> Ints:
            return np.flatnonzero(np.isin(rows, some))

        def usable(train: Ints, held: Ints) -> bool:
            return len(held) > 0 and all(tasks.learnable(task, each.y[rows[train]]) for each in answers.values())

        splits = inner_splits(anchors, strata, folds, recipe.seed) if len(rows) >= FEWEST_EXAMPLES else []
        if splits and len(rows) <= REPEATED_UP_TO:
            splits += make_folds(anchors, strata, recipe.seed ^ 1).pairs + folds.pairs
        splits = [(within(train), within(held)) for train, held in splits]
        blocks = np.argsort(np.argsort(anchors.places)) * TIME_BLOCKS // len(anchors)
        return Sample(
            contract=contract,
            recipe=recipe,
            hop=hop,
            examples=examples,
            answers=answers,
            folds=folds,
            rows=rows,
            sides=[within(train) for train, _ in folds.pairs],
            splits=[split for split in splits if usable(*split)],
            weights=class_weights(strata, rows),
            units=dict(groupings(anchors)).get(folds.apart, blocks)[rows],
            is_sound=request.sound,
            chooses_features=request.features is None,
        )

    def contract_for(self, window: int) -> Contract:
        return replace(self.contract, window=window, hop=self.hop or usual_hop(window))

    @property
    def windows(self) -> list[int]:
        """The usual one first."""
        return list(self.examples)

    @property
    def count(self) -> int:
        """Of all labelled examples."""
        return len(self.examples[self.windows[0]])

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.answers[self.windows[0]].labels

    @property
    def is_imbalanced(self) -> bool:
        return bool(np.ptp(np.log2(self.weights)) > 1)

    def known_kernels(self, window: int, row: Value) -> dict[Node, NDArray[Any]]:
        """The integers of the row's kernels, if an earlier bench has the same ones."""
        wanted = [part for part in parts_of(row.node) if isinstance(part.op, KernelShares)]
        for (length, _), bench in self.benches.items():
            earlier = bench.row.value
            if len(wanted) == 1 and length == window and (columns := kernel_columns(earlier)).any():
                return {wanted[0]: earlier.known[earlier.node][:, :, columns]}
        return {}

    def bench(self, window: int, features: str) -> Bench:
        """The features are computed once, and kept."""
        if (window, features) in self.benches:
            return self.benches[window, features]
        trim_heap()
        contract = self.contract_for(window)
        examples = self.examples[window][self.rows]
        counts = counts_of(contract)
        typical = typical_counts(cut(examples.recordings, window, contract.hop), contract)
        row = lower_features(contract, counts, groups_of(contract, features.split(",")), self.recipe.bands, typical)
        known = self.known_kernels(window, row.value)
        values = integers_of(row.value.node, counts.node, examples, contract, known)
        self.benches[window, features] = Bench(
            contract=contract,
            recipe=replace(self.recipe, window=window, hop=contract.hop),
            counts=counts,
            row=row._replace(value=replace(row.value, known={row.value.node: values})),
            may_thin=self.chooses_features,
            targets=self.answers[window].of_rows(self.rows),
            weights=self.weights,
            splits=self.splits,
            windows=typical[:MEASURED_WINDOWS],
        )
        return self.benches[window, features]
