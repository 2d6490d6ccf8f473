"""How well a model does."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from edge_ml.data import Reading, Source, examples_for
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Label, Model

MAX_CLASSES = 256


def classification(truth: Ints, predicted: Ints, labels: Sequence[Label]) -> dict[str, Any]:
    """Macro F1 is over the classes that occur or are predicted. The confusion matrix has a row for each true class."""
    if not len(truth):
        return {"examples": 0, "accuracy": None, "macro_f1": None, "classes": [], "confusion": []}
    present = np.union1d(truth, predicted)
    with warnings.catch_warnings(action="ignore"):  # about data with one class
        columns = precision_recall_fscore_support(truth, predicted, labels=present, zero_division=0)
        confusion = confusion_matrix(truth, predicted, labels=present)
    return {
        "examples": len(truth),
        "accuracy": float((truth == predicted).mean()),
        "macro_f1": float(columns[2].mean()),
        "classes": [
            {"label": labels[at], "precision": float(p), "recall": float(r), "f1": float(f1), "examples": int(n)}
            for at, p, r, f1, n in zip(present, *columns, strict=True)
        ],
        "confusion": confusion.tolist(),
    }


def check_classes(source: str, count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{source} has {count:,} different labels; the limit is {MAX_CLASSES}. Is --label right?")


def evaluate(model: Model, data: Source, y: ArrayLike | None = None, **reading: Any) -> dict[str, Any]:
    """The integer model's scores on labelled data. A label that the model does not know counts as missed."""
    label = reading.pop("label", None) or model.facts.get("label_column")
    examples = examples_for(model, data, y, Reading(label=label, **reading))
    truth, labels = examples.labels(model.labels)
    if (truth < 0).all():
        raise InputError(f"{examples.recordings.source} has no labelled example.")
    check_classes(examples.recordings.source, len(labels) - len(model.labels))
    predicted = examples[truth >= 0].run(model.contract, model.graph.run)["prediction"][:, 0]
    notes = [f'The model does not know the label "{label}".' for label in labels[len(model.labels) :]]
    notes += [f"Left out {(truth < 0).sum():,} examples with no label."] * bool((truth < 0).any())
    return classification(truth[truth >= 0], predicted, labels) | {"notes": examples.notes + notes}
