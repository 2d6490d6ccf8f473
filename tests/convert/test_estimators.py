import runpy
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import cluster, datasets, ensemble, linear_model, naive_bayes, neighbors, preprocessing, svm, tree
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import edge_ml
from benchmarks.agreement import ESTIMATORS, agreement, bundled, scaled
from edge_ml import InputError
from edge_ml.quantize.formats import NumberFormat
from tests.support.back_ends import everywhere

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("pair", [(0.2, 0.6), (2e-7, 6e-7), (10, 11), (-11, -10), (16777214, 16777215), (-1e30, 1e30)])
def test_a_tree_with_one_split(pair):
    X = np.array(pair)[:, None]
    assert everywhere(edge_ml.from_sklearn(tree.DecisionTreeClassifier().fit(X, ["A", "B"]), X), X) == ["A", "B"]


def test_a_forest_averages_probabilities():
    X = np.zeros((20, 1))
    forest = ensemble.RandomForestClassifier(3).fit(X, ["A", "B"] * 10)
    forest.estimators_ = [tree.DecisionTreeClassifier().fit(X, np.arange(20) >= a) for a in (11, 11, 1)]
    assert everywhere(edge_ml.from_sklearn(forest, X), X[:1]) == ["B"]


@pytest.mark.parametrize("estimator", [svm.LinearSVC(), linear_model.LogisticRegression(), svm.SVC(kernel="linear")])
def test_two_classes_with_one_score(estimator):
    X = [[0, 0], [1, 0], [0, 1], [9, 9], [10, 9], [9, 10]]
    assert everywhere(edge_ml.from_sklearn(estimator.fit(X, [0, 0, 0, 1, 1, 1]), X), [[0, 0], [10, 10]]) == [0, 1]


def test_a_large_offset_a_small_feature_and_a_constant_one():
    X = pd.DataFrame(
        [(100000, 0.1, 5), (100100, 0.2, 5), (101000, 0.8, 5), (101100, 0.9, 5)], columns=["Pa", "flow", "V"]
    )
    model = edge_ml.from_sklearn(scaled(PCA(1), svm.LinearSVC()).fit(X, ["ok", "ok", "leak", "leak"]), X)
    assert everywhere(model, [(100050, 0.15, 5), (101050, 0.85, 5)]) == ["ok", "leak"]
    assert model.contract.names == ["Pa", "flow", "V"]


def test_gaussian_naive_bayes_where_pixels_never_vary():
    X, y, unseen = bundled(datasets.load_digits)
    original = naive_bayes.GaussianNB().fit(X, y)
    assert everywhere(edge_ml.from_sklearn(original, X), unseen) == original.predict(unseen).tolist()


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("loader", [datasets.load_breast_cancer, datasets.load_digits])
def test_classifiers_agree_on_unseen_rows(name, loader):
    assert agreement(ESTIMATORS[name], *bundled(loader)) >= 0.99


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        scaled(linear_model.SGDRegressor(random_state=0)),
        scaled(svm.LinearSVR(random_state=0)),
        scaled(svm.SVR(C=3)),
        scaled(svm.SVR(C=0.3, kernel="poly", coef0=1)),
        scaled(neighbors.KNeighborsRegressor()),
        neighbors.KNeighborsRegressor(weights="distance", p=1),
        tree.DecisionTreeRegressor(random_state=0),
        ensemble.ExtraTreesRegressor(10, random_state=0),
        ensemble.GradientBoostingRegressor(random_state=0),
        ensemble.HistGradientBoostingRegressor(max_iter=30),
        XGBRegressor(n_estimators=30, n_jobs=1),
        LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1),
        *(
            scaled(MLPRegressor(hidden_layer_sizes=(16, 8), activation=a, learning_rate_init=0.05, random_state=0))
            for a in ("relu", "tanh", "logistic", "identity")
        ),
    ],
    ids=lambda estimator: str(estimator[-1] if hasattr(estimator, "steps") else type(estimator).__name__)[:40],
)
def test_regressors_are_within_a_hundredth_of_the_spread(estimator):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    y = y / 100
    errors = np.abs(edge_ml.from_sklearn(estimator.fit(X[:300], y[:300]), X[:300]).predict(X) - estimator.predict(X))
    assert (errors[:300] < 0.01 * y.std()).mean() >= 0.995
    assert (errors[300:] < 0.01 * y.std()).mean() >= 0.95  # gridded values land on trees' thresholds


