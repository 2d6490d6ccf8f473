"""train, evaluate, predict and inspect."""

import csv
import logging
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import check_writable

if TYPE_CHECKING:
    from edge_ml.data import Recordings

log = logging.getLogger(__name__)


def train(
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    kind: opt.Kind = "auto",
    task: Annotated[str, Option(help="classify.")] = "classify",
    window: opt.Window = None,
    hop: opt.Hop = None,
    features: Annotated[
        str | None,
        Option(help="Of mean,min,max,p2p,std,rms,crossings,haar,fft. [default: mean,min,max,std,fft]"),
    ] = None,
    bands: Annotated[int | None, Option(help="FFT bands for each channel. [default: 8]")] = None,
    pca: Annotated[
        float | None, Option(metavar="N", help="Keep N components or, below 1, that share of variance.")
    ] = None,
    seed: opt.Seed = 0,
    label: opt.Label = None,
    channels: Annotated[
        str | None, Option(help="The columns to learn from, with commas. [default: all numeric]")
    ] = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
    json: opt.Json = False,
) -> None:
    """Learn a model from labelled recordings."""
    check_writable(output, keeping=data)
    if task != "classify":
        raise InputError(f'There is no task "{task}". Choose classify.')
    given = {"features": opt.listed(features), "bands": bands, "channels": opt.listed(channels)}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    settings |= {"label": label, "rate": rate, "time_unit": time_unit, "dates": dates, "missing": missing}
    model = edge_ml.train(data, model=kind.lower(), window=window, hop=hop, pca=pca, seed=seed, **settings)
    model.save(output)
    if json:
        return show.as_json(describe_model(model))
    show.validation(model.facts["validation"])
    print(f"\nWrote {output}: {headline(model)}.")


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
    return f"'{value}" if formula and not str(value)[1:].replace(".", "", 1).isdigit() else value


def predict(
    model: opt.ModelPath,
    data: opt.Data,
    engine: opt.Engine = "numpy",
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
) -> None:
    """Print a CSV row for each example. Its t is the time of the window's last sample."""
    from edge_ml.data import Reading, examples_for
    from firmware_export.engines import open_engine

    loaded = edge_ml.load(model)
    run = open_engine(loaded, engine)[1]
    examples = examples_for(loaded, data, reading=Reading(rate=rate, time_unit=time_unit, dates=dates, missing=missing))
    for note in examples.notes:
        log.warning(show.plain(note))
    about = examples.about.filter(["file"] * (len(data) > 1) + ["recording", "subject", "t"]).dropna(axis=1, how="all")
    reports = loaded.reports(examples.run(loaded.contract, run))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, [*about, *reports[0]]))
    for place, report in zip(about.astype(object).fillna("").to_numpy().tolist(), reports, strict=True):
        writer.writerow(map(as_text, [*place, *report.values()]))


def headline(model: "edge_ml.Model") -> str:
    contract = model.contract
    rate = f" at {contract.rate_hz:g} Hz" if contract.rate_hz else ""
    source = f"windows of {contract.window} samples{rate}, hop {contract.hop}" if contract.window > 1 else "single rows"
    kind = show.plain(model.facts.get("kind"))
    return f"{kind}, {len(model.labels)} classes from {len(contract.channels)} channels, on {source}"


def describe_model(model: "edge_ml.Model") -> dict[str, Any]:
    inputs = asdict(model.contract) | {"channels": model.contract.names, "counts": asdict(model.contract)["channels"]}
    ops = Counter(node.op.kind for node in model.graph.nodes)
    return model.facts | inputs | {"id": model.id, "labels": model.labels, "file_bytes": len(model.content), "ops": ops}


def describe_recordings(recordings: "Recordings") -> dict[str, Any]:
    from edge_ml.data.labels import encode

    about = recordings.about
    codes, labels = encode(about["label"]) if "label" in about else ((), ())
    rows = Counter(map(int, codes))
    return {
        "rows": len(about),
        "recordings": recordings.count,
        "subjects": int(about["subject"].nunique()) if "subject" in about else None,
        "gaps": len(recordings.stretches) - 1 - recordings.count,
        "channels": recordings.channels,
        "units": recordings.units,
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
