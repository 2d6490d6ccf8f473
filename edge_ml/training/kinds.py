"""The kinds of model, with settings that suit a small chip."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from edge_ml.training.prototypes import Prototypes


class Kind(NamedTuple):
    make: Callable[[int, int], Any]
    """An unfitted estimator, for a seed and a number of examples."""
    scaled: bool = True
    """Whether it needs its features standardised."""


def mlp(seed: int, examples: int) -> Any:
    epochs = min(1000, max(20, 400_000 // examples))
    return MLPClassifier((32,), alpha=0.05, learning_rate_init=0.003, max_iter=epochs, random_state=seed)


KINDS = {  # the cheapest first
    "tree": Kind(
        lambda seed, _: DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=64, random_state=seed), False
    ),
    "linear-svm": Kind(lambda seed, _: LinearSVC(random_state=seed)),
    "knn": Kind(lambda seed, _: Prototypes(4, seed)),
    "mlp": Kind(mlp),
    "forest": Kind(lambda seed, _: RandomForestClassifier(30, max_leaf_nodes=128, random_state=seed), False),
}
