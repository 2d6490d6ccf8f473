"""This head makes a classifier, a regression or a multilabel model of a network."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.data.windows import with_named_classes
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints, build
from edge_ml.lowering.outputs import agreement, assemble
from edge_ml.model import Contract, Label, Model, Task
from edge_ml.model.interface import Interface
from edge_ml.model.metadata import Facts
from edge_ml.networks.encoder import Lowered, Updates, as_scores
from edge_ml.networks.importing.answers import Truth
from edge_ml.networks.importing.calibration import (
    ENOUGH_EXAMPLES,
    LEAST_EXAMPLES,
    Calibration,
    CheckedModel,
    calibrate,
    check_enough,
)
from edge_ml.networks.importing.guesses import choose_task, name_outputs
from edge_ml.networks.importing.int8_original import Int8Original
from edge_ml.networks.importing.options import ImportOptions, given_labels
from edge_ml.networks.importing.original import Original
from edge_ml.networks.importing.scaling import Scaling
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize.value import SAFE, Value

log = logging.getLogger(__name__)

TIE_PARTS = 16
"""Breaking a tie moves a score by less than one in this many parts of its step."""


def decided(network: Network, task: Task, outputs: Floats) -> NDArray[Any]:
    """Turns the network's own outputs into answers, in the form that `outputs.answers` gives."""
    if task == Task.REGRESS:
        return outputs
    if task == Task.CLASSIFY and outputs.shape[1] > 1:
        return np.asarray(outputs.argmax(axis=1))
    return outputs > (0.5 if network.gives_probabilities else 0)


def check_coverage(examples: Examples, task: Task, names: tuple[Label, ...], answers: NDArray[Any], doubt: str) -> bool:
    """Refuses recordings that cannot show the network's ranges. Returns whether they hold every class."""
    check_enough(examples, "examples")
    has_classes = task == Task.CLASSIFY and examples.recordings.answers.shape[1] == 1
    if task == Task.REGRESS or (has_classes and len(set(examples.labels()[0]) - {-1}) >= len(names)):
        return True
    seen = set(answers.ravel().tolist() if task == Task.CLASSIFY else np.flatnonzero(answers.any(axis=0)))
    if not (absent := [name for at, name in enumerate(names) if at not in seen]):
        return True
    lack = f"On {examples.recordings.source} the network never answers {', '.join(map(repr, absent))}"
    if 2 * len(absent) >= len(names):
        raise InputError(f"{lack}, so its ranges for them are unknown. {doubt or 'Give recordings of every class.'}")
    log.warning("%s, so the model is made wider. Recordings of every class let it be checked for them too.", lack)
    return False


def above_half(probabilities: Value) -> Value:
    """Returns scores that are above 0 just where the probabilities are above one half."""
    half = np.floor((0.5 - probabilities.zero) / probabilities.step)
    scores = probabilities.derive(build.sub(probabilities.node, half), probabilities.step)
    return replace(scores, probabilities=probabilities)


def with_ties_broken(scores: Value) -> Value:
    """Rounded scores are often equal. This keeps the first of them the greatest, wherever they are moved."""
    parts = TIE_PARTS * scores.width
    if np.ptp(scores.step) or scores.node.bounds.peak.max() > SAFE // 2 // parts:
        return scores
    node = build.sub(build.mul(scores.node, parts), np.arange(scores.width))
    return replace(scores.derive(node, scores.step / parts, scores.zero), probabilities=scores.probabilities)


