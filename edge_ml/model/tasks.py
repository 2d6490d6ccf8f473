"""The tasks that a model can have, and what follows from each."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Traits:
    outputs: tuple[str, ...]
    """The names of its graph's outputs."""
    chooses: bool
    """Whether the answer is one of the labels."""
    supervised: bool
    """Whether it is fitted to the recordings' answers."""
    metrics: tuple[str, ...]
    """The keys of its headline scores in `evaluate`, the main one first."""
    validation_keys: tuple[str, ...]
    """What a model's `facts["validation"]` holds, if any example was held out."""
    noun: str
    """What its labels are, in the plural."""
    c_count: str
    """The end of the C macro that counts its labels."""
    c_prediction: str
    """What NAME_predict returns, for the header."""
    c_scores: str
    """What its scores mean, for the header."""
    c_entries: tuple[str, ...] = ()
    """The C functions that only this task has."""


class Task(StrEnum):
    """Equal to its name, which is how users and files give it."""

    CLASSIFY = "classify"
    REGRESS = "regress"
    MULTILABEL = "multilabel"
    CLUSTER = "cluster"
    ANOMALY = "anomaly"

    @property
    def traits(self) -> Traits:
        return TRAITS[self]


CLASS_SCORES = ("accuracy", "macro_f1", "classes", "kept_apart")
TRAITS = {
    Task.CLASSIFY: Traits(
        outputs=("prediction", "scores", "confidence", "out_of_range"),
        chooses=True,
        supervised=True,
        metrics=("macro_f1", "accuracy"),
        validation_keys=(*CLASS_SCORES, "confusion"),
        noun="classes",
        c_count="CLASSES",
        c_prediction="the index of its label",
        c_scores="the greatest wins",
        c_entries=("confidence",),
    ),
    Task.REGRESS: Traits(
        outputs=("prediction", "scores", "out_of_range"),
        chooses=False,
        supervised=True,
        metrics=("r2", "rmse"),
        validation_keys=("rmse", "r2", "targets", "kept_apart"),
        noun="targets",
        c_count="TARGETS",
        c_prediction="the first target's score",
        c_scores="one for each target",
        c_entries=("values",),
    ),
    Task.MULTILABEL: Traits(
        outputs=("prediction", "scores", "out_of_range"),
        chooses=False,
        supervised=True,
        metrics=("macro_f1", "accuracy"),
        validation_keys=CLASS_SCORES,
        noun="labels",
        c_count="LABELS",
        c_prediction="a bit for each label that holds",
        c_scores="a label holds if its score is above 0",
    ),
    Task.CLUSTER: Traits(
        outputs=("prediction", "scores", "out_of_range"),
        chooses=True,
        supervised=False,
        metrics=("silhouette", "adjusted_rand"),
        validation_keys=("silhouette", "adjusted_rand", "clusters"),
        noun="clusters",
        c_count="CLASSES",
        c_prediction="the index of its label",
        c_scores="the greatest wins",
    ),
    Task.ANOMALY: Traits(
        outputs=("prediction", "scores", "out_of_range"),
        chooses=True,
        supervised=False,
        metrics=("f1", "false_alarms", "auc"),
        validation_keys=(*CLASS_SCORES, "confusion", "auc", "f1", "false_alarms"),
        noun="answers",
        c_count="CLASSES",
        c_prediction="the index of its label",
        c_scores="how strange the window is, and the least that counts as an anomaly",
    ),
}
