"""How often converted classifiers agree with their originals, on rows that conversion did not see.

EDGE_ML_DATA=path/to/data python -m benchmarks.agreement
"""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import datasets, ensemble, linear_model, preprocessing, svm
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectPercentile
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import edge_ml


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def mlp(activation):
    return MLPClassifier((32,), activation, max_iter=100, random_state=0)


ESTIMATORS = {
    "LogisticRegression": lambda: scaled(linear_model.LogisticRegression(max_iter=300)),
    "LinearSVC": lambda: scaled(svm.LinearSVC(random_state=0)),
    "SGDClassifier, RobustScaler": lambda: make_pipeline(
        preprocessing.RobustScaler(), linear_model.SGDClassifier(random_state=0)
    ),
    "RidgeClassifier, unscaled": linear_model.RidgeClassifier,
    "LinearDiscriminantAnalysis": LinearDiscriminantAnalysis,
    "SVC, RBF": lambda: scaled(svm.SVC()),
    "SVC, RBF, unscaled": svm.SVC,
    "SVC, polynomial": lambda: scaled(svm.SVC(kernel="poly")),
    "SVC, linear, whitened PCA": lambda: scaled(PCA(0.99, whiten=True), svm.SVC(kernel="linear")),
    "KNeighbors(5)": lambda: scaled(KNeighborsClassifier()),
    "KNeighbors(3), Manhattan, by distance": lambda: make_pipeline(
        preprocessing.MaxAbsScaler(), SelectPercentile(percentile=50), KNeighborsClassifier(3, p=1, weights="distance")
    ),
    "GaussianNB": GaussianNB,
    "DecisionTree": lambda: DecisionTreeClassifier(random_state=0),
    "RandomForest": lambda: ensemble.RandomForestClassifier(30, random_state=0),
    "ExtraTrees": lambda: ensemble.ExtraTreesClassifier(30, random_state=0),
    "GradientBoosting": lambda: ensemble.GradientBoostingClassifier(
        n_estimators=30, max_features="sqrt", random_state=0
    ),
    "HistGradientBoosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=30, random_state=0),
    "XGBoost": lambda: XGBClassifier(n_estimators=30, n_jobs=1),
    "LightGBM": lambda: LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1),
    "MLP, ReLU": lambda: scaled(mlp("relu")),
    "MLP, tanh": lambda: scaled(mlp("tanh")),
    "MLP, logistic, MinMaxScaler": lambda: make_pipeline(preprocessing.MinMaxScaler(), mlp("logistic")),
}


def bundled(loader):
    X, y = loader(return_X_y=True)
    known, unseen, labels, _ = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
    return known, labels, unseen


def recorded(folder):
    known, unseen = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    channels = known.columns.drop(["recording", "t", "label"], errors="ignore")
    return known[channels].to_numpy(), pd.factorize(known["label"])[0], unseen[channels].to_numpy()


def agreement(make, known, labels, unseen):
    with warnings.catch_warnings(action="ignore"):
        estimator = make().fit(known, labels)
        return (edge_ml.from_sklearn(estimator, known).predict(unseen) == estimator.predict(unseen)).mean()


def main():
    sets = {"digits": bundled(datasets.load_digits), "breast cancer": bundled(datasets.load_breast_cancer)}
    sets |= {name: recorded(Path(os.environ["EDGE_ML_DATA"]) / name) for name in ("occupancy", "gas_drift")}
    print(f"| Agreement, % | {' | '.join(sets)} |\n|{'---|' * (len(sets) + 1)}")
    table = []
    for name, make in ESTIMATORS.items():
        table.append([100 * agreement(make, *data) for data in sets.values()])
        print(f"| {name} | {' | '.join(f'{share:.1f}' for share in table[-1])} |", flush=True)
    print(f"\nLeast {np.min(table):.2f}%, mean {np.mean(table):.2f}%.")
    return np.min(table) >= 99 and np.mean(table) >= 99.5


if __name__ == "__main__":
    raise SystemExit(not main())
