"""Draws each machine's level over time, and lists its warnings and alarms with their reasons."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from edge_ml.data.histories import histories
from edge_ml.ir import Floats, Ints
from edge_ml.model.alarm import LEVELS, Level
from edge_ml.report.plots import Plot, lanes, linear
from edge_ml.report.study import Study
from edge_ml.report.timelines import UNITS, unit_for

MOST_MACHINES = 24
MOST_EPISODES = 8
"""A machine's table has this many of its episodes: the worst, and of those the longest."""


class Episode(NamedTuple):
    """An episode lasts for as long as the level is not normal."""

    start: float
    end: float
    level: Level
    why: str


class MachineFigure(NamedTuple):
    name: str
    last: str
    worst: str
    plot: Plot
    episodes: list[Episode]
    unlisted: int


def times_of(study: Study, rows: Ints) -> tuple[str, Floats]:
    """Returns an axis's title, and where on it each window lies. Recordings with clocks of their own go end to end."""
    about, rate = study.examples[rows].about, study.examples.recordings.rate_hz
    if "t" in about and (np.diff(seconds := about["t"].to_numpy(np.float64)) >= 0).all():
        how = ""
    elif rate:
        how, seconds = ", recordings end to end", np.arange(len(rows)) * study.examples.hop / rate
    else:
        return "example, in the data's order", np.arange(len(rows), dtype=np.float64)
    unit = unit_for(seconds)
    return unit + how, (seconds - seconds[0]) / UNITS[unit]


def episode(study: Study, rows: Ints, start: float, end: float) -> Episode:
    """Its reason is the commonest feature at its worst level, with that feature's median ratio."""
    levels, features, ratios = (study.levels[name][rows, 0] for name in ("level", "feature", "ratio"))
    at_worst = levels == levels.max()
    feature = Counter(features[at_worst].tolist()).most_common(1)[0][0]
    ratio = int(np.quantile(ratios[at_worst & (features == feature)], 0.5, method="lower"))
    return Episode(start, end, Level(levels.max()), study.model.alarm.why(study.model.contract, feature, ratio))


def machine_figure(study: Study, rows: Ints) -> MachineFigure:
    levels = study.levels["level"][rows, 0]
    title, starts = times_of(study, rows)
    ends = np.append(starts[1:], starts[-1])  # a level stands until the next window, even across a gap
    plot = Plot(linear(title, starts), lanes(LEVELS[::-1]))
    for level in Level:
        plot.spans(starts[levels == level], ends[levels == level], Level.ALARM - level, f"level {LEVELS[level]}")
    runs = np.flatnonzero(np.diff(levels > Level.NORMAL, prepend=False, append=False)).reshape(-1, 2).tolist()
    listed = sorted(runs, key=lambda run: (-levels[slice(*run)].max(), run[0] - run[1]))[:MOST_EPISODES]
    episodes = [episode(study, rows[first:end], starts[first], ends[end - 1]) for first, end in sorted(listed)]
    subject = study.examples[rows[:1]].about.get("subject")
    name = "" if subject is None or subject.isna().all() else str(subject.iloc[0])
    return MachineFigure(name, LEVELS[levels[-1]], LEVELS[levels.max()], plot, episodes, len(runs) - len(listed))


def machines(study: Study) -> tuple[list[MachineFigure], int]:
    """Returns the figures of the machines that are worst off, and how many others there are."""
    order, numbers = histories(study.examples)
    order = order[np.argsort(numbers[order], kind="stable")]
    each = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    levels = study.levels["level"][:, 0]
    each.sort(key=lambda rows: (-levels[rows[-1]], -levels[rows].max()))
    return [machine_figure(study, rows) for rows in each[:MOST_MACHINES]], len(each[MOST_MACHINES:])
