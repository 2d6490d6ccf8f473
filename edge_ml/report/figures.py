"""Plots the data and the model's answers."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from edge_ml.ir import Floats
from edge_ml.model import Channel, Task
from edge_ml.report.plots import Plot, PlotAxis, lanes, linear, logarithmic, number
from edge_ml.report.study import Study

MOST_TARGETS = 4
HISTOGRAM_BINS = 40


def titled(channel: Channel) -> str:
    return f"{channel.name} ({channel.unit})" if channel.unit else channel.name


def signals(study: Study, channels: list[int]) -> list[Any]:
    """Plots the signals: a plot for each channel of single rows, or else each group's name with its typical window.

    A window has a plot for each channel, and then a spectrogram if it is sound.
    """
    codes = study.groups.codes[study.rows]
    names = study.groups.names
    members = [np.flatnonzero(codes == group) for group in range(len(names))]
    about = study.model.contract.channels
    if study.model.contract.window == 1:
        return [ranges(about[at], names, [study.windows[rows, 0, at] for rows in members]) for at in channels]
    typical = [
        rows[np.abs(study.features[rows] - np.median(study.features[rows], axis=0)).sum(axis=1).argmin()]
        for rows in members
    ]
    windows = study.windows[typical]
    cards = []
    time = PlotAxis("", 0, windows.shape[1] - 1)
    for group, (name, window) in enumerate(zip(names, windows, strict=True)):
        plots = []
        for at in channels:
            title = f"{titled(about[at])}: {number(window[:, at].min())} to {number(window[:, at].max())}"
            plot = Plot(time, linear("", windows[..., at])._replace(marks=()), title)
            plots.append(plot.line(np.arange(len(window)), window[:, at], group=group))
            if study.hearing:
                plots.append(study.hearing.spectrogram(study.counts[typical[group]], at))
        cards.append((name, plots))
    return cards


def ranges(channel: Channel, names: list[str], values: list[Floats]) -> Plot:
    quantiles = np.array([np.quantile(each, [0.05, 0.5, 0.95], method="nearest") for each in values])
    x = linear("", quantiles)
    if channel.states:
        x = PlotAxis(
            "", -0.5, len(channel.states) - 0.5, list(enumerate(channel.states))[:: 1 + len(channel.states) // 6]
        )
    plot = Plot(x, lanes(names), titled(channel))
    for group, (lo, middle, hi) in enumerate(quantiles):
        plot.spans(lo, hi, group, "range", group).dots(middle, group, "big dot", group)
    return plot


class Scatter(NamedTuple):
    plot: Plot
    kept: float
    """The plot shows this share of the variance."""


def scatter(study: Study) -> Scatter:
    """Plots the sample on the first two principal components of its features."""
    rows, columns = study.features.shape
    X = np.pad(study.features, ((0, max(0, 2 - rows)), (0, max(0, 2 - columns))))  # two components need 2 × 2
    left, sizes, _ = randomized_svd(X, 2, random_state=0)
    points = (left * sizes)[: len(study.rows)].round(9)
    codes = study.groups.codes[study.rows]
    ends = np.quantile(points, [0.002, 0.998], axis=0)
    plot = Plot(linear("first component", ends[:, 0]), linear("second component", ends[:, 1]))
    for group in np.argsort(-np.bincount(codes + 1), kind="stable") - 1:  # the rare ones on top
        x, y = points[codes == group].T
        if group >= 0:
            plot.dots(x, y, "dot", int(group))
        else:
            plot.dots(x, y, "pale dot")
    return Scatter(plot, min(1.0, float((sizes**2).sum() / ((X**2).sum() or 1))))


def fits(study: Study) -> list[Plot]:
    """Plots a regression's answers against the true values."""
    plots = []
    if study.model.task == Task.REGRESS and study.truth:
        for at, name in enumerate(study.labels[:MOST_TARGETS]):
            true = study.truth.y[study.rows, at]
            said = study.predicted[study.rows, at]
            x = linear("true value", np.append(true, said))
            plot = Plot(x, x._replace(title="the model's answer"), name)
            plots.append(plot.dots(true, said, group=0).line([x.lo, x.hi], [x.lo, x.hi], "guide"))
    return plots


def score_axis(study: Study) -> PlotAxis:
    """Returns the axis for a detector's scores. They have no upper bound, so it ends at a few times the threshold."""
    scores = study.real[:, 0]
    threshold = study.real[0, 1]
    lo = min(scores.min(), threshold)
    return linear("anomaly score", [lo, np.clip(scores.max(), threshold, lo + 4 * (threshold - lo) or np.inf)])


def strangeness(study: Study) -> Plot | None:
    """Plots a histogram of a detector's scores for each group."""
    if study.model.task != Task.ANOMALY:
        return None
    x = score_axis(study)
    codes = study.groups.codes
    edges = np.linspace(x.lo, x.hi, HISTOGRAM_BINS + 1)
    each = [study.real[codes == group, 0].clip(x.lo, x.hi) for group in range(len(study.groups.names))]
    shares = [100 * np.histogram(scores, edges)[0] / len(scores) for scores in each]
    plot = Plot(x, linear("share of examples", np.append(shares, 0), "%"))
    for group, heights in enumerate(shares):
        plot.line(np.repeat(edges, 2)[1:-1], np.repeat(heights, 2), "bold line", group)
    return plot.line(study.real[0, 1], [plot.y.lo, plot.y.hi], "guide")


def front(points: list[dict[str, Any]]) -> list[Plot]:
    """Plots the search's scores against each cost."""
    if len(points) < 2:
        return []
    plots = []
    scores = np.array([point["score"] for point in points])
    chosen = np.array([point["chosen"] for point in points])
    for key, title in {"flash_bytes": "flash, bytes", "instructions": "instructions or cycles"}.items():
        costs = np.array([max(1, point[key]) for point in points])
        plot = Plot(logarithmic(title, costs), linear("score", [scores.min() - 0.01, scores.max()]))
        plot.dots(np.log10(costs), scores, "big dot", 0)
        plots.append(plot.dots(np.log10(costs[chosen]), scores[chosen], "huge dot", 1))
    return plots
