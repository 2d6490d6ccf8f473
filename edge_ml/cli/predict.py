"""Implements `edge-ml predict`."""

import csv
import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edge_ml.cli import listening, show
from edge_ml.cli import options as opt
from edge_ml.errors import InputError
from edge_ml.files import as_text

if TYPE_CHECKING:
    import pandas as pd

    from edge_ml.data import Examples, Reading, Recordings
    from edge_ml.data.live import LiveAnswers, TimedBlock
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


def check_board(answers: "LiveAnswers", timed: "TimedBlock", port: str) -> None:
    """Refuses what is refused in a file: other units than the model's, or a clock that shows another rate."""
    from edge_ml.model.units import units_agree

    for wanted, at in zip(answers.model.contract.channels, answers.columns_in(timed.block.channels), strict=True):
        if not units_agree(unit := timed.channels[at].unit, wanted.unit):
            raise InputError(f'{port} has "{wanted.name}" in {unit}, but the model takes {wanted.unit}.')
    if answers.warning and timed.has_clock:
        raise InputError(f"{answers.warning} A port is not resampled, so let the sketch print at the model's rate.")


def live_rows(
    runner: "Runner", port: str, baud: int | None, asked: "Reading", seconds: float | None, events: bool
) -> Iterator[dict[str, Any]]:
    """Yields the cells that a file of the same lines would give, but for its `recording`."""
    from edge_ml.data.live import LiveAnswers, SerialSource
    from edge_ml.data.windows import reading_for

    model = runner.interface
    if events:
        model.event_rule  # noqa: B018 (it refuses a model that has no events)
    answers = LiveAnswers(model, runner.run)
    reading = reading_for(model, asked)
    reading = replace(reading, channels=reading.channels if asked.channels else None, rate=asked.rate)
    source = SerialSource(port, baud, reading, model.contract.gap_seconds)
    count, has_warned = 0, False
    for timed in source.timed_blocks(listening.ending(seconds)):
        if asked.channels:
            timed = timed._replace(block=timed.block._replace(channels=tuple(model.contract.names)))
        results = answers.answers(timed.block)
        check_board(answers, timed, port)
        if answers.warning and not has_warned:
            log.warning("%s Its answers may be wrong.", answers.warning)
            has_warned = True
        count = len(timed.times) + (count if timed.has_clock or not timed.block.is_new else 0)
        for result in results:
            back, event = result.pop("sample") - answers.count, result.pop("event")
            place = {"t": float(timed.times[back])} if timed.has_clock else {}
            if not events:
                level = {key: result.pop(key) for key in list(result)[list(result).index("out_of_range") + 1 :]}
                yield place | as_cells(result) | level
            elif event is not None:
                said = {"prediction": event} | {key: result[key] for key in ("confidence", "out_of_range")}
                yield place | {"sample": count + back} | as_cells(said)
    if not source.channels:
        raise InputError(f"No samples came from {port}. {source.watch.advice}")


def print_live(rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, row in enumerate(rows):
        if not number:
            writer.writerow(map(as_text, row))
        writer.writerow(map(as_text, row.values()))
        sys.stdout.flush()


@opt.reads
def predict(
    model: opt.AnyModelPath,
    data: opt.OptionalData = None,
    engine: opt.Engine = "auto",
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    events: Annotated[bool, Option("--events", help="A row for each event, or each lasting change of label.")] = False,
    port: listening.Port = None,
    baud: listening.Baud = None,
    seconds: listening.Seconds = None,
    *,
    reading: opt.Reading,
) -> None:
    """Print a CSV row for each example, from files or a board. Its t is the time of the window's last sample."""
    from edge_ml.data import Reading, examples_for
    from edge_ml.data.histories import alarms_over_time
    from edge_ml.engines.runner import Declaration, open_runner
    from edge_ml.interchange.runtimes import format_of

    if bool(data) == bool(port):
        raise InputError("Give either recordings as DATA, or a board's serial port as --port.")
    if data and (baud is not None or seconds):
        raise InputError("--baud and --seconds go with --port.")
    if channels and not format_of(model):
        reading["channels"], channels = channels, None
    declared = Declaration(channels=channels, labels=labels, window=window, hop=hop, layout=layout)
    runner = open_runner(model, engine, declared, reading.get("rate"), waits=False)
    loaded = runner.interface
    reading["label_from"] = "column"  # no label is needed, so none is sought in names
    if port:
        return print_live(live_rows(runner, port, baud, Reading(**reading), seconds, events))
    examples = examples_for(loaded, data or [], reading=Reading(**reading), pads=not events)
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
