"""Reports the classes that a model never finds, and what to try about them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.data import Recordings, cut
from edge_ml.model import Label, Model, Task
from edge_ml.model.metadata import Facts
from edge_ml.scoring import targets

log = logging.getLogger(__name__)

TRIED_EXAMPLES = (16, 5000)
"""A class is sought in about this many of its examples: first in a few, which mostly is enough, and then in many."""


def with_no_recall(model: Model, scores: Mapping[str, Any]) -> list[Label]:
    """Returns the model's classes that occur among the scored examples, but were never found there."""
    missed = [each["label"] for each in scores.get("classes", ()) if each["examples"] and not each["recall"]]
    return [label for label in missed if label in model.labels]


def missed_in_training(model: Model, recordings: Recordings) -> list[Label]:
    """Returns the classes that the model finds in none of their own training examples."""
    examples = cut(recordings, model.contract.window, model.contract.hop)
    y, given, _ = targets.SUPERVISED[model.task](examples, model.labels)
    members = (np.flatnonzero(given & (y == at if model.chooses else y[:, at] == 1)) for at in range(len(model.labels)))
    missed = {at: rows for at, rows in enumerate(members) if len(rows)}
    for most in TRIED_EXAMPLES:
        if not missed:
            break
        some = np.concatenate([rows[:: 1 + len(rows) // most] for rows in missed.values()])
        outputs = examples[some].run(model.contract, model.graph.run)
        if model.chooses:
            found = y[some][outputs["prediction"][:, 0] == y[some]]
        else:
            found = np.flatnonzero((model.answers(outputs) * y[some]).any(axis=0))
        missed = {at: rows for at, rows in missed.items() if at not in found}
    return [model.labels[at] for at in missed]


def never_found(model: Model, recordings: Recordings) -> list[Label]:
    """Returns the classes that were never found in validation, or that the model does not find in its training data.

    Validation alone does not tell: each fold's model may leave out other classes than the last one does.
    """
    missed = with_no_recall(model, model.facts["validation"])
    if model.task in (Task.CLASSIFY, Task.MULTILABEL):
        missed += missed_in_training(model, recordings)
    if "events" in model.facts and model.facts["events"]["caught"] and len(model.event_labels) == 1:
        missed = [label for label in missed if label not in model.event_labels]  # it is found in a stream
    return [label for label in model.labels if label in missed]


def quoted(labels: Sequence[Label]) -> str:
    return ", ".join(map(repr, labels))


def remedies(facts: Facts, task: Task) -> list[str]:
    """Returns what else the user could try with `train`."""
    options = facts["options"]
    found = []
    if "search" not in facts and task.traits.supervised:
        found.append("--model auto")
    if "search" in facts and "cost" in facts:
        found.append("a larger budget")
    if task is Task.CLASSIFY and not options.get("balance"):
        found.append("--balance for rare classes")
    return [*found, "other --features or another --window"]


def unfound_notes(model: Model) -> list[str]:
    """Returns one note on the classes that a trained model never finds, if there are any."""
    if not (missed := model.facts.get("never_found")):
        return []
    return [
        f"This model never finds {len(missed)} of its {len(model.labels)} classes: {quoted(missed)}. "
        f"Try {', '.join(remedies(model.facts, model.task))}, or more recordings of those. "
        "If they look like other classes, it takes another sensor to tell them apart."
    ]


def with_unfound(model: Model, recordings: Recordings) -> Model:
    """Records the classes that the model never finds, and warns of them."""
    if missed := never_found(model, recordings):
        model = replace(model, facts=model.facts | {"never_found": missed})
        log.warning(*unfound_notes(model))
    return model
