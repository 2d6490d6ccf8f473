"""Implements `edge-ml evaluate`."""

import logging
from typing import Annotated

from typer import Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import print_events, print_scores

log = logging.getLogger(__name__)


@opt.reads
def evaluate(
    model: opt.ModelPath,
    data: opt.Data,
    normal: opt.Normal = None,
    events: Annotated[bool, Option("--events", help="Also score the changes of a lasting state.")] = False,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Score a model on labelled recordings."""
    loaded = edge_ml.load(model)
    report = edge_ml.evaluate(loaded, data, normal=normal, events=events, **reading)
    for note in report["notes"]:
        log.warning(show.plain(note))
    if json:
        show.as_json(report)
    else:
        if "events" in report:
            print_events(report["events"])
        print_scores(report)
