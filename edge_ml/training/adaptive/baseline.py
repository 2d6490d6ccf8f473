"""What a detector's baseline starts from. The host finds it by letting each machine of the training data learn."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from edge_ml.data import Examples
from edge_ml.ir import Floats, Ints, Node, Outputs, build, evaluate
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.model import Model
from edge_ml.model.learning.baseline import FEATURE_LIMIT, MARGIN_BITS, SETTLED, WINDOWS_NEEDED, Baseline
from edge_ml.model.learning.learner import Learner, Observed
from edge_ml.model.learning.memory import MOST_WORDS, WORD, Words
from edge_ml.model.learning.running import Z_ONE, log_of, z_scores
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.value import SAFE
from edge_ml.training.recipe import Recipe

MOST_MACHINES = 48
MOST_WINDOWS = 400
"""Of each machine, evenly over its time."""
MOST_FOUND_STATES = 4
USUAL_BYTES = 512
"""A memory gets spare slots, for states that training did not show, as far as it stays within this."""
SHORTEST_MACHINE = 8
SHORTEST_TRIAL = WINDOWS_NEEDED + 16
STEPS_IN_A_SPREAD = 2
"""A feature that has more bits than a word is cut to no fewer steps than this."""

NORMAL = NormalDist()
MEAN_DEVIATION = (2 / np.pi) ** 0.5
"""Of the normal distribution, in standard deviations."""
TAILS = {0.95: 1.0, 0.995: 2.0}
"""A feature's allowance brings each of these quantiles of its errors within so many times the normal distribution's."""
MOST_ALLOWANCE = 16
MARGIN_RANGE = (1.2, 3.0)
"""A margin lies within these multiples of the normal distribution's, since few or odd recordings may mislead."""


