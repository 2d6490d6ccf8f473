"""Lists the parts, chooses those that a user asks for, and refuses those that do not go together."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.features.series import front_end_in
from edge_ml.model import Task
from edge_ml.scoring.targets import guess_task
from edge_ml.stages.chain import Chain, Encoder, Part, Plan
from edge_ml.stages.decisions.debouncing import Debouncing
from edge_ml.stages.decisions.events import EventSpotting
from edge_ml.stages.decisions.viterbi import Viterbi
from edge_ml.stages.encoders.causal import CausalEncoder
from edge_ml.stages.encoders.cnn import CnnEncoder
from edge_ml.stages.encoders.features import FeatureEncoder
from edge_ml.stages.front_ends.samples import RawSamples
from edge_ml.stages.front_ends.sound import Sound
from edge_ml.stages.heads.adaptive import Adaptive
from edge_ml.stages.heads.classifier import Classifier, OpenSetClassifier
from edge_ml.stages.heads.clustering import Clustering
from edge_ml.stages.heads.detector import Detector
from edge_ml.stages.heads.learners.kinds import check_learner
from edge_ml.stages.heads.supervised import Multilabel, Regressor
from edge_ml.stages.options import AUTO, flag_of

log = logging.getLogger(__name__)

PARTS: tuple[type[Part], ...] = (
    *(Sound, RawSamples),
    *(CausalEncoder, CnnEncoder, FeatureEncoder),
    *(OpenSetClassifier, Classifier, Regressor, Multilabel, Clustering, Detector),
    *(Viterbi, EventSpotting, Debouncing),
    Adaptive,
)
"""Of each role, a chain gets the first part that is wanted."""


class Catalogue:
    """Holds every part, each with its share of the keywords that `train` was given."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.parts = [kind.of(keywords) for kind in PARTS]

    def kinds(self, task: Task) -> list[str]:
        encoders = [part for part in self.parts if isinstance(part, Encoder)]
        return [kind for encoder in reversed(encoders) for kind in encoder.learners(task)]

    def task_for(self, plan: Plan) -> Task:
        """Returns the task that is asked for, else the one that the options imply, else what fits the answers."""
        if plan.task and plan.task not in list(Task):
            raise InputError(f'There is no task "{plan.task}". Choose from {", ".join(Task)}.')
        if named := plan.task or next(filter(None, (part.implied_task for part in self.parts)), None):
            return Task(named)
        possible = [task for task in Task if plan.model in self.kinds(task)] or list(Task)
        if Task.CLASSIFY not in possible:
            return possible[0]
        guess = guess_task(Examples(plan.recordings, 1, 1, np.zeros(0, np.int64), []))
        if guess is not Task.CLASSIFY and guess in possible:
            log.info("The answers look like those of --task %s.", guess)
            return guess
        return Task.CLASSIFY

    def chosen(self, plan: Plan) -> dict[str, Any]:
        """Returns the part of each role, for a plan that has its task. An option that none of them owns is refused."""
        chosen: dict[str, Any] = {}
        for part in self.parts:
            if part.is_wanted(plan):
                chosen.setdefault(part.role, part)
        self.check_needs(list(chosen.values()), plan)
        task = Task(str(plan.task))
        if plan.model not in (kinds := [AUTO, *self.kinds(task)]):
            raise InputError(
                f'There is no model kind "{plan.model}" for --task {task}. Choose from {", ".join(kinds)}.'
            )
        for name in self.given:
            if not any(name in part.given for part in chosen.values()):
                raise InputError(f"{flag_of(name)} is only for {self.owners_of(name)}.")
        check_learner(task, plan.model, chosen["encoder"], chosen["head"])
        return chosen

    @property
    def given(self) -> list[str]:
        return [name for part in self.parts for name in part.given]

    def owners_of(self, option: str) -> str:
        """Names the parts that take the option, but not those that only inherit it from one of these."""
        owners = [part for part in self.parts if option in part.given]
        firsts = [part for part in owners if sum(isinstance(part, type(other)) for other in owners) == 1]
        return " or ".join(part.name for part in firsts)

    def check_needs(self, chosen: Sequence[Part], plan: Plan) -> None:
        """Refuses a part whose needs the plan does not meet. A window that is still open is not tested."""
        states = [channel.name for channel in plan.recordings.channels if channel.states]
        for part in chosen:
            needs = part.needs
            if plan.task not in needs.tasks:
                problem = f"is only for --task {' or '.join(needs.tasks)}, not {plan.task}"
            elif plan.window and 0 < plan.window < needs.shortest_window:
                problem = f"needs a window of {needs.shortest_window} samples or more, not {plan.window}"
            elif needs.signals and states:
                problem = f'reads signals, and "{states[0]}" holds states. Leave it out with --channels'
            elif unwanted := [name for name in needs.without if name in self.given]:
                problem = f"takes no {flag_of(unwanted[0])}"
            else:
                continue
            raise InputError(f"{part.name} {problem}. {needs.reason}".strip())


def with_features(chain: Chain, terms: Sequence[str]) -> Chain:
    """Returns the chain with other features, behind the front end that they name."""
    return replace(chain, features=tuple(terms), front_end=Sound() if front_end_in(terms) else RawSamples())
