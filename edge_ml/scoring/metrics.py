"""Computes the metrics of each task. A classifier's need no scikit-learn, which takes longer to load than to run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.data import Examples, Reading, Source, examples_for
from edge_ml.data.folds import Folds
from edge_ml.data.histories import alarms_over_time
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints, Outputs
from edge_ml.ir.ops.layers import Distance
from edge_ml.ir.overlap import sharing
from edge_ml.model import Label, Model, Task
from edge_ml.model.alarm import Level
from edge_ml.model.interface import MAX_LABELS, UNKNOWN
from edge_ml.model.names import identity
from edge_ml.model.normal import Normal, normal_for_scoring, spelled_out
from edge_ml.scoring import targets
from edge_ml.scoring.events import UNLABELLED, brevity_notes, event_scores, performance_of
from edge_ml.scoring.unfound import quoted, with_no_recall

Report = dict[str, Any]
NO_SCORES: Report = {"examples": 0, "accuracy": None, "macro_f1": None}
SILHOUETTE_ROWS = 3000


def by_class(hits: Ints, true: Ints, answered: Ints, labels: Sequence[Label]) -> Report:
    """Takes how often each label was rightly answered, was true, and was answered. A share of nothing is 0."""
    f1s = 2 * hits / (true + answered).clip(1)
    rows = zip(labels, hits / answered.clip(1), hits / true.clip(1), f1s, true, strict=True)
    return {
        "macro_f1": float(f1s.mean()),
        "classes": [
            {"label": label, "precision": float(p), "recall": float(r), "f1": float(f1), "examples": int(n)}
            for label, p, r, f1, n in rows
        ],
    }


def classification(truth: Ints, predicted: Ints, labels: Sequence[Label]) -> Report:
    """Scores a classifier.

    Macro F1 is over the classes that occur or are predicted. Confusion has a row for each true class.
    """
    if not len(truth):
        return dict(NO_SCORES)
    present = np.union1d(truth, predicted)
    confusion = np.zeros((len(present), len(present)), np.int64)
    np.add.at(confusion, (present.searchsorted(truth), present.searchsorted(predicted)), 1)
    counts = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "examples": len(truth),
        "accuracy": float(confusion.trace() / len(truth)),
        **by_class(*counts, [labels[at] for at in present]),
        "confusion": confusion.tolist(),
    }


def multilabel(truth: Ints, predicted: Ints, labels: Sequence[Label]) -> Report:
    """Scores a multilabel model. Accuracy is the share of examples with every label right."""
    if not len(truth):
        return classification(truth, truth, ())
    never = [label for label, answers in zip(labels, predicted.T, strict=True) if not answers.any()]
    return {
        "examples": len(truth),
        "accuracy": float((truth == predicted).all(axis=1).mean()),
        **by_class((truth * predicted).sum(axis=0), truth.sum(axis=0), predicted.sum(axis=0), labels),
        "never_answered": never,
    }


def regression(truth: Floats, predicted: Floats, labels: Sequence[Label]) -> Report:
    """Scores a regression. With several targets, `rmse` and `r2` are the means over the targets."""
    from sklearn import metrics

    if not len(truth):
        return {"examples": 0, "rmse": None, "r2": None}
    truth = truth.reshape(len(truth), -1)
    predicted = predicted.reshape(len(truth), -1)
    rmse = metrics.root_mean_squared_error(truth, predicted, multioutput="raw_values")
    r2 = metrics.r2_score(truth, predicted, multioutput="raw_values") if len(truth) > 1 else np.zeros(len(labels))
    each = [{"label": label, "rmse": float(a), "r2": float(b)} for label, a, b in zip(labels, rmse, r2, strict=True)]
    return {"examples": len(truth), "rmse": float(rmse.mean()), "r2": float(r2.mean()), "targets": each}


def detection(normal: Ints, alarms: NDArray[np.bool_], strangeness: Floats) -> Report:
    """Scores a detector.

    `f1` is that of the anomalies, and `false_alarms` the share of normal examples with an alarm.
    """
    from sklearn import metrics

    report = classification(normal, 1 - alarms, targets.DETECTIONS)
    both = 0 < normal.sum() < len(normal)
    return report | {
        "auc": float(metrics.roc_auc_score(1 - normal, strangeness)) if both else None,
        "f1": report["classes"][0]["f1"] if not normal.all() else None,
        "false_alarms": float(alarms[normal == 1].mean()) if normal.any() else None,
    }


def alarm_scores(truth: targets.Targets, levels: Ints) -> Report:
    """Scores the windows whose level is `alarm`, as `detection` scores the predictions."""
    normal, levels = truth.y[truth.given], levels[truth.given]
    report = detection(normal, levels == Level.ALARM, levels.astype(np.float64))
    recall = None if normal.all() else report["classes"][0]["recall"]
    return {"f1": report["f1"], "recall": recall, "false_alarms": report["false_alarms"]}


def clustering(model: Model, examples: Examples) -> Report:
    """Scores clusters. The silhouette is in the space where the model measures its distances, and leaves out noise."""
    from sklearn import metrics

    space = next((node.inputs[0] for node in model.graph.nodes if isinstance(node.op, Distance)), model.graph.input)
    graph = model.graph.giving({"space": space, "prediction": model.graph.outputs["prediction"]})
    outputs = examples.run(model.contract, sharing(graph), graph.layout)
    found = outputs["prediction"][:, 0]
    rows = np.flatnonzero([label != "noise" for label in np.array(model.labels, object)[found]])
    rows = rows[:: 1 + len(rows) // SILHOUETTE_ROWS]
    measurable = 1 < len(np.unique(found[rows])) < len(rows)
    sizes = np.bincount(found, minlength=len(model.labels)).tolist()
    report: Report = {
        "examples": len(found),
        "silhouette": float(metrics.silhouette_score(outputs["space"][rows], found[rows])) if measurable else None,
        "adjusted_rand": None,
        "clusters": [{"label": label, "examples": size} for label, size in zip(model.labels, sizes, strict=True)],
    }
    if examples.recordings.answers.shape[1] == 1:
        truth = examples.labels()[0]
        if 0 <= truth.max() < targets.MAX_CLASSES:
            report["adjusted_rand"] = float(metrics.adjusted_rand_score(truth[truth >= 0], found[truth >= 0]))
    return report


SUPERVISED: dict[Task, Any] = {Task.CLASSIFY: classification, Task.REGRESS: regression, Task.MULTILABEL: multilabel}


def describe_folds(folds: Folds, labels: Sequence[Label]) -> Report:
    by_time = [labels[at] for at in folds.by_time if at >= 0]
    return {"kept_apart": folds.apart, "folds": len(folds.pairs), "split_by_time": by_time, "too_short": []}


def predictions(model: Model, outputs: Outputs) -> NDArray[Any]:
    """Returns, for each example, an index into the labels, or the targets, or a 0 or 1 for each label."""
    return outputs["prediction"][:, 0] if model.chooses else model.answers(outputs)


def labelled_examples(model: Model, data: Source, y: ArrayLike | None, normal: Normal, reading: Reading) -> Examples:
    """Returns the data as the model takes it, with its labels sought where training found them."""
    if normal is not None and model.task is not Task.ANOMALY:
        raise InputError(f"--normal is only for a detector, and this model's task is {model.task}.")
    label = reading.label or (None if reading.label_from in ("folder", "file") else model.facts.get("label_columns"))
    reading = replace(reading, label=label, known_labels=spelled_out(normal), needs_label=model.task is Task.ANOMALY)
    return examples_for(model, data, y, reading)


def examples_with_any_labels(
    model: Model, data: Source, y: ArrayLike | None, normal: Normal, reading: Reading
) -> Examples:
    """Does what `labelled_examples` does, but reads data that lacks training's column of labels as unlabelled."""
    try:
        return labelled_examples(model, data, y, normal, reading)
    except InputError as error:
        if reading.label or reading.label_from or normal or y is not None or not model.facts.get("label_columns"):
            raise
        examples = examples_for(model, data, reading=reading)  # it reads, so the fault was in the labels
        unlabelled = replace(examples.recordings, answers=examples.recordings.answers.iloc[:, :0])
        return replace(examples, recordings=unlabelled, notes=[*examples.notes, f"Read without labels: {error}"])


