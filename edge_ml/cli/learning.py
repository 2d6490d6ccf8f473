"""train, evaluate, predict and inspect."""

import csv
import logging
import re
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.files import check_writable

if TYPE_CHECKING:
    from edge_ml.data import Recordings

log = logging.getLogger(__name__)

ANSWERS = {"classify": "classes", "multilabel": "labels", "cluster": "clusters"}


def train(
    context: Context,
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    model: opt.Kind = "auto",
    task: opt.Task = None,
    window: opt.Window = None,
    hop: opt.Hop = None,
    features: Annotated[
        str | None, Option(help="Of mean,min,max,p2p,std,rms,crossings,haar,fft. [default: mean,min,max,std,fft]")
    ] = None,
    bands: Annotated[int | None, Option(help="FFT bands for each channel. [default: 8]")] = None,
    pca: Annotated[
        float | None, Option(help="Keep this many components or, below 1, that share of the variance.")
    ] = None,
    scale: Annotated[
        bool | None, Option(help="Standardise the features. [default: yes; knn on rows tries both]")
    ] = None,
    seed: opt.Seed = 0,
    label: opt.Label = None,
    channels: Annotated[
        str | None, Option(help="The columns to learn from, with commas. [default: all numeric]")
    ] = None,
    states: Annotated[str | None, Option(help="Columns that hold states, such as modes or codes, with commas.")] = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
    unlabelled: Annotated[
        str | None, Option(help="ignore rows with no label, or use them by self-training or spreading.")
    ] = None,
    neighbors: Annotated[int | None, Option(help="knn: k. dbscan: how many make a core.")] = None,
    metric: Annotated[str | None, Option(help="knn: euclidean or manhattan.")] = None,
    weights: Annotated[str | None, Option(help="knn: uniform, or by inverse distance.")] = None,
    prototypes: Annotated[
        int | None, Option(help="knn: points kept for each class, or in all for a regression.")
    ] = None,
    kernel: Annotated[str | None, Option(help="svm: rbf or poly.")] = None,
    degree: Annotated[int | None, Option(help="svm: the polynomial's degree.")] = None,
    cost: Annotated[float | None, Option(help="svm, linear-svm, logistic: C; more fits closer.")] = None,
    smoothing: Annotated[float | None, Option(help="naive-bayes: added to each state's count; 0 for none.")] = None,
    criterion: Annotated[str | None, Option(help="tree, forest: gini or entropy (information gain).")] = None,
    trees: Annotated[int | None, Option(help="forest, boosting: how many trees.")] = None,
    leaves: Annotated[int | None, Option(help="tree, forest, boosting: the most leaves in a tree.")] = None,
    hidden: Annotated[str | None, Option(help="mlp: the hidden layers' sizes, such as 32,16.")] = None,
    epochs: Annotated[int | None, Option(help="cnn: the most passes over the data.")] = None,
    clusters: Annotated[int | None, Option(help="kmeans, hierarchical: how many. [default: by silhouette]")] = None,
    distance: Annotated[
        float | None, Option(help="hierarchical: a cluster's greatest width. dbscan: the radius.")
    ] = None,
    direction: Annotated[str | None, Option(help="hierarchical: bottom-up or top-down.")] = None,
    grid: Annotated[str | None, Option(help="som: rows and columns, such as 4x4.")] = None,
    false_alarms: Annotated[
        float | None, Option(help="anomaly: the wanted share of normal examples that raise an alarm. [default: 0.01]")
    ] = None,
    normal: Annotated[str | None, Option(help="anomaly: the label that means normal.")] = None,
    json: opt.Json = False,
) -> None:
    """Learn a model from recordings."""
    check_writable(output, keeping=data)
    trained = edge_ml.train(data, **opt.given(context))
    trained.save(output)
    if json:
        return show.as_json(describe_model(trained))
    show.validation(trained.facts["validation"])
    print(f"\nWrote {output}: {headline(trained)}.")


def evaluate(
    model: opt.ModelPath,
    data: opt.Data,
    label: opt.Label = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
    json: opt.Json = False,
) -> None:
    """Score a model on labelled recordings."""
    loaded = edge_ml.load(model)
    report = edge_ml.evaluate(loaded, data, label=label, rate=rate, time_unit=time_unit, dates=dates, missing=missing)
    for note in report["notes"]:
        log.warning(show.plain(note))
    (show.as_json if json else show.scores)(report)


def as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula and not re.fullmatch(r"[-+\d.|e]+", str(value)) else value


