"""`train --adaptive`: the host's part of learning. It fixes the features, their scales and the size of the memory."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings
from edge_ml.errors import InputError
from edge_ml.ir import GraphError, Ints, Node, evaluate
from edge_ml.model import Contract, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.learning.baseline import MOST_STATES
from edge_ml.model.learning.functions import Learning, LearningHead
from edge_ml.model.learning.prototypes import MOST_SLOTS
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.stages.chain import Memory, Needs, Plan, Training
from edge_ml.stages.fitting import integers_of, repeatable
from edge_ml.stages.heads.adaptive.baseline import fit_baseline, machines_in
from edge_ml.stages.heads.adaptive.counts import with_room
from edge_ml.stages.heads.adaptive.prototypes import fit_prototypes
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.stages.options import AdaptiveOptions, whole

log = logging.getLogger(__name__)

MOST_SLOTS_FOR = {Task.CLASSIFY: MOST_SLOTS, Task.ANOMALY: MOST_STATES}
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

    def sketched(self, model: Model, counts: NDArray[Any]) -> Model:
        """Gives a classifier a space and a memory of the size that it would get. Detectors are never searched."""
        y = np.arange(len(counts)) % len(model.labels)
        row = feature_row(model)
        features = evaluate([row], {model.graph.input: counts})[0][:, 0]
        with repeatable():
            head = fit_prototypes(row, features, y, y, self.slots)
        guard = model.guard if model.guard.rows else fit_guard(model.contract, [counts], y)
        return with_head(replace(model, guard=guard), head)

    def baseline(self, model: Model, training: Training) -> LearningHead:
        normal = training.examples[training.targets.y == model.labels.index("normal")]
        machines = [features_of(model, windows) for windows in machines_in(normal)]
        return fit_baseline(model, feature_row(model), machines, self.slots)

    def prototypes(self, model: Model, training: Training) -> LearningHead:
        y = training.targets.y
        labelled = np.flatnonzero(y >= 0)
        rows = labelled[sampled(y[labelled], MOST_EXAMPLES, training.chain.seed)]
        examples = training.examples[rows]
        takes = examples.about["take"].to_numpy()
        with repeatable():
            return fit_prototypes(feature_row(model), features_of(model, examples), y[rows], takes, self.slots)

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