@pytest.mark.parametrize("estimator", [scaled(svm.SVR(C=100)), MLPRegressor(random_state=0)], ids=["SVR", "MLP"])
@pytest.mark.slow
def test_regressors_whose_terms_nearly_cancel(estimator, shared_data):
    X = pd.read_csv(shared_data / "power_plant" / "train.csv.gz")[:2500]
    y = X.pop("target")
    errors = np.abs(edge_ml.from_sklearn(estimator.fit(X[:2000], y[:2000]), X[:2000]).predict(X) - estimator.predict(X))
    assert np.sqrt((errors[2000:] ** 2).mean()) < 0.01 * y.std()


@pytest.mark.parametrize("names", [["T", "t", "RH"], ["acc", "acc (std)", "flow [l/s]"]])
def test_columns_are_told_apart_by_their_whole_names(names, tmp_path):
    X, y = datasets.load_wine(return_X_y=True)
    frame = pd.DataFrame(X[:, :3], columns=names)
    original = scaled(linear_model.LogisticRegression()).fit(frame, y)
    model = edge_ml.from_sklearn(original, frame)
    assert model.predict(frame[names[::-1]]).tolist() == original.predict(frame).tolist()
    if "t" not in names:
        frame.assign(label=y).to_csv(tmp_path / "wine.csv", index=False)
        assert edge_ml.evaluate(model, tmp_path / "wine.csv")["accuracy"] == original.score(frame, y)


@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(scaled(svm.SVC(kernel="poly"))),
        make_pipeline(preprocessing.MinMaxScaler(clip=True), svm.LinearSVC()),
    ],
    ids=["nested", "clipped"],
)
def test_less_usual_pipelines(estimator):
    assert agreement(lambda: estimator, *bundled(datasets.load_digits)) >= 0.99


