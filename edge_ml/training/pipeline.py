"""From recordings and a recipe to a validated model."""

import logging
from dataclasses import replace

import numpy as np

from edge_ml.data import Examples, Recordings, cut
from edge_ml.errors import InputError
from edge_ml.features import lower_features, raw_samples
from edge_ml.features.columns import with_columns
from edge_ml.features.groups import groups_of, terms_of
from edge_ml.features.pruning import without_unread
from edge_ml.ir import Graph, GraphError
from edge_ml.lowering.outputs import AGREEMENT, assemble
from edge_ml.model import Contract, Model
from edge_ml.model.guard import fit_guard
from edge_ml.model.normal import normal_for_training
from edge_ml.model.ranges import training_ranges
from edge_ml.quantize.counts import blurred, counts_of, fit_contract
from edge_ml.training import metrics, targets, tasks
from edge_ml.training.fitting import Features, Recipe

log = logging.getLogger(__name__)


def choose_contract(data: Recordings, window: int) -> Contract:
    """Counts get 16 bits, or 32 where single rows span so many decades that 16 would blur them."""
    contract = fit_contract(data.channels, data.values, window)
    coarse = [name for name, share in zip(data.names, blurred(contract, data.values), strict=True) if share > 0.1]
    if coarse and window == 1:
        contract = fit_contract(data.channels, data.values, bits=32)
    elif coarse:
        log.warning("%r spans so much that its small values blur. Check it for codes such as -9999.", coarse[0])
    return replace(contract, rate_hz=data.stated_rate or data.rate_hz, gap_seconds=data.gap_seconds)


def answers_of(examples: Examples, task: str) -> targets.Targets:
    return tasks.usable(examples.recordings.source, task, targets.SUPERVISED[task](examples, ()))


def build(recordings: Recordings, contract: Contract, recipe: Recipe, jobs: int = 1) -> Model:
    task, examples = recipe.task, cut(recordings, recipe.window, recipe.hop)
    if task == "anomaly":
        names = targets.label_names(examples)
        normal = normal_for_training(names, recipe.normal) if names else []
        answers = targets.normality(examples, normal)
    elif task != "cluster":
        answers = answers_of(examples, task)
    for note in examples.notes:
        log.warning(note)

    counts = counts_of(contract := replace(contract, window=recipe.window, hop=recipe.hop))
    groups = () if recipe.features is None else groups_of(contract, recipe.features)
    chosen = lower_features(contract, counts, groups, recipe.bands) if groups else None
    row = chosen.value if chosen else raw_samples(contract, counts)
    log.info("Computing %d features for each of %s examples", row.node.size, f"{len(examples):,}")
    matrix = examples.run(contract, Graph(counts.node, {"x": row.node}).run)["x"]
    row.known[row.node] = matrix.reshape(-1, *row.node.shape)
    computed = Features(examples, row)
    try:
        if task == "cluster":
            outcome = tasks.clustered(computed, recipe)
        elif task == "anomaly":
            outcome = tasks.detector(computed, answers, recipe)
        else:
            outcome = tasks.supervised(computed, answers, recipe, jobs)
    except GraphError as error:
        raise InputError(f"This model does not fit an integer graph: {error}. Choose a smaller one.") from None
    if (agreement := outcome.fitted.agreement or 1) < AGREEMENT:
        log.warning(
            "The integer model follows its float self on %.1f%% of examples; all scores are its own.", 100 * agreement
        )

    classes = np.zeros(len(examples)) if task in ("cluster", "regress") else answers.y
    classes = np.unique(classes, axis=0, return_inverse=True)[1].ravel()
    facts = outcome.facts | {
        "kind": recipe.learner.kind,
        "features": terms_of(contract, groups),
        "bands": recipe.bands,
        "pca": recipe.pca,
        "options": outcome.recipe.options,
        "examples": len(examples),
        "ranges": training_ranges(contract, examples.batches(), classes),
        "float_agreement": outcome.fitted.agreement,
    }
    if task == "anomaly":
        facts["normal"] = [str(name) for name in normal]
        facts["anomalies"] = [str(name) for name in names if name not in normal]
    guard = fit_guard(contract, examples.counts(contract), classes) if task == "classify" else None
    trained = assemble(contract, task, outcome.labels, outcome.fitted.scores, facts, outcome.trust, guard)
    if chosen:
        trained = without_unread(with_columns(trained, chosen.columns), counts, chosen, recipe.bands)
    if task == "cluster":
        return replace(trained, facts=trained.facts | {"validation": metrics.clustering(trained, examples)})
    return trained
