"""Fits the starting values of a detector's baseline, by letting each machine of the training data learn."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from edge_ml.ir import Floats, Function, Ints, Node, Outputs, Words, build, evaluate
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.layout import Input
from edge_ml.model import Model
from edge_ml.model.learning.baseline import FEATURE_LIMIT, MARGIN_BITS, SETTLED, WINDOWS_NEEDED, Baseline, reaches
from edge_ml.model.learning.functions import in_slot
from edge_ml.model.learning.memory import HEADER, MOST_WORDS
from edge_ml.model.learning.running import Z_ONE, log_of, z_scores
from edge_ml.stages.heads.machines import in_words, usual_spreads

MOST_FOUND_STATES = 4
USUAL_BYTES = 512
"""A memory gets spare slots, for states that training did not show, as long as it stays within this many bytes."""
SHORTEST_REHEARSAL = WINDOWS_NEEDED + 16

NORMAL = NormalDist()
MEAN_DEVIATION = (2 / np.pi) ** 0.5
"""This is the mean absolute deviation of the normal distribution, in standard deviations."""
TAILS = {0.95: 1.0, 0.995: 2.0}
"""A feature's allowance brings each of these quantiles of its errors within this factor of a normal distribution's."""
MOST_ALLOWANCE = 16
MARGIN_RANGE = (1.2, 3.0)
"""A margin lies within these multiples of the normal distribution's, since few or odd recordings may mislead."""


class Rehearsal:
    """Runs a baseline's integer functions on training features, with a memory of its own for each run of them."""

    def __init__(self, head: Baseline) -> None:
        self.head = replace(head, space=Input(*head.space.shape, 16)())
        slot, updates, _ = self.head.step()
        refusal = build.mul(reaches(self.head.space, FEATURE_LIMIT), -1)
        self.inputs = {"features": self.head.space}
        self.step = Function(self.inputs, {"slot": slot.number}, list(updates), in_slot(updates, slot.number), refusal)

    def run(self, function: Function, memories: Words, runs: list[Ints]) -> list[Outputs]:
        """Returns the function's outputs for each run, with that run's memory."""
        owners = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
        outputs = function.run(np.concatenate(runs), states=memories, owners=owners)
        return [{name: values[owners == at] for name, values in outputs.items()} for at in range(len(runs))]

    def slots(self, runs: list[Ints]) -> list[Ints]:
        """Returns, for each run, the slot that took each window."""
        return [outputs["slot"][:, 0] for outputs in self.run(self.step, self.step.layout.start(len(runs)), runs)]

    def later(self, runs: list[Ints], wanted: dict[str, Node]) -> list[Outputs]:
        """Learns the first half of each run, and returns the wanted nodes on the windows of its second half."""
        halves = [np.split(run, [max(WINDOWS_NEEDED, len(run) // 2)]) for run in runs]
        memories = self.step.layout.start(len(runs))
        self.run(self.step, memories, [first for first, _ in halves])
        return self.run(Function(self.inputs, wanted, self.step.states), memories, [rest for _, rest in halves])


def memory_bytes(model: Model, head: Baseline) -> int:
    return HEADER.size + 2 * sum(field.size for field in head.nodes(model, model.graph).updates)


def states_of(head: Baseline, machines: list[Ints]) -> tuple[int, list[Ints]]:
    """Returns how many operating states a machine usually shows, and a run of features for each machine and state."""
    slots = Rehearsal(replace(head, slots=MOST_FOUND_STATES)).slots(machines)
    shown = [(np.bincount(taken) >= SETTLED).sum() for taken in slots]
    runs = [rows[taken == slot] for rows, taken in zip(machines, slots, strict=True) for slot in np.unique(taken)]
    return int(np.median(shown)), runs


def allowances_for(z: Floats) -> Ints:
    """Returns allowances that make drifting features count for less, so they do not raise the threshold for all."""
    ratios = [
        np.quantile(z, share, axis=0) * MEAN_DEVIATION / NORMAL.inv_cdf((1 + share) / 2) / leeway
        for share, leeway in TAILS.items()
    ]
    return build.ints(LOG_ONE * np.log2(np.max(ratios, axis=0).clip(1, MOST_ALLOWANCE)))


def fit_baseline(model: Model, row: Node, machines: list[Ints], slots: int | None) -> Baseline:
    """Fits a detector's baseline. `machines` holds the row's integers on each machine's normal windows."""
    false_alarms = model.facts["false_alarms"]
    space = in_words(row, machines)
    machines = [evaluate([space], {row: rows[:, None]})[0][:, 0] for rows in machines]
    spreads = log_of(usual_spreads(machines))
    least, most = np.multiply(MARGIN_RANGE, max(0, NORMAL.inv_cdf(1 - false_alarms)) / MEAN_DEVIATION)
    head = Baseline(space, 1, spreads, allowances=np.zeros_like(spreads), margin=round(least * 2**MARGIN_BITS))

    fitting = 2 * MOST_WORDS // (memory_bytes(model, head) - HEADER.size)
    states, runs = states_of(head, machines) if fitting >= MOST_FOUND_STATES else (1, machines)
    named = len(model.facts["normal"])
    if runs := [run for run in runs if len(run) >= SHORTEST_REHEARSAL]:
        rehearsal = Rehearsal(head)
        later = rehearsal.later(runs, {"z": rehearsal.head.z_scores})
        head = replace(head, allowances=allowances_for(np.concatenate([each["z"] for each in later]) / Z_ONE))
        rehearsal = Rehearsal(head)
        later = rehearsal.later(
            runs, {"error": rehearsal.head.scores.errors, "z": z_scores(rehearsal.head.scores.logs)}
        )
        # The median machine's, since one that wanders off would else raise the threshold of all.
        margins = [np.quantile(np.sign(each["error"]) * each["z"] / Z_ONE, 1 - false_alarms) for each in later]
        margin = np.median(margins).clip(least, most)
        head = replace(head, margin=round(margin * 2**MARGIN_BITS))
    choices = range(1, min(MOST_FOUND_STATES, fitting) + 1)
    small = [n for n in choices if memory_bytes(model, replace(head, slots=n)) <= USUAL_BYTES]
    return replace(head, slots=slots or min(max(1, states, named, *small), choices[-1]), refuses_dead=True)
