"""Trees, SVMs and linear models in ONNX files give onnxruntime's answers."""

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import edge_ml
from edge_ml import InputError
from tests.support.onnx_files import in_runtime, written

pytestmark = pytest.mark.filterwarnings("ignore:.*(probA_|probB_|probability):FutureWarning")

X, UNSEEN = np.float32(np.random.default_rng(0).normal(size=(2, 300, 4)) * [1, 10, 0.1, 3] + [0, 50, 1, -4])
STANDARD = (X - X.mean(axis=0)) / X.std(axis=0)
NAMES = np.array(["walk", "run", "sit"])[STANDARD[:, :3].argmax(axis=1)]
TWO = np.where(STANDARD[:, 0] + STANDARD[:, 1] ** 2 > 1, 7, 3)
TARGET = STANDARD[:, 0] + np.sin(STANDARD[:, 1])
FEW = {"n_estimators": 6, "random_state": 0}


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def saved(estimator, y, folder, rows=X):
    model = to_onnx(estimator.fit(rows, y), rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


TREES = {
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "forest": lambda: scaled(ensemble.RandomForestClassifier(**FEW)),
    "extra trees": lambda: make_pipeline(preprocessing.MinMaxScaler(), ensemble.ExtraTreesClassifier(**FEW)),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
}
OTHERS = {
    **{kernel: lambda kernel=kernel: scaled(svm.SVC(kernel=kernel)) for kernel in ("linear", "rbf", "poly", "sigmoid")},
    "logistic": lambda: scaled(PCA(3, whiten=True), linear_model.LogisticRegression()),
    "normalizer": lambda: scaled(preprocessing.Normalizer(), linear_model.LogisticRegression()),
}


@pytest.mark.parametrize("y", [NAMES, TWO], ids=["names", "two"])
@pytest.mark.parametrize("name", TREES | OTHERS)
def test_a_classifier_gives_the_runtimes_labels(name, y, tmp_path):
    model = edge_ml.from_onnx(path := saved((TREES | OTHERS)[name](), y, tmp_path), X)
    assert model.facts["float_agreement"] == (model.predict(X) == in_runtime(path, X)).mean()
    assert model.facts["float_agreement"] >= (1 if name in TREES else 0.995)
    assert (model.predict(UNSEEN) == in_runtime(path, UNSEEN)).mean() >= 0.99


@pytest.mark.parametrize("trees", [10, 20, 60])
def test_a_tied_forest_answers_as_the_runtime_does(trees, tmp_path):
    forest = ensemble.RandomForestClassifier(trees, random_state=0)
    path = saved(forest, np.arange(40) % 2, tmp_path, X[:40])
    assert (np.isclose(forest.predict_proba(X)[:, 0], 0.5)).any()
    assert_array_equal(edge_ml.from_onnx(path, X).predict(X), in_runtime(path, X))


@pytest.mark.parametrize("y", [NAMES, TWO], ids=["names", "two"])
@pytest.mark.parametrize(
    "make", [lambda: scaled(svm.SVC(probability=True, random_state=0)), OTHERS["logistic"], *TREES.values()]
)
def test_the_confidence_is_the_estimators_probability(make, y, tmp_path):
    model = edge_ml.from_onnx(saved(estimator := make(), y, tmp_path), X)
    outputs = model.graph.run(model.contract.quantize(X)[:, None])
    expected = np.take_along_axis(estimator.predict_proba(X), outputs["prediction"].reshape(-1, 1), axis=1)
    assert np.abs(outputs["confidence"].ravel() / 100 - expected.ravel()).mean() < 0.02


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        scaled(svm.SVR()),
        linear_model.Ridge(),
    ],
)
def test_a_regressor_gives_the_runtimes_values(estimator, tmp_path):
    path = saved(estimator, TARGET, tmp_path)
    assert_allclose(edge_ml.from_onnx(path, X).predict(X).ravel(), in_runtime(path, X).ravel(), atol=0.02)


@pytest.mark.parametrize(
    "estimator", [scaled(svm.OneClassSVM(nu=0.2)), ensemble.IsolationForest(contamination=0.2, **FEW)]
)
def test_a_detector_gives_the_runtimes_labels(estimator, tmp_path):
    model = edge_ml.from_onnx(path := saved(estimator, None, tmp_path), X)
    assert model.task == "anomaly"
    assert (model.predict(UNSEEN) == in_runtime(path, UNSEEN).ravel()).mean() >= 0.99


