"""These heads learn from answers. Each is cross-validated, and then fitted on all the examples."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from joblib import delayed
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.folds import Folds, make_folds
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.lowering.outputs import answers
from edge_ml.model import Task
from edge_ml.model.metadata import Facts, Validation
from edge_ml.quantize.value import Value
from edge_ml.scoring import metrics
from edge_ml.scoring.targets import SUPERVISED, Targets, strata
from edge_ml.stages.chain import Chain, Encoded, Fitted, Head, Outcome
from edge_ml.stages.fitting import fit
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.stages.options import SupervisedOptions
from edge_ml.workers import workers

log = logging.getLogger(__name__)

FOLD_ROWS = 20_000
"""A fold's model is trained on no more examples than this."""


class HeldOut(NamedTuple):
    """Holds what a fold's integer model says of the examples that it never saw."""

    rows: Ints
    predicted: NDArray[Any]
    scores: Value
    measures: dict[str, Floats]
    """The head has asked for these, to calibrate itself on."""


def learnable(task: Task, y: NDArray[Any]) -> bool:
    """Says whether there are several examples and, unless they are of a regression, whether every answer varies."""
    return len(y) > 1 and (task is Task.REGRESS or bool(np.ptp(y, axis=0).all()))


def validation(task: Task, targets: Targets, folds: Folds, parts: list[tuple[Ints, NDArray[Any]]]) -> Validation:
    """Returns the cross-validation's scores. `parts` holds each fold's rows, and what was predicted for them."""
    y, _, labels = targets
    nothing = (np.zeros(0, np.int64), y[:0])
    rows, predicted = map(np.concatenate, zip(nothing, *parts, strict=True))
    report: dict[str, Any] = metrics.SUPERVISED[task](y[rows], predicted, labels) | metrics.describe_folds(
        folds, labels
    )
    if task is Task.CLASSIFY:
        report["too_short"] = [label for at, label in enumerate(labels) if at not in y[rows]]
    elif task is Task.MULTILABEL:
        report["too_short"] = [label for label, seen in zip(labels, y[rows].sum(axis=0), strict=True) if not seen]
    return cast(Validation, report | {"folds": len(parts)})


def main_score(task: Task, report: Mapping[str, Any]) -> float:
    """Returns the task's main score, or 0 where no example was held out."""
    return report[task.traits.metrics[0]] or 0


def scalings(chain: Chain) -> list[Chain]:
    """Returns the chains to try. knn on single rows is also tried unscaled, which often suits columns in one unit."""
    if chain.encoder.scale is None and chain.kind == "knn" and chain.contract.window == 1:
        return [chain, chain.with_options(scale=False)]
    return [chain]


@dataclass(frozen=True, kw_only=True)
class Supervised(SupervisedOptions, Head):
    task: ClassVar[Task]

    def targets(self, examples: Examples) -> Targets:
        targets = SUPERVISED[self.task](examples, ())
        if not targets.given.any():
            raise InputError(f"{examples.recordings.source} has no labelled example.")
        return targets

    def usable(self, targets: Targets) -> NDArray[np.bool_]:
        """Marks the examples that the head can learn from."""
        return targets.given

    def rows(self, targets: Targets, chain: Chain) -> Ints:
        rows = np.flatnonzero(self.usable(targets))
        if left_out := len(targets.y) - len(rows):
            log.warning("Left out %s examples with no label.", f"{left_out:,}")
        if self.max_examples:
            rows = rows[sampled(strata(self.task, targets.y[rows]), self.max_examples, chain.seed)]
        return rows

    def measures(self, x: Value, fitted: Fitted, targets: Targets, unseen: Value, chain: Chain) -> dict[str, Floats]:
        """Measures on a fold's `unseen` examples what `calibrated` needs. The fold was fitted on those of x."""
        return {}

    def calibrated(self, outcome: Outcome, encoded: Encoded, targets: Targets, held: list[HeldOut]) -> Outcome:
        """Adds to the outcome what only held-out examples can tell."""
        return outcome

    def hold_out(
        self, encoded: Value, targets: Targets, chain: Chain, pair: tuple[Ints, Ints], examples: Examples | None
    ) -> HeldOut:
        """Fits one fold on the first rows of the pair, and answers for those of the second that have a label."""
        y, given, labels = targets
        train, held = pair
        train = train[sampled(strata(self.task, y[train]), FOLD_ROWS, chain.seed)]
        held = held[given[held]]
        selected, _ = chain.encoder.selected(encoded, y, train, chain)
        x, unseen = selected.on(train), selected.on(held)
        fitted = fit(x, y[train], chain, examples[train] if examples else None)
        predicted = answers(self.task, fitted.scores, len(labels), unseen.known).reshape(y[held].shape)
        return HeldOut(
            held,
            predicted,
            replace(fitted.scores, known={}, origin=None, probabilities=None),
            self.measures(selected.on(train), fitted, targets.of_rows(train), unseen, chain),
        )

    def fit(self, encoded: Encoded, targets: Targets, chain: Chain, jobs: int) -> Outcome:
        task, y = self.task, targets.y
        folds = make_folds(encoded.examples, strata(task, y), chain.seed)
        pairs = [(a, b) for a, b in folds.pairs if learnable(task, y[a]) and targets.given[b].any()]
        examples = None  # they are large to send to other processes
        if chain.encoder.is_trained:
            fullest_first = sorted(pairs, key=lambda pair: -len(np.unique(y[pair[1]])))
            pairs, examples = fullest_first[:1], encoded.examples

        tried = []
        for each in scalings(chain):
            log.info("Validating %s%s", each.kind, " --no-scale" if each.encoder.scale is False else "")
            x = encoded.value.on(slice(None))
            held = workers(jobs)(delayed(self.hold_out)(x, targets, each, pair, examples) for pair in pairs)
            tried.append((each, held, validation(task, targets, folds, [(part.rows, part.predicted) for part in held])))
        chain, held, report = max(tried, key=lambda one: main_score(task, one[2]))

        log.info("Fitting %s on %s examples", chain.kind, f"{len(y):,}")
        x, kept = chain.encoder.selected(encoded.value, y, np.arange(len(y)), chain)
        outcome = Outcome(chain, fit(x, y, chain, encoded.examples), targets.labels, Facts(validation=report), kept)
        outcome = outcome._replace(folds=[(part.rows, part.scores) for part in held])
        return self.calibrated(outcome, encoded._replace(value=x), targets, held)


@dataclass(frozen=True, kw_only=True)
class Regressor(Supervised):
    task = Task.REGRESS
    asked_by = ("task", task)


@dataclass(frozen=True, kw_only=True)
class Multilabel(Supervised):
    task = Task.MULTILABEL
    asked_by = ("task", task)

    def targets(self, examples: Examples) -> Targets:
        y, given, labels = targets = super().targets(examples)
        if not (varies := np.ptp(y[given], axis=0)).all():
            raise InputError(
                f'{examples.recordings.source}: "{labels[varies.argmin()]}" is the same in every example. '
                "Leave it out of --label."
            )
        return targets
