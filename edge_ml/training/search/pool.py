"""Holds the examples that candidates are compared on, and splits them."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings, cut
from edge_ml.data.clips import has_rate_of_sound
from edge_ml.data.folds import Folds, groupings, make_folds
from edge_ml.data.labels import run_starts
from edge_ml.errors import InputError
from edge_ml.features import FeatureRow
from edge_ml.features.kernels import kernel_columns, parts_of
from edge_ml.features.series import TimeSeries, front_end_in
from edge_ml.ir import Floats, Ints, Node
from edge_ml.ir.ops.kernels import KernelShares
from edge_ml.model import Contract, Label, Task
from edge_ml.model.names import listed
from edge_ml.quantize.value import Value
from edge_ml.scoring import targets
from edge_ml.stages.catalogue import with_features
from edge_ml.stages.chain import Chain, Plan
from edge_ml.stages.encoders.features import FeatureEncoder
from edge_ml.stages.fitting import integers_of
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.stages.heads.supervised import learnable
from edge_ml.training.budget import Budget
from edge_ml.training.pipeline import TrainingSet, typical_counts
from edge_ml.training.usual_window import usual_hop

Split = tuple[Ints, Ints]
FEWEST_EXAMPLES = 16
REPEATED_UP_TO = 500
"""Up to this many examples get two more cross-validations, as they are quick to fit and luck weighs more."""
MOST_EXAMPLES = 3_100
MOST_SMALL_EXAMPLES, FEW_VALUES = 9_300, 16
"""A sample may have `MOST_SMALL_EXAMPLES` if each example has at most `FEW_VALUES` values."""
MOST_VALUES, LEAST_SAMPLE = 2**23, 400
"""A sample's windows hold at most `MOST_VALUES` values, unless that leaves fewer than `LEAST_SAMPLE` windows."""
SOUND_SAVING = 4
"""Sound is read as frames, which takes this many times less work for each sample."""
WINDOW_SHARE_OF_RAM = 0.7
SHORTEST_WINDOW = 8
TIME_BLOCKS = 20
"""Where examples have no subjects or recordings, this many stretches of time stand in for them."""
MEASURED_WINDOWS = 12


def windows_near(recordings: Recordings, contract: Contract, budget: Budget) -> list[int]:
    """Returns the windows to try: the usual one or what RAM allows, half of it, and twice if labels last that long."""
    window = contract.window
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
    """Returns the inner splits of nested cross-validation. A model that leaves out two outer folds serves both."""
    if len(folds.pairs) > 2:
        return [(np.intersect1d(a, c), np.union1d(b, d)) for (a, b), (c, d) in combinations(folds.pairs, 2)]
    return [(t[a], t[b]) for t, _ in folds.pairs for a, b in make_folds(examples[t], strata[t], seed).pairs]


