"""Plots predictions over time. Every example of a part is drawn, however many there are."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.report.figures import MOST_TARGETS, score_axis
from edge_ml.report.plots import Plot, PlotAxis, lanes, linear
from edge_ml.report.scores import MOST_CLASSES, Parts, ScoredPart, score_of
from edge_ml.report.study import Study

SHOWN = 3
UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
MOST_RECORDINGS = 40
"""A timeline names this many of its recordings, the worst ones."""
STRETCHES = 150
MOST_POINTS = 4 * STRETCHES
"""A line of more points would be a solid band, so it is drawn as the means of `STRETCHES` stretches."""


class Clock(NamedTuple):
    """Holds a time axis, and from when to when each answer holds."""

    axis: PlotAxis
    starts: Floats
    ends: Floats


class Recording(NamedTuple):
    name: str
    start: float
    end: float
    examples: int
    """This counts only the examples that have a label."""
    score: float | None


class TimelineFigure(NamedTuple):
    part: ScoredPart
    plots: list[Plot]
    recordings: list[Recording]
    """These are in the order of the plot. The list is empty unless the part has several recordings."""
    unnamed: int


def timelines(study: Study, parts: Parts) -> list[TimelineFigure]:
    """Draws the worst part, a middling one and the best."""
    among = [part for part in parts.each if part.examples] or parts.each
    shown = [among[at] for at in np.unique(np.linspace(0, len(among) - 1, SHOWN).round().astype(int))]
    return [timeline(study, part) for part in shown]


def timeline(study: Study, part: ScoredPart) -> TimelineFigure:
    rows = part.rows[study.examples.places[part.rows].argsort()]
    if study.model.task == Task.REGRESS and not study.has_time:
        return TimelineFigure(part, list(ranked_plots(study, rows)), [], 0)
    if not study.has_time:
        rows = sorted_by_answer(study, rows)
    clock = clock_of(study, rows)
    recordings = recordings_of(study, rows, clock) if study.has_time else []
    worst_first = sorted(recordings, key=lambda each: study.badness(each.score), reverse=True)
    named = sorted(worst_first[:MOST_RECORDINGS], key=lambda each: each.start)
    draw = regression_plots if study.model.task == Task.REGRESS else label_plots
    drawn = list(draw(study, rows, clock))
    if len(recordings) <= MOST_RECORDINGS:
        for plot in drawn:
            plot.borders([each.start for each in recordings[1:]])
    return TimelineFigure(part, drawn, named, len(recordings) - len(named))


def sorted_by_answer(study: Study, rows: Ints) -> Ints:
    """Sorts rows with no time by their true label, and then by the answer, so that they do not blur into a block."""
    said = study.real[rows, 0] if study.model.task == Task.ANOMALY else study.predicted[rows]
    return rows[np.lexsort(np.column_stack([said, truth_of(study, rows)[0]]).T)]


def unit_for(seconds: Floats) -> str:
    """Returns the longest unit of which these times span at least three."""
    return next((unit for unit, length in UNITS.items() if np.ptp(seconds) >= 3 * length), "seconds")


def clock_of(study: Study, rows: Ints) -> Clock:
    """Places the examples on a time axis. Several recordings are laid end to end."""
    rate = study.examples.recordings.rate_hz
    places = np.arange(len(rows), dtype=np.float64)
    if not rate:
        title = "example, in the data's order" if study.has_time else "examples, sorted by label and answer"
        return Clock(linear(title, [0, len(rows)]), places, places + 1)
    about = study.examples[rows].about
    hop_seconds = study.examples.hop / rate
    one_recording = about["take"].nunique() == 1
    times = about["t"].to_numpy(np.float64) if one_recording and "t" in about else places * hop_seconds
    unit = unit_for(times)
    title = unit if one_recording else f"{unit}, recordings end to end"
    starts = (times - times.min()) / UNITS[unit]
    ends = starts + hop_seconds / UNITS[unit]
    return Clock(linear(title, [0, ends.max()]), starts, ends)


def recordings_of(study: Study, rows: Ints, clock: Clock) -> list[Recording]:
    about = study.examples[rows].about
    if about["take"].nunique() == 1:
        return []
    found = []
    for places in pd.Series(np.arange(len(rows))).groupby(about["take"].to_numpy()).indices.values():
        first = about.iloc[places[0]]
        name = f"{first['file']}, {first['recording']}" if pd.notna(first.get("recording")) else str(first["file"])
        found.append(Recording(name, clock.starts[places[0]], clock.ends[places[-1]], *score_of(study, rows[places])))
    return found


def averaged(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Replaces more than `MOST_POINTS` points by the means of `STRETCHES` stretches."""
    if len(x) <= MOST_POINTS:
        return x, y
    stretches = np.array_split(np.arange(len(x)), STRETCHES)
    return np.array([x[each].mean() for each in stretches]), np.array([y[each].mean() for each in stretches])


