"""A classifier's scores are exactly scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from edge_ml.scoring.metrics import classification, multilabel


def assert_as_sklearn(report, truth, predicted, present):
    columns = metrics.precision_recall_fscore_support(truth, predicted, labels=present, zero_division=0)
    for key, column in zip(("precision", "recall", "f1", "examples"), columns, strict=True):
        assert [each[key] for each in report["classes"]] == column.tolist()
    assert [each["label"] for each in report["classes"]] == ["abcdef"[at] for at in present]
    assert (report["accuracy"], report["macro_f1"]) == (metrics.accuracy_score(truth, predicted), columns[2].mean())


@pytest.mark.parametrize("examples", [3, 10, 500])
def test_one_label_with_classes_that_are_never_true_or_never_answered(examples):
    rng = np.random.default_rng(examples)
    truth, predicted = rng.choice([0, 2, 3], examples), rng.choice([2, 3, 5], examples)
    report = classification(truth, predicted, "abcdef")
    assert_as_sklearn(report, truth, predicted, np.union1d(truth, predicted))
    assert report["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()


@pytest.mark.parametrize("examples", [3, 10, 500])
def test_several_labels(examples):
    truth, predicted = np.random.default_rng(examples).integers(2, size=(2, examples, 4)) * [1, 1, 1, 0]
    assert_as_sklearn(multilabel(truth, predicted, "abcd"), truth, predicted, range(4))