CODES = np.random.default_rng(0).integers(0, [2, 3, 5, 4], (400, 4))
FLAGS = np.column_stack([CODES[:, 2] > 2, CODES[:, 0] + CODES[:, 1] > 1]).astype(int)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (naive_bayes.CategoricalNB(), FLAGS.sum(axis=1)),
        (naive_bayes.MultinomialNB(), FLAGS.sum(axis=1)),
        (OneVsRestClassifier(svm.LinearSVC()), FLAGS.sum(axis=1)),
        (GridSearchCV(scaled(svm.SVC()), {"svc__C": [1, 10]}, cv=2), FLAGS[:, 0] > 0),
        (make_pipeline(preprocessing.RobustScaler(), "passthrough", cluster.KMeans(4, random_state=0)), None),
        (ensemble.IsolationForest(n_estimators=20, max_features=3, random_state=0), None),
        (ensemble.RandomForestClassifier(5, random_state=0), FLAGS),
        (MLPClassifier((8,), random_state=0), FLAGS),
        (neighbors.KNeighborsClassifier(1), FLAGS),
        (XGBClassifier(n_estimators=5, n_jobs=1), FLAGS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_tasks_and_wrappers(estimator, y):
    expected = estimator.fit(CODES, y).predict(CODES)
    assert (np.array(everywhere(edge_ml.from_sklearn(estimator, CODES), CODES)) == expected).mean() >= 0.995


def test_the_widest_formats_are_the_same_everywhere(monkeypatch):
    monkeypatch.setattr("edge_ml.lowering.conversion.FORMATS", [NumberFormat(count_bits=32, weight_bits=32)])
    X, y, unseen = bundled(datasets.load_wine)
    original = scaled(PCA(5), neighbors.KNeighborsClassifier()).fit(X, y)
    assert everywhere(edge_ml.from_sklearn(original, X), unseen) == original.predict(unseen).tolist()


def test_early_stopping_is_followed():
    X, y, unseen = bundled(datasets.load_breast_cancer)
    original = XGBClassifier(early_stopping_rounds=20, learning_rate=1, n_jobs=1)
    original.fit(X[:100], y[:100], eval_set=[(X[100:], y[100:])], verbose=False)
    assert edge_ml.from_sklearn(original, X).predict(unseen).tolist() == original.predict(unseen).tolist()


@pytest.mark.parametrize("decades", [(-3, 3), (-2, 6)])
def test_a_tree_keeps_every_answer_on_a_wide_and_fine_feature(decades):
    X, y = np.logspace(*decades, 60)[:, None], np.arange(60) % 2
    assert edge_ml.from_sklearn(tree.DecisionTreeClassifier().fit(X, y), X).predict(X).tolist() == y.tolist()


WIDE = pd.DataFrame({"tame": 0, "wild": np.logspace(-5, 20, 60)})
GROUPS = pd.DataFrame({"x": CODES[:, 0], "group": CODES[:, 2]})
NARROW_LEAD = np.random.default_rng(0).normal(size=(400, 1)) + np.outer(np.arange(400) % 2 - 0.5, [0, 1e-11])


@pytest.mark.parametrize(
    ("estimator", "X", "options", "message"),
    [
        (tree.DecisionTreeClassifier(), WIDE, {}, '"wild" spans too much'),
        (scaled(PCA(whiten=True, svd_solver="full"), svm.LinearSVC()), NARROW_LEAD, {}, "lost in quantizing X"),
        (make_pipeline(SimpleImputer(), svm.SVC()), CODES, {}, "SimpleImputer is not supported"),
        (ensemble.AdaBoostClassifier(), CODES, {}, "AdaBoostClassifier is not supported"),
        (svm.SVC(break_ties=True), CODES, {}, "break_ties=True"),
        (neighbors.KNeighborsClassifier(metric="cosine"), CODES, {}, "metric='cosine'"),
        (ensemble.HistGradientBoostingRegressor(loss="poisson"), CODES, {}, "loss='poisson'"),
        (XGBRegressor(objective="count:poisson", n_jobs=1), CODES, {}, "count:poisson"),
        (tree.DecisionTreeClassifier(), WIDE.shift(), {}, '"tame" is NaN'),
        (ensemble.HistGradientBoostingClassifier(categorical_features=["group"]), GROUPS, {}, "categorical splits"),
        (
            LGBMClassifier(verbose=-1, n_jobs=1, min_data_per_group=5),
            GROUPS,
            {"categorical_feature": ["group"]},
            "categorical",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_kept_is_refused_by_name(estimator, X, options, message):
    estimator.fit(X, CODES[:, 2] % 2 if X is GROUPS else np.arange(len(X)) % 2, **options)
    with pytest.raises(InputError, match=message):
        edge_ml.from_sklearn(estimator, X)


def test_an_unfitted_estimator_is_refused():
    with pytest.raises(InputError, match="not fitted"):
        edge_ml.from_sklearn(svm.SVC(), CODES)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "convert_pipeline.py"))
    assert "100.0% of unseen rows" in capsys.readouterr().out
    assert edge_ml.load("wine.edgeml").contract.names[0] == "alcohol"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(preprocessing.MinMaxScaler(copy=False), linear_model.LogisticRegression()),
        make_pipeline(preprocessing.StandardScaler(copy=False), PCA(4, copy=False), tree.DecisionTreeClassifier()),
        OneVsRestClassifier(make_pipeline(preprocessing.RobustScaler(copy=False), svm.LinearSVC())),
    ],
    ids=["scaler", "pca", "nested"],
)
def test_an_estimator_that_overwrites_its_input_is_converted_truly(estimator, dtype):
    X, y = datasets.load_wine(return_X_y=True)
    X, given = X.astype(dtype), X.astype(dtype)
    model = edge_ml.from_sklearn(estimator.fit(X.copy(), y), given)
    np.testing.assert_array_equal(given, X)
    assert model.facts["float_agreement"] == (model.predict(X) == estimator.predict(X.copy())).mean() == 1


def test_agreement_is_with_the_users_own_call():
    class Contrary(Pipeline):
        def predict(self, X):
            return 1 - super().predict(X)

    with pytest.raises(InputError, match=r"on only 0\.0% of the rows"):
        edge_ml.from_sklearn(Contrary([("tree", tree.DecisionTreeClassifier())]).fit(CODES, FLAGS[:, 0]), CODES)


def test_a_sparse_matrix_is_refused_only_where_absent_means_missing():
    X, y, _ = bundled(datasets.load_digits)
    given = sparse.csr_matrix(X - 8 * (X > 0))
    with pytest.raises(InputError, match="absent entry for a missing value"):
        edge_ml.from_sklearn(XGBClassifier(n_estimators=5, n_jobs=1).fit(given, y), given)
    original = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(given, y)
    assert edge_ml.from_sklearn(original, given).predict(given.toarray()).tolist() == original.predict(given).tolist()


