"""Lists the kinds of model for each task, and checks the options that they are given."""

from inspect import signature

from edge_ml.errors import InputError
from edge_ml.model import Task
from edge_ml.stages.chain import Encoder, Head, Learner
from edge_ml.stages.heads.learners import clusters, detectors, supervised, views
from edge_ml.stages.options import AUTO

EVERY_TARGET: dict[str, Learner] = {
    "tree": supervised.tree,
    "linear": supervised.linear,
    "ridge": supervised.ridge,
    "linear-svm": supervised.linear_svm,
    "knn": supervised.knn,
    "mlp": supervised.mlp,
    "boosting": supervised.boosting,
    "forest": supervised.forest,
    "svm": supervised.svm,
}
KINDS: dict[Task, dict[str, Learner]] = {
    Task.CLASSIFY: EVERY_TARGET
    | {
        "logistic": supervised.logistic,
        "lda": supervised.lda,
        "blend": supervised.blend,
        "naive-bayes": supervised.naive_bayes,
    },
    Task.REGRESS: EVERY_TARGET,
    Task.MULTILABEL: EVERY_TARGET | {"logistic": supervised.logistic},
    Task.CLUSTER: {
        "kmeans": clusters.kmeans,
        "hierarchical": clusters.hierarchical,
        "dbscan": clusters.dbscan,
        "som": clusters.som,
    },
    Task.ANOMALY: {
        "mahalanobis": detectors.mahalanobis,
        "views": views.views,
        "kmeans": detectors.centroids,
        "pca-residual": detectors.pca_residual,
        "forest": detectors.isolation_forest,
    },
}
USUAL = {
    Task.CLASSIFY: "logistic",
    Task.REGRESS: "linear",
    Task.MULTILABEL: "logistic",
    Task.CLUSTER: "kmeans",
    Task.ANOMALY: "mahalanobis",
}
"""`--model auto` uses these kinds where there are no answers to search by, or too few."""
TREES = ("tree", "forest", "boosting")


def kind_for(task: Task, model: str) -> str:
    return USUAL[task] if model == AUTO else model


def check_learner(task: Task, model: str, encoder: Encoder, head: Head) -> None:
    """Refuses an option that the learner does not take, rather than ignore it."""
    searched = model == AUTO and task.traits.supervised  # the search sets the options itself
    taken = signature(encoder.learners(task)[kind_for(task, model)]).parameters
    for name in head.hyperparameters:
        if searched or name not in taken:
            raise InputError(f"--{name} is no option of --model {model} for --task {task}. Name a kind that takes it.")
