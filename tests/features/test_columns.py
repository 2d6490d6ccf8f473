"""A model's metadata names the columns of its feature row."""

from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.ir import evaluate
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.report import importance
from edge_ml.report.study import Study
from tests.support.environment import FIXTURES
from tests.support.families import FAMILIES, fitted, motors, real_and_extreme_counts


def names(model):
    return [column["name"] for column in model.facts["columns"]]


def feature_rows(model):
    return [node for node in model.graph.nodes if node.name == FEATURE_ROW]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_column_of_the_feature_row_has_a_name_of_its_own(family):
    model = fitted(family)
    if family in ("tree", "policy"):  # these read their input as it is
        assert "columns" not in model.facts and not feature_rows(model)
    elif family == "cnn":  # its row holds what it has learned to look for, which has no names
        assert "columns" not in model.facts and [node.shape for node in feature_rows(model)] == [(1, 32)]
    else:
        assert [node.shape for node in feature_rows(model)] == [(1, len(set(names(model))))]


def test_names_tell_the_feature_the_band_and_the_signal():
    assert names(fitted("lda with unknown")) == [
        "haar band 1 of ay, on 1 sample in 3",
        "haar band 2 of ay, on 1 sample in 3",
        "haar band 3 of ay, on 1 sample in 3",
        "std of the magnitude of ax+ay+az",
        "mean of ax",
        "corr of ax and az",
    ]
    assert "share of gear in state low" in names(fitted("logistic on states"))


def test_a_column_holds_what_its_name_says():
    model, counts = fitted("linear-svm"), real_and_extreme_counts("linear-svm")
    (row,) = evaluate(feature_rows(model), {model.graph.input: counts})
    np.testing.assert_array_equal(row[:, 0, names(model).index("max of ay")], counts[:, :, 1].max(axis=1))


def test_a_tree_lists_only_the_columns_that_it_computes():
    loud = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 32, 2)) * np.stack([np.ones(200), 1 + 9 * loud], axis=1)[:, None]
    model = edge_ml.train(X, loud, model="tree", features="mean,std")
    assert [(column["feature"], column["channels"]) for column in model.facts["columns"]] == [("std", [1])]


def test_a_file_whose_columns_do_not_fit_its_graph_is_refused(tmp_path):
    model = fitted("linear-svm")
    replace(model, facts=model.facts | {"columns": model.facts["columns"][1:]}).save(tmp_path / "model.edgeml")
    with pytest.raises(InputError, match='"columns" is malformed'):
        edge_ml.load(tmp_path / "model.edgeml")


def test_a_file_of_the_first_release_has_no_columns_and_still_gets_its_report():
    model = edge_ml.load(FIXTURES / "v1" / "linear-svm.edgeml")
    study = Study.of(model, motors())
    assert "columns" not in model.facts and study.feature_row is None
    assert study.features.shape[1] == 3 * len(model.contract.channels)
    assert importance.of_channels(study) and not importance.of_features(study)