def as_cells(report: dict[str, Any]) -> dict[str, Any]:
    """Several labels or targets share the prediction's cell, and each target gets a column too."""
    answer = report["prediction"]
    targets = {f"prediction_{name}": value for name, value in answer.items()} if isinstance(answer, dict) else {}
    if isinstance(answer, list | dict):
        answer = "|".join(map(str, targets.values() or answer))
    return {key: value for key, value in report.items() if value is not None} | {"prediction": answer} | targets


def predict(
    model: opt.AnyModelPath,
    data: opt.Data,
    engine: opt.Engine = "auto",
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
) -> None:
    """Print a CSV row for each example. Its t is the time of the window's last sample."""
    from edge_ml.data import Reading, examples_for
    from edge_ml.ir.graph import joined
    from firmware_export.engines import Declaration, open_runner

    runner = open_runner(model, engine, Declaration(channels, labels, window, hop, layout), rate)
    loaded = runner.interface
    examples = examples_for(loaded, data, reading=Reading(rate=rate, time_unit=time_unit, dates=dates, missing=missing))
    for note in examples.notes:
        log.warning(show.plain(note))
    about = examples.about.filter(["file"] * (len(data) > 1) + ["recording", "subject", "t"]).dropna(axis=1, how="all")
    reports = list(map(as_cells, loaded.reports(joined(map(runner.run, examples.batches())))))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, [*about, *reports[0]]))
    for place, report in zip(about.astype(object).fillna("").to_numpy().tolist(), reports, strict=True):
        writer.writerow(map(as_text, [*place, *report.values()]))


def headline(model: "edge_ml.Model") -> str:
    contract = model.contract
    rate = f" at {contract.rate_hz:g} Hz" if contract.rate_hz else ""
    source = f"windows of {contract.window} samples{rate}, hop {contract.hop}" if contract.window > 1 else "single rows"
    kind = show.plain(model.facts.get("kind"))
    answers = f"{len(model.labels)} {ANSWERS[model.task]}" if model.task in ANSWERS else show.names(model.labels)
    return f"{kind}; {answers} from {len(contract.channels)} channel{'s' * (len(contract.channels) > 1)}, on {source}"


def describe_model(model: "edge_ml.Model") -> dict[str, Any]:
    inputs = asdict(model.contract) | {"channels": model.contract.names, "counts": asdict(model.contract)["channels"]}
    ops = Counter(node.op.kind for node in model.graph.nodes)
    return (
        model.facts
        | inputs
        | {"id": model.id, "task": model.task, "labels": model.labels, "file_bytes": len(model.content), "ops": ops}
    )


def describe_recordings(recordings: "Recordings") -> dict[str, Any]:
    from edge_ml.data.labels import encode

    about = recordings.about
    codes, labels = encode(recordings.answers.iloc[:, 0]) if recordings.answers.shape[1] == 1 else ((), ())
    labels = labels if len(labels) <= 256 else ()  # a regression's target
    rows = Counter(map(int, codes))
    return {
        "rows": len(about),
        "recordings": recordings.count,
        "subjects": int(about["subject"].nunique()) if "subject" in about else None,
        "gaps": len(recordings.stretches) - 1 - recordings.count,
        "channels": recordings.names,
        "units": [channel.unit for channel in recordings.channels],
        "states": [channel.states for channel in recordings.channels],
        "least": recordings.values.min(axis=0).tolist(),
        "greatest": recordings.values.max(axis=0).tolist(),
        "rate_hz": recordings.rate_hz,
        "labels": labels,
        "label_rows": [rows[at] for at in range(len(labels))],
        "notes": recordings.notes,
    }


def inspect(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="A model, or recordings.", show_default=False)],
    label: opt.Label = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
    json: opt.Json = False,
) -> None:
    """Show what a model holds, or what was understood of recordings."""
    from edge_ml.model.container import MAGIC

    with paths[0].open("rb") as file:
        is_model = file.read(len(MAGIC)) == MAGIC or paths[0].suffix.lower() == ".edgeml"
    if is_model:
        model = edge_ml.load(paths[0])
        return show.as_json(describe_model(model)) if json else show.model(headline(model), describe_model(model))
    from edge_ml.data import Reading, read_recordings

    reading = Reading(label=label, rate=rate, time_unit=time_unit, dates=dates, missing=missing)
    (show.as_json if json else show.recordings)(describe_recordings(read_recordings(paths, reading=reading)))
