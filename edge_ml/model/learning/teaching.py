"""Implements `Model.learn`: it learns from windows as a device would, and tells the user how that went."""

import base64
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints, Words
from edge_ml.ir.graph import BATCH_ELEMENTS
from edge_ml.model.contract import Contract, as_numbers
from edge_ml.model.learning import baseline, prototypes
from edge_ml.model.learning.freezing import AnyModel, Lesson, with_baseline, with_prototypes
from edge_ml.model.learning.memory import Status
from edge_ml.model.metadata import Facts, Learned, Lessons, TaughtMemory
from edge_ml.model.names import Label, folded, identity
from edge_ml.model.normal import Normal, among, normal_for_scoring, trained_normal
from edge_ml.model.ranges import training_ranges

log = logging.getLogger(__name__)

MOST_REFUSED = 0.25
"""If a greater share of a label's windows cannot be learned, no model is made."""
MOST_MISSED = 0.2
"""A warning is logged if the new model gets a greater share of a label's taught windows wrong."""
LEAST_DISTANCE = 2 / 3
"""A new prototype lies within a known class if it is nearer to that one's than this share of a class's radius."""
SAFE_DISTANCE = 1.25
"""Up to this share, it is taught with a warning."""
NEEDED_FOR_NORMAL = (
    f"{baseline.WINDOWS_NEEDED} steady windows, and {baseline.SETTLED} more for each further operating state"
)
POOR_LESSON = (
    "The lesson is poor: the machine varied so much that `prediction` may miss even a large fault. Go by `level`, "
    "or learn from steadier states, with a slot for each."
)
OUTDATED = ("validation", "testing", "events", "search", "cost", "options", "float_agreement")
"""These facts of a model no longer hold once it has learned."""

Cells = list[Label | None]
"""Holds each example's label, or None if it has none."""


def column_of(X: Any, wanted: str) -> Any:
    """Returns a DataFrame's column of that name, or None."""
    return next((X[name] for name in getattr(X, "columns", ()) if folded(str(name)) == wanted), None)


def labels_in(X: Any) -> Any:
    return column_of(X, "label")


def as_label(cell: Any) -> Label | None:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    is_no_number = isinstance(cell, float) and not math.isfinite(cell)
    return cell if isinstance(cell, Label) and not is_no_number and identity(cell) else None


def as_cells(y: ArrayLike | None, count: int) -> Cells:
    """Returns a label or None for each of `count` examples. A single label stands for all of them."""
    cells = np.asarray(y, object).ravel().tolist() if np.ndim(y) else [y] * count  # type: ignore[arg-type]
    if len(cells) != count:
        raise InputError(f"X has {count:,} examples, and y has {len(cells):,} labels.")
    return list(map(as_label, cells))


def takes_in(contract: Contract, X: Any, y: ArrayLike | None) -> tuple[list[NDArray[Any]], Cells]:
    """Returns the takes' samples and labels. In a DataFrame, a take ends where the recording or the label changes."""
    if not hasattr(X, "columns"):
        takes = [as_numbers(contract.values_of(take)) for take in X] if np.iterable(X) else []
        return takes, as_cells(y, len(takes))
    labels = as_cells(labels_in(X) if y is None else y, len(X))
    rows = zip(labels, *(as_cells(column_of(X, name), len(X)) for name in ("recording", "subject")), strict=True)
    lengths = [len(list(run)) for _, run in groupby(rows)]
    ends = np.cumsum(lengths, dtype=np.intp)
    return np.split(as_numbers(contract.values_of(X)), ends)[:-1], [labels[end - 1] for end in ends]


