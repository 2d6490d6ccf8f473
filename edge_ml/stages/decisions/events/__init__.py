"""`--events` learns from takes of single gestures, knocks or words, and gives one event for each in a stream."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from edge_ml.features.series import TimeSeries
from edge_ml.model import Model, Task
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.chain import Decision, Needs, Plan, Training
from edge_ml.stages.decisions.events.takes import SHORTEST_TAKE, Takes
from edge_ml.stages.decisions.events.tuning import tuned, usual_rule
from edge_ml.stages.options import EventOptions

EVENT_FEATURES = "mean,min,max,std,parts,haar,kurtosis"
"""These are the features if the user names a kind of model. `parts` tells where in the window something happened."""


@dataclass(frozen=True, kw_only=True)
class EventSpotting(EventOptions, Decision):
    asked_by = ("events", True)
    needs = Needs(
        tasks=(Task.CLASSIFY,),
        shortest_window=SHORTEST_TAKE,
        signals=True,
        without=("unlabelled", "turn"),
        reason="It trains a classifier on labelled takes.",
        stream=True,
    )

    @property
    def implied_task(self) -> Task | None:
        return Task.CLASSIFY if self.events else None

    def planned(self, plan: Plan) -> Plan:
        takes = Takes.of(plan.recordings, self.background)
        takes.warn_of_rest()
        window, hop = takes.framing(plan.window, plan.hop, plan.stride)
        features = EVENT_FEATURES if plan.usual_features is None else plan.usual_features
        return replace(plan, window=window, hop=hop, usual_features=features, augmentation=Augmentation(takes.shifted))

    def sketched(self, model: Model, series: TimeSeries, counts: NDArray[Any]) -> Model:
        return replace(model, events=usual_rule(model, self.background, counts))

    def finished(self, model: Model, training: Training) -> Model:
        takes = Takes.of(training.recordings, self.background)
        return replace(model, events=tuned(model, takes, training.chain.seed))
