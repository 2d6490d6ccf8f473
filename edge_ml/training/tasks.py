"""For each task: choosing the examples, validating, and fitting on them all."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.folds import Folds, make_folds
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.lowering.families.anomaly import above, or_out_of_range
from edge_ml.lowering.outputs import Trust, against, answers, decide, lead
from edge_ml.model import Label
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.names import identity
from edge_ml.quantize.value import Value
from edge_ml.training import calibration, metrics
from edge_ml.training.fitting import Features, Fitted, Recipe, fit
from edge_ml.training.learners.job import sampled
from edge_ml.training.targets import Targets
from edge_ml.training.workers import workers

log = logging.getLogger(__name__)

FOLD_ROWS = 20_000
"""A fold's model is trained on no more examples than this."""


class Outcome(NamedTuple):
    recipe: Recipe
    fitted: Fitted
    labels: tuple[Label, ...]
    facts: dict[str, Any]
    trust: Trust | None = None


class Held(NamedTuple):
    """What integer models say of examples that they never saw."""

    rows: Ints
    predicted: NDArray[Any]
    leads: Floats
    strangeness: Floats


def describe(folds: Folds, labels: tuple[Label, ...]) -> dict[str, Any]:
    by_time = [labels[at] for at in folds.by_time if at >= 0]
    return {"kept_apart": folds.apart, "folds": len(folds.pairs), "split_by_time": by_time, "too_short": []}


def hold_out(x: Value, targets: Targets, recipe: Recipe, train: Ints, held: Ints, examples: Examples | None) -> Held:
    (y, given, labels), task = targets, recipe.task
    train, held = train[sampled(strata(task, y[train]), FOLD_ROWS, recipe.seed)], held[given[held]]
    scores, unseen = fit(x.on(train), y[train], recipe, examples and examples[train]).scores, x.on(held).known
    leads = strange = np.zeros(len(held))
    if task == "classify":
        leads = lead(decide(task, scores, len(labels))[0]).reals(unseen)[:, 0]
    if recipe.unknown:
        distance = calibration.strangeness(seen := x.on(train), y[train], recipe.seed)
        strange = or_out_of_range(distance, np.inf, seen).reals(unseen)[:, 0]
    return Held(held, answers(task, scores, len(labels), unseen).reshape(y[held].shape), leads, strange)


def learnable(task: str, y: NDArray[Any]) -> bool:
    return len(y) > 1 and (task == "regress" or bool(np.ptp(y, axis=0).all()))


def validation(task: str, targets: Targets, folds: Folds, parts: list[tuple[Ints, NDArray[Any]]]) -> dict[str, Any]:
    """From each fold's rows and what was predicted for them."""
    (y, _, labels), nothing = targets, (np.zeros(0, np.int64), targets.y[:0])
    rows, predicted = map(np.concatenate, zip(nothing, *parts, strict=True))
    report: dict[str, Any] = metrics.SUPERVISED[task](y[rows], predicted, labels) | describe(folds, labels)
    if task == "classify":
        report["too_short"] = [label for at, label in enumerate(labels) if at not in y[rows]]
    elif task == "multilabel":
        report["too_short"] = [label for label, seen in zip(labels, y[rows].sum(axis=0), strict=True) if not seen]
    return report | {"folds": len(parts)}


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


def how_to_trust(x: Value, targets: Targets, recipe: Recipe, held: list[Held]) -> tuple[Trust, dict[str, Any]]:
    if not held and recipe.unknown:
        raise InputError("--unknown sets its limit on examples that are held out, and there are too few.")
    if not held:
        return Trust(), {}
    rows, predicted, leads, strange = map(np.concatenate, zip(*held, strict=True))
    # With one channel of states, naive Bayes assumes nothing: its probabilities are the frequencies that it counted.
    counted = (recipe.learner.kind, recipe.window, recipe.states) == ("naive-bayes", 1, (x.width,))
    calibrated = Trust(None if counted else calibration.calibration(leads, predicted == targets.y[rows]))
    if not recipe.unknown:
        return calibrated, {}
    limit = threshold(strange, recipe.unknown)
    score = or_out_of_range(calibration.strangeness(x.on(slice(None)), targets.y, recipe.seed), limit, x)
    index = [*map(identity, targets.labels), UNKNOWN].index(UNKNOWN)
    return calibrated._replace(strange=above(score, limit), unknown=index), {"false_rejections": recipe.unknown}


