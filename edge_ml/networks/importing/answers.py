"""The recordings' own answers name a network's outputs, and show whether it gets the input that it was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.model import Label, Task
from edge_ml.model.names import identity
from edge_ml.scoring.targets import SUPERVISED, flags, guess_task

NEAR_CHANCE = 0.1
"""A score is no better than chance if it gains only this share of the way from chance to a perfect score."""


def answer_names(examples: Examples, task: str | None) -> tuple[Label, ...]:
    """Returns names for the outputs, taken from the recordings' label columns."""
    answers = examples.recordings.answers
    if answers.shape[1] != 1 or (task or guess_task(examples)) == Task.REGRESS:
        return tuple(answers.columns)
    return flags(examples, ()).labels if task == Task.MULTILABEL and lists_labels(examples) else examples.labels()[1]


def lists_labels(examples: Examples) -> bool:
    return any("|" in str(cell) for cell in examples.answers.iloc[:, 0].unique())


@dataclass(frozen=True)
class Truth:
    """These are the recordings' own answers, in the terms of a network's outputs."""

    task: Task
    y: NDArray[Any]
    given: NDArray[np.bool_]

    @classmethod
    def of(cls, examples: Examples, task: Task, names: tuple[Label, ...]) -> "Truth | None":
        """Returns None where the recordings have no answers that go with those outputs."""
        try:
            y, given, labels = SUPERVISED[task](examples, names)
        except InputError:
            return None
        if task == Task.CLASSIFY:
            given = given & (y < len(names))
        elif list(map(identity, labels)) != list(map(identity, names)) and (len(labels), len(names)) != (1, 1):
            return None
        return cls(task, y.reshape(len(y), -1)[given], given) if given.any() else None

    def score(self, answers: NDArray[Any]) -> float:
        answers = answers.reshape(len(answers), -1)[self.given]
        if self.task == Task.REGRESS:
            return float(1 - (((answers - self.y) ** 2).mean(axis=0) / self.y.var(axis=0).clip(1e-30)).mean())
        return float((answers == self.y).all(axis=1).mean())

    def never_found(self, answers: NDArray[Any]) -> list[int]:
        """Returns the classes that the recordings have, and that a classifier finds in none of their examples."""
        if self.task != Task.CLASSIFY:
            return []
        return list(np.setdiff1d(self.y, self.y[answers.reshape(len(answers), -1)[self.given] == self.y]).tolist())

    @property
    def chance(self) -> float:
        """Returns the score of always giving the commonest answer, or the mean."""
        if self.task == Task.REGRESS:
            return 0.0
        return float(np.unique(self.y, axis=0, return_counts=True)[1].max() / len(self.y))

    def doubt(self, answers: NDArray[Any], on_standardized: NDArray[Any]) -> str:
        """Returns a warning if the network is no better than chance, or far better on standardized input; else ""."""
        score, standardized = self.score(answers), self.score(on_standardized)
        margin = NEAR_CHANCE * (1 - self.chance)
        at_chance = self.chance < 1 and score <= self.chance + margin
        mended = standardized > max(score, self.chance) + margin and self.chance < 1
        if not at_chance and not mended:
            return ""
        measure = "R²" if self.task == Task.REGRESS else "accuracy"
        found = f"On these recordings the network's {measure} is {score:.3f}"
        if at_chance:
            found += f", which is no better than chance ({self.chance:.3f})"
        if mended:
            way_out = f"On standardized input it is {standardized:.3f}: pass --standardize, or"
        else:
            way_out = "Check the order of --channels and --labels. If it was trained on scaled input, pass"
        return f"{found}. {way_out} the --input-mean and --input-std of its training."
