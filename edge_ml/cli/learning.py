"""evaluate, predict and inspect."""

import csv
import logging
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import as_text

if TYPE_CHECKING:
    from edge_ml.data import Recordings
    from edge_ml.model import Interface

log = logging.getLogger(__name__)

ANSWERS = {"classify": "classes", "multilabel": "labels", "cluster": "clusters"}


@opt.reads
def evaluate(
    model: opt.ModelPath,
    data: opt.Data,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Score a model on labelled recordings."""
    loaded = edge_ml.load(model)
    report = edge_ml.evaluate(loaded, data, normal=normal, **reading)
    for note in report["notes"]:
        log.warning(show.plain(note))
    (show.as_json if json else show.scores)(report)


def as_cells(report: dict[str, Any]) -> dict[str, Any]:
    """Several labels or targets share the prediction's cell, and each target gets a column too."""
    answer = report["prediction"]
    targets = {f"prediction_{name}": value for name, value in answer.items()} if isinstance(answer, dict) else {}
    if isinstance(answer, list | dict):
        answer = "|".join(map(str, targets.values() or answer))
    return {key: value for key, value in report.items() if value is not None} | {"prediction": answer} | targets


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
    *,
    reading: opt.Reading,
) -> None:
    """Print a CSV row for each example. Its t is the time of the window's last sample."""
    from edge_ml.data import Reading, examples_for
    from edge_ml.ir.graph import joined
    from firmware_export.engines import Declaration, open_runner

    runner = open_runner(model, engine, Declaration(channels, labels, window, hop, layout), reading.get("rate"))
    loaded = runner.interface
    reading["label_from"] = "column"  # no label is needed, so none is sought in names
    examples = examples_for(loaded, data, reading=Reading(**reading))
    for note in examples.notes + examples.out_of_range(loaded).notes:
        log.warning(show.plain(note))
    several = examples.recordings.about["file"].nunique() > 1
    about = examples.about.filter(["file"] * several + ["recording", "subject", "t"]).dropna(axis=1, how="all")
    reports = list(map(as_cells, loaded.reports(joined(map(runner.run, examples.batches())))))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, [*about, *reports[0]]))
    for place, report in zip(about.astype(object).fillna("").to_numpy().tolist(), reports, strict=True):
        writer.writerow(map(as_text, [*place, *report.values()]))


def headline(model: "edge_ml.Model") -> str:
    return f"{show.plain(model.facts.get('kind'))}; {purpose(model)}"


def purpose(model: "Interface") -> str:
    contract = model.contract
    rate = f" at {contract.rate_hz:g} Hz" if contract.rate_hz else ""
    source = f"windows of {contract.window} samples{rate}, hop {contract.hop}" if contract.window > 1 else "single rows"
    answers = f"{len(model.labels)} {ANSWERS[model.task]}" if model.task in ANSWERS else show.names(model.labels)
    return f"{answers} from {len(contract.channels)} channel{'s' * (len(contract.channels) > 1)}, on {source}"


def describe_interface(model: "Interface") -> dict[str, Any]:
    inputs = asdict(model.contract) | {"channels": model.contract.names, "counts": asdict(model.contract)["channels"]}
    return inputs | {"task": model.task, "labels": model.labels}


def describe_model(model: "edge_ml.Model") -> dict[str, Any]:
    ops = Counter(node.op.kind for node in model.graph.nodes)
    return model.facts | describe_interface(model) | {"id": model.id, "file_bytes": len(model.content), "ops": ops}


def describe_recordings(recordings: "Recordings") -> dict[str, Any]:
    from edge_ml.data.health import faults
    from edge_ml.data.labels import encode

    about = recordings.about
    codes, labels = encode(recordings.answers.iloc[:, 0]) if recordings.answers.shape[1] == 1 else ((), ())
    labels = labels if len(labels) <= 256 else ()  # a regression's target
    rows = Counter(map(int, codes))
    steps = recordings.timing.steps.iloc[recordings.stretches[:-1]].tolist() if recordings.timing else []
    return {
        "rows": len(about),
        "files": int(about["file"].nunique()),
        "recordings": recordings.count,
        "subjects": int(about["subject"].nunique()) if "subject" in about else None,
        "gaps": len(recordings.stretches) - 1 - recordings.count,
        "longest_gap_seconds": max((float(step) for step in steps if step > 0), default=None),
        "irregular": recordings.irregular,
        "channels": recordings.names,
        "units": [channel.unit for channel in recordings.channels],
        "states": [channel.states for channel in recordings.channels],
        "least": recordings.values.min(axis=0).tolist(),
        "greatest": recordings.values.max(axis=0).tolist(),
        "rate_hz": recordings.rate_hz,
        "labels": labels,
        "label_rows": [rows[at] for at in range(len(labels))],
        "label_from": recordings.label_from,
        "notes": recordings.notes,
    } | faults(recordings)


def inspect_exported(path: Path, form: str, json: bool) -> None:
    from edge_ml.interchange.exported import open_exported
    from edge_ml.interchange.runtimes import read_network

    if not (exported := open_exported(content := read_network(path), form, path)):
        raise InputError(f"{path} was not exported by edge-ml. Give it to predict, with its --channels and --labels.")
    interface, model_id, _ = exported
    report = describe_interface(interface) | {"id": model_id, "file_bytes": len(content)}
    return show.as_json(report) if json else show.model(f"exported as {form}; {purpose(interface)}", report)


@opt.reads
def inspect(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="A model, or recordings.", show_default=False)],
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Show what a model holds, or what was understood of recordings."""
    from edge_ml.interchange.runtimes import format_of
    from edge_ml.model.container import MAGIC

    if form := format_of(paths[0]):
        return inspect_exported(paths[0], form, json)
    is_model = paths[0].suffix.lower() == ".edgeml"
    if paths[0].is_file():
        with paths[0].open("rb") as file:
            is_model |= file.read(len(MAGIC)) == MAGIC
    if is_model and len(paths) == 1:
        model = edge_ml.load(paths[0])
        return show.as_json(describe_model(model)) if json else show.model(headline(model), describe_model(model))
    from edge_ml.data import Reading, read_recordings
    from edge_ml.data.naming import file_label

    report = describe_recordings(recordings := read_recordings(paths, reading=Reading(**reading)))
    alone = report["files"] == 1 and not report["label_from"] and "label_from" not in reading
    if alone and (label := file_label(Path(recordings.source))):  # which it would get among others
        report |= {"labels": [label], "label_rows": [report["rows"]], "label_from": "file"}
    (show.as_json if json else show.recordings)(report)
