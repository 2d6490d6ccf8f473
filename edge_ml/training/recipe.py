"""All that decides a model, beside the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_ml.features.catalogue import DEFAULT_BANDS
from edge_ml.model import Task
from edge_ml.model.normal import Normal
from edge_ml.training.learners.kinds import Learner


def usual_hop(window: int) -> int:
    return max(1, window // 2)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A request in which every choice is made."""

    task: Task
    learner: Learner
    window: int
    hop: int
    features: tuple[str, ...] | None
    """As `groups_of` takes them; None for raw samples."""
    bands: int
    keep: int | None
    """How many of the drawn kernel features it keeps."""
    pca: float | None
    scale: bool | None
    balance: bool
    unlabelled: str
    false_rejections: float | None
    """The share of known input that may be answered "unknown". None for a model with no such answer."""
    false_alarms: float
    normal: Normal
    seed: int
    states: tuple[int, ...]
    """For each channel of states, how many it has."""
    max_examples: int | None
    adaptive: bool = False
    slots: int | None = None
    """Of an adaptive model's memory. None leaves their number to the trainer."""

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which `train` builds this model again. Most are left out where they have their default."""
        options: dict[str, Any] = {
            "task": self.task.value,
            "window": self.window,
            "hop": self.hop,
            "model": self.learner.kind,
        }
        options |= self.learner.options.given
        if self.features:
            options["features"] = ",".join(self.features)
        if self.bands != DEFAULT_BANDS:
            options["bands"] = self.bands
        if self.keep:
            options["keep"] = self.keep
        if self.pca:
            options["pca"] = self.pca if self.pca < 1 else int(self.pca)
        if self.balance:
            options["balance"] = self.balance
        if self.unlabelled != "ignore":
            options["unlabelled"] = self.unlabelled
        if self.false_rejections:
            options["unknown"] = True
            options["false_rejections"] = self.false_rejections
        if self.task is Task.ANOMALY:
            options["false_alarms"] = self.false_alarms
        if self.normal is not None:
            options["normal"] = ",".join(map(str, np.ravel(np.array(self.normal, object))))
        if self.adaptive:
            options["adaptive"] = self.adaptive
        if self.slots:
            options["slots"] = self.slots
        if self.max_examples:
            options["max_examples"] = self.max_examples
        if self.seed:
            options["seed"] = self.seed
        if self.scale is not None:
            options["scale"] = self.scale
        return options
