"""Implements `edge-ml predict`."""

import csv
import logging
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.files import as_text

if TYPE_CHECKING:
    import pandas as pd

    from edge_ml.data import Examples, Recordings
    from edge_ml.engines.runner import Runner

log = logging.getLogger(__name__)

FLAGS = ("false", "true")


def as_cells(report: dict[str, Any]) -> dict[str, Any]:
    """Turns a result into CSV cells. Several labels or targets share one cell, and each target gets a column too."""
    answer = report["prediction"]
    targets = {f"prediction_{name}": value for name, value in answer.items()} if isinstance(answer, dict) else {}
    if isinstance(answer, list | dict):
        answer = "|".join(map(str, targets.values() or answer))
    cells = {key: value for key, value in report.items() if value is not None} | {"prediction": answer} | targets
    flag = cells.pop("out_of_range")
    return cells | {"out_of_range": FLAGS[flag]}


def warn(notes: list[str]) -> None:
    for note in notes:
        log.warning(show.plain(note))


def places_of(recordings: "Recordings", rows: list[int], columns: list[str]) -> "pd.DataFrame":
    """Returns where these rows lie: the `columns` that any recording fills, and `sample`, from 0 in each recording."""
    origins = recordings.origins
    about = origins.at(rows)
    unfilled = [name for name in columns if name in origins.runs and origins.runs[name].isna().all()]
    firsts = origins.first_rows(origins.runs["take"].searchsorted(about["take"]))
    return about.filter(columns).drop(columns=unfilled).assign(sample=rows - firsts).astype(object).fillna("")


def print_events(runner: "Runner", examples: "Examples", columns: list[str]) -> None:
    from edge_ml.data.events import answers_over_time, events_in

    model = runner.interface
    answers = answers_over_time(model, examples, runner.run)
    warn(examples[examples.starts.argsort()].out_of_range(model, answers.values["out_of_range"]).notes)
    events = events_in(answers, model.decision)
    rows = places_of(examples.recordings, [event.row for event in events], columns)
    rows["prediction"] = [model.labels[event.label] for event in events]
    if "confidence" in model.task.traits.outputs:
        rows["confidence"] = [event.confidence / 100 for event in events]
    rows["out_of_range"] = [FLAGS[event.out_of_range] for event in events]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(as_text, row) for row in [list(rows), *rows.to_numpy().tolist()])


@opt.reads
def predict(
    model: opt.AnyModelPath,
    data: opt.Data,
    engine: opt.Engine = "auto",
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    events: Annotated[bool, Option("--events", help="A row for each event, or each lasting change of label.")] = False,
    *,
    reading: opt.Reading,
) -> None:
    """Print a CSV row for each example. Its t is the time of the window's last sample."""
    from edge_ml.data import Reading, examples_for
    from edge_ml.data.histories import alarms_over_time
    from edge_ml.engines.runner import Declaration, open_runner
    from edge_ml.interchange.runtimes import format_of

    if channels and not format_of(model):
        reading["channels"], channels = channels, None
    declared = Declaration(channels=channels, labels=labels, window=window, hop=hop, layout=layout)
    runner = open_runner(model, engine, declared, reading.get("rate"), waits=False)
    loaded = runner.interface
    reading["label_from"] = "column"  # no label is needed, so none is sought in names
    examples = examples_for(loaded, data, reading=Reading(**reading), pads=not events)
    warn(examples.notes)
    columns = ["recording", "subject", "t"]
    if examples.recordings.origins.runs["file"].nunique() > 1:
        columns.insert(0, "file")
    if events:
        return print_events(runner, examples, columns)
    about = examples.about.filter(columns).dropna(axis=1, how="all")
    outputs = examples.answered(runner.run, loaded.layout)
    warn(examples.out_of_range(loaded, outputs["out_of_range"]).notes)
    reports = list(map(as_cells, loaded.reports(outputs)))
    if loaded.task == "anomaly":
        levels = loaded.alarm.reports(loaded.contract, alarms_over_time(loaded, examples, outputs))
        reports = [report | level for report, level in zip(reports, levels, strict=True)]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, [*about, *reports[0]]))
    for place, report in zip(about.astype(object).fillna("").to_numpy().tolist(), reports, strict=True):
        writer.writerow(map(as_text, [*place, *report.values()]))
