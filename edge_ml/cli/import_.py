"""edge-ml import."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import figures
from edge_ml.cli.summaries import describe_model, headline
from edge_ml.files import check_writable


@opt.reads
def import_network(
    context: Context,
    network: Annotated[Path, Argument(metavar="FILE.onnx", help="A float network.", show_default=False)],
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    task: Annotated[str | None, Option(help="classify, regress or multilabel.")] = None,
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
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Turn a network that was trained elsewhere into an integer model. DATA is typical input for it."""
    check_writable(output, keeping=[network, *data])
    model = edge_ml.from_onnx(network, data, **opt.given(context, "network"), **reading)
    model.save(output)
    if json:
        return show.as_json(describe_model(model))
    print(
        f"It agrees with onnxruntime on {model.facts['float_agreement']:.2%} of {model.facts['examples']:,} examples."
    )
    if scores := figures(dict(model.facts)):
        print(f"On their own answers: {scores}.")
    print(f"Wrote {output}: {headline(model)}.")
