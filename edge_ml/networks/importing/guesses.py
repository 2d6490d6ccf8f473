"""A network's task and the names of its outputs are guessed aloud, where the user does not give them."""

import logging

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.model import Label, Task
from edge_ml.model.interface import MAX_LABELS
from edge_ml.networks.importing.answers import answer_names, lists_labels
from edge_ml.networks.importing.original import Original
from edge_ml.scoring.targets import guess_task

log = logging.getLogger(__name__)


def task_of_answers(examples: Examples, width: int) -> tuple[Task, bool]:
    """Returns the task that `train` would choose, and whether the answers fit the network's number of outputs."""
    columns = examples.answers.shape[1]
    if columns > 1:
        return guess_task(examples), columns == width
    if width > 1 and lists_labels(examples):
        return Task.MULTILABEL, True
    task = guess_task(examples)
    return task, task != Task.CLASSIFY or 2 <= len(examples.labels()[1]) <= max(width, 2)


def guessed_task(original: Original, given: tuple[Label, ...]) -> Task:
    """An int8 network is a regression unless something shows otherwise. A float one of several outputs is not."""
    size, width = original.sizes
    is_int8 = original.network.is_int8
    examples = original.examples
    if original.output == "variable" and not is_int8:  # as skl2onnx calls a regressor's output
        return Task.REGRESS
    if examples and examples.recordings.answers.shape[1] and not (is_int8 and size == width):
        task, fits = task_of_answers(examples, width)
        return task if fits or (width > 1 and not is_int8) else Task.REGRESS
    if is_int8 and len(given) < 2:
        return Task.REGRESS
    if original.network.ending.kind == "logistic":
        return Task.CLASSIFY if width == 1 else Task.MULTILABEL
    return Task.REGRESS if width == 1 else Task.CLASSIFY


def choose_task(original: Original, asked: str | None, given: tuple[Label, ...]) -> Task:
    network = original.network
    size, width = original.sizes
    if asked:
        task = Task(asked)
    elif original.file.ranked or network.chooses or (width, len(given)) == (1, 2):
        task = Task.CLASSIFY
    else:
        task = guessed_task(original, given)
        if width > 1 or original.examples or network.gives_probabilities:
            log.warning("The task is taken to be %s. If not, pass --task.", task)
        if size == width > 1:
            log.warning(
                "%s gives as many values as it takes. If it is an autoencoder, --task anomaly with normal DATA makes a "
                "detector of it.",
                network.source,
            )
    if task == Task.MULTILABEL and width > MAX_LABELS:
        raise InputError(f"{network.source} has {width} outputs, and --task multilabel takes up to {MAX_LABELS}.")
    return task


def name_outputs(original: Original, task: Task, given: tuple[Label, ...]) -> tuple[Label, ...]:
    """Returns the user's names, else the file's, else the recordings' labels in sorted order, else numbers from 0."""
    file = original.file
    _, width = original.sizes
    count = max(width, 2) if task == Task.CLASSIFY else width
    if given and len(given) != count:
        raise InputError(f"{file.path} has {count} outputs or classes, but --labels names {len(given)}.")
    if given or len(file.labels) == count:
        return given or file.labels
    numbers = tuple(range(count))
    if not original.examples or len(found := answer_names(original.examples, task)) != count:
        if not file.is_int8:
            log.warning("The outputs are numbered from 0. Name them with --labels.")
        return numbers
    if found != numbers and count > 1:
        names = ", ".join(map(repr, found))
        log.warning("The outputs are taken to be, in this order: %s. If not, pass --labels.", names)
    return found
