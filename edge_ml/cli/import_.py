"""Implements `edge-ml import`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.events import print_operating_point, rule_in_words
from edge_ml.cli.scores import figures
from edge_ml.cli.summaries import describe_model, headline
from edge_ml.files import check_writable

if TYPE_CHECKING:
    from edge_ml.model.metadata import Facts

FILES = "A .tflite, .onnx, .keras or .h5 file, a C array, or the .json of an ESPHome wake word."
FEW_EXAMPLES = 600
"""With fewer examples, even full agreement does not show that it holds for 99.5% of all input."""


def agreement_in_words(facts: "Facts") -> str:
    """With few examples, it adds the one-sided 95% bound of Clopper and Pearson."""
    from scipy.special import betaincinv

    share, count = facts["float_agreement"] or 0, facts["examples"]
    found = f"It agrees with {facts['runtime']} on {share:.2%} of {count:,} examples."
    if count >= FEW_EXAMPLES or not (same := round(share * count)):
        return found
    least = math.floor(1000 * betaincinv(same, count - same + 1, 0.05)) / 1000
    return f"{found} So few show only that, with 95% confidence, it agrees on at least {least:.1%} of such input."


@opt.reads
def import_(
    context: Context,
    network: Annotated[Path, Argument(metavar="NETWORK", help=FILES, show_default=False)],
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
    features: Annotated[
        str | None,
        Option(help="A front end for sound: mel, mfcc or micro (TFLite Micro's), with settings as in mel:bands=40."),
    ] = None,
    events: Annotated[
        bool, Option("--events", help="Add a rule that finds events in a stream, tuned on DATA.")
    ] = False,
    background: Annotated[
        str | None,
        Option(metavar="LABEL", help="For --events: the labels that mean that nothing happens, with commas."),
    ] = None,
    false_per_hour: Annotated[
        float | None,
        Option(metavar="N", help="For --events: miss the fewest within so many false ones. [default: the best F1]"),
    ] = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Turn a network that was trained elsewhere into an integer model. DATA is typical input; int8 needs none."""
    check_writable(output, keeping=[network, *(data or [])])
    options = opt.given(context, "network") | reading
    model = edge_ml.from_network(network, data or None, **options)
    model.save(output)
    if json:
        return show.as_json(describe_model(model))
    if model.facts.get("float_agreement") is not None:
        print(agreement_in_words(model.facts))
    if "threshold" in model.facts:
        print(f"A mean squared error above {model.facts['threshold']:.4g} is an anomaly.")
        validation = model.facts["validation"]
        if scores := figures({key: validation.get(key) for key in model.task.traits.metrics}):
            print(f"On examples that were held out from the threshold: {scores}.")
    elif scores := figures(dict(model.facts)):
        print(f"On the recordings' own labels: {scores}.")
    if "events" in model.facts:
        print_operating_point(dict(model.facts["events"]))
    if model.events:
        print(f"An event is {rule_in_words(describe_model(model)['events'])}.")
    print(f"Wrote {output}: {headline(model)}.")
