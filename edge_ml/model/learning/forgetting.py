"""Implements `Model.forget`: the trained classifier takes its lessons again, without the prototypes of one label."""

import logging
from collections.abc import Sequence

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Words
from edge_ml.model.learning.freezing import AnyModel, Lesson
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.learning.teaching import numbered, with_lesson
from edge_ml.model.metadata import TaughtMemory
from edge_ml.model.names import Label, identity

log = logging.getLogger(__name__)


def edited(
    lesson: Lesson, head: Prototypes, labels: Sequence[Label], unwanted: Label
) -> tuple[Words, tuple[Label, ...]]:
    """Frees the slots of a label, and numbers the others as the lesson's model would. Returns the words and labels."""
    names = [labels[index] for index in lesson.value(head.labels)[:, 0]]
    stays = (lesson.value(head.counts)[:, 0] > 0) & [identity(name) != identity(unwanted) for name in names]
    fields = {node: lesson.value(node).copy() for node in lesson.nodes.updates}
    fields[head.counts][~stays] = 0
    fields[head.labels][stays, 0], left = numbered(lesson.model.labels, [names[at] for at in np.flatnonzero(stays)])
    return np.concatenate([rows.ravel() for rows in fields.values()]).astype(np.int16), left


def taught_again(model: AnyModel, taught: TaughtMemory, unwanted: Label) -> AnyModel:
    head = model.learning and model.learning.head
    if not isinstance(head, Prototypes):
        raise TypeError("it has no prototypes")
    memory, labels = edited(Lesson(model, head, np.array(taught["words"], np.int16)), head, taught["labels"], unwanted)
    if not Lesson(model, head, memory).settled.any():
        return model
    return with_lesson(model, head, memory, labels, np.array(taught["ranges"]))


def without_label(model: AnyModel, trained: AnyModel, label: Label) -> AnyModel:
    """`trained` is the model from before the first lesson."""
    lessons = model.facts["lessons"]["memories"]
    if identity(label) not in {identity(each) for lesson in lessons for each in lesson["taught"]}:
        taught = dict.fromkeys(f'"{each}"' for lesson in lessons for each in lesson["taught"])
        raise InputError(f'This model was not taught "{label}". It can forget {", ".join(taught)}.')
    if model.facts.get("tuned_from") != trained.facts.get("tuned_from"):
        log.warning("The model was tuned after a lesson, and that is taken back too. Tune the new one again.")
    for lesson in lessons:
        trained = taught_again(trained, lesson, label)
    return trained
