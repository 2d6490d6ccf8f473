"""Implements `edge-ml evaluate`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.events import print_events
from edge_ml.cli.requirements import Requirement
from edge_ml.cli.scores import print_comparison, print_scores
from edge_ml.errors import InputError

log = logging.getLogger(__name__)


def print_report(report: dict[str, Any]) -> None:
    if "events" in report:
        print_events(report["events"])
    if "events" in report and report["examples"]:
        print("\nThe scores below are of single windows.")
    if report["examples"]:
        print_scores(report)


@opt.reads
def evaluate(
    model: opt.ModelPath,
    data: opt.Data,
    normal: opt.Normal = None,
    events: Annotated[bool, Option("--events", help="Also score the changes of a lasting state.")] = False,
    against: Annotated[Path | None, Option(metavar="MODEL2", help="Set this model's scores beside them.")] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="'KEY>=VALUE'", help="Exit 1 unless this key of --json meets it, as in 'events.f1>=0.9'."),
    ] = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Score a model on labelled recordings."""
    requirements = list(map(Requirement.parsed, require or ()))
    loaded = edge_ml.load(model)
    other = edge_ml.load(against) if against else None
    if other and other.task is not loaded.task:
        raise InputError(
            f"--against needs a model of the same task: {model} has {loaded.task}, {against} {other.task}."
        )
    events = events or bool(other and (loaded.events or other.events))
    report = edge_ml.evaluate(loaded, data, normal=normal, events=events, **reading)
    notes = list(report["notes"])
    if other:
        report["against"] = edge_ml.evaluate(other, data, normal=normal, events=events, **reading)
        notes += [f"{against}: {note}" for note in report["against"]["notes"] if note not in notes]
    for note in notes:
        log.warning(show.plain(note))
    if json:
        show.as_json(report)
    elif other:
        print_comparison(report, report["against"], [str(model), str(against)])
    else:
        print_report(report)
    if failures := [failure for each in requirements if (failure := each.failure(report))]:
        log.error("\n".join(failures))
        raise Exit(1)
