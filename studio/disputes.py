"""Finds the takes that held-out models dispute, as rows of the project's recordings."""

from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.model import Label, load
from edge_ml.training import disputes
from studio.labels import Take
from studio.project import Project
from studio.training import model_file

MOST_SHOWN = 15


class Disputed(NamedTuple):
    take: Take
    preferred: str
    confidence: float
    typical: list[Take]
    """These are typical of the take's label, and of the preferred one."""


def take_in(project: Project, take: disputes.Take, label: Label) -> Take:
    recording = next((each for each in project.recordings.values() if each.source == take.file), None)
    if recording is None:
        raise InputError(f"{take.file} is new. Read the folder again, under Label.")
    return Take(recording.name, *recording.rows_of(*take.lines), str(label), project.subject_of(recording.name))


def disputed(project: Project) -> list[Disputed]:
    project.check_links()
    return [
        Disputed(
            take_in(project, each.take, each.label),
            str(each.preferred),
            each.confidence,
            [
                take_in(project, each.typical_of_label, each.label),
                take_in(project, each.typical_of_preferred, each.preferred),
            ],
        )
        for each in disputes.disputed_takes(load(model_file(project)), project.folder)[:MOST_SHOWN]
    ]
