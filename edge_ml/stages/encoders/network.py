"""These encoders are networks. The last layer is trained with the others, and gives the head's scores."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, raw_samples
from edge_ml.features.series import TimeSeries, is_front_end
from edge_ml.ir import evaluate
from edge_ml.lowering import transform
from edge_ml.model import Model, Task
from edge_ml.model.names import listed
from edge_ml.quantize.formats import INT8, WEIGHT_FORMATS, NumberFormat
from edge_ml.quantize.value import Value
from edge_ml.stages.augmentation import varied, with_gain_errors
from edge_ml.stages.chain import Chain, Encoder, Fitted, Learner, Needs, Plan, Training
from edge_ml.stages.encoders.convolutional import Architecture, Batch, Convolutional
from edge_ml.stages.fitting import scaler_for
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.options import NetworkOptions

BATCH = 64
UPDATES_IN_AN_EPOCH = 40
"""An epoch has at least this many batches, so a few examples are seen several times in it."""
USUAL_EPOCHS = 30
MOST_USUAL_UPDATES = 10_000


def windows_drawn(job: Job, rng: Generator) -> Batch:
    rows = rng.integers(len(job.y), size=BATCH)
    return Batch(varied(job.X[rows], [with_gain_errors], rng), job.y[rows], np.ones((BATCH, 1), bool))


@dataclass(frozen=True, kw_only=True)
class NetworkEncoder(NetworkOptions, Encoder):
    asked_by: ClassVar[tuple[str, Any]]
    needs = Needs(
        tasks=(Task.CLASSIFY,),
        shortest_window=4,
        without=("bands", "keep", "pca"),
        reason="It learns from classes what to look for in the samples, or in the frames of mel or mfcc.",
    )
    is_trained = True
    formats: ClassVar[Sequence[NumberFormat]] = (INT8, *WEIGHT_FORMATS)

    @abstractmethod
    def architecture(self, steps: int, chain: Chain) -> Architecture:
        """Lays out the network for a window of so many samples or frames."""

    def planned(self, plan: Plan) -> Plan:
        if not all(map(is_front_end, listed(plan.features))):
            raise InputError(f"{self.name} takes no --features other than mel or mfcc. {self.needs.reason}")
        return replace(plan, usual_features=plan.usual_features or "")

    def learners(self, task: Task) -> Mapping[str, Learner]:
        return {self.asked_by[1]: self.trained} if task in self.needs.tasks else {}

    def updates(self, examples: int, usual_epochs: int = USUAL_EPOCHS) -> int:
        in_an_epoch = max(UPDATES_IN_AN_EPOCH, examples // BATCH)
        return min(usual_epochs * in_an_epoch, MOST_USUAL_UPDATES) if self.epochs is None else self.epochs * in_an_epoch

    def trained(self, job: Job) -> Convolutional:
        rng = np.random.default_rng(job.seed)
        architecture = self.architecture(job.X.shape[1], job.chain)
        draw = partial(windows_drawn, job, rng)
        return Convolutional.trained(architecture, draw, int(job.y.max()) + 1, self.updates(len(job.y)), 0, rng)

    def encoded(self, series: TimeSeries, chain: Chain, typical: NDArray[Any]) -> FeatureRow:
        return FeatureRow(series, raw_samples(series), [])

    def prepared(self, x: Value, chain: Chain) -> Value:
        return x if self.scale is False else transform(scaler_for(x, chain), x)

    def row(self, x: Value, fitted: Fitted) -> Value:
        """Returns what the last layer reads: the mean over time of each filter's response."""
        assert fitted.scores.origin
        pooled = fitted.scores.origin.source
        return replace(pooled, known={pooled.node: evaluate([pooled.node], {x.node: x.known[x.node]})[0]})

    def finished(self, model: Model, training: Training) -> Model:
        return replace(model, facts=model.facts | {"features": list(training.row.series.terms)})
