"""Measures permutation importance: how far the answers move when part of an example is swapped with another's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints, Node, evaluate
from edge_ml.ir.graph import ordered
from edge_ml.model import Model, Task
from edge_ml.report.features import guard_nodes
from edge_ml.report.study import Study
from edge_ml.training.budget import work

WORK = 2e9
"""One ranking may take about this many estimated instructions, which sets how many examples are used."""
FEWEST_EXAMPLES = 50
MOST_EXAMPLES = 1000
MOST_PARTS = 128
LEADING = 6
"""The signals of this many channels are plotted."""
NUMERIC_TASKS = (Task.REGRESS, Task.ANOMALY)
"""For these tasks, the answer that moves is a number and not a label."""


class Effect(NamedTuple):
    name: str
    columns: Sequence[int]
    size: float


def answers(model: Model, counts: NDArray[Any], replaced: Mapping[Node, NDArray[Any]] | None = None) -> Ints:
    """Returns a regression's values, a detector's score, or else the prediction, with the range guard turned off.

    What does not pass through a replaced node, such as a taught gesture's own features, reads the counts.
    """
    output = model.graph.outputs["scores" if model.task in NUMERIC_TASKS else "prediction"]
    guards = {guard: np.zeros((len(counts), 1, 1)) for guard in guard_nodes(model)}
    found = evaluate([output], {model.graph.input: counts, **guards, **(replaced or {})})[0][:, 0]
    return found[:, :1] if model.task == Task.ANOMALY else found  # a detector's second score is its threshold


def moved(model: Model, before: Ints, after: Ints) -> float:
    """Returns the share of answers that changed, or a regression's mean move relative to that between two examples.

    A detector's score has no upper bound, and a mixed example can be far stranger than any real one. So its move is
    measured in ranks: as the share of the examples whose scores it passes.
    """
    if model.task == Task.ANOMALY:
        scores = np.sort(before[:, 0])
        return float(np.abs(np.searchsorted(scores, after) - np.searchsorted(scores, before)).mean() / len(scores))
    if model.task == Task.REGRESS:
        usual = np.abs(before - np.roll(before, 1, axis=0)).mean(axis=0)
        return float((np.abs(after - before).mean(axis=0) / usual.clip(1)).mean())
    return float((before != after).mean())


def ranked(study: Study, node: Node, values: NDArray[Any], parts: Mapping[str, Sequence[int]]) -> list[Effect]:
    """Ranks the parts, which are sets of the node's columns, by how far the answers move when each is swapped.

    `values` are the node's, in random order, so each example takes the part from the one before it. For a numeric task,
    an effect is a part's share of all the parts' moves.
    """
    model = study.model
    if model.graph.states:  # its answers need the windows before each one, so nothing can be swapped
        return [Effect(name, columns, 0) for name, columns in parts.items()]
    each = node.size + sum(map(work, ordered(model.graph.outputs.values(), {node})))
    values = values[: int(np.clip(WORK / (each * len(parts)), FEWEST_EXAMPLES, MOST_EXAMPLES))]
    counts = study.counts[: len(values)]
    before = answers(model, counts, {node: values})
    effects = []
    for name, columns in parts.items():
        swapped = values.copy()
        swapped[..., columns] = np.roll(values[..., columns], 1, axis=0)
        effects.append(Effect(name, columns, moved(model, before, answers(model, counts, {node: swapped}))))
    if model.task in NUMERIC_TASKS:
        total = sum(effect.size for effect in effects) or 1
        effects = [effect._replace(size=effect.size / total) for effect in effects]
    return sorted(effects, key=lambda effect: -effect.size)


def of_channels(study: Study) -> list[Effect]:
    """Ranks the channels, or the columns of frames of sound. If there are very many, neighbours are ranked together."""
    hearing = study.hearing
    names = hearing.names if hearing else study.model.contract.names
    runs = np.array_split(np.arange(len(names)), min(len(names), MOST_PARTS))
    parts = {}
    for run in runs:
        name = f"{names[run[0]]} to {names[run[-1]]}" if len(run) > 1 else names[run[0]]
        parts[name] = run.tolist()
    return ranked(study, hearing.frames if hearing else study.model.graph.input, study.signals, parts)


def leading(study: Study, channels: list[Effect]) -> list[int]:
    """Returns the channels that matter most. Each has equally many columns among the frames of sound."""
    each = study.signals.shape[2] // len(study.model.contract.channels)
    return sorted(list(dict.fromkeys(effect.columns[0] // each for effect in channels))[:LEADING])


def of_features(study: Study) -> list[Effect]:
    """Ranks the kinds of feature, each over all the channels that have it."""
    if not (row := study.feature_row):
        return []
    parts: dict[str, list[int]] = {}
    for column, group in enumerate(row.groups):
        name = f"{group.name} of magnitude" if group.axes > 1 else group.name
        parts.setdefault(name, []).append(column)
    return ranked(study, row.node, row.values, parts)
