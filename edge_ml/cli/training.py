"""train."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.learning import describe_model, headline
from edge_ml.files import check_writable


@opt.reads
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
    *,
    reading: opt.Reading,
) -> None:
    """Learn a model from recordings."""
    check_writable(output, keeping=data)
    trained = edge_ml.train(data, **opt.given(context), **reading)
    trained.save(output)
    if json:
        return show.as_json(describe_model(trained))
    show.validation(trained.facts["validation"])
    print(f"\nWrote {output}: {headline(trained)}.")