@dataclass(frozen=True)
class Predictor:
    original: Original
    task: Task
    names: tuple[Label, ...]
    """The names are in the order of the outputs. One output may stand for two classes."""
    expected: NDArray[Any]
    """These are the network's own answers for the examples."""
    truth: Truth | None = None
    has_every_class: bool = True

    @staticmethod
    def of(original: Original, options: ImportOptions) -> "Predictor":
        """Settles the task and the names, runs the network, and warns if the recordings' answers contradict it."""
        given = given_labels(options.labels)
        task = choose_task(original, options.task, given)
        names = name_outputs(original, task, given)
        if not (examples := original.examples):
            return Predictor(original, task, names, np.empty(0))
        expected = decided(original.network, task, original.outputs(examples))
        if isinstance(original, Int8Original):
            interface = Interface(original.contract, task, names, ((1.0, 0.0),) * len(names))
            truth = Truth.of(with_named_classes(examples, interface), task, names)
            doubt = truth.doubt(expected, expected) if truth else ""
            has_every_class = task != Task.CLASSIFY or len(np.unique(expected)) == len(names)
        else:
            doubt = ""
            if truth := Truth.of(examples, task, names):
                standardized = replace(original, scaling=Scaling.standard(examples.recordings)).outputs(examples)
                doubt = truth.doubt(expected, decided(original.network, task, standardized))
            has_every_class = check_coverage(examples, task, names, expected, doubt)
        if doubt:
            log.warning(doubt)
        elif truth and (missed := truth.never_found(expected)):
            log.warning(
                "On these recordings the network never finds %s. Check the order of --labels, and the input's scaling.",
                ", ".join(repr(names[at]) for at in missed),
            )
        return Predictor(original, task, names, expected, truth, has_every_class)

    @property
    def network(self) -> Network:
        network = self.original.network
        return network if self.task == Task.REGRESS else network.before_probabilities()

    @property
    def order(self) -> Ints:
        """Returns the output for each of the model's labels. A calibrated classifier has its labels sorted."""
        is_sorted = self.task == Task.CLASSIFY and not self.original.network.is_int8
        return np.argsort(self.names) if is_sorted else np.arange(len(self.names))

    def calibration(self) -> Calibration:
        """A regression shows the size of its error on every example, so a few are enough to check 8 bits."""
        examples = self.original.examples
        assert examples
        enough = LEAST_EXAMPLES if self.task == Task.REGRESS else ENOUGH_EXAMPLES
        checks_bytes = self.has_every_class and len(examples) >= enough
        return calibrate(examples, examples.recordings.values, self.has_every_class, checks_bytes)

    def scores(self, y: Value) -> Value:
        """Turns the output into scores that compare with each other or, where each stands by itself, with 0."""
        if self.task == Task.REGRESS:
            return y
        network = self.network
        if network is self.original.network and network.gives_probabilities:
            y = y.as_votes() if self.task == Task.CLASSIFY and y.width > 1 else above_half(y)
        else:
            y = as_scores(y)
        if np.array_equal(self.order, np.arange(len(self.names))):
            return y
        if self.original.network.rounds:
            y = with_ties_broken(y)
        return -y if y.width == 1 else y[self.order]

    def model(self, contract: Contract, _x: Value, y: Value, updates: Updates | None = None) -> Model:
        original = self.original
        facts = Facts(kind="imported int8 network" if original.network.is_int8 else "imported network")
        if original.examples:
            facts |= Facts(examples=len(original.examples)) | self.scored(self.expected)
        classes = self.expected.ravel() if self.task == Task.CLASSIFY else None
        guard = original.guard(contract, self.task, classes, self.has_every_class)
        with refusing(original.file.path, "its output"):
            labels = [self.names[at] for at in self.order]
            return assemble(contract, self.task, labels, self.scores(y), facts, guard=guard, updates=updates)

    def scored(self, answers: NDArray[Any]) -> Facts:
        if not self.truth:
            return Facts()
        score = self.truth.score(answers)
        return Facts(r2=score) if self.task == Task.REGRESS else Facts(accuracy=score)

    def checked(self, contract: Contract, x: Value, y: Lowered, calibration: Calibration) -> CheckedModel:
        model = self.model(contract, x, *y)
        outputs = calibration.examples.outputs(model)
        actual = self.order[outputs["prediction"]] if model.chooses else model.answers(outputs)
        held_out = calibration.held_out
        return CheckedModel(
            replace(model, facts=model.facts | self.scored(actual)),
            agreement(self.task, actual, self.expected),
            agreement(self.task, actual[held_out], self.expected[held_out]),
        )
