"""edge-ml train."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import print_front, print_validation
from edge_ml.cli.show import spelled
from edge_ml.cli.summaries import describe_model, headline, print_cost, print_testing
from edge_ml.files import check_writable


@opt.reads
def train(
    context: Context,
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    chip: Annotated[str | None, Option(help=f"Measure on one of {opt.CHIP_NAMES}.")] = None,
    flash: Annotated[str | None, Option(metavar="SIZE", help="The most flash for the model, as in 16k.")] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="The most RAM, with the window, as in 2k.")] = None,
    instructions: Annotated[int | None, Option(help="The most for one prediction; on atmega328p, cycles.")] = None,
    stream: Annotated[
        bool, Option("--stream", help="The limits are for NAME_feed and NAME_answer, over one hop.")
    ] = False,
    mhz: opt.Mhz = None,
    time_limit: opt.TimeLimit = None,
    unknown: Annotated[bool, Option("--unknown", help='Answer "unknown" for input unlike the training data.')] = False,
    false_rejections: Annotated[
        float | None, Option(help="The share of known input that --unknown may reject. [default: 0.02]")
    ] = None,
    events: Annotated[
        bool, Option("--events", help="Learn from takes of single gestures, knocks or words, to find them in a stream.")
    ] = False,
    background: Annotated[
        str | None, Option(metavar="LABEL", help="For --events: the label that means that nothing happens, if any.")
    ] = None,
    adaptive: Annotated[
        bool, Option("--adaptive", help="Let it go on learning where it runs: its machine's normal, or new classes.")
    ] = False,
    slots: Annotated[
        int | None,
        Option(
            help="For --adaptive: a classifier's prototypes [default: 8], or a detector's states [default: 1 to 4]."
        ),
    ] = None,
    model: opt.Kind = "auto",
    task: opt.Task = None,
    window: opt.Window = None,
    hop: opt.Hop = None,
    features: Annotated[
        str | None,
        Option(
            help="With commas, of mean, min, max, p2p, std, stdev, rms, crossings, crest, kurtosis, parts, haar, fft, "
            "fine, corr, kernels and magnitude; std:ax/ay is for those channels, and std@4 for every fourth sample. "
            "For sound, add mel or mfcc, whose frames the others then read. "
            "[default: searched; with a named kind, mean,min,max,std,fft]"
        ),
    ] = None,
    bands: Annotated[int | None, Option(help="FFT bands for each channel. [default: 8]")] = None,
    keep: Annotated[int | None, Option(help="kernels: how many of the 2,048 features stay. [default: 512]")] = None,
    pca: Annotated[
        float | None, Option(help="Keep this many components or, below 1, that share of the variance.")
    ] = None,
    scale: Annotated[
        bool | None, Option(help="Standardise the features. [default: yes; knn on rows tries both]")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Give rare classes more weight.")] = False,
    max_examples: Annotated[int | None, Option(help="Train on a sample of about this many.")] = None,
    seed: opt.Seed = 0,
    channels: Annotated[
        str | None, Option(help="The columns to learn from, with commas. [default: all numeric]")
    ] = None,
    states: Annotated[str | None, Option(help="Columns that hold states, such as modes or codes, with commas.")] = None,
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
    cost: Annotated[float | None, Option(help="svm and the linear kinds: C; more fits closer.")] = None,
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
    false_alarms: opt.FalseAlarms = None,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Learn a model from recordings."""
    from edge_ml.training import unfound

    check_writable(output, keeping=data)
    logging.getLogger(unfound.__name__).disabled = not json  # the printed report starts with that warning
    trained = edge_ml.train(data, **opt.given(context), **reading)
    trained.save(output)
    columns = {key: value for key, value in {"channels": channels, "states": states}.items() if value}
    report: dict[str, Any] = describe_model(trained)
    report["command"] = command(data, output, trained.facts["options"] | reading | columns)
    report["notes"] = unfound.unfound_notes(trained)
    if json:
        return show.as_json(report)
    for note in report["notes"]:
        print(f"{note}\n")
    if report.get("search", {}).get("front"):
        print_front(report["search"])
    print_validation(report["validation"])
    print_testing(report)
    if "search" in report:
        print(f"\nThis builds the same model again, with no search:\n\n  {show.plain(report['command'])}")
    print(f"\nWrote {output}: {headline(trained)}.")
    print_cost(report)


def command(data: list[Path], output: Path, options: dict[str, Any]) -> str:
    """The command line that trains the same model again."""
    return f"{shlex.join(['edge-ml', 'train', *map(str, data), '-o', str(output)])} {spelled(options)}"
