"""Scores in detail: by subject, by pair of classes and by confidence."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edge_ml.ir import Ints
from edge_ml.report.plots import Plot, linear
from edge_ml.report.study import Study

MOST_CLASSES = 24
CONFIDENCES = (0, 50, 70, 80, 90, 95, 99)
FEWEST_IN_BIN = 10


class Part(NamedTuple):
    name: str
    rows: Ints
    examples: int
    """Those with a label."""
    score: float | None
    """The share of right answers, or a regression's RMSE."""


class Parts(NamedTuple):
    noun: str
    each: list[Part]
    """The worst first, and those with no label last."""


def by_part(study: Study) -> Parts:
    """By subject, recording or file: the first of which there are several."""
    about, regress = study.examples.about, study.model.task == "regress"
    noun = next((key for key in ("subject", "recording") if key in about and about[key].nunique() > 1), "file")
    codes, names = pd.factorize(about[noun].astype(object).fillna("not stated"))
    parts = []
    for name, rows in zip(names, np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()), strict=False):
        score, given = None, rows[study.truth.given[rows]] if study.truth else rows[:0]
        if study.truth and len(given):
            errors = (study.truth.y[given] - study.predicted[given]).reshape(len(given), -1)
            score = float(np.sqrt((errors**2).mean(axis=0)).mean() if regress else (errors == 0).all(axis=1).mean())
        parts.append(Part(str(name), rows, len(given), score))
    return Parts(noun, sorted(parts, key=lambda p: np.inf if p.score is None else -p.score if regress else p.score))


class Confusion(NamedTuple):
    names: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int
    commonest: list[tuple[str, str, int]]
    """Mistakes: the true class, the answer, and how often."""


def confusion(report: dict[str, Any]) -> Confusion:
    """Of many classes, those with the most mistakes."""
    counts, names = np.array(report["confusion"]), [str(each["label"]) for each in report["classes"]]
    wrong = counts - np.diag(counts.diagonal())
    kept = np.sort(np.argsort(-wrong.sum(axis=0) - wrong.sum(axis=1), kind="stable")[:MOST_CLASSES])
    pairs = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:3], wrong.shape), strict=True)
    return Confusion(
        [names[at] for at in kept],
        counts[np.ix_(kept, kept)].tolist(),
        counts.sum(axis=1)[kept].tolist(),
        len(names) - len(kept),
        [(names[true], names[said], int(wrong[true, said])) for true, said in pairs if wrong[true, said]],
    )


class Calibration(NamedTuple):
    plot: Plot | None
    cutoffs: list[tuple[int, float, float | None]]
    """A least confidence, the share of answers that reach it, and the share of those that are right."""


def calibration(study: Study) -> Calibration | None:
    if study.model.task != "classify":
        return None
    given = study.truth.given if study.truth else slice(None)
    sure = study.outputs["confidence"][given, 0]
    if not study.truth:
        return Calibration(None, [(least, float((sure >= least).mean()), None) for least in CONFIDENCES])
    frame = pd.DataFrame({"sure": sure, "right": (study.truth.y == study.predicted)[given]})
    cutoffs = [(least, frame["right"][sure >= least]) for least in CONFIDENCES]
    bins = frame[sure > 0].groupby(sure[sure > 0].clip(max=99) // 10)  # "unknown" has no confidence
    means = bins.mean()[bins.size() >= FEWEST_IN_BIN]
    plot = Plot(linear("confidence", [0, 100], "%"), linear("right answers", [0, 100], "%"))
    points = means["sure"], 100 * means["right"]
    plot.line([0, 100], [0, 100], "guide").line(*points, "bold line", 0).dots(*points, "big dot", 0)
    return Calibration(
        plot if len(means) else None,
        [(least, len(right) / len(sure), float(right.mean()) if len(right) else None) for least, right in cutoffs],
    )
