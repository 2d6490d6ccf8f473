"""From an int8 network to a model: its task, the names of its outputs, and its score on any recordings."""

import logging
import math
from dataclasses import replace

import numpy as np

from edge_ml.convert.answers import answer_names, lists_labels
from edge_ml.convert.calibration import LEAST_EXAMPLES
from edge_ml.convert.detectors import suggest_detector
from edge_ml.convert.options import ImportOptions, given_labels
from edge_ml.convert.scaling import Truth
from edge_ml.convert.tflite.int8_input import read_examples, stated_contract
from edge_ml.convert.tflite.network import Int8Network, refusing
from edge_ml.data import Examples, Reading, Source
from edge_ml.data.windows import with_named_classes
from edge_ml.errors import InputError
from edge_ml.ir import Outputs
from edge_ml.lowering.outputs import assemble
from edge_ml.model import Label, Model, Task
from edge_ml.model.guard.fitting import fit_guard, most_saturated
from edge_ml.model.guard.limits import MOST_OVERFLOWING, Guard, overflows
from edge_ml.model.interface import MAX_LABELS
from edge_ml.model.metadata import Facts
from edge_ml.quantize.value import Value
from edge_ml.training.targets import guess_task
from edge_ml.training.trainer import reading_facts

log = logging.getLogger(__name__)


def task_of_answers(examples: Examples, width: int) -> Task:
    """The task that `train` would choose, if the recordings' answers can be those of so many outputs."""
    if examples.answers.shape[1] > 1:
        return guess_task(examples) if examples.answers.shape[1] == width else Task.REGRESS
    if width > 1 and lists_labels(examples):
        return Task.MULTILABEL
    has_classes = guess_task(examples) == Task.CLASSIFY and 2 <= len(examples.labels()[1]) <= max(width, 2)
    return Task.CLASSIFY if has_classes else Task.REGRESS


def guessed_task(network: Int8Network, width: int, given: tuple[Label, ...], examples: Examples | None) -> Task:
    is_one_row = network.file.outputs[0].shape[-1:] == (width,)
    if (network.ending == "SOFTMAX" and is_one_row and width > 1) or (width, len(given)) == (1, 2):
        return Task.CLASSIFY
    size = math.prod(network.input_shape)
    if examples and examples.recordings.answers.shape[1] and size != width:
        task = task_of_answers(examples, width)
    elif len(given) > 1:
        task = Task.MULTILABEL if network.ending == "LOGISTIC" else Task.CLASSIFY
    else:
        task = Task.REGRESS
    if width > 1 or examples or network.ending == "LOGISTIC":
        log.warning("The task is taken to be %s. If not, pass --task.", task)
    suggest_detector(network.file.path, size, width)
    return task


def name_outputs(
    network: Int8Network, task: Task, width: int, given: tuple[Label, ...], examples: Examples | None
) -> tuple[Label, ...]:
    """The user's names, else the recordings' labels in sorted order, else numbers from 0."""
    count = max(width, 2) if task == Task.CLASSIFY else width
    if task == Task.MULTILABEL and width > MAX_LABELS:
        raise InputError(f"{network.file.path} has {width} outputs, and --task multilabel takes up to {MAX_LABELS}.")
    if given and len(given) != count:
        raise InputError(f"{network.file.path} has {count} outputs or classes, but --labels names {len(given)}.")
    numbers = tuple(range(count))
    if given or not examples or len(found := answer_names(examples, task)) != count:
        return given or numbers
    if found != numbers and count > 1:
        log.warning(
            "The outputs are taken to be, in this order: %s. If not, pass --labels.", ", ".join(map(repr, found))
        )
    return found


def as_scores(network: Int8Network, output: Value, task: Task) -> Value:
    """After a softmax or a sigmoid the outputs are probabilities, and a label by itself holds above one half."""
    if task == Task.REGRESS or network.ending not in ("SOFTMAX", "LOGISTIC"):
        return output
    if task == Task.CLASSIFY and output.width > 1:
        return output.as_votes()
    return replace(output.scaled(1, -0.5), probabilities=output)


def guard_for(model: Model, examples: Examples, outputs: Outputs) -> Guard:
    """Fits the guard to the recordings, as far as they can stand for those that the network was trained on."""
    contract = model.contract
    overflowing = np.concatenate([overflows(contract, windows) for windows in examples.batches()])
    if overflowing.mean() > MOST_OVERFLOWING:
        return model.guard
    classes = outputs["prediction"][:, 0] if model.chooses else None
    has_all_classes = classes is None or len(np.unique(classes)) == len(model.labels)
    guard = Guard()
    if len(examples) >= LEAST_EXAMPLES and has_all_classes:
        guard = fit_guard(contract, examples.counts(contract), classes, model.task)
    return replace(guard, most_saturated=most_saturated(contract, examples[~overflowing].counts(contract)))


def scores_on(model: Model, examples: Examples, outputs: Outputs) -> Facts:
    """The accuracy or R², if the recordings have answers that go with the outputs."""
    truth = Truth.of(with_named_classes(examples, model), model.task, model.labels)
    if not truth:
        return Facts()
    score = truth.score(outputs["prediction"] if model.chooses else model.answers(outputs))
    if doubt := truth.doubt(score, standardized=score):
        log.warning(doubt)
    return Facts(r2=score) if truth.measure == "r2" else Facts(accuracy=score)


def int8_model(network: Int8Network, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    """The labels stay in the order of the outputs, so a class's index is the one that LiteRT's output gives."""
    if data is not None:
        contract, examples = read_examples(network, data, options, reading)
    elif options.standardize:
        raise InputError("--standardize needs DATA. Without any, give --input-mean and --input-std.")
    else:
        contract, examples = stated_contract(network, options, reading), None
    output = network.output(contract)
    given = given_labels(options.labels)
    task = Task(options.task or guessed_task(network, output.width, given, examples))
    labels = name_outputs(network, task, output.width, given, examples)

    def with_guard(guard: Guard, facts: Facts) -> Model:
        with refusing(network.file, "its output"):
            return assemble(contract, task, labels, as_scores(network, output, task), facts, guard=guard)

    model = with_guard(Guard(most_saturated=most_saturated(contract)), Facts(kind="imported int8 network"))
    if not examples:
        return model
    outputs = examples.outputs(model)
    facts = Facts(examples=len(examples)) | scores_on(model, examples, outputs)
    facts |= reading_facts(examples.recordings, reading)
    model = with_guard(guard_for(model, examples, outputs), model.facts | facts)
    for note in examples.notes + examples.out_of_range(model, examples.outputs(model)["out_of_range"]).notes:
        log.warning("%s", note)
    return model
