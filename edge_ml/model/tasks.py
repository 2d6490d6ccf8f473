"""Lists the tasks that a model can have, and what follows from each."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Traits:
    outputs: tuple[str, ...]
    """These name the outputs of the task's graph."""
    chooses: bool
    """This is true if the answer is one of the labels."""
    supervised: bool
    """This is true if the model is fitted to the recordings' answers."""
    metrics: tuple[str, ...]
    """These are the keys of the task's headline scores in `evaluate`, the main one first."""
    validation_keys: tuple[str, ...]
    """A model's `facts["validation"]` holds these keys, if any example was held out."""
    noun: str
    """Messages call the task's labels by this plural noun."""
    c_count: str
    """The name of the C macro that counts the labels ends with this word."""
    c_prediction: str
    """The C header says with these words what NAME_predict returns."""
    c_scores: str
    """The C header says with these words what the scores mean."""
    c_entries: tuple[str, ...] = ()
    """Only this task has these C functions."""


class Task(StrEnum):
    """Names what a model does. A member equals its text, which is how users and files give it."""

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
