"""From recordings and a recipe to a validated model."""

import logging
from dataclasses import replace
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings, cut
from edge_ml.data.heap import trim_heap
from edge_ml.errors import InputError
from edge_ml.features import lower_features, raw_samples
from edge_ml.features.columns import with_columns
from edge_ml.features.groups import groups_of, terms_of
from edge_ml.features.kernels import TYPICAL_WINDOWS
from edge_ml.features.pruning import without_unread
from edge_ml.ir import GraphError, Ints
from edge_ml.lowering.outputs import AGREEMENT, assemble
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.metadata import Validation
from edge_ml.model.normal import normal_for_training
from edge_ml.model.ranges import training_ranges
from edge_ml.quantize.counts import blurred, counts_of, fit_contract
from edge_ml.quantize.value import Value
from edge_ml.training import metrics, targets, tasks
from edge_ml.training.adaptive import adaptive
from edge_ml.training.elimination import best_kernels
from edge_ml.training.fitting import Features, integers_of
from edge_ml.training.recipe import Recipe

log = logging.getLogger(__name__)

MOST_BLURRED = 0.1
"""The share of a channel's values that 16-bit counts may blur."""


def choose_contract(data: Recordings, window: int) -> Contract:
    """Counts get 16 bits, or 32 where single rows span so many decades that 16 would blur them."""
    contract = fit_contract(data.channels, data.values, window)
    shares = blurred(contract, data.values)
    coarse = [name for name, share in zip(data.names, shares, strict=True) if share > MOST_BLURRED]
    if coarse and window == 1:
        contract = fit_contract(data.channels, data.values, bits=32)
    elif coarse:
        log.warning("%r spans so much that its small values blur. Check it for codes such as -9999.", coarse[0])
    return replace(contract, rate_hz=data.stated_rate or data.rate_hz, gap_seconds=data.gap_seconds)


def answers_of(examples: Examples, task: Task) -> targets.Targets:
    return tasks.usable(examples.recordings.source, task, targets.SUPERVISED[task](examples, ()))


def typical_counts(examples: Examples, contract: Contract) -> NDArray[Any]:
    """Of some windows from all over the recordings."""
    some = np.random.default_rng(0).permutation(len(examples))[:TYPICAL_WINDOWS]
    return np.concatenate(list(examples[np.sort(some)].counts(contract)))


def features_of(examples: Examples, contract: Contract, counts: Value, row: Value) -> Features:
    """Runs the integer features on every example, so that the learner is fitted on what the chip will compute."""
    log.info("Computing %d features for each of %s examples", row.node.size, f"{len(examples):,}")
    row.known[row.node] = integers_of(row.node, counts.node, examples, contract)
    return Features(examples, row)


def class_indices(task: Task, answers: targets.Targets | None, examples: Examples) -> Ints:
    """A number for each example's label or set of labels. Where there are no labels, all are of one class."""
    if answers is None or task is Task.REGRESS:
        return np.zeros(len(examples), np.int64)
    return np.asarray(np.unique(answers.y, axis=0, return_inverse=True)[1].ravel())


def fit_task(features: Features, answers: targets.Targets | None, recipe: Recipe, jobs: int) -> tasks.Outcome:
    try:
        if answers is not None and recipe.task.traits.supervised:
            outcome = tasks.fit_supervised(features, answers, recipe, jobs)
        else:
            rows = np.arange(len(features.examples))
            row, columns = best_kernels(features.value, np.zeros(len(rows)), rows, recipe)
            features = replace(features, value=row)
            outcome = tasks.fit_detector(features, answers, recipe) if answers else tasks.fit_clusters(features, recipe)
            outcome = outcome._replace(columns=columns.tolist())
    except GraphError as error:
        raise InputError(f"This model does not fit an integer graph: {error}. Choose a smaller one.") from None
    if (agreement := outcome.fitted.agreement or 1) < AGREEMENT:
        log.warning(
            "The integer model follows its float self on %.1f%% of examples; all scores are its own.", 100 * agreement
        )
    return outcome


def build(recordings: Recordings, contract: Contract, recipe: Recipe, jobs: int = 1) -> Model:
    """Trains and validates one recipe. `jobs` processes share the folds; -1 is one for each core."""
    trim_heap()
    task = recipe.task
    contract = replace(contract, window=recipe.window, hop=recipe.hop)
    examples = cut(recordings, recipe.window, recipe.hop)
    answers = None
    if task.traits.supervised:
        answers = answers_of(examples, task)
    elif task is Task.ANOMALY:
        names = targets.label_names(examples)
        normal = normal_for_training(names, recipe.normal) if names else []
        answers = targets.normality(examples, normal)
    for note in examples.notes:
        log.warning(note)
    trim_heap()

    counts = counts_of(contract)
    groups = () if recipe.features is None else groups_of(contract, recipe.features)
    typical = typical_counts(examples, contract)
    front = groups[0].front if groups else ""
    if recipe.learner.kind == "cnn":
        groups = ()
    feature_row = lower_features(contract, counts, groups, recipe.bands, typical) if groups else None
    row = feature_row.value if feature_row else raw_samples(contract, counts, front)
    rows = tasks.rows_to_learn(answers, recipe) if answers and task.traits.supervised else np.arange(len(examples))
    features = features_of(examples[rows], contract, counts, row)
    outcome = fit_task(features, answers and answers.of_rows(rows), recipe, jobs)

    trim_heap()
    classes = class_indices(task, answers, examples)
    facts = outcome.facts | {
        "kind": recipe.learner.kind,
        "features": terms_of(contract, groups) or list(filter(None, [front])),
        "bands": recipe.bands,
        "pca": recipe.pca,
        "options": outcome.recipe.options,
        "examples": len(examples),
        "ranges": training_ranges(contract, examples.batches(), classes),
        "float_agreement": outcome.fitted.agreement,
    }
    if task is Task.ANOMALY:
        facts["normal"] = [str(name) for name in normal]
        facts["anomalies"] = [str(name) for name in names if name not in normal]
    guard = fit_guard(contract, examples.counts(contract), classes, task)
    model = assemble(contract, task, outcome.labels, outcome.fitted.scores, facts, outcome.trust, guard)
    if feature_row:
        model = with_columns(model, list(compress(feature_row.columns, outcome.columns)))
    if recipe.adaptive and answers:
        return adaptive(model, examples, answers.y, recipe)
    if feature_row:
        model = without_unread(model, counts, feature_row, recipe.bands)
    if task is Task.CLUSTER:
        validation = cast(Validation, metrics.clustering(model, examples))
        return replace(model, facts=model.facts | {"validation": validation})
    return model