def has_labels(examples: Examples) -> bool:
    return bool(examples.recordings.answers.notna().any(axis=None))


def normal_labels(model: Model, examples: Examples, normal: Normal) -> list[Label]:
    typed = examples.recordings.label_from == "column"
    return normal_for_scoring(targets.label_names(examples), normal, model.facts, typed)


def truth_of(model: Model, examples: Examples, normal: Normal = None) -> targets.Targets:
    """Returns the examples' true answers, by the model's labels.

    A new label is added, or is `unknown` if that is one.
    """
    if model.task is Task.ANOMALY:
        return targets.normality(examples, normal_labels(model, examples, normal))
    y, given, labels = targets.SUPERVISED[model.task](examples, model.labels)
    if not model.chooses and len(labels) != len(model.labels):
        raise unlabelled(model, examples)
    if "false_rejections" in model.facts:
        unknown = list(map(identity, model.labels)).index(UNKNOWN)
        y = np.where(y < len(model.labels), y, unknown)
        labels = model.labels
    return targets.Targets(y, given, labels)


def unlabelled(model: Model, examples: Examples) -> InputError:
    names = ", ".join(map(str, model.labels)) if len(model.labels) <= MAX_LABELS else f"{len(model.labels):,} targets"
    wanted = "labelled example" if model.chooses else f"example with {names}"
    return InputError(f"{examples.recordings.source} has no {wanted}. Name the columns with --label.")


