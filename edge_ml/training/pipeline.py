"""Builds a validated model from a chain and the recordings, by letting each part do its step."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings, cut
from edge_ml.errors import InputError
from edge_ml.features.kernels import TYPICAL_WINDOWS
from edge_ml.ir import GraphError, Ints
from edge_ml.lowering.outputs import AGREEMENT, Trust, assemble
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.ranges import training_ranges
from edge_ml.quantize.counts import blurred, fit_contract
from edge_ml.scoring.targets import Targets
from edge_ml.stages.chain import Chain, Encoded, Fold, Training
from edge_ml.stages.fitting import integers_of

log = logging.getLogger(__name__)

MOST_BLURRED = 0.1
"""16-bit counts may blur this share of a channel's values."""


class TrainingSet(NamedTuple):
    recorded: Recordings
    augmented: Recordings
    """Examples are cut from these. With no augmentation, they are the recorded ones."""

    def examples(self, contract: Contract) -> Examples:
        return cut(self.augmented, contract.window, contract.hop)


def choose_contract(training: TrainingSet, window: int) -> Contract:
    """Counts get 16 bits, or 32 where single rows span so many decades that 16 would blur them."""
    data = training.augmented
    contract = fit_contract(data.channels, data.values, window)
    shares = blurred(contract, training.recorded.values)
    coarse = [name for name, share in zip(data.names, shares, strict=True) if share > MOST_BLURRED]
    if coarse and window == 1:
        contract = fit_contract(data.channels, data.values, bits=32)
    elif coarse:
        log.warning("%r spans so much that its small values blur. Check it for codes such as -9999.", coarse[0])
    return data.timed(contract)


def typical_counts(examples: Examples, contract: Contract) -> NDArray[Any]:
    """Returns the counts of some windows from all over the recordings."""
    some = np.random.default_rng(0).permutation(len(examples))[:TYPICAL_WINDOWS]
    return np.concatenate(list(examples[np.sort(some)].counts(contract)))


def class_indices(task: Task, targets: Targets) -> Ints:
    """Numbers each example's label or set of labels. The examples of a regression are all of one class."""
    if task is Task.REGRESS:
        return np.zeros(len(targets.y), np.int64)
    return np.asarray(np.unique(targets.y, axis=0, return_inverse=True)[1].ravel())


def build(data: TrainingSet, chain: Chain, jobs: int = 1) -> Model:
    """Trains and validates one chain. `jobs` processes share the folds; -1 is one for each core."""
    return finished(*drafted(data, chain, jobs), chain)


def finished(model: Model, training: Training, chain: Chain) -> Model:
    for part in chain.parts:
        model = part.finished(model, training)
    return model


def drafted(data: TrainingSet, chain: Chain, jobs: int = 1) -> tuple[Model, Training]:
    """Returns the fitted model as it is before its parts finish it."""
    contract, task = chain.contract, chain.task
    examples = data.examples(contract)
    targets = chain.head.targets(examples)
    for note in examples.notes:
        log.warning(note)

    series = chain.front_end.series(chain)
    row = chain.encoder.encoded(series, chain, typical_counts(chain.head.typical(examples, targets), contract))
    rows = chain.head.rows(targets, chain)
    x = row.value
    log.info("Computing %d features for each of %s examples", x.node.size, f"{len(rows):,}")
    x.known[x.node] = integers_of(x.node, series.window, examples[rows], contract)  # the head fits what a chip computes
    encoded = Encoded(examples[rows], x, [group.name for group, _ in row.columns])
    try:
        outcome = chain.head.fit(encoded, targets.of_rows(rows), chain, jobs)
    except GraphError as error:
        raise InputError(f"This model does not fit an integer graph: {error}. Choose a smaller one.") from None
    if (agreement := outcome.fitted.agreement or 1) < AGREEMENT:
        log.warning(
            "The integer model follows its float self on %.1f%% of examples; all scores are its own.", 100 * agreement
        )

    classes = class_indices(task, targets)
    facts = outcome.facts | {
        "kind": chain.kind,
        "options": outcome.chain.keywords,
        "examples": len(examples),
        "ranges": training_ranges(contract, examples.batches(), classes),
        "float_agreement": outcome.fitted.agreement,
    }
    guard = fit_guard(contract, examples.counts(contract), classes, task)
    for part in chain.parts:
        guard = part.relaxed(guard, data.augmented)
    model = assemble(contract, task, outcome.labels, outcome.fitted.scores, facts, outcome.trust, guard)

    def folds() -> Iterator[Fold]:
        trust = Trust(outcome.trust.leads) if outcome.trust else None
        for held, scores in outcome.folds:
            is_held = np.isin(np.arange(len(examples)), rows[held]) | ~np.isin(np.arange(len(examples)), rows)
            yield Fold(is_held, assemble(contract, task, outcome.labels, scores, {}, trust, guard))

    return model, Training(outcome.chain, data.recorded, examples, targets, row, outcome.kept, folds)
