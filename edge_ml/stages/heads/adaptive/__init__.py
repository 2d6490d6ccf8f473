"""Implements `train --adaptive`. It fixes the features to learn on, their scales and the size of the memory."""

import logging
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings
from edge_ml.errors import InputError
from edge_ml.features import lower_features
from edge_ml.features.groups import groups_of
from edge_ml.features.series import TimeSeries
from edge_ml.ir import GraphError, Ints, Node, evaluate
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.learning.baseline import MOST_STATES, WatchingBaseline
from edge_ml.model.learning.functions import Learning, LearningHead
from edge_ml.model.learning.prototypes import MOST_SLOTS
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.stages.chain import Memory, Needs, Plan, Training
from edge_ml.stages.fitting import integers_of, repeatable
from edge_ml.stages.heads.adaptive.baseline import fit_baseline
from edge_ml.stages.heads.adaptive.counts import with_room
from edge_ml.stages.heads.adaptive.prototypes import fit_prototypes, fit_take_prototypes
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.stages.heads.machines import machines_in
from edge_ml.stages.heads.watching import Watched
from edge_ml.stages.options import AdaptiveOptions, whole

log = logging.getLogger(__name__)

MOST_SLOTS_FOR = {Task.CLASSIFY: MOST_SLOTS, Task.ANOMALY: MOST_STATES}
TAKE_FEATURES = ("min", "max", "std", "haar", "area")
MOST_EXAMPLES = 6000
"""A classifier's space of prototypes is fitted on about this many examples at most."""


def feature_row(model: Model) -> Node:
    """Returns the model's feature row, or its input if it works on single rows and reads them as they are."""
    row = model.graph.node_named(FEATURE_ROW)
    if not row and model.contract.window > 1:
        raise InputError("This model reads no features, so it has none to learn on. Name another --model.")
    return row or model.graph.input


def row_to_teach(model: Model, series: TimeSeries) -> Node:
    """Returns the row to learn on. Events get features that ignore where in the window a take lies."""
    if not model.events:
        return feature_row(model)
    return lower_features(series, groups_of(series.layout, TAKE_FEATURES), bands=1).value.node.named("take_features")


def features_of(row: Node, model: Model, examples: Examples) -> Ints:
    return integers_of(row, model.graph.input, examples, model.contract)[:, 0].astype(np.int64)


def with_head(model: Model, head: LearningHead) -> Model:
    return replace(model, learning=Learning.of(head, model, model.graph))


@dataclass(frozen=True, kw_only=True)
class Adaptive(AdaptiveOptions, Memory):
    asked_by = ("adaptive", True)
    needs = Needs(tasks=tuple(MOST_SLOTS_FOR))

    def planned(self, plan: Plan) -> Plan:
        most = MOST_SLOTS_FOR[Task(str(plan.task))]
        if self.slots is not None and not whole(1, most).test(self.slots):
            raise InputError(f"--slots is 1 to {most} for --task {plan.task}, not {self.slots}.")
        return plan

    def widened(self, contract: Contract, recordings: Recordings) -> Contract:
        return with_room(contract, recordings.values)

    def fit_classes(self, model: Model, row: Node, features: Ints, y: Ints, takes: Ints) -> LearningHead:
        with repeatable():
            if model.events:
                return fit_take_prototypes(row, features, y, takes, self.slots, model.events, model.contract)
            return fit_prototypes(row, features, y, takes, self.slots)

    def sketched(self, model: Model, series: TimeSeries, counts: NDArray[Any]) -> Model:
        """Gives a classifier a space and a memory of the size that it would get. Detectors are never searched."""
        y = np.arange(len(counts)) % len(model.labels)
        row = row_to_teach(model, series)
        features = evaluate([row], {model.graph.input: counts})[0][:, 0]
        guard = model.guard if model.guard.rows else fit_guard(model.contract, [counts], y)
        return with_head(replace(model, guard=guard), self.fit_classes(model, row, features, y, y))

    def baseline(self, model: Model, training: Training) -> LearningHead:
        row = feature_row(model)
        normal = training.examples[training.targets.y == model.labels.index("normal")]
        machines = [features_of(row, model, windows) for windows in machines_in(normal)]
        head = fit_baseline(model, row, machines, self.slots)
        if not (watched := Watched.of(model, normal, training.chain.keywords.get("watch"))):
            return head
        numbers = {each.name: getattr(head, each.name) for each in fields(head)}
        return WatchingBaseline(
            **numbers, watched=watched.row, least_spreads=watched.least_spreads, least_swings=watched.least_swings
        )

    def prototypes(self, model: Model, training: Training) -> LearningHead:
        y = training.targets.y
        labelled = np.flatnonzero(y >= 0)
        rows = labelled[sampled(y[labelled], MOST_EXAMPLES, training.chain.seed)]
        examples = training.examples[rows]
        row = row_to_teach(model, training.row.series)
        return self.fit_classes(
            model, row, features_of(row, model, examples), y[rows], examples.about["take"].to_numpy()
        )

    def finished(self, model: Model, training: Training) -> Model:
        fit_head = self.baseline if model.task is Task.ANOMALY else self.prototypes
        try:
            model = with_head(model, fit_head(model, training))
            assert model.learning
            log.info("Its memory takes %s bytes", f"{model.learning.memory.size:,}")
        except GraphError as error:
            raise InputError(
                f"This model cannot be made adaptive: {error}. Give fewer --features or --slots."
            ) from None
        return model