def scored(model: Model, truth: targets.Targets, outputs: Outputs) -> Report:
    y, given, labels = truth
    predicted = predictions(model, outputs)
    if model.task is Task.ANOMALY:
        return detection(y[given], predicted[given] == 0, model.real(outputs)[given, 0])
    return dict(SUPERVISED[model.task](y[given], predicted[given], labels))


def evaluate(
    model: Model,
    data: Source,
    y: ArrayLike | None = None,
    *,
    normal: Normal = None,
    events: bool = False,
    **reading: Any,
) -> Report:
    """Returns the integer model's scores.

    A label that it does not know counts as missed, or as `unknown` if it has that.

    For a detector, `normal` names the labels that are no anomaly. A model that was trained for events also gets
    their scores, under "events". With `events`, so does any classifier, for its changes of state.
    """
    if events and model.task is not Task.CLASSIFY:
        raise InputError(f"--events scores a classifier, and this model's task is {model.task}.")
    read = examples_with_any_labels if model.events else labelled_examples
    examples = read(model, data, y, normal, Reading(**reading))
    outputs = examples.outputs(model)
    hits = examples.out_of_range(model, outputs["out_of_range"])
    if model.task is Task.CLUSTER:
        return clustering(model, examples) | {"out_of_range": hits.report, "notes": examples.notes + hits.notes}
    found, notes = {}, list(examples.notes)
    if events or model.events:
        performance = performance_of(model, examples, outputs)
        found["events"] = event_scores(model, performance)
        notes += brevity_notes(model, performance)
    if model.events and not has_labels(examples):
        notes = [*notes, UNLABELLED, *hits.notes]
        return NO_SCORES | found | {"out_of_range": hits.report, "notes": notes}
    truth = truth_of(model, examples, normal)
    if not truth.given.any():
        if model.task is not Task.ANOMALY:
            raise unlabelled(model, examples)
        truth = truth._replace(given=~truth.given)
        notes.append("There are no labels, so every example is taken for normal, and every alarm for a false one.")
    notes += [f'The model does not know the label "{label}".' for label in truth.labels[len(model.labels) :]]
    if not truth.given.all():
        notes.append(f"Left out {(~truth.given).sum():,} examples with no label.")
    report = scored(model, truth, outputs)
    if model.task is Task.ANOMALY:
        report["alarm"] = alarm_scores(truth, alarms_over_time(model, examples, outputs)["level"][:, 0])
    if missed := with_no_recall(model, report):
        notes.insert(0, f"In these recordings the model never finds {quoted(missed)}.")
    return report | found | {"out_of_range": hits.report, "notes": notes + hits.notes}
