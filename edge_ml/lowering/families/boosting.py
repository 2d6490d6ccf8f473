"""Lowers gradient boosting from scikit-learn, XGBoost and LightGBM."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.lowering.families.trees import Tree, float32_limit, from_arrays, levels, sum_of_trees
from edge_ml.lowering.registry import lowers, supported
from edge_ml.quantize.probabilities import sigmoid
from edge_ml.quantize.value import Value, side_by_side


def sums_by_owner(x: Value, trees: Sequence[Tree], owners: Sequence[int]) -> Value:
    """Sums the trees of each score; `owners` has the score of each tree."""
    step = max(np.abs(tree.value[tree.left < 0]).max() for tree in trees) * 2 / levels(x, trees) or 1.0
    groups = [[tree for tree, at in zip(trees, owners, strict=True) if at == score] for score in range(max(owners) + 1)]
    return side_by_side([sum_of_trees(x, group, step) for group in groups])


def boosted(x: Value, trees: Sequence[Tree], owners: Sequence[int], margins: Callable[[Floats], Any]) -> Value:
    """Adds the base score, which is not read from the model. It is the difference from the library's own `margins`."""
    sums = sums_by_owner(x, trees, owners)
    exact = np.reshape(margins(x.real if x.truth is None else x.truth), (-1, sums.width))
    return sums.scaled(1.0, np.median(exact - sums.real, axis=0))


def refuse_categorical(model: Any, found: object) -> None:
    if found:
        raise InputError(f"{type(model).__name__} has categorical splits, which are not supported. One-hot encode.")


def margins_of(model: Any) -> Any:
    return getattr(model, "decision_function", model.predict)


@lowers("GradientBoostingClassifier", "GradientBoostingRegressor")
def lower_gradient_boosting(model: Any, x: Value) -> Value:
    supported(model, "init", model.init, None, "zero")
    trees = [from_arrays(e.tree_, e.tree_.value[:, 0] * model.learning_rate) for e in model.estimators_.ravel()]
    scores = boosted(x, trees, np.indices(model.estimators_.shape)[1].ravel().tolist(), margins_of(model))
    return replace(scores, probabilities=sigmoid(scores.scaled(2))) if model.loss == "exponential" else scores


@lowers("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
def lower_histogram_boosting(model: Any, x: Value) -> Value:
    supported(model, "loss", model.loss, "log_loss", "squared_error", "absolute_error", "quantile")
    refuse_categorical(model, model.is_categorical_ is not None)
    owners, tables = zip(*((at, tree.nodes) for each in model._predictors for at, tree in enumerate(each)), strict=True)
    trees = [
        Tree(
            feature=t["feature_idx"],
            threshold=t["num_threshold"],
            left=np.where(t["is_leaf"], -1, t["left"].astype(int)),
            right=t["right"],
            value=t["value"][:, None],
        )
        for t in tables
    ]
    return boosted(x, trees, owners, margins_of(model))


@lowers("XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor")
def lower_xgboost(model: Any, x: Value) -> Value:
    booster = model.get_booster()
    if hasattr(model, "best_iteration"):
        booster = booster[: model.best_iteration + 1]
    supported(model, "missing", str(model.missing), "nan")
    return xgboost_scores(model, booster, x, lambda X: model.predict(X, output_margin=True, validate_features=False))


@lowers("XGBoostBooster")
def lower_xgboost_booster(model: Any, x: Value) -> Value:
    return xgboost_scores(model, model.booster, x, model.margins)


def xgboost_scores(model: Any, booster: Any, x: Value, margins: Callable[[Floats], Any]) -> Value:
    learner = json.loads(booster.save_raw("json"))["learner"]
    objectives = "binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror", "reg:absoluteerror"
    supported(
        model, "objective", learner["objective"]["name"], *objectives, "reg:pseudohubererror", "reg:quantileerror"
    )
    supported(model, "booster", learner["gradient_booster"]["name"], "gbtree")
    forest = learner["gradient_booster"]["model"]
    trees = []
    for tree in forest["trees"]:
        refuse_categorical(model, any(tree["split_type"]))
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            supported(model, "multi_strategy", "multi_output_tree", "one_output_per_tree")
        numbers = np.array(tree["split_conditions"], np.float32)  # a split's threshold, or a leaf's value
        features, left, right = (np.array(tree[key]) for key in ("split_indices", "left_children", "right_children"))
        trees.append(
            Tree(features, float32_limit(numbers, inclusive=False), left, right, numbers[:, None].astype(float))
        )
    return boosted(x, trees, forest["tree_info"], margins)


def lightgbm_tree(model: Any, root: dict[str, Any]) -> Tree:
    nodes = [root]
    rows = []
    for node in nodes:
        if "split_feature" not in node:
            supported(model, "linear_tree", "leaf_coeff" in node, False)
            rows.append((0, 0.0, -1, -1, node["leaf_value"]))
            continue
        refuse_categorical(model, node["decision_type"] != "<=")
        supported(model, "zero_as_missing", node["missing_type"] == "Zero", False)
        rows.append((node["split_feature"], node["threshold"], len(nodes), len(nodes) + 1, 0.0))
        nodes += [node["left_child"], node["right_child"]]
    feature, threshold, left, right, value = map(np.array, zip(*rows, strict=True))
    return Tree(feature, threshold, left, right, value[:, None].astype(float))


@lowers("LGBMClassifier", "LGBMRegressor", "LightGBMBooster")
def lower_lightgbm(model: Any, x: Value) -> Value:
    dump = model.booster_.dump_model()
    objectives = "binary", "multiclass", "multiclassova", "regression", "regression_l1", "huber", "fair", "quantile"
    supported(model, "objective", dump.get("objective", "custom").split()[0], *objectives)
    supported(model, "reg_sqrt", "sqrt" in dump["objective"], False)
    supported(model, "average_output", dump["average_output"], False)
    trees = [lightgbm_tree(model, tree["tree_structure"]) for tree in dump["tree_info"]]
    owners = [at % dump["num_tree_per_iteration"] for at in range(len(trees))]
    scores = boosted(x, trees, owners, lambda X: model.booster_.predict(X, raw_score=True))
    settings = dict(word.partition(":")[::2] for word in dump["objective"].split())
    if "sigmoid" not in settings or (scores.width == 1 and float(settings["sigmoid"]) == 1):
        return scores
    return replace(scores, probabilities=sigmoid(scores.scaled(float(settings["sigmoid"]))))
