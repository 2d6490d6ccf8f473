"""Counts what each class has, and says what a data set still lacks."""

from typing import NamedTuple

from edge_ml.model.names import folded
from studio.project import Project

BACKGROUND = (
    "background",
    "idle",
    "rest",
    "still",
    "noise",
    "silence",
    "nothing",
    "none",
    "other",
    "normal",
    "healthy",
)
ENOUGH_TAKES = 10
ENOUGH_SECONDS = 60
"""A lasting state needs no more takes once it has so many seconds, in more than one."""


class Share(NamedTuple):
    label: str
    takes: int
    seconds: float
    subjects: frozenset[str]


def shares(project: Project) -> list[Share]:
    used = [take for take in project.takes if not take.excluded]
    found = []
    for label in dict.fromkeys(take.label for take in used):
        own = [take for take in used if take.label == label]
        seconds = sum((take.end - take.first) / rate for take in own if (rate := project.recordings[take.file].rate))
        found.append(Share(label, len(own), seconds, frozenset(take.subject for take in own) - {""}))
    return found


def background_among(labels: list[str]) -> str | None:
    return next((label for name in BACKGROUND for label in labels if folded(label) == name), None)


def missing(classes: list[Share]) -> list[str]:
    """Returns a sentence for each thing that would make the model, or its score, more trustworthy."""
    if not classes:
        return ["Type a label and record a take of it."]
    notes = ["A second class."] if len(classes) == 1 else []
    if not background_among([each.label for each in classes]):
        notes.append('Background, labelled "background": rest, and whatever else should not count.')
    few = [each for each in classes if each.takes < (2 if each.seconds >= ENOUGH_SECONDS else ENOUGH_TAKES)]
    if few:
        notes.append(f"More takes of {', '.join(each.label for each in few)}. Aim for {ENOUGH_TAKES} of each.")
    subjects = frozenset().union(*(each.subjects for each in classes))
    if len(subjects) < 2:
        return [*notes, "A second person or machine, so that the score holds for new ones."]
    for subject in sorted(subjects)[:8]:
        if lacking := [each.label for each in classes if subject not in each.subjects]:
            notes.append(f"{', '.join(lacking)} from {subject}.")
    return notes
