"""Breaks the scores down by subject, by pair of classes and by confidence."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edge_ml.ir import Ints
from edge_ml.model import Task
from edge_ml.report.plots import Plot, linear
from edge_ml.report.study import Study

MOST_CLASSES = 24
CONFIDENCES = (0, 50, 70, 80, 90, 95, 99)
FEWEST_IN_BIN = 10


class ScoredPart(NamedTuple):
    name: str
    rows: Ints
    examples: int
    """This counts only the examples that have a label."""
    score: float | None
    """This is the share of right answers, or a regression's RMSE."""


class Parts(NamedTuple):
    noun: str
    each: list[ScoredPart]
    """The worst part comes first, and those with no label last."""


def score_of(study: Study, rows: Ints) -> tuple[int, float | None]:
    """Returns how many of these examples have a label, and their share of right answers or a regression's RMSE."""
    if not study.truth:
        return 0, None
    given = rows[study.truth.given[rows]]
    if not len(given):
        return 0, None
    errors = (study.truth.y[given] - study.predicted[given]).reshape(len(given), -1)
    if study.model.task == Task.REGRESS:
        return len(given), float(np.sqrt((errors**2).mean(axis=0)).mean())
    return len(given), float((errors == 0).all(axis=1).mean())


def by_part(study: Study) -> Parts:
    """Scores each subject, recording or file: the first of these of which the data has several."""
    about = study.examples.about
    noun = next((key for key in ("subject", "recording") if key in about and about[key].nunique() > 1), "file")
    codes, names = pd.factorize(about[noun].astype(object).fillna("not stated"))
    members = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    parts = [ScoredPart(str(name), rows, *score_of(study, rows)) for name, rows in zip(names, members, strict=True)]
    return Parts(noun, sorted(parts, key=lambda part: -study.badness(part.score)))


class Crosstab(NamedTuple):
    """Counts examples, with a row for each of the data's labels and a column for each cluster."""

    names: list[str]
    columns: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int


def clusters_by_label(study: Study) -> Crosstab | None:
    """Counts each label's examples in each cluster. With many labels or clusters, it keeps the commonest."""
    if study.model.task != Task.CLUSTER or not study.scores or study.scores["adjusted_rand"] is None:
        return None
    codes, labels = study.examples.labels()
    table = pd.crosstab(codes[codes >= 0], study.predicted[codes >= 0])
    rows, columns = (table.sum(axis=axis).nlargest(MOST_CLASSES).sort_index() for axis in ("columns", "index"))
    return Crosstab(
        names=[str(labels[at]) for at in rows.index],
        columns=[str(study.model.labels[at]) for at in columns.index],
        counts=table.loc[rows.index, columns.index].to_numpy().tolist(),
        totals=rows.tolist(),
        left_out=sum(table.shape) - len(rows) - len(columns),
    )


def answered(report: dict[str, Any]) -> list[bool]:
    """Says for each class whether it was ever the answer. If not, its precision is undefined."""
    if "confusion" in report:
        return [any(column) for column in zip(*report["confusion"], strict=True)]
    return [each["label"] not in report.get("never_answered", ()) for each in report["classes"]]


class Confusion(NamedTuple):
    names: list[str]
    counts: list[list[int]]
    totals: list[int]
    left_out: int
    commonest: list[tuple[str, str, int]]
    """Each of these mistakes is the true class, the answer, and how often it was made."""


def confusion(report: dict[str, Any]) -> Confusion:
    """Returns the confusion matrix. With many classes, it keeps those with the most mistakes."""
    counts = np.array(report["confusion"])
    names = [str(each["label"]) for each in report["classes"]]
    wrong = counts - np.diag(counts.diagonal())
    kept = np.sort(np.argsort(-wrong.sum(axis=0) - wrong.sum(axis=1), kind="stable")[:MOST_CLASSES])
    pairs = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:3], wrong.shape), strict=True)
    return Confusion(
        names=[names[at] for at in kept],
        counts=counts[np.ix_(kept, kept)].tolist(),
        totals=counts.sum(axis=1)[kept].tolist(),
        left_out=len(names) - len(kept),
        commonest=[(names[true], names[said], int(wrong[true, said])) for true, said in pairs if wrong[true, said]],
    )


class Reliability(NamedTuple):
    plot: Plot | None
    cutoffs: list[tuple[int, float, float | None]]
    """Each entry is a least confidence, the share of answers that reach it, and the share of those that are right."""


def reliability(study: Study) -> Reliability | None:
    """Returns a classifier's reliability diagram, and what each cut-off of confidence would keep."""
    if study.model.task != Task.CLASSIFY:
        return None
    given = study.truth.given if study.truth else slice(None)
    sure = study.outputs["confidence"][given, 0]
    if not study.truth:
        return Reliability(None, [(least, float((sure >= least).mean()), None) for least in CONFIDENCES])
    frame = pd.DataFrame({"sure": sure, "right": (study.truth.y == study.predicted)[given]})
    cutoffs = [(least, frame["right"][sure >= least]) for least in CONFIDENCES]
    bins = frame[sure > 0].groupby(sure[sure > 0].clip(max=99) // 10)  # "unknown" has no confidence
    means = bins.mean()[bins.size() >= FEWEST_IN_BIN]
    plot = Plot(linear("confidence", [0, 100], "%"), linear("right answers", [0, 100], "%"))
    points = means["sure"], 100 * means["right"]
    plot.line([0, 100], [0, 100], "guide").line(*points, "bold line", 0).dots(*points, "big dot", 0)
    return Reliability(
        plot if len(means) else None,
        [(least, len(right) / len(sure), float(right.mean()) if len(right) else None) for least, right in cutoffs],
    )