def supervised(features: Features, targets: Targets, recipe: Recipe, jobs: int) -> Outcome:
    task, (y, given, labels), cnn = recipe.task, targets, recipe.learner.kind == "cnn"
    if recipe.unlabelled == "ignore" and not given.all():
        log.warning("Left out %s examples with no label.", f"{(~given).sum():,}")
        features, targets = features[given], Targets(y[given], given[given], labels)
    if recipe.max_examples:
        rows = sampled(strata(task, targets.y), recipe.max_examples, recipe.seed)
        features, targets = features[rows], Targets(targets.y[rows], targets.given[rows], labels)
    folds = make_folds(features.examples, strata(task, targets.y), recipe.seed)
    pairs = [(a, b) for a, b in folds.pairs if learnable(task, targets.y[a]) and targets.given[b].any()]
    pairs = pairs[: 1 if cnn else None]  # a cnn trains too long to train four times over
    # Columns in one unit, such as pixels, are often nearer to their like as they are.
    both = recipe.scale is None and (recipe.learner.kind, recipe.window) == ("knn", 1)
    tried = []
    for each in [recipe] + [replace(recipe, scale=False)] * both:
        log.info("Validating %s%s", each.learner.kind, " --no-scale" * (each.scale is False))
        x, examples = features.value.on(slice(None)), features.examples if cnn else None
        held = workers(jobs)(delayed(hold_out)(x, targets, each, *pair, examples) for pair in pairs)
        tried.append((each, held, validation(task, targets, folds, [part[:2] for part in held])))
    recipe, held, report = max(tried, key=lambda one: one[2]["r2" if task == "regress" else "macro_f1"] or 0)
    log.info("Fitting %s on %s examples", recipe.learner.kind, f"{len(targets.y):,}")
    fitted = fit(features.value, targets.y, recipe, features.examples)
    trusted, facts = how_to_trust(features.value, targets, recipe, held) if task == "classify" else (None, {})
    return Outcome(recipe, fitted, labels, facts | {"validation": report}, trusted)


def clustered(features: Features, recipe: Recipe) -> Outcome:
    if len(features.examples) < 2:
        raise InputError(f"{features.examples.recordings.source} has one example, and clusters need more.")
    fitted = fit(features.value, np.zeros(len(features.examples)), recipe)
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


def detector(features: Features, targets: Targets, recipe: Recipe) -> Outcome:
    """Learns from the normal examples. Labelled anomalies only go into the scores that are reported."""
    false_alarms = recipe.false_alarms
    normal, odd = without_glitches(features[targets.y == 1]), features[targets.y == 0]
    nothing = np.zeros(len(normal.examples), np.int64)
    folds = make_folds(normal.examples, nothing, recipe.seed) if len(nothing) >= 8 else None
    if not folds or len(folds.pairs) < 2:
        raise InputError(f"{features.examples.recordings.source} has too few normal examples to set a threshold on.")

    def strangeness(score: Value, rows: Features) -> Floats:
        return score.reals(rows.value.on(slice(None)).known)[:, 0]

    scores = [fit(normal.value.on(train), nothing[train], recipe).scores for train, _ in folds.pairs]
    held = [strangeness(score, normal[rest]) for score, (_, rest) in zip(scores, folds.pairs, strict=True)]
    limit, fitted = threshold(np.concatenate(held), false_alarms), fit(normal.value, nothing, recipe)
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
