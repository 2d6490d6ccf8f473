"""This encoder is a small convolutional network. Its last layer, which is trained with it, gives the head's scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, raw_samples
from edge_ml.features.series import TimeSeries, is_front_end
from edge_ml.ir import evaluate
from edge_ml.lowering import transform
from edge_ml.model import Model, Task
from edge_ml.model.names import listed
from edge_ml.quantize.value import Value
from edge_ml.stages.chain import Chain, Encoder, Fitted, Learner, Needs, Plan, Training
from edge_ml.stages.fitting import scaler_for
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.options import CnnOptions

USUAL_EPOCHS = 60


@dataclass(frozen=True, kw_only=True)
class CnnEncoder(CnnOptions, Encoder):
    asked_by = ("model", "cnn")
    needs = Needs(
        tasks=(Task.CLASSIFY,),
        shortest_window=4,
        without=("bands", "keep", "pca"),
        reason="It learns from classes what to look for in the samples, or in the frames of mel or mfcc.",
    )
    is_trained = True

    def planned(self, plan: Plan) -> Plan:
        if not all(map(is_front_end, listed(plan.features))):
            raise InputError(f"{self.name} takes no --features other than mel or mfcc. {self.needs.reason}")
        return replace(plan, usual_features=plan.usual_features or "")

    def learners(self, task: Task) -> Mapping[str, Learner]:
        return {"cnn": self.trained} if task in self.needs.tasks else {}

    def trained(self, job: Job) -> Any:
        from edge_ml.stages.encoders.convolutional import Cnn  # only this needs PyTorch

        return Cnn(job, self.epochs or USUAL_EPOCHS)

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