WINE = datasets.load_wine(as_frame=True)


@pytest.mark.parametrize(
    ("objective", "classes"),
    [
        *[("binary:logistic", 2), ("multi:softprob", 3), ("multi:softmax", 3), ("reg:squarederror", 0)],
        *[("binary", 2), ("multiclass", 3), ("multiclassova", 3), ("regression", 0)],
    ],
)
def test_a_boosters_objective_decides_its_task(objective, classes):
    X, y = WINE.data.rename(columns=lambda name: name.replace("_", " ")), WINE.target % (classes or 3)
    settings = {"objective": objective, "nthread": 1} | ({"num_class": 3} if classes == 3 else {})
    if ":" in objective:
        booster = xgboost.train(settings, xgboost.DMatrix(X, y), 8)
        own = booster.predict(xgboost.DMatrix(X))
    else:
        booster = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(X, y), 8)
        own = booster.predict(X)
    model = edge_ml.from_sklearn(booster, X[X.columns[::-1]])
    assert (model.task, model.contract.names) == ("classify" if classes else "regress", list(X))
    if classes:
        assert model.predict(X).tolist() == (own.argmax(axis=1) if own.ndim == 2 else own.round()).tolist()
    else:
        np.testing.assert_allclose(model.predict(X), own, atol=0.01 * own.std())


WITH_PROBABILITIES = {
    **{
        f"{kernel} SVC": svm.SVC(kernel=kernel, probability=True, random_state=0)
        for kernel in ("rbf", "linear", "poly")
    },
    "one logistic against the rest": OneVsRestClassifier(linear_model.LogisticRegression(C=0.02)),
    "one forest against the rest": OneVsRestClassifier(ensemble.RandomForestClassifier(8, random_state=0)),
    "one SVC against the rest": OneVsRestClassifier(svm.SVC(probability=True, random_state=0)),
    **{
        loss: linear_model.SGDClassifier(loss=loss, alpha=0.3, random_state=0)
        for loss in ("modified_huber", "log_loss")
    },
    "LightGBM": LGBMClassifier(n_estimators=8, sigmoid=4, n_jobs=1, verbose=-1),
    "LightGBM, one against all": LGBMClassifier(objective="multiclassova", n_estimators=8, n_jobs=1, verbose=-1),
    "exponential": ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=10, random_state=0),
    "XGBoost": XGBClassifier(n_estimators=4, n_jobs=1),
    "LDA": LinearDiscriminantAnalysis(),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "classes"),
    [(name, 2) for name in WITH_PROBABILITIES if "against all" not in name]
    + [(name, 6) for name in WITH_PROBABILITIES if name != "exponential"],
)
def test_confidence_follows_predict_proba(name, classes):
    X, y = datasets.make_classification(600, 10, n_informative=6, n_classes=classes, random_state=0)
    original, unseen = clone(WITH_PROBABILITIES[name]).fit(X[::2], y[::2]), X[1::2]
    model = edge_ml.from_sklearn(original, X[::2])
    expected = original.predict_proba(unseen)[np.arange(len(unseen)), model.predict(unseen)]
    assert np.abs(model.confidence(unseen) - expected).mean() < 0.02


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coupled_probabilities_are_the_same_everywhere():
    original = scaled(svm.SVC(probability=True, random_state=0)).fit(WINE.data, WINE.target)
    assert everywhere(edge_ml.from_sklearn(original, WINE.data), WINE.data) == original.predict(WINE.data).tolist()


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_a_weight_that_is_no_number_is_refused(weight):
    original = linear_model.LogisticRegression().fit(CODES, FLAGS[:, 0])
    original.coef_[0, 1] = weight
    with pytest.raises(InputError, match="NaN or infinite"):
        edge_ml.from_sklearn(original, CODES)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coupled_probabilities_reach_certainty():
    X, y = datasets.make_blobs(3000, centers=3, cluster_std=0.3, random_state=1)
    original = svm.SVC(probability=True, random_state=0).fit(X, y)
    assert edge_ml.from_sklearn(original, X).confidence(X).mean() == pytest.approx(0.998, abs=0.005)
