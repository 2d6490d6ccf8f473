"""A user may give these options for a network that is imported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_ml.errors import InputError
from edge_ml.interchange.answers import typed
from edge_ml.model import Label, Task
from edge_ml.model.names import listed
from edge_ml.model.normal import Normal

Numbers = str | float | Sequence[float] | None
"""This is one number for all channels, or one for each. As text, they have commas between them."""
TASKS = (Task.CLASSIFY, Task.REGRESS, Task.MULTILABEL, Task.ANOMALY)


def given_labels(labels: str | Sequence[Label] | None) -> tuple[Label, ...]:
    """Labels in a text are read as in a file. Those in a list keep their type."""
    if labels is None or isinstance(labels, str):
        return typed(listed(labels))
    typed([str(label) for label in labels])  # refuses twins
    return tuple(np.asarray(labels).tolist())


@dataclass(frozen=True)
class ImportOptions:
    """These are the options of `edge-ml import`, under the same names."""

    task: str | None = None
    labels: str | Sequence[Label] | None = None
    window: int | None = None
    hop: int | None = None
    layout: str | None = None
    input_mean: Numbers = None
    input_std: Numbers = None
    standardize: bool = False
    normal: Normal = None
    false_alarms: float | None = None
    features: str | None = None
    events: bool = False
    background: Label | None = None
    false_per_hour: float | None = None

    def __post_init__(self) -> None:
        if not self.events and (self.background is not None or self.false_per_hour is not None):
            raise InputError("--background and --false-per-hour are only for --events.")
        if self.false_per_hour is not None and not 0 <= self.false_per_hour < math.inf:
            raise InputError(f"--false-per-hour is a number of 0 or more, not {self.false_per_hour:g}.")
        if self.events and self.task not in (None, Task.CLASSIFY):
            raise InputError(f"--events is for a classifier, and not for --task {self.task}.")
        if self.events:
            object.__setattr__(self, "task", Task.CLASSIFY.value)
        if self.task is not None and self.task not in TASKS:
            raise InputError(f"A network's --task is classify, regress, multilabel or anomaly, not {self.task}.")
        if not self.detects and (self.normal is not None or self.false_alarms is not None):
            raise InputError("--normal and --false-alarms are only for --task anomaly.")
        if self.detects and self.labels is not None:
            raise InputError("A detector answers normal or anomaly, so it takes no --labels. See --normal.")
        if self.false_alarms is not None and not 0 < self.false_alarms < 1:
            raise InputError(f"--false-alarms is a share between 0 and 1, such as 0.01, not {self.false_alarms}.")

    @property
    def detects(self) -> bool:
        """As in training, `normal` implies the task."""
        return self.task == Task.ANOMALY or (self.task is None and self.normal is not None)