def windows_of(take: NDArray[Any], contract: Contract) -> list[NDArray[Any]]:
    """Returns a take's windows in counts. A short take is centred in one and padded; a long one gives several."""
    window, channels = contract.window, len(contract.channels)
    if take.shape[1:] != (channels,) or not len(take):
        raise InputError(f"A take is samples × {channels} channels, but one in X has the shape {take.shape}.")
    missing = max(0, window - len(take))
    take = np.pad(contract.quantize(take), ((missing // 2, missing - missing // 2), (0, 0)), "edge")
    spare = len(take) - window
    return [take[start : start + window] for start in range(spare % contract.hop // 2, spare + 1, contract.hop)]


def numbered(known: Sequence[Label], taught: Sequence[Label]) -> tuple[Ints, tuple[Label, ...]]:
    """Returns each taught label's index, and all labels. New ones follow the known, in the order of their first use."""
    labels = {identity(label): label for label in known}
    for label in taught:
        labels.setdefault(identity(label), label)
    indices = {key: index for index, key in enumerate(labels)}
    return np.array([indices[identity(label)] for label in taught], np.int64), tuple(labels.values())


def check_steps(statuses: Ints, what: str, needed: str) -> None:
    """Checks the statuses of one label's windows. Refuses if too many could not be learned, or there were too few."""
    causes = {
        Status.MEMORY_FULL: "found no room, as the memory is full. Train with more --slots",
        Status.OUT_OF_REACH: "lie beyond what the model's counts can hold. Check the units, or train on some of them",
        Status.DEAD_SENSOR: "come from a sensor that is dead or stuck. Check it, and record again",
    }
    for status, cause in causes.items():
        refused = int((statuses == status).sum())
        problem = f"{refused:,} of the {len(statuses):,} windows of {what} {cause}."
        if refused > MOST_REFUSED * len(statuses):
            raise InputError(problem)
        if refused:
            log.warning(problem)
    if Status.ENOUGH not in statuses:
        if quiet := (statuses == Status.TOO_QUIET).sum():
            needed += f" that exceed the model's trigger, which {quiet:,} do not"
        raise InputError(f"Learning {what} takes {needed}, and the {len(statuses):,} here are too few.")


def check_answers(is_right: NDArray[np.bool_], what: str, advice: str) -> None:
    if (missed := 1 - is_right.mean()) > MOST_MISSED:
        log.warning("The new model has another answer for %.0f%% of the windows of %s. %s", 100 * missed, what, advice)


def ranges_of(contract: Contract, counts: NDArray[Any], classes: Ints) -> Floats:
    batches = np.array_split(counts, 1 + counts.size // BATCH_ELEMENTS)
    return np.reshape(training_ranges(contract, map(contract.reals, batches), classes), (-1, 2))


def finished(model: AnyModel, learned: AnyModel, lesson: Lesson, ranges: Floats, facts: Facts) -> AnyModel:
    about = Learned(
        model=model.id, windows=int(lesson.value(lesson.head.counts).sum()), slots=int(lesson.settled.sum())
    )
    kept = cast(Facts, {key: fact for key, fact in learned.facts.items() if key not in OUTDATED})
    return replace(learned, facts=kept | facts | {"ranges": ranges.tolist(), "learned": about})


def normal_facts(facts: Facts, labels: list[Label], normal: list[Label]) -> Facts:
    """Returns the facts that let `evaluate` take a newly named normal label in place of the trained one."""
    if among(normal, trained_normal(facts)) == normal:
        return {}
    others = dict.fromkeys(map(str, [*facts.get("anomalies", ()), *labels]))
    names = list(map(str, normal))
    return Facts(normal=names, anomalies=[label for label in others if not among([label], names)])


def learned_normal(
    model: AnyModel, head: baseline.Baseline, counts: NDArray[Any], y: Cells, normal: Normal
) -> AnyModel:
    """Returns a detector that has learned the normal windows. A window with no label counts as normal."""
    labels = [label for label in dict.fromkeys(y) if label is not None]
    if normal is not None and not labels:
        log.warning("The data has no labels for --normal to choose among, so all of it is taken for normal.")
    normal_labels = normal_for_scoring(labels, normal, model.facts, typed=True) if labels else []
    is_normal = np.array([label is None or label in normal_labels for label in y], bool)
    if not is_normal.any():
        raise InputError("No window is normal, so there is none to learn from. Name their label with --normal.")
    if not is_normal.all():
        log.warning("Left out %s windows that are not normal.", f"{(~is_normal).sum():,}")
    counts, one_class = counts[is_normal], np.zeros(is_normal.sum(), np.int64)

    assert model.learning
    memory = model.learning.memory.empty()
    check_steps(model.learning.learn(memory, counts), "normal", NEEDED_FOR_NORMAL)
    if (counts == counts[0]).all():  # the step of an older model does not refuse these
        raise InputError("All the windows are alike, so the sensor is dead or stuck. Check it, and record again.")
    lesson = Lesson(model, head, memory)
    learned = with_baseline(model, lesson)
    advice = "If the machine has more operating states than the memory has slots, train with more --slots."
    if set_aside := lesson.value(head.set_aside).item():
        log.warning("Set aside %s windows that fit no operating state. %s", f"{set_aside:,}", advice)
    if is_poor := model.learning.is_poor(memory):
        log.warning(POOR_LESSON)
    check_answers(learned.answers(learned.graph.run(counts)) == "normal", "normal", advice)
    facts = normal_facts(model.facts, labels, normal_labels) | Facts(poor_lesson=is_poor)
    return finished(model, learned, lesson, ranges_of(model.contract, counts, one_class), facts)


def check_apart(lesson: Lesson, head: prototypes.Prototypes, index: int, what: str, counts: NDArray[Any]) -> None:
    """Refuses a new class if most of its windows went to prototypes that lie within a known one."""
    distances = np.linalg.norm(lesson.value(head.points)[:, None] - head.known, axis=2).min(axis=1)
    windows = lesson.value(head.counts)[:, 0] * (lesson.value(head.labels)[:, 0] == index)
    known = lesson.model.labels[np.bincount(lesson.model.graph.run(counts)["prediction"][:, 0]).argmax()]
    if 2 * windows[distances < LEAST_DISTANCE * head.radius].sum() > windows.sum():
        raise InputError(
            f'The windows of {what} lie within a known class, and the model takes most for "{known}", which would '
            "lose many of its own to the new class. Check the label, or teach it all the same with --force."
        )
    if 2 * windows[distances < SAFE_DISTANCE * head.radius].sum() > windows.sum():
        log.warning('The windows of %s lie near "%s", which may lose many of its own. Evaluate the model.', what, known)


def with_lesson(
    model: AnyModel, head: prototypes.Prototypes, memory: Words, labels: tuple[Label, ...], ranges: Floats
) -> AnyModel:
    """Returns the classifier with this memory frozen into it, and with the facts by which it can forget again."""
    lesson = Lesson(model, head, memory)
    taught = [labels[index] for index in np.unique(lesson.value(head.labels)[lesson.settled])]
    latest = TaughtMemory(words=memory.tolist(), labels=list(labels), taught=taught, ranges=ranges.tolist())
    earlier = model.facts.get("lessons") or Lessons(trained=base64.b64encode(model.content).decode(), memories=[])
    lessons = Lessons(trained=earlier["trained"], memories=[*earlier["memories"], latest])
    trained = np.reshape(model.facts.get("ranges", ranges), ranges.shape)
    both = np.column_stack([np.minimum(ranges, trained)[:, 0], np.maximum(ranges, trained)[:, 1]])
    return finished(model, with_prototypes(model, head, lesson, labels), lesson, both, Facts(lessons=lessons))


def learned_classes(
    model: AnyModel, head: prototypes.Prototypes, counts: NDArray[Any], y: Cells, takes: Ints, force: bool
) -> AnyModel:
    """Returns a classifier that has learned the labelled windows.

    `takes` numbers the windows that go together. Such a take counts as right if one of its windows is.
    """
    has_label = [label is not None for label in y]
    if not any(has_label):
        raise InputError("A classifier is taught from examples with labels, and there is none. Give them as y.")
    counts, takes = counts[has_label], takes[has_label]
    indices, labels = numbered(model.labels, cast(list[Label], list(compress(y, has_label))))

    assert model.learning
    memory = model.learning.memory.empty()
    statuses = model.learning.learn(memory, counts, indices)
    names = {index: f'"{labels[index]}"' for index in indices.tolist()}
    for index, name in names.items():
        check_steps(statuses[indices == index], name, f"{prototypes.WINDOWS_NEEDED} windows alike")
    lesson = Lesson(model, head, memory)
    for index, name in names.items():
        if index >= len(model.labels) and not force:
            check_apart(lesson, head, index, name, counts[indices == index])
    learned = with_lesson(model, head, memory, labels, ranges_of(model.contract, counts, indices))
    is_right = np.isin(takes, takes[learned.graph.run(counts)["prediction"][:, 0] == indices])
    for index, name in names.items():
        check_answers(is_right[indices == index], name, "To its features they look like another class.")
    return learned


def taught(
    model: AnyModel, counts: NDArray[Any], y: Any, normal: Normal, takes: Ints | None = None, force: bool = False
) -> AnyModel:
    if not model.learning:
        raise InputError("This model cannot learn. Train it again with --adaptive.")
    counts = counts.reshape(len(counts), *model.input.shape)
    cells = as_cells(y, len(counts))
    head = model.learning.head
    if isinstance(head, baseline.Baseline):
        return learned_normal(model, head, counts, cells, normal)
    assert isinstance(head, prototypes.Prototypes)
    if normal is not None:
        raise InputError("--normal is only for a detector.")
    return learned_classes(model, head, counts, cells, np.arange(len(counts)) if takes is None else takes, force)


def taught_takes(
    model: AnyModel, takes: Sequence[NDArray[Any]], labels: Cells, normal: Normal = None, force: bool = False
) -> AnyModel:
    """Teaches a model of events the windows that hold these takes of real values."""
    contract = model.contract
    windows = [windows_of(take, contract) for take in takes]
    numbers = np.repeat(np.arange(len(takes)), list(map(len, windows))) if takes else np.zeros(0, np.int64)
    counts = np.array([window for each in windows for window in each])
    return taught(model, counts, [labels[number] for number in numbers], normal, numbers, force)
