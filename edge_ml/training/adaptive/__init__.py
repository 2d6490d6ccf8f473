"""`train --adaptive`: the host's part of learning. It fixes the features, their scales and the size of the memory."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.ir import GraphError, Ints, Node, evaluate
from edge_ml.model import Model, Task
from edge_ml.model.cost import Cost
from edge_ml.model.guard import fit_guard
from edge_ml.model.learning.functions import Head, Learning
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.training.adaptive.baseline import fit_baseline, machines_in
from edge_ml.training.adaptive.prototypes import fit_prototypes
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import integers_of, repeatable
from edge_ml.training.learners.job import sampled
from edge_ml.training.recipe import Recipe

log = logging.getLogger(__name__)

MOST_EXAMPLES = 6000
"""A classifier's space is fitted on no more."""


def feature_row(model: Model) -> Node:
    """A model on single rows may read its input as it is."""
    row = model.graph.node_named(FEATURE_ROW)
    if not row and model.contract.window > 1:
        raise InputError("This model reads no features, so it has none to learn on. Name another --model.")
    return row or model.graph.input


def features_of(model: Model, examples: Examples) -> Ints:
    return integers_of(feature_row(model), model.graph.input, examples, model.contract)[:, 0].astype(np.int64)


def with_head(model: Model, head: Head) -> Model:
    return replace(model, learning=Learning.of(head, model, model.graph))


def adaptive_detector(model: Model, normal: Examples, recipe: Recipe) -> Model:
    machines = [features_of(model, windows) for windows in machines_in(normal)]
    return with_head(model, fit_baseline(model, feature_row(model), machines, recipe))


def adaptive_classifier(model: Model, examples: Examples, y: Ints, recipe: Recipe) -> Model:
    labelled = np.flatnonzero(y >= 0)
    rows = labelled[sampled(y[labelled], MOST_EXAMPLES, recipe.seed)]
    takes = examples[rows].about["take"].to_numpy()
    with repeatable():
        head = fit_prototypes(feature_row(model), features_of(model, examples[rows]), y[rows], takes, recipe.slots)
    return with_head(model, head)


def adaptive(model: Model, examples: Examples, y: Ints, recipe: Recipe) -> Model:
    """Returns the model with a way to learn. `y` is each example's answer, as the index of its label."""
    try:
        if model.task is Task.ANOMALY:
            model = adaptive_detector(model, examples[y == model.labels.index("normal")], recipe)
        else:
            model = adaptive_classifier(model, examples, y, recipe)
        assert model.learning
        log.info("Its memory takes %s bytes", f"{model.learning.memory.size:,}")
    except GraphError as error:
        raise InputError(f"This model cannot be made adaptive: {error}. Give fewer --features or --slots.") from None
    return model


def with_cost_of_learning(budget: Budget, slots: int | None) -> Budget:
    """Measures each classifier that the search tries with a space and a memory of the size that it would get."""

    def meter(model: Model, counts: NDArray[Any], optimize: str) -> Cost:
        if not model.learning:
            y = np.arange(len(counts)) % len(model.labels)
            row = feature_row(model)
            features = evaluate([row], {model.graph.input: counts})[0][:, 0]
            with repeatable():
                head = fit_prototypes(row, features, y, y, slots)
            guard = model.guard if model.guard.rows else fit_guard(model.contract, [counts], y)
            model = with_head(replace(model, guard=guard), head)
        return budget.meter(model, counts, optimize)

    return replace(budget, meter=meter) if budget.chip else budget