def machines_in(normal: Examples) -> list[Examples]:
    """Each subject's windows, or else each recording's, in their order. Very short recordings count as one machine."""
    normal = normal[np.argsort(normal.places, kind="stable")]
    about = normal.about
    has_subjects = "subject" in about and about["subject"].notna().all()
    codes = about["subject" if has_subjects else "take"].factorize()[0]
    if np.median(np.bincount(codes)) < SHORTEST_MACHINE:
        codes = np.zeros_like(codes)
    every = 1 + codes.max() // MOST_MACHINES
    machines = [np.flatnonzero(codes == code) for code in range(0, codes.max() + 1, every)]
    return [normal[rows[:: -(-len(rows) // MOST_WINDOWS)]] for rows in machines]


def usual_spreads(machines: list[Ints]) -> Floats:
    """From one window to the next, so that neither drift nor a change of state counts. At least one step."""
    changes = np.concatenate([np.abs(np.diff(rows, axis=0)) for rows in machines]) / 2**0.5
    rarely_moving = changes.mean(axis=0) / 4  # has a median of 0
    return np.asarray(np.maximum(np.median(changes, axis=0), rarely_moving).clip(min=1))


def in_words(row: Node, machines: list[Ints]) -> Node:
    """The features within a word's range. A wider one loses its lowest bits, and then saturates far out."""
    features = np.concatenate(machines)
    bits_to_fit = np.ceil(np.log2(row.bounds.peak[0].clip(min=1) / (FEATURE_LIMIT + 1))).clip(min=0)
    centre = np.where(bits_to_fit > 0, np.median(features, axis=0), 0).clip(-SAFE // 2, SAFE // 2)
    reach = HEADROOM * np.abs(features - centre).max(axis=0).clip(min=1)
    least_bits = np.ceil(np.log2(reach / FEATURE_LIMIT))
    spare_bits = np.floor(np.log2(usual_spreads(machines) / STEPS_IN_A_SPREAD))
    bits = np.maximum(least_bits, spare_bits).clip(0, bits_to_fit)
    shifted = build.shift(build.sub(build.clamp(row, -SAFE - 1, SAFE + 1), centre), bits)
    return row if shifted is row else build.clamp(shifted, *WORD).named("space")


class Trial:
    """The integer graphs themselves, with a memory for each of several runs of features."""

    def __init__(self, model: Model, way: Baseline) -> None:
        self.window = model.graph.input
        self.way = way
        self.learner = Learner(self.window, way.graphs(model, model.graph))

    def observed(self, features: Ints) -> Observed:
        """The window itself only goes into the ranges, which do not matter here."""
        blank = np.broadcast_to(np.int16(0), (len(features), *self.window.shape))
        return {self.window: blank} | {self.way.space: features[:, None]}  # the two may be one node

    def learn(self, runs: list[Ints]) -> tuple[Words, list[Ints]]:
        """Returns the memories, and for each run the slot that took each window."""
        layout = self.learner.layout
        memories = layout.empty(len(runs))
        slots = [np.zeros(len(run), np.int64) for run in runs]
        for at in range(max(map(len, runs))):
            going = [number for number, run in enumerate(runs) if at < len(run)]
            moved = memories[going]
            self.learner.step(moved, self.observed(np.array([runs[number][at] for number in going])))
            gains = layout.parts(moved)[self.way.counts] - layout.parts(memories[going])[self.way.counts]
            memories[going] = moved
            for number, slot in zip(going, gains[:, :, 0].argmax(axis=1), strict=True):
                slots[number][at] = slot
        return memories, slots

    def later(self, runs: list[Ints], wanted: dict[str, Node]) -> list[Outputs]:
        """Each run's first half is learned. Returns, for each, the wanted nodes on the windows of its second half."""
        halves = [np.split(run, [max(WINDOWS_NEEDED, len(run) // 2)]) for run in runs]
        memories, _ = self.learn([first for first, _ in halves])
        return [
            self.learner.values(wanted, np.tile(memory, (len(rest), 1)), self.observed(rest))
            for memory, (_, rest) in zip(memories, halves, strict=True)
        ]


def states_of(model: Model, way: Baseline, machines: list[Ints]) -> tuple[int, list[Ints]]:
    """Returns how many operating states a machine usually shows, and a run of features for each machine and state."""
    _, slots = Trial(model, replace(way, slots=MOST_FOUND_STATES)).learn(machines)
    shown = [(np.bincount(taken) >= SETTLED).sum() for taken in slots]
    runs = [rows[taken == slot] for rows, taken in zip(machines, slots, strict=True) for slot in np.unique(taken)]
    return int(np.median(shown)), runs


def allowances_for(z: Floats) -> Ints:
    """Features that drift, such as temperatures, count for less. They would else raise the threshold for all."""
    ratios = [
        np.quantile(z, share, axis=0) * MEAN_DEVIATION / NORMAL.inv_cdf((1 + share) / 2) / leeway
        for share, leeway in TAILS.items()
    ]
    return build.ints(LOG_ONE * np.log2(np.max(ratios, axis=0).clip(1, MOST_ALLOWANCE)))


def fit_baseline(model: Model, row: Node, machines: list[Ints], recipe: Recipe) -> Baseline:
    """`machines` has the row's integers on each machine's normal windows."""
    space = in_words(row, machines)
    machines = [evaluate([space], {row: rows[:, None]})[0][:, 0] for rows in machines]
    spreads = log_of(usual_spreads(machines))
    least, most = np.multiply(MARGIN_RANGE, max(0, NORMAL.inv_cdf(1 - recipe.false_alarms)) / MEAN_DEVIATION)
    way = Baseline(space, 1, spreads, allowances=np.zeros_like(spreads), margin=round(least * 2**MARGIN_BITS))

    fitting = MOST_WORDS // way.graphs(model, model.graph).layout.words
    states, runs = states_of(model, way, machines) if fitting >= MOST_FOUND_STATES else (1, machines)
    named = len(model.facts["normal"])
    if runs := [run for run in runs if len(run) >= SHORTEST_TRIAL]:
        later = Trial(model, way).later(runs, {"z": way.z_scores})
        way = replace(way, allowances=allowances_for(np.concatenate([each["z"] for each in later]) / Z_ONE))
        later = Trial(model, way).later(runs, {"error": way.scores.errors, "z": z_scores(way.scores.logs)})
        # The median machine's, since one that wanders off would else raise the threshold of all.
        margins = [np.quantile(np.sign(each["error"]) * each["z"] / Z_ONE, 1 - recipe.false_alarms) for each in later]
        margin = np.median(margins).clip(least, most)
        way = replace(way, margin=round(margin * 2**MARGIN_BITS))
    choices = range(1, min(MOST_FOUND_STATES, fitting) + 1)
    small = [n for n in choices if replace(way, slots=n).graphs(model, model.graph).layout.size <= USUAL_BYTES]
    return replace(way, slots=recipe.slots or min(max(1, states, named, *small), choices[-1]))
