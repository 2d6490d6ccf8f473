"""This head sorts examples into clusters, with no need of answers."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.model import Label, Model, Task
from edge_ml.model.metadata import Validation
from edge_ml.scoring import metrics
from edge_ml.scoring.targets import Targets
from edge_ml.stages.chain import Chain, Encoded, Head, Outcome, Training
from edge_ml.stages.fitting import fit


@dataclass(frozen=True, kw_only=True)
class Clustering(Head):
    asked_by = ("task", Task.CLUSTER)

    def targets(self, examples: Examples) -> Targets:
        if len(examples) < 2:
            raise InputError(f"{examples.recordings.source} has one example, and clusters need more.")
        return Targets(np.zeros(len(examples)), np.zeros(len(examples), bool), ())

    def fit(self, encoded: Encoded, targets: Targets, chain: Chain, jobs: int) -> Outcome:
        x, kept = chain.encoder.selected(encoded.value, targets.y, np.arange(len(targets.y)), chain)
        fitted = fit(x, targets.y, chain)
        labels: list[Label] = list(range(fitted.estimator.owners_[-1] + 1))
        if fitted.estimator.radius_ is not None:
            labels.append("noise")
        return Outcome(chain, fitted, tuple(labels), {}, kept)

    def finished(self, model: Model, training: Training) -> Model:
        """Scores the clusters on the examples that they were fitted to."""
        validation = cast(Validation, metrics.clustering(model, training.examples))
        return replace(model, facts=model.facts | {"validation": validation})
