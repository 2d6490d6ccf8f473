"""`--events` learns from takes of single gestures, knocks or words, and gives one event for each in a stream."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from edge_ml.data.clips import has_rate_of_sound
from edge_ml.errors import InputError
from edge_ml.features.series import TimeSeries
from edge_ml.model import Model, Task
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.chain import Decision, Needs, Plan, Training
from edge_ml.stages.decisions.events.placing import aligned, in_a_room, shifted
from edge_ml.stages.decisions.events.takes import SHORTEST_TAKE, Takes
from edge_ml.stages.decisions.events.trigger import sketched_trigger, trigger_for
from edge_ml.stages.decisions.events.tuning import at_operating_point, usual_rule
from edge_ml.stages.options import EventOptions

EVENT_FEATURES = "mean,min,max,std,parts,haar,kurtosis"
"""These are the features if the user names a kind of model. `parts` tells where in the window something happened."""
WHAT_TO_RECORD = "Record what the device will meet when no event happens, and name its label with --background."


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
        takes = Takes.of(plan.recordings, self.background, plan.is_sound)
        takes.warn_of_rest()
        if self.false_per_hour is not None and not (takes.quiet and plan.recordings.rate_hz):
            raise InputError(f"--false-per-hour needs recorded background, at a known rate. {WHAT_TO_RECORD}")
        window, hop = takes.framing(plan.window, plan.hop, plan.stride)
        if plan.mixes:
            augmentation = Augmentation(partial(aligned, takes))
        else:
            augmentation = Augmentation(partial(shifted, takes), in_a_room(plan.recordings) if plan.is_sound else ())
        features = EVENT_FEATURES if plan.usual_features is None else plan.usual_features
        return replace(plan, window=window, hop=hop, usual_features=features, augmentation=augmentation)

    def sketched(self, model: Model, series: TimeSeries, counts: NDArray[Any]) -> Model:
        trigger = () if series.terms else sketched_trigger(counts)
        return replace(model, events=usual_rule(model, self.background, trigger))

    def finished(self, model: Model, training: Training) -> Model:
        """Sound gets no trigger, since a soft word is still a word."""
        is_sound = bool(training.row.series.terms) and has_rate_of_sound(training.recordings)
        takes = Takes.of(training.recordings, self.background, is_sound)
        trigger = () if training.row.series.terms else trigger_for(model.contract, takes)
        model = replace(model, events=usual_rule(model, takes.background, trigger))
        return at_operating_point(model, takes, training, self.false_per_hour)
