"""Implements `edge-ml import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import figures
from edge_ml.cli.summaries import describe_model, headline
from edge_ml.files import check_writable


def is_tflite(path: Path) -> bool:
    """Tells a TFLite file by its name, or else by the mark that such a file starts with."""
    if path.suffix.lower() in (".tflite", ".onnx") or not path.is_file():
        return path.suffix.lower() == ".tflite"
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


@opt.reads
def import_(
    context: Context,
    network: Annotated[Path, Argument(metavar="NETWORK", help="A .tflite or .onnx file.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    data: opt.OptionalData = None,
    task: Annotated[str | None, Option(help="classify, regress, multilabel, or anomaly for an autoencoder.")] = None,
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    input_mean: Annotated[
        str | None,
        Option(help="If it was trained on (value - mean) / std: one mean, or one for each channel with commas."),
    ] = None,
    input_std: Annotated[str | None, Option(help="That std, likewise.")] = None,
    standardize: Annotated[bool, Option("--standardize", help="Take that mean and std from DATA.")] = False,
    normal: opt.Normal = None,
    false_alarms: opt.FalseAlarms = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Turn a network that was trained elsewhere into an integer model. DATA is typical input; int8 needs none."""
    check_writable(output, keeping=[network, *(data or [])])
    options = opt.given(context, "network") | reading
    importer, runtime = (edge_ml.from_tflite, "LiteRT") if is_tflite(network) else (edge_ml.from_onnx, "onnxruntime")
    model = importer(network, data or None, **options)
    model.save(output)
    if json:
        return show.as_json(describe_model(model))
    if (share := model.facts.get("float_agreement")) is not None:
        print(f"It agrees with {runtime} on {share:.2%} of {model.facts['examples']:,} examples.")
    if "threshold" in model.facts:
        print(f"A mean squared error above {model.facts['threshold']:.4g} is an anomaly.")
        validation = model.facts["validation"]
        if scores := figures({key: validation.get(key) for key in model.task.traits.metrics}):
            print(f"On examples that were held out from the threshold: {scores}.")
    elif scores := figures(dict(model.facts)):
        print(f"On the recordings' own labels: {scores}.")
    print(f"Wrote {output}: {headline(model)}.")
