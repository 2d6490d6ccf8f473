"""For each task: choosing the examples, validating, and fitting on them all."""

import logging
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.folds import Folds, make_folds
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints, evaluate
from edge_ml.lowering import Value
from edge_ml.lowering.anomaly import or_out_of_range
from edge_ml.lowering.decision import against, answers
from edge_ml.model import Label
from edge_ml.training import metrics
from edge_ml.training.fitting import Features, Fitted, Recipe, fit
from edge_ml.training.targets import Targets

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    recipe: Recipe
    fitted: Fitted
    labels: tuple[Label, ...]
    facts: dict[str, Any]


def describe(folds: Folds, labels: tuple[Label, ...]) -> dict[str, Any]:
    by_time = [labels[at] for at in folds.by_time if at >= 0]
    return {"kept_apart": folds.apart, "folds": len(folds.pairs), "split_by_time": by_time, "too_short": []}


def validate(features: Features, targets: Targets, folds: Folds, recipe: Recipe) -> dict[str, Any]:
    """Scores each example by an integer model that never saw it, nor its group."""
    (y, given, labels), task = targets, recipe.task
    predicted, scored = np.zeros_like(y), np.zeros(len(y), bool)
    for train, held in folds.pairs:
        if task != "multilabel" or np.ptp(y[train], axis=0).all():
            scores = fit(features[train], y[train], recipe).scores
            predicted[held] = answers(task, scores, len(labels), features.given(held)).reshape(y[held].shape)
            scored[held] = given[held]
    report: dict[str, Any] = metrics.SUPERVISED[task](y[scored], predicted[scored], labels) | describe(folds, labels)
    if task == "classify":
        report["too_short"] = [label for at, label in enumerate(labels) if at not in y[scored]]
    elif task == "multilabel":
        report["too_short"] = [label for label, seen in zip(labels, y[scored].sum(axis=0), strict=True) if not seen]
    return report


def usable(source: str, task: str, targets: Targets) -> Targets:
    """Without the classes that fill no window."""
    y, given, labels = targets
    if not given.any():
        raise InputError(f"{source} has no labelled example.")
    if task == "multilabel" and not (varies := np.ptp(y[given], axis=0)).all():
        raise InputError(
            f'{source}: "{labels[varies.argmin()]}" is the same in every example. Leave it out of --label.'
        )
    if task != "classify":
        return targets
    present = np.unique(y[given])
    if len(present) < 2:
        raise InputError(
            f'{source} has only the class "{labels[present[0]]}". A classifier needs examples of two classes or more; '
            "--task anomaly learns from one."
        )
    for label in np.delete(np.array(labels, object), present):
        log.warning("Left out %r: it fills no window.", label)
    return Targets(np.where(given, np.searchsorted(present, y), -1), given, tuple(labels[at] for at in present))


def strata(task: str, y: NDArray[Any]) -> Ints:
    """What every fold must hold some of: each class, or each label where it is an example's rarest."""
    if task == "multilabel":
        return np.asarray(np.where(y.any(axis=1), (y / y.sum(axis=0)).argmax(axis=1), -1))
    return y if task == "classify" else np.zeros(len(y), np.int64)


def supervised(features: Features, targets: Targets, recipes: list[Recipe]) -> Outcome:
    task, (y, given, labels) = recipes[0].task, targets
    if recipes[0].unlabelled == "ignore" and not given.all():
        log.warning("Left out %s examples with no label.", f"{(~given).sum():,}")
        features, targets = features[given], Targets(y[given], given[given], labels)
    folds, validations = make_folds(features.examples, strata(task, targets.y), recipes[0].seed), []
    if recipes[0].learner.kind == "cnn":  # it trains too long to train four times over
        folds = folds._replace(pairs=folds.pairs[:1])
    for recipe in recipes:
        log.info("Validating %s", recipe.name)
        validations.append(validate(features, targets, folds, recipe))
    marks = [report["r2" if task == "regress" else "macro_f1"] for report in validations]
    best = int(np.argmax([mark or 0 for mark in marks]))
    log.info("Fitting %s on all examples", recipes[best].name)
    tried = {recipe.name: mark for recipe, mark in zip(recipes, marks, strict=True)}
    fitted = fit(features, targets.y, recipes[best])
    return Outcome(recipes[best], fitted, labels, {"tried": tried, "validation": validations[best]})


