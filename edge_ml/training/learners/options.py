"""The hyperparameters that a user may give a learner."""

from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from edge_ml.errors import InputError

MAX_CLUSTERS = 256
Layers = str | int | list[int] | tuple[int, ...]
"""The sizes of hidden layers: one, several, or a text with commas between them."""

CHOICES = {
    "metric": ("euclidean", "manhattan"),
    "weights": ("uniform", "distance"),
    "kernel": ("rbf", "poly"),
    "criterion": ("gini", "entropy"),
    "direction": ("bottom-up", "top-down"),
}
WHOLE_RANGES = {
    "neighbors": (1, 1024),
    "prototypes": (1, 100_000),
    "degree": (1, 6),
    "trees": (1, 1000),
    "epochs": (1, 10_000),
    "leaves": (2, 10_000),
    "clusters": (1, MAX_CLUSTERS),
}
REAL_RANGES = {"cost": (1e-6, 1e6), "smoothing": (0, 1e6), "distance": (1e-12, 1e12)}


@dataclass(frozen=True, kw_only=True)
class LearnerOptions:
    """None leaves an option to the learner, whose function has a keyword of the same name with its own default."""

    neighbors: int | None = None
    metric: str | None = None
    weights: str | None = None
    prototypes: int | None = None
    kernel: str | None = None
    degree: int | None = None
    cost: float | None = None
    smoothing: float | None = None
    criterion: str | None = None
    trees: int | None = None
    leaves: int | None = None
    hidden: Layers | None = None
    epochs: int | None = None
    clusters: int | None = None
    distance: float | None = None
    direction: str | None = None
    grid: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        """Those that are set, as keywords."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def check_values(self) -> None:
        for name, value in self.given.items():
            if name in CHOICES and value not in CHOICES[name]:
                raise InputError(f"--{name} is {' or '.join(CHOICES[name])}, not {value}.")
            if name in WHOLE_RANGES:
                least, most = WHOLE_RANGES[name]
                if not (isinstance(value, Integral) and least <= int(value) <= most):
                    raise InputError(f"--{name} is {least:g} to {most:g}, as a whole number, not {value}.")
            if name in REAL_RANGES:
                low, high = REAL_RANGES[name]
                if not (isinstance(value, Real) and low <= float(value) <= high):
                    raise InputError(f"--{name} is {low:g} to {high:g}, not {value}.")
