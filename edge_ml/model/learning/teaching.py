"""`Model.learn`: what a device would learn from some windows, as a model that needs no memory."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.graph import BATCH_ELEMENTS, rewritten
from edge_ml.ir.ops.layout import Constant
from edge_ml.model.guard import Guard
from edge_ml.model.learning import baseline, prototypes
from edge_ml.model.learning.learner import Learner
from edge_ml.model.learning.memory import Status, Words
from edge_ml.model.metadata import Facts, Learned
from edge_ml.model.names import Label, folded, identity
from edge_ml.model.normal import normal_for_scoring
from edge_ml.model.ranges import training_ranges
from edge_ml.model.tasks import Task

if TYPE_CHECKING:
    from edge_ml.model.model import Model

log = logging.getLogger(__name__)

MOST_REFUSED = 0.25
"""If a greater share of a label's windows cannot be learned, no model is made."""
NEEDED_FOR_NORMAL = f"{baseline.WINDOWS_NEEDED} windows, and {baseline.SETTLED} more for each further operating state"
OUTDATED = ("validation", "testing", "search", "cost", "options", "float_agreement")
"""The facts that no longer hold."""


def numbered(known: Sequence[Label], taught: Iterable[Label]) -> tuple[Ints, tuple[Label, ...]]:
    """Returns each taught label's index, and all labels. New ones follow the known, in the order of their first use."""
    labels = {identity(label): label for label in known}
    keys = []
    for label in taught:
        keys.append(identity(label))
        labels.setdefault(keys[-1], label)
    indices = {key: index for index, key in enumerate(labels)}
    return np.array([indices[key] for key in keys], np.int64), tuple(labels.values())


def check_steps(statuses: Ints, what: str, needed: str, slots: int) -> None:
    """For the windows of one label."""
    causes = {
        Status.MEMORY_FULL: f"found no room, as the memory is full. Train with more than --slots {slots}",
        Status.OUT_OF_REACH: "lie beyond what the model's counts can hold. Check the units, or train on some of them",
    }
    for status, cause in causes.items():
        refused = int((statuses == status).sum())
        problem = f"{refused:,} of the {len(statuses):,} windows of {what} {cause}."
        if refused > MOST_REFUSED * len(statuses):
            raise InputError(problem)
        if refused:
            log.warning(problem)
    if Status.ENOUGH not in statuses:
        raise InputError(f"Learning {what} takes {needed}, and the {len(statuses):,} here are too few.")


def frozen(learner: Learner, memory: Words) -> dict[str, Node]:
    """The outputs with this memory's words as constants, and all that follows from those worked out."""
    words = learner.layout.parts(memory[None])

    def rule(old: Node, node: Node) -> Node:
        if old in words:
            return build.constant(words[old][0])
        if node is not old and all(isinstance(x.op, Constant) for x in node.inputs):
            return build.constant(node.op.run(*(x.op.run() for x in node.inputs))[0])
        return node

    return rewritten(learner.graphs.outputs, rule)


def with_baseline(model: "Model", memory: Words) -> "Model":
    learner = model.learner
    graph = Graph(model.graph.input, frozen(learner, memory))
    learned = replace(model, graph=graph, scale=learner.graphs.scale)
    threshold = learned.real(graph.run(model.check_counts[:1]))[0, 1]
    return replace(learned, facts=model.facts | {"threshold": float(threshold), "kind": "baseline"})


def with_prototypes(model: "Model", way: prototypes.Prototypes, memory: Words, labels: tuple[Label, ...]) -> "Model":
    """The taught prototypes become known ones, so the new model can be taught again with all its slots."""
    learner = model.learner
    outputs = frozen(learner, memory)
    outputs["scores"] = build.take(outputs["scores"], np.arange(len(labels)), axis=1)
    outputs["prediction"] = build.clamp(outputs["prediction"], 0, len(labels) - 1)
    found = learner.values({"points": way.points, "settled": way.settled}, memory[None])
    points = found["points"].reshape(way.points.shape)[found["settled"][0] == 1]
    limits = learner.values(learner.graphs.limits._asdict(), memory[None])
    return replace(
        model,
        graph=Graph(model.graph.input, outputs),
        labels=labels,
        scale=learner.graphs.scale[: len(labels)],
        guard=Guard(**{name: tuple(row[0].tolist()) for name, row in limits.items()}),
        learning=replace(way, known=np.vstack([way.known, points])),
    )


