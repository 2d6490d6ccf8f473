"""Holds the supervised methods, with settings that suit a small chip. Their keywords are the user's options."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, multioutput
from sklearn import svm as machines
from sklearn.compose import TransformedTargetRegressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from edge_ml.errors import InputError
from edge_ml.model import Task
from edge_ml.stages.heads.learners.bayes import NaiveBayes
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.heads.learners.neighbours import MovedCentres, fit_on_centres
from edge_ml.stages.heads.learners.penalty import best_penalty
from edge_ml.stages.options import Layers

MAX_SVM_ROWS = 4000
"""An SVM sees a sample of this many: its time grows with their square, and its size with their number."""
LDA_WEIGHT = 0.3
"""LDA has this weight in a blend, since its scores run larger than those of logistic regression."""
CLASSIFIER_PENALTIES = np.array([0.01, 0.03, 0.1])
"""These are multiplied by the features' total variance.

They stay small because the squared error would often choose a larger penalty, which is less often right.
"""
REGRESSOR_PENALTIES = np.logspace(-5, 1, 13)
MOST_LEARNED_PROTOTYPES = 64
"""Up to this many prototypes for each class are refined. More are left at their k-means centres."""


def fitted(job: Job, classifier: Any, regressor: Any = None, each: bool = False) -> Any:
    """Fits the classifier, or the regressor on standardised targets.

    With `each`, every output gets its own estimator.
    """
    several = each and job.y.ndim > 1
    if job.task is not Task.REGRESS:
        return (multioutput.MultiOutputClassifier(classifier) if several else classifier).fit(job.X, job.y)
    regressor = multioutput.MultiOutputRegressor(regressor) if several else regressor
    return TransformedTargetRegressor(regressor, transformer=StandardScaler(), check_inverse=False).fit(job.X, job.y)


def linear(job: Job, cost: float | None = None) -> Any:
    classifier = linear_model.RidgeClassifier(1 / (cost or 1))
    regressor = linear_model.Ridge(1 / (cost or 1e6))
    return fitted(job, classifier, regressor, each=job.task is Task.MULTILABEL)


def ridge(job: Job, cost: float | None = None) -> Any:
    """Fits a ridge regression, with the penalty that does best by leave-one-out, which has a closed form.

    With a `cost`, the penalty is the features' total variance over that.
    """
    variance = job.X.var(axis=0).sum() or 1
    if cost:
        return linear(job, cost / variance)
    is_tall = len(job.X) > job.X.shape[1]
    if is_tall and job.task is Task.CLASSIFY:
        members = job.y[:, None] == np.unique(job.y)
        penalty = best_penalty(job.X, members.astype(np.float64), variance * CLASSIFIER_PENALTIES)
        return fitted(job, linear_model.RidgeClassifier(penalty))
    if is_tall and job.task is Task.REGRESS:
        targets = StandardScaler().fit_transform(job.y.reshape(len(job.y), -1))
        return fitted(job, None, linear_model.Ridge(best_penalty(job.X, targets, variance * REGRESSOR_PENALTIES)))
    classifier = linear_model.RidgeClassifierCV(variance * CLASSIFIER_PENALTIES)
    regressor = linear_model.RidgeCV(variance * REGRESSOR_PENALTIES)
    return fitted(job, classifier, regressor, each=job.task is Task.MULTILABEL)


def lda(job: Job) -> Any:
    """Fits linear discriminant analysis. The fewer the examples for each feature, the more its covariance is shrunk."""
    shrinkage = np.clip(job.X.shape[1] / len(job.y) / 2, 0.02, 0.5)
    blur = job.X.std(axis=0) / 10_000
    # Each row is taken twice, a hair apart: classes with one row, or with no spread, would leave it nothing to go by.
    return LinearDiscriminantAnalysis("lsqr", shrinkage).fit(np.r_[job.X - blur, job.X + blur], np.tile(job.y, 2))


def logistic(job: Job, cost: float = 1) -> Any:
    return fitted(job, linear_model.LogisticRegression(C=cost, max_iter=500), each=True)


def blend(job: Job) -> Any:
    """Sums logistic regression and LDA, which err in different ways, into one linear model."""
    both = logistic(job)
    other = lda(job)
    both.coef_ = both.coef_ + LDA_WEIGHT * other.coef_
    both.intercept_ = both.intercept_ + LDA_WEIGHT * other.intercept_
    return both


def linear_svm(job: Job, cost: float = 1) -> Any:
    regressor = machines.LinearSVR(C=cost, loss="squared_epsilon_insensitive", random_state=job.seed)
    return fitted(job, machines.LinearSVC(C=cost, random_state=job.seed), regressor, each=True)


def svm(job: Job, kernel: str = "rbf", degree: int = 3, cost: float = 3) -> Any:
    settings = {"kernel": kernel, "degree": degree, "C": cost, "coef0": 1}
    return fitted(job.subset(MAX_SVM_ROWS), machines.SVC(**settings), machines.SVR(**settings), each=True)


def knn(
    job: Job,
    neighbors: int | None = None,
    metric: str = "euclidean",
    weights: str = "uniform",
    prototypes: int | None = None,
) -> Any:
    k = neighbors or (3 if job.task is Task.REGRESS else 1)
    if job.task is Task.CLASSIFY and k == 1 and metric == "euclidean" and (prototypes or 4) <= MOST_LEARNED_PROTOTYPES:
        return MovedCentres(prototypes or 4, job.seed).fit(job.X, job.y)
    if job.task is Task.REGRESS:
        estimator = KNeighborsRegressor(k, metric=metric, weights=weights)
        count = prototypes or max(256, 8 * k)
    else:
        estimator = KNeighborsClassifier(k, metric=metric, weights=weights)
        count = prototypes or max(16, 4 * k)
    return fit_on_centres(estimator, job.X, job.y, count, job.seed)


def naive_bayes(job: Job, smoothing: float = 1) -> Any:
    return NaiveBayes(job.states, smoothing).fit(job.X, job.y)


def impurity(job: Job, criterion: str | None, usual: str) -> str:
    if criterion and job.task is Task.REGRESS:
        raise InputError("--criterion is for classes; a regression tree minimises the squared error.")
    return criterion or usual


def tree(job: Job, criterion: str | None = None, leaves: int = 64) -> Any:
    settings = {"max_leaf_nodes": max(2, leaves), "random_state": job.seed}
    classifier = DecisionTreeClassifier(criterion=impurity(job, criterion, "entropy"), **settings)
    return fitted(job, classifier, DecisionTreeRegressor(**settings))


def forest(job: Job, criterion: str | None = None, trees: int = 30, leaves: int = 128) -> Any:
    settings = {"n_estimators": trees, "max_leaf_nodes": max(2, leaves), "random_state": job.seed}
    classifier = ensemble.RandomForestClassifier(criterion=impurity(job, criterion, "gini"), **settings)
    return fitted(job, classifier, ensemble.RandomForestRegressor(max_features=0.7, **settings))


def boosting(job: Job, trees: int | None = None, leaves: int | None = None) -> Any:
    """Fits gradient-boosted trees. `trees` is their number for each class or target."""
    rounds = 100 if job.task is Task.REGRESS else 30
    size = 16 if job.task is Task.REGRESS else 8
    settings = {
        "max_iter": trees or rounds,
        "max_leaf_nodes": max(2, leaves or size),
        "learning_rate": 0.2,
        "l2_regularization": 1.0,
        "min_samples_leaf": min(10, max(1, len(job.y) // 100)),
        "early_stopping": False,
        "random_state": job.seed,
    }
    classifier = ensemble.HistGradientBoostingClassifier(**settings)
    return fitted(job, classifier, ensemble.HistGradientBoostingRegressor(**settings), each=True)


def mlp(job: Job, hidden: Layers = "32") -> Any:
    sizes = [int(size) if size.strip().isdecimal() else 0 for size in str(hidden).strip("()[],").split(",")]
    if not all(0 < size <= 1024 for size in sizes):
        raise InputError(f"--hidden is the layers' sizes, each 1 to 1,024, with commas between them; not {hidden}.")
    epochs = min(1000, max(20, 400_000 // len(job.y)))
    settings = {"hidden_layer_sizes": sizes, "learning_rate_init": 0.003, "max_iter": epochs, "random_state": job.seed}
    return fitted(job, MLPClassifier(alpha=0.05, **settings), MLPRegressor(alpha=1e-3, tol=1e-6, **settings))