def test_the_data_need_not_reach_every_class(tmp_path):
    path = saved(TREES["forest"](), NAMES, tmp_path)
    model = edge_ml.from_onnx(path, X[in_runtime(path, X) == "sit"][:20])
    assert (model.predict(X) == in_runtime(path, X)).mean() >= 0.99


def test_an_input_for_each_column_is_found_by_its_name(command, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    scaler = ColumnTransformer([("scaled", preprocessing.StandardScaler(), list("abcd"))])
    saved(forest := make_pipeline(scaler, ensemble.RandomForestClassifier(**FEW)), NAMES, tmp_path, frame)
    frame[list("dcba")].assign(label=NAMES).to_csv(tmp_path / "rows.csv", index=False)
    assert "onnxruntime on 100.00%" in command("import", "net.onnx", "rows.csv", "-o", "m.edgeml").stdout
    assert_array_equal(edge_ml.load(tmp_path / "m.edgeml").predict(frame), forest.predict(frame))


@pytest.mark.parametrize("layout", ["channels-last", "channels-first"])
def test_an_estimator_may_take_a_flattened_window(layout, tmp_path):
    windows = X.reshape(-1, 3, 4)
    rows = (windows if layout == "channels-last" else windows.transpose(0, 2, 1)).reshape(-1, 12)
    path = saved(TREES["forest"](), NAMES[1::3], tmp_path, rows)
    model = edge_ml.from_onnx(path, X, hop=3, layout=layout, labels="c,b,a")
    renamed = {"run": "c", "sit": "b", "walk": "a"}
    assert model.predict(windows).tolist() == [renamed[label] for label in in_runtime(path, rows)]


def ensemble_of(folder, modes, true_links="[1, 0]", true_leaves="[0, 1]", after="Identity", targets=2):
    body = f"""z = ai.onnx.ml.TreeEnsemble<n_targets={targets}, tree_roots=[0], nodes_featureids=[0, 1],
        nodes_modes=uint8[2] {{{modes}}}, nodes_splits=float[2] {{0, 50}},
        nodes_truenodeids={true_links}, nodes_trueleafs={true_leaves}, nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[1, 1], leaf_targetids=[0, 1, 0], leaf_weights=float[3] {{1, 2, -4}}>(x) y = {after}(z)"""
    return written(folder, body, "float[N,4] x")


@pytest.mark.parametrize("mode", range(4))
def test_the_newer_operator_for_trees_compares_in_each_way(mode, tmp_path):
    path, rows = ensemble_of(tmp_path, f"{mode}, {3 - mode}"), np.rint(X)
    assert_allclose(edge_ml.from_onnx(path, rows).predict(rows), in_runtime(path, rows), atol=0.02)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"modes": "0, 0", "targets": 10**6}, "over 16,384"),
        ({"modes": "0, 4"}, "categorical splits"),
        ({"modes": "0, 0", "true_leaves": "[0, 0]"}, "form no trees"),
        ({"modes": "0, 0", "true_links": "[7, 0]"}, "is damaged"),
        ({"modes": "0, 0", "after": "Relu"}, "Relu .* changes its answer"),
    ],
)
def test_trees_that_cannot_be_imported_say_why(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        edge_ml.from_onnx(ensemble_of(tmp_path, **changes), X)


def test_refusals_name_the_way_out(tmp_path):
    with pytest.raises(InputError, match=r"combines 3 estimators.*from_sklearn"):
        edge_ml.from_onnx(saved(OneVsRestClassifier(svm.SVC()), NAMES, tmp_path), X)
    path = saved(TREES["tree"](), NAMES, tmp_path)
    with pytest.raises(InputError, match="needs DATA"):
        edge_ml.from_onnx(path)
    with pytest.raises(InputError, match="--task cannot be regress"):
        edge_ml.from_onnx(path, X, task="regress")
    with pytest.raises(InputError, match="3 outputs or classes, but --labels names 2"):
        edge_ml.from_onnx(path, X, labels="a,b")