def with_memory(model: "Model", memory: Words, labels: tuple[Label, ...]) -> "Model":
    """The model that answers as this ready memory does."""
    if isinstance(model.learning, prototypes.Prototypes):
        learned = with_prototypes(model, model.learning, memory, labels)
    else:
        learned = with_baseline(model, memory)
    return replace(
        learned, facts=cast(Facts, {key: fact for key, fact in learned.facts.items() if key not in OUTDATED})
    )


def labels_in(X: Any) -> Any:
    """A DataFrame's column of labels, or None."""
    return next((X[name] for name in getattr(X, "columns", ()) if folded(str(name)) == "label"), None)


def lessons(model: "Model", counts: NDArray[Any], y: ArrayLike | None) -> tuple[NDArray[Any], list[Label] | None]:
    """The windows to learn, and for a classifier their labels. To a detector, a window with no label is normal."""
    if y is None:
        if model.task is Task.CLASSIFY:
            raise InputError("A classifier is taught with a label for each example. Give them as y.")
        return counts, None
    cells: list[Any] = np.asarray(y, object).ravel().tolist() if np.ndim(y) else [y] * len(counts)
    if len(cells) != len(counts):
        raise InputError(f"X has {len(counts):,} examples, and y has {len(cells):,} labels.")
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    given = np.array([isinstance(cell, Label) and cell == cell and cell != "" for cell in cells], bool)
    labels = list(compress(cells, given))
    if model.task is Task.CLASSIFY:
        return counts[given], labels
    normal = normal_for_scoring(list(dict.fromkeys(labels)), None, model.facts, typed=True)
    is_normal = ~given
    is_normal[given] = [label in normal for label in labels]
    return counts[is_normal], None


def taught(model: "Model", counts: NDArray[Any], y: ArrayLike | None) -> "Model":
    learner, contract = model.learner, model.contract
    assert model.learning
    counts, y = lessons(model, counts.reshape(len(counts), *model.graph.input.shape), y)
    if not len(counts):
        raise InputError(f"There is no {'normal' if y is None else 'labelled'} example to learn from.")
    indices, labels = (np.zeros(len(counts), np.int64), model.labels) if y is None else numbered(model.labels, y)
    memory = learner.layout.empty(1)[0]
    statuses = learner.learn(memory, learner.observe(counts), indices)
    slots = model.learning.slots
    for index in dict.fromkeys(indices.tolist()):
        if y is None:
            check_steps(statuses, "normal", NEEDED_FOR_NORMAL, slots)
        else:
            check_steps(
                statuses[indices == index], f'"{labels[index]}"', f"{prototypes.WINDOWS_NEEDED} windows alike", slots
            )

    batches = np.array_split(counts, 1 + counts.size // BATCH_ELEMENTS)
    ranges = np.reshape(training_ranges(contract, map(contract.reals, batches), indices), (-1, 2))
    trained = np.reshape(model.facts.get("ranges", []), (-1, 2))
    if y is not None and trained.shape == ranges.shape:  # a detector's normal is replaced, and classes are added
        ranges = np.column_stack([np.minimum(ranges, trained)[:, 0], np.maximum(ranges, trained)[:, 1]])
    learned = with_memory(model, memory, labels)
    about = Learned(model=model.id, windows=int((statuses >= 0).sum()))
    return replace(learned, facts=learned.facts | {"ranges": ranges.tolist(), "learned": about})
