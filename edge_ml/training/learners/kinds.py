"""The kinds of model for each task, and the options that they take."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from numbers import Integral, Real
from typing import Any

from edge_ml.errors import InputError
from edge_ml.training.learners import clusters, detectors, supervised
from edge_ml.training.learners.job import Job

Method = Callable[..., Any]

EVERY_TARGET: dict[str, Method] = {
    "tree": supervised.tree,
    "linear": supervised.linear,
    "linear-svm": supervised.linear_svm,
    "knn": supervised.knn,
    "mlp": supervised.mlp,
    "boosting": supervised.boosting,
    "forest": supervised.forest,
    "svm": supervised.svm,
}
KINDS: dict[str, dict[str, Method]] = {
    "classify": EVERY_TARGET
    | {
        "logistic": supervised.logistic,
        "lda": supervised.lda,
        "blend": supervised.blend,
        "naive-bayes": supervised.naive_bayes,
        "cnn": supervised.cnn,
    },
    "regress": EVERY_TARGET,
    "multilabel": EVERY_TARGET | {"logistic": supervised.logistic},
    "cluster": {
        "kmeans": clusters.kmeans,
        "hierarchical": clusters.hierarchical,
        "dbscan": clusters.dbscan,
        "som": clusters.som,
    },
    "anomaly": {
        "mahalanobis": detectors.mahalanobis,
        "kmeans": detectors.centroids,
        "pca-residual": detectors.pca_residual,
        "forest": detectors.isolation_forest,
    },
}
USUAL = {
    "classify": "logistic",
    "regress": "linear",
    "multilabel": "logistic",
    "cluster": "kmeans",
    "anomaly": "mahalanobis",
}
"""What `auto` means where there are no answers to search by, or too few."""
TREES = ("tree", "forest", "boosting")
CHOICES = {
    "metric": ("euclidean", "manhattan"),
    "weights": ("uniform", "distance"),
    "kernel": ("rbf", "poly"),
    "criterion": ("gini", "entropy"),
    "direction": ("bottom-up", "top-down"),
}
LIMITS = {
    "neighbors": (1, 1024),
    "prototypes": (1, 100_000),
    "degree": (1, 6),
    "trees": (1, 1000),
    "epochs": (1, 10_000),
    "leaves": (2, 10_000),
    "clusters": (1, clusters.MAX_CLUSTERS),
    "cost": (1e-6, 1e6),
    "smoothing": (0, 1e6),
    "distance": (1e-12, 1e12),
}


@dataclass(frozen=True)
class Learner:
    kind: str
    method: Method
    options: dict[str, Any]

    def __call__(self, job: Job) -> Any:
        return self.method(job, **self.options)


def learner_for(task: str, kind: str, options: dict[str, Any]) -> Learner:
    """With those of the options that it takes."""
    takes = list(signature(KINDS[task][kind]).parameters)[1:]
    return Learner(kind, KINDS[task][kind], {key: value for key, value in options.items() if key in takes})


def check_options(task: str, kind: str, options: dict[str, Any]) -> None:
    """An option that nothing takes is refused, not ignored."""
    if task not in KINDS:
        raise InputError(f'There is no task "{task}". Choose from {", ".join(KINDS)}.')
    if kind != "auto" and kind not in KINDS[task]:
        raise InputError(
            f'There is no model kind "{kind}" for --task {task}. Choose from auto, {", ".join(KINDS[task])}.'
        )
    taken = learner_for(task, USUAL[task] if kind == "auto" else kind, options).options
    for key, value in options.items():
        if key not in taken or (kind == "auto" and task not in ("cluster", "anomaly")):
            raise InputError(f"--{key} is no option of --model {kind} for --task {task}. Name a kind that takes it.")
        if key in CHOICES and value not in CHOICES[key]:
            raise InputError(f"--{key} is {' or '.join(CHOICES[key])}, not {value}.")
        if key in LIMITS:
            lo, hi = LIMITS[key]
            whole = isinstance(hi, int)
            if not (isinstance(value, Integral if whole else Real) and lo <= float(value) <= hi):
                raise InputError(f"--{key} is {lo:g} to {hi:g}{', as a whole number' * whole}, not {value}.")