def clustered(features: Features, recipe: Recipe) -> Outcome:
    if len(features.examples) < 2:
        raise InputError(f"{features.examples.recordings.source} has one example, and clusters need more.")
    fitted = fit(features, np.zeros(len(features.examples)), recipe)
    noise = ("noise",) * (fitted.estimator.radius_ is not None)
    return Outcome(recipe, fitted, (*range(fitted.estimator.owners_[-1] + 1), *noise), {})


def threshold(normal: Floats, false_alarms: float) -> float:
    """What a new normal score exceeds with that chance; with too few scores to tell, the greatest."""
    return float(np.sort(normal)[min(len(normal), int(np.ceil((len(normal) + 1) * (1 - false_alarms)))) - 1])


def without_glitches(normal: Features) -> Features:
    """One absurd reading among the normal ones would blind a detector."""
    if len(normal.examples) < 100:
        return normal
    distances = np.abs(normal.value.seen - np.median(normal.value.seen, axis=0))
    usual = np.quantile(distances, 0.99, axis=0, method="lower")
    if (wild := ((distances > 20 * usual) & (usual > 0)).any(axis=1)).any():
        log.warning("Left out %d examples that lie far outside the other normal ones.", wild.sum())
    return normal[~wild]


def detector(features: Features, targets: Targets, recipe: Recipe, false_alarms: float) -> Outcome:
    """Learns from the normal examples. Labelled anomalies only go into the scores that are reported."""
    if not 0 < false_alarms < 1:
        raise InputError(f"--false-alarms is a share between 0 and 1, such as 0.01, not {false_alarms}.")
    normal, odd = without_glitches(features[targets.y == 1]), features[targets.y == 0]
    nothing = np.zeros(len(normal.examples), np.int64)
    folds = make_folds(normal.examples, nothing, recipe.seed) if len(nothing) >= 8 else None
    if not folds or len(folds.pairs) < 2:
        raise InputError(f"{features.examples.recordings.source} has too few normal examples to set a threshold on.")

    def strangeness(score: Value, rows: Features) -> Floats:
        return np.asarray(evaluate([score.node], rows.given(slice(None)))[0][:, 0, 0] * score.step + score.zero)

    scores = [fit(normal[train], nothing[train], recipe).scores for train, _ in folds.pairs]
    held = [strangeness(score, normal[rest]) for score, (_, rest) in zip(scores, folds.pairs, strict=True)]
    limit, fitted = threshold(np.concatenate(held), false_alarms), fit(normal, nothing, recipe)
    if sum(map(len, held)) < 1 / false_alarms - 1:
        log.warning("There are too few normal examples for so few false alarms; expect more.")
    columns = []
    for fold, (score, (train, rest)) in enumerate(zip(scores, folds.pairs, strict=True)):
        # Each fold is judged by the other folds' threshold, or the rate would be the wanted one by construction.
        theirs = threshold(np.concatenate(held[:fold] + held[fold + 1 :]), false_alarms)
        guarded = or_out_of_range(score, theirs, normal[train].value)
        both = np.concatenate([strangeness(guarded, rows) for rows in (normal[rest], odd[fold :: len(held)])])
        columns.append(((np.arange(len(both)) < len(rest)).astype(np.int64), both > theirs, both))
    report = metrics.detection(*map(np.concatenate, zip(*columns, strict=True)))
    facts = {"threshold": limit, "false_alarms": false_alarms, "validation": report | describe(folds, ())}
    return Outcome(
        recipe,
        fitted._replace(scores=against(or_out_of_range(fitted.scores, limit, normal.value), limit)),
        targets.labels,
        facts,
    )
