"""What the user asks of a training, and whether its parts go together."""

import operator
from dataclasses import dataclass
from numbers import Integral

from edge_ml.errors import InputError
from edge_ml.features.groups import is_front_end
from edge_ml.features.kernels import DRAWN
from edge_ml.model import Task
from edge_ml.model.learning import baseline, prototypes
from edge_ml.model.names import Label, Names, listed
from edge_ml.model.normal import Normal
from edge_ml.training.learners.kinds import AUTO, check_learner
from edge_ml.training.learners.options import LearnerOptions

SEMI_SUPERVISED = ("self-training", "spreading")
"""The ways to use examples that have no label, other than to "ignore" them."""
USUAL_FALSE_REJECTIONS = 0.02
SHORTEST_CNN_WINDOW = 4
MOST_SLOTS = {Task.CLASSIFY: prototypes.MOST_SLOTS, Task.ANOMALY: baseline.MOST_STATES}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are keywords of `edge_ml.train`, which has their defaults. None leaves a choice to the trainer."""

    model: str
    task: str | None
    window: int | None
    hop: int | None
    features: Names
    bands: int
    keep: int | None
    pca: float | None
    scale: bool | None
    balance: bool
    events: bool
    background: Label | None
    adaptive: bool
    slots: int | None
    unlabelled: str
    unknown: bool
    false_rejections: float | None
    false_alarms: float
    normal: Normal
    time_limit: float | None
    max_examples: int | None
    seed: int
    learner_options: LearnerOptions
    sound: bool = False
    """No keyword: the trainer sets it where the recordings are sound."""

    def __post_init__(self) -> None:
        """Checks what can be checked before any data is read."""
        if not 0 <= operator.index(self.seed) < 2**32:
            raise InputError(f"A seed is 0 to {2**32 - 1}, not {self.seed}.")
        for option, share in {"--false-alarms": self.false_alarms, "--false-rejections": self.rejections}.items():
            if share is not None and not 0 < share < 1:
                raise InputError(f"{option} is a share between 0 and 1, such as 0.01, not {share}.")
        if not (self.bands >= 1 and all(limit is None or limit > 0 for limit in (self.time_limit, self.max_examples))):
            raise InputError("--bands, --time-limit and --max-examples are above 0.")
        if self.keep is not None and not (isinstance(self.keep, Integral) and 1 <= self.keep <= DRAWN):
            raise InputError(f"--keep is 1 to {DRAWN:,} kernel features, not {self.keep}.")
        if self.task and self.task not in list(Task):
            raise InputError(f'There is no task "{self.task}". Choose from {", ".join(Task)}.')
        if self.background is not None and not self.events:
            raise InputError("--background is only for --events.")
        if self.events and (self.task not in (None, Task.CLASSIFY) or self.unlabelled != "ignore"):
            raise InputError("--events trains a classifier on labelled takes, so it takes no --task or --unlabelled.")
        if self.slots is not None and not self.adaptive:
            raise InputError("--slots is only for --adaptive.")
        if self.adaptive and (self.events or self.model == "cnn"):
            raise InputError("--adaptive learns on the features of lasting states, so it takes no --events and no cnn.")

    @property
    def automatic(self) -> bool:
        """Whether the kind of model is left to the trainer."""
        return self.model == AUTO

    @property
    def rejections(self) -> float | None:
        """The share of known input that may be answered "unknown". None if the model is to have no such answer."""
        if self.unknown and self.false_rejections is None:
            return USUAL_FALSE_REJECTIONS
        return self.false_rejections

    def check_slots(self, task: Task) -> None:
        if task not in MOST_SLOTS:
            raise InputError(f"--adaptive is for --task {' or '.join(MOST_SLOTS)}, not {task}.")
        if self.slots is not None and not (isinstance(self.slots, Integral) and 1 <= self.slots <= MOST_SLOTS[task]):
            raise InputError(f"--slots is 1 to {MOST_SLOTS[task]} for --task {task}, not {self.slots}.")

    def check_against(self, task: Task, window: int) -> None:
        """Refuses options that do not apply, once the data has settled the task and the window."""
        check_learner(task, self.model, self.learner_options)
        classifies = task is Task.CLASSIFY
        if self.normal is not None and task is not Task.ANOMALY:
            raise InputError("--normal is only for --task anomaly.")
        if self.unlabelled != "ignore" and not (classifies and self.unlabelled in SEMI_SUPERVISED):
            raise InputError(f"--unlabelled is {' or '.join(SEMI_SUPERVISED)}, and only for --task classify.")
        if (self.rejections or self.balance) and not classifies:
            raise InputError("--unknown and --balance are only for --task classify.")
        if self.max_examples and not task.traits.supervised:
            raise InputError(f"--max-examples is not for --task {task}.")
        if self.adaptive:
            self.check_slots(task)
        has_features = not all(map(is_front_end, listed(self.features)))
        if self.model == "cnn" and (window < SHORTEST_CNN_WINDOW or self.pca or has_features or self.rejections):
            raise InputError(
                f"A cnn reads raw windows of {SHORTEST_CNN_WINDOW} samples or more, "
                "and takes no --pca, --unknown or --features other than mel or mfcc."
            )