def truth_of(study: Study, rows: Ints) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Returns the right answers, and where they are given. Without labels, the model's own answers stand in."""
    if study.truth:
        return study.truth.y[rows], study.truth.given[rows]
    return study.predicted[rows], np.zeros(len(rows), bool)


def regression_plots(study: Study, rows: Ints, clock: Clock) -> Iterator[Plot]:
    x = clock.axis
    said = study.predicted[rows]
    true, given = truth_of(study, rows)
    for at, name in enumerate(study.labels[:MOST_TARGETS]):
        title = name if len(rows) <= MOST_POINTS else f"{name}: means of about {len(rows) // STRETCHES:,} examples"
        plot = Plot(x, linear(title, np.append(true[:, at], said[:, at])))
        if given.any():
            plot.line(*averaged(clock.starts[given], true[given, at]), "wide pale line")
        yield plot.line(*averaged(clock.starts, said[:, at]), group=0)
        if len(errors := (said - true)[given, at]):
            plot = Plot(x, linear("each error: the answer less the true value", np.append(errors, 0)))
            yield plot.line(clock.starts[given], errors, "error line").line([x.lo, x.hi], 0, "guide")


def ranked_plots(study: Study, rows: Ints) -> Iterator[Plot]:
    """Plots a regression on rows with no time, sorted by the true value or, without one, by the answer."""
    if study.truth and study.truth.given[rows].any():
        rows = rows[study.truth.given[rows]]
        true = study.truth.y[rows]
        title = "examples, from the least true value to the greatest"
    else:
        true = None
        title = "examples, from the least answer to the greatest"
    said = study.predicted[rows]
    places = np.arange(len(rows))
    for at, name in enumerate(study.labels[:MOST_TARGETS]):
        leading = said[:, at] if true is None else true[:, at]
        order = np.argsort(leading, kind="stable")
        plot = Plot(linear(title, [0, len(rows)]), linear(name, np.append(leading, said[:, at])))
        plot.dots(places, said[order, at], "small dot", 0)
        yield plot if true is None else plot.line(places, leading[order], "bold true line")


def label_plots(study: Study, rows: Ints, clock: Clock) -> Iterator[Plot]:
    """Yields a detector's score, and then a plot with a lane for each label."""
    x = clock.axis
    said = study.predicted[rows]
    true, given = truth_of(study, rows)
    if study.model.task == Task.ANOMALY:
        plot = Plot(x, score_axis(study)).line(clock.starts, study.real[rows, 0], group=0)
        yield plot.line([x.lo, x.hi], study.real[0, 1], "guide")

    def holds(answers: Ints, label: int) -> Ints:
        return np.asarray(answers == label if study.model.chooses else answers[:, label] == 1)

    uses = np.array([(holds(said, at) | holds(true, at)).sum() for at in range(len(study.labels))])
    kept = np.sort(np.argsort(-uses, kind="stable")[: np.clip(np.count_nonzero(uses), 2, MOST_CLASSES)])
    plot = Plot(x, lanes([study.labels[at] for at in kept]))
    for lane, label in enumerate(kept):
        labelled = holds(true, label) & given
        answered = holds(said, label)
        wrong = given & (answered & ~labelled if study.model.chooses else answered != labelled)
        for style, when in {"labelled": labelled, "answered": answered & ~wrong, "wrong": wrong}.items():
            plot.spans(clock.starts[when], clock.ends[when], lane, style)
    yield plot
