"""Predictions over time. Every example of a part is drawn, however many there are."""

from collections.abc import Iterator

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.report.figures import MOST_TARGETS, score_axis
from edge_ml.report.plots import Axis, Plot, lanes, linear
from edge_ml.report.scores import MOST_CLASSES, Part, Parts
from edge_ml.report.study import Study

SHOWN = 3
UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def timelines(study: Study, parts: Parts) -> list[tuple[Part, list[Plot]]]:
    """For the worst part, a middling one and the best."""
    among = [part for part in parts.each if part.examples] or parts.each
    shown = [among[at] for at in np.unique(np.linspace(0, len(among) - 1, SHOWN).round().astype(int))]
    places = study.examples.places
    return [(part, list(plots(study, part.rows[places[part.rows].argsort()]))) for part in shown]


def clock(study: Study, rows: Ints) -> tuple[Axis, Floats, Floats]:
    """An axis, and from when to when each answer holds. Several recordings are laid end to end."""
    about, rate = study.examples[rows].about, study.examples.recordings.rate_hz
    title, times, step = "example, in the data's order", np.arange(len(rows), dtype=np.float64), 1.0
    if rate:
        step, whole = study.examples.hop / rate, about["take"].nunique() == 1
        times = about["t"].to_numpy(np.float64) if whole and "t" in about else times * step
        unit = next((unit for unit, seconds in UNITS.items() if np.ptp(times) >= 3 * seconds), "seconds")
        title = unit + ", recordings end to end" * (not whole)
        times, step = (times - times.min()) / UNITS[unit], step / UNITS[unit]
    return linear(title, [0, times.max() + step]), times, times + step


def plots(study: Study, rows: Ints) -> Iterator[Plot]:
    (x, starts, ends), task, said = clock(study, rows), study.model.task, study.predicted[rows]
    true, given = (study.truth.y[rows], study.truth.given[rows]) if study.truth else (said, np.zeros(len(rows), bool))
    if task == "regress":
        for at, name in enumerate(study.labels[:MOST_TARGETS]):
            plot = Plot(x, linear(name, np.append(true[:, at], said[:, at])))
            yield plot.line(starts[given], true[given, at], "bold pale line").line(starts, said[:, at], group=0)
            if len(errors := (said - true)[given, at]):
                plot = Plot(x, linear("error: the answer less the true value", np.append(errors, 0)))
                yield plot.line(starts[given], errors, "error line").line([x.lo, x.hi], 0, "guide")
        return
    if task == "anomaly":
        plot = Plot(x, score_axis(study)).line(starts, study.real[rows, 0], group=0)
        yield plot.line([x.lo, x.hi], study.real[0, 1], "guide")

    def holds(answers: Ints, label: int) -> Ints:
        return np.asarray(answers == label if study.model.chooses else answers[:, label] == 1)

    uses = np.array([(holds(said, at) | holds(true, at)).sum() for at in range(len(study.labels))])
    kept = np.sort(np.argsort(-uses, kind="stable")[: np.clip(np.count_nonzero(uses), 2, MOST_CLASSES)])
    plot = Plot(x, lanes([study.labels[at] for at in kept]))
    for lane, label in enumerate(kept):
        labelled, answered = holds(true, label) & given, holds(said, label)
        wrong = given & (answered & ~labelled if study.model.chooses else answered != labelled)
        for style, when in {"labelled": labelled, "answered": answered & ~wrong, "wrong": wrong}.items():
            plot.spans(starts[when], ends[when], lane, style)
    yield plot