def sample_size(window_values: int) -> int:
    """Returns how many examples the candidates are fitted on."""
    if window_values <= FEW_VALUES:
        return MOST_SMALL_EXAMPLES
    return min(MOST_EXAMPLES, max(LEAST_SAMPLE, MOST_VALUES // window_values))


def unrepeated(examples: Examples, strata: Ints) -> Ints:
    """Leaves out the windows of a log of changes that only repeat the one before, and would crowd out the rest."""
    values, starts = examples.recordings.values, examples.starts
    changes = np.append(0, np.cumsum((values[1:] != values[:-1]).any(axis=1)))
    is_steady = changes[starts[1:] + examples.window - 1] == changes[starts[:-1]]
    repeats = is_steady & (np.diff(strata) == 0) & (np.diff(examples.about["take"]) == 0)
    return np.flatnonzero(np.append(True, ~repeats))


def class_weights(strata: Ints, rows: Ints) -> Floats:
    """Returns each row's weight. A class counts as the root of its size, which is between accuracy and mean recall."""
    classes = np.unique(strata, return_inverse=True)[1]
    return np.asarray((np.bincount(classes) ** 0.5 / np.bincount(classes[rows]))[classes[rows]])


class Bench(NamedTuple):
    """Holds all that a worker needs to try a candidate."""

    chain: Chain
    row: FeatureRow
    """Holds the candidate's features, with their integers on the pool's examples."""
    may_thin: bool
    targets: targets.Targets
    weights: Floats
    splits: list[Split]
    windows: NDArray[Any]
    """Instructions are measured on the counts of these few windows."""

    @property
    def encoder(self) -> FeatureEncoder:
        """Returns the chain's encoder, which in a search is always one of features."""
        assert isinstance(self.chain.encoder, FeatureEncoder)
        return self.chain.encoder


@dataclass(frozen=True, kw_only=True)
class ExamplePool:
    """Holds the examples of a search.

    Shorter windows lie in the middle of the longest ones, so that all candidates answer for the same moments.
    """

    data: TrainingSet
    chain: Chain
    hop: int | None
    examples: dict[int, Examples]
    """Maps each length of window to all the labelled examples, cut at that length."""
    answers: dict[int, targets.Targets]
    folds: Folds
    rows: Ints
    """Candidates are fitted on these examples. The fields below index into them."""
    sides: list[Ints]
    """Lists the examples that each outer fold trains on."""
    splits: list[Split]
    """These are the inner splits. There are none if the examples are too few."""
    weights: Floats
    units: Ints
    """Numbers each example's unit, such as its subject. Examples of one unit are not independent evidence."""
    chooses_features: bool
    is_sound: bool
    benches: dict[tuple[int, str], Bench] = field(default_factory=dict)

    @staticmethod
    def of(data: TrainingSet, chain: Chain, windows: list[int], plan: Plan) -> "ExamplePool":
        recordings, hop = data.augmented, plan.hop
        is_sound = bool(front_end_in(chain.features)) and has_rate_of_sound(recordings)
        longest = max(windows)
        task = chain.task
        anchors = cut(recordings, longest, hop or usual_hop(windows[0]))
        examples = {w: replace(anchors, window=w, starts=anchors.starts + (longest - w) // 2) for w in windows}
        labels = chain.head.targets(examples[windows[0]]).labels
        answers = {w: targets.SUPERVISED[task](each, labels) for w, each in examples.items()}
        known = [given & (y < len(labels)) if task is Task.CLASSIFY else given for y, given, _ in answers.values()]
        if not (kept := np.all(known, axis=0)).any():
            raise InputError(f"{recordings.source} has no labelled example.")
        anchors = anchors[kept]
        examples = {w: each[kept] for w, each in examples.items()}
        answers = {w: targets.Targets(y[kept], given[kept], labels) for w, (y, given, _) in answers.items()}

        strata = targets.strata(task, answers[windows[0]].y)
        folds = make_folds(anchors, strata, chain.seed)
        values = longest * len(recordings.channels) // (SOUND_SAVING if is_sound else 1)
        rows = np.arange(len(strata))
        if chain.contract.hold_seconds and task is Task.CLASSIFY:
            rows = unrepeated(anchors, strata)
        rows = rows[sampled(strata[rows], sample_size(values), chain.seed)]

        def within(some: Ints) -> Ints:
            return np.flatnonzero(np.isin(rows, some))

        def usable(train: Ints, held: Ints) -> bool:
            return len(held) > 0 and all(learnable(task, each.y[rows[train]]) for each in answers.values())

        splits = inner_splits(anchors, strata, folds, chain.seed) if len(rows) >= FEWEST_EXAMPLES else []
        if splits and len(rows) <= REPEATED_UP_TO:
            splits += make_folds(anchors, strata, chain.seed ^ 1).pairs + folds.pairs
        splits = [(within(train), within(held)) for train, held in splits]
        blocks = np.argsort(np.argsort(anchors.places)) * TIME_BLOCKS // len(anchors)
        return ExamplePool(
            data=data,
            chain=chain,
            hop=hop,
            examples=examples,
            answers=answers,
            folds=folds,
            rows=rows,
            sides=[within(train) for train, _ in folds.pairs],
            splits=[split for split in splits if usable(*split)],
            weights=class_weights(strata, rows),
            units=dict(groupings(anchors)).get(folds.apart, blocks)[rows],
            is_sound=is_sound,
            chooses_features=plan.features is None,
        )

    def chain_for(self, window: int, features: str) -> Chain:
        return with_features(self.chain.framed(window, self.hop or usual_hop(window)), listed(features))

    def series(self, window: int, features: str) -> TimeSeries:
        """Returns what those features read."""
        chain = self.chain_for(window, features)
        return chain.front_end.series(chain)

    @property
    def windows(self) -> list[int]:
        """Returns the lengths of window that are tried, with the usual one first."""
        return list(self.examples)

    @property
    def count(self) -> int:
        """Returns the number of all labelled examples."""
        return len(self.examples[self.windows[0]])

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.answers[self.windows[0]].labels

    @property
    def finds_events(self) -> bool:
        return "events" in self.chain.keywords

    @property
    def is_imbalanced(self) -> bool:
        """The windows of events are mostly background by design. Balancing them only adds false events."""
        return bool(np.ptp(np.log2(self.weights)) > 1) and not self.finds_events

    def known_kernels(self, window: int, row: Value) -> dict[Node, NDArray[Any]]:
        """Returns the integers of the row's kernels, if an earlier bench has the same ones."""
        wanted = [part for part in parts_of(row.node) if isinstance(part.op, KernelShares)]
        for (length, _), bench in self.benches.items():
            earlier = bench.row.value
            if len(wanted) == 1 and length == window and (columns := kernel_columns(earlier)).any():
                return {wanted[0]: earlier.known[earlier.node][:, :, columns]}
        return {}

    def bench(self, window: int, features: str) -> Bench:
        """Returns the bench for this window and these features. The features are computed once, and cached."""
        if (window, features) in self.benches:
            return self.benches[window, features]
        chain = self.chain_for(window, features)
        contract = chain.contract
        typical = typical_counts(self.data.examples(contract), contract)
        row = chain.encoder.encoded(chain.front_end.series(chain), chain, typical)
        known = self.known_kernels(window, row.value)
        values = integers_of(row.value.node, row.series.window, self.examples[window][self.rows], contract, known)
        self.benches[window, features] = Bench(
            chain=chain,
            row=row._replace(value=replace(row.value, known={row.value.node: values})),
            may_thin=self.chooses_features,
            targets=self.answers[window].of_rows(self.rows),
            weights=self.weights,
            splits=self.splits,
            windows=typical[:MEASURED_WINDOWS],
        )
        return self.benches[window, features]
