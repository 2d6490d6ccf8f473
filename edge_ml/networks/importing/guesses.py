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


def task_of_answers(examples: Examples, width: int, is_autoencoder: bool) -> Task | None:
    """Returns the task that `train` would choose, if the answers fit the network's number of outputs.

    Recordings may lack some classes, unless the network looks like an autoencoder.
    """
    columns = examples.recordings.answers.shape[1]
    if columns != 1:
        return guess_task(examples) if columns == width else None
    if width > 1 and lists_labels(examples):
        return Task.MULTILABEL
    if (task := guess_task(examples)) != Task.CLASSIFY:
        return task
    classes = len(examples.labels()[1])
    if width == 1 and classes > 2:
        return Task.REGRESS
    return task if (width if is_autoencoder else 2) <= classes <= max(width, 2) else None


def guessed_task(original: Original, given: tuple[Label, ...]) -> Task:
    """Goes by the recordings' answers and then by the outputs, and asks where neither tells."""
    size, width = original.sizes
    network = original.network
    if original.output == "variable":  # as skl2onnx calls a regressor's output
        return Task.REGRESS
    is_autoencoder = size == width and any(layer.inputs and layer.size < network.input.size for layer in network.layers)
    if original.examples and (task := task_of_answers(original.examples, width, is_autoencoder)):
        return task
    is_row = sum(length > 1 for length in network.output.shape[1:]) <= 1
    if width > 1 and not given and (is_autoencoder or not is_row):
        return Task.REGRESS
    if network.ending.kind == "logistic":
        return Task.CLASSIFY if width == 1 else Task.MULTILABEL
    if width == 1 or given:
        return Task.REGRESS if width == 1 else Task.CLASSIFY
    raise InputError(
        f"{network.source} gives {width} values. Are they the scores of classes, or quantities? Pass --task classify "
        "or --task regress."
    )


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
