"""Gives a detector its alarm: the features that it watches, and their normal in the training data."""

from dataclasses import dataclass, replace

import numpy as np

from edge_ml.data import Examples
from edge_ml.features import spectrum
from edge_ml.features.groups import numeric
from edge_ml.features.spectrum import FLOOR_OCTAVES, band_edges
from edge_ml.features.statistics import log, mean, std, stdev
from edge_ml.features.window import Signals
from edge_ml.ir import Function, Graph, Ints, Node, Update, build, evaluate
from edge_ml.ir.freeze import frozen
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.layout import Input
from edge_ml.model import Model
from edge_ml.model.alarm import DEVIATIONS, Alarm
from edge_ml.model.learning.memory import WORD
from edge_ml.model.learning.watch import Watch
from edge_ml.model.names import listed
from edge_ml.quantize.counts import counts_of
from edge_ml.stages.fitting import integers_of
from edge_ml.stages.heads.machines import in_words, machines_in, usual_spreads

BANDS = 8
SHORTEST_FOR_BANDS = 32
MOST_CHANNELS = 64
"""With more channels, the level goes by the score alone."""
LEAST_SPREAD = 0.25
"""A value's spread counts as at least this share of its usual one in training."""
DEAD_OCTAVES = 4
"""A sensor is dead if its swings lie so far under the least in training."""
IN_ONE_PASS = frozenset({"mean", "min", "max", "p2p", "stdev", "parts", "haar"})
WATCHED = "watched"


@dataclass(frozen=True)
class Watched:
    """Holds the features that an alarm watches, with their integers on each machine's normal windows."""

    alarm: Alarm
    row: Node
    machines: list[Ints]

    @staticmethod
    def of(model: Model, normal: Examples, watch: str | None = None) -> "Watched | None":
        """`watch` is the option of that name."""
        contract, channels = model.contract, tuple(numeric(model.contract))
        if watch == "score" or not 0 < len(channels) <= MOST_CHANNELS:
            return None
        row, edges = watched_row(model, channels, with_bands=watch != "swings")
        machines = [integers_of(row, model.input, windows, contract)[:, 0] for windows in machines_in(normal)]
        machines = [rows.astype(np.int64) for rows in machines]
        words = in_words(row, machines)
        machines = [evaluate([words], {row: rows[:, None]})[0][:, 0] for rows in machines]
        return Watched(Alarm(channels, edges), words, machines)

    @property
    def least_spreads(self) -> Ints:
        spreads = usual_spreads(self.machines)[: len(self.alarm.channels)]
        return build.ints(LOG_ONE * np.log2(LEAST_SPREAD * spreads))

    @property
    def least_swings(self) -> Ints:
        """Returns the logarithm of the swings under which each channel is dead. One that was ever still has none."""
        count, floor = len(self.alarm.channels), -FLOOR_OCTAVES * LOG_ONE
        least = np.concatenate(self.machines)[:, count : 2 * count].min(axis=0)
        return np.where(least > floor, np.maximum(least - DEAD_OCTAVES * LOG_ONE, floor + 1), floor)

    def deviations(self) -> Node:
        """Returns the output that says how far a window lies from the normal of all the machines."""
        features = Input(*self.row.shape, 16)()
        rehearsal = Watch(features, self.least_spreads)
        updates = {each: Update(value) for each, value in rehearsal.updates.items()}
        step = Function({"features": features}, {"count": rehearsal.count}, list(updates), updates)
        rows, memory = np.concatenate(self.machines), step.layout.start(1)
        step.run(rows, states=memory, owners=np.zeros(len(rows), np.int64))
        watch = Watch(self.row, self.least_spreads)
        learned = dict(zip(watch.updates, (rows for (rows,) in step.layout.parts(memory).values()), strict=True))
        return frozen({DEVIATIONS: watch.deviations(decides=False)}, learned)[DEVIATIONS]


def keeps_no_samples(model: Model) -> bool:
    """Tells whether the model is made for a stream that computes all its features in one pass."""
    options = model.facts.get("options", {})
    features = {term.partition(":")[0] for term in listed(options.get("features", ""))}
    return bool(options.get("stream")) and features <= IN_ONE_PASS


def watched_row(model: Model, channels: tuple[int, ...], with_bands: bool = True) -> tuple[Node, tuple[float, ...]]:
    """Returns the features in the order of `Alarm`, and the edges of their bands."""
    samples = model.contract.window
    counts = replace(counts_of(model.contract), node=model.input)
    if samples == 1:
        return counts[list(channels)].node, ()
    window = Signals(counts, BANDS, [channels], channels)[channels]
    spread = stdev(window) if keeps_no_samples(model) and not with_bands else std(window)
    in_counts = LOG_ONE * np.log2(spread.step / window.counts.step)
    swings = build.clamp(build.add(log(spread.node), in_counts), -FLOOR_OCTAVES * LOG_ONE, WORD[1])
    parts, edges = [mean(window).node, swings], ()
    if with_bands and samples >= SHORTEST_FOR_BANDS:
        size = 1 << (samples - 1).bit_length()
        parts.append(spectrum.fft(window).node)
        edges = tuple(((band_edges(size // 2, BANDS) - 0.5).clip(max=size // 2) / size).tolist())
    stacked = build.concat(parts, axis=0)
    return build.reshape(stacked, 1, stacked.size).named(WATCHED), edges


def with_alarm(model: Model, watched: Watched) -> Model:
    graph = Graph(model.input, {**model.graph.outputs, DEVIATIONS: watched.deviations()})
    return replace(model, graph=graph, alarm=watched.alarm)
