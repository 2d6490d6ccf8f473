"""How a model's score falls as each fault grows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Source
from edge_ml.engines.runner import Runner, open_engine
from edge_ml.errors import InputError
from edge_ml.ir import Ints, Outputs
from edge_ml.ir.graph import joined
from edge_ml.model import Model
from edge_ml.model.normal import Normal
from edge_ml.training import metrics, targets
from edge_ml.training.targets import Targets
from gateway import config
from gateway.mqtt import topics
from gateway.streams.routes import Route
from sensors_sim.faults import CLOCK, LINK, Faults, in_sensor, on_link, vectors
from sensors_sim.fleet.timeline import Emission

SHARES = (0.01, 0.03, 0.1, 0.3)
LADDERS = {
    "noise": ("spreads", (0.03, 0.1, 0.3, 1)),
    "drift": ("spreads", (0.1, 0.3, 1, 3)),
    "clipping": ("of samples", (0.01, 0.1, 0.3, 0.6)),
    "adc": ("spreads", (0.1, 0.3, 1, 3)),
    "stuck": ("of the time", (0.03, 0.1, 0.3, 1)),
    "mounting": ("degrees", (5, 15, 45, 90)),
    "skew": ("fast", (0.0001, 0.001, 0.03, 0.3)),
    "reboot": ("a run", (0.1, 0.3, 1, 3)),
    **dict.fromkeys(LINK, ("of messages", SHARES)),
    "delay": ("seconds", (0.01, 0.1, 1, 10)),
}
FIGURES = {"regress": ("r2", "rmse"), "anomaly": ("f1", "caught", "false_alarms", "auc")}
RUN_WINDOWS, MAX_WINDOWS, MAX_MESSAGES, MAX_VALUES = 25, 4000, 12_000, 2**21
UPTIME_SAMPLES = 100_000
FEWEST_RESULTS = 30
"""Where a fault leaves fewer, and under half of all, their score would be chance."""


class SentMessage(NamedTuple):
    emission: Emission
    t: float
    row: int
    """The clock's time of its first sample, and that sample's place."""


def chosen_runs(model: Model, examples: Examples, truth: Targets, block: int, seed: int) -> list[Ints]:
    """The starts of runs of successive windows: one with each class, and others at random up to the limits."""
    window, hop, channels = examples.window, examples.hop, len(model.contract.channels)
    most = min(MAX_WINDOWS, MAX_MESSAGES * block // hop, MAX_VALUES // (max(window, hop) * channels))
    given = truth.given | (not truth.given.any())
    order = np.flatnonzero(given)[np.argsort(examples.starts[given])]
    starts, at = examples.starts[order], np.arange(len(order))
    stretch = np.searchsorted(examples.recordings.stretches, starts, "right")
    parted = np.append(True, (np.diff(starts) != hop) | (np.diff(stretch) != 0))
    begins = (at - np.maximum.accumulate(at * parted)) % min(RUN_WINDOWS, 1 + most // 10) == 0
    edges, run = np.append(at[begins], len(at)), np.cumsum(begins) - 1
    rank = np.random.default_rng(seed).permutation(len(edges) - 1)
    needed = pd.Series(rank[run]).groupby(truth.y[order]).min().tolist() if model.chooses else [0]
    ranked = np.argsort(np.where(np.isin(rank, needed), -1, rank), kind="stable")
    windows = np.diff(edges)[ranked]
    fits = (np.cumsum(windows) <= most) & (np.cumsum((windows - 1) * hop + window) <= MAX_MESSAGES * block)
    return [starts[edges[k] : edges[k + 1]] for k in np.sort(ranked[: max(fits.sum(), len(set(needed)))])]


class Trial:
    """A model and a bounded part of the data, each run of which is played by a device of its own."""

    def __init__(self, model: Model, examples: Examples, block: int | None, seed: int, normal: Normal = None) -> None:
        contract, whole, truth = model.contract, examples.recordings, metrics.truth_of(model, examples, normal)
        self.normal = metrics.normal_labels(model, examples, normal) if model.task == "anomaly" else []
        self.model, self.seed, self.period = model, seed, 1 / (contract.rate_hz or 1)
        self.labelled = bool(truth.given.any())
        if not self.labelled and model.task != "anomaly":
            raise metrics.unlabelled(model, examples)
        self.block = block or max(1, round(0.1 / self.period))
        if self.block > 1 and not contract.rate_hz:
            raise InputError("This model has no rate, so each message holds one sample. Leave --block out.")
        runs = chosen_runs(model, examples, truth, self.block, seed)
        spans = [np.arange(run[0], run[-1] + contract.window) for run in runs]
        rows, lengths = np.concatenate(spans), list(map(len, spans))
        firsts = np.cumsum([0, *lengths[:-1]])
        part = replace(whole, values=whole.values[rows], about=whole.about.iloc[rows], answers=whole.answers.iloc[rows])
        starts = np.concatenate([run - run[0] + first for run, first in zip(runs, firsts, strict=True)])
        self.examples = replace(examples, recordings=part, starts=starts)
        self.runner = Runner.on_counts(model, model.id, *open_engine(model))
        columns = {
            channel.name: pd.Categorical.from_codes(column.astype(int), pd.Index(channel.states))
            if channel.states
            else column
            for channel, column in zip(contract.channels, part.values.T, strict=True)
        }
        times = (UPTIME_SAMPLES + np.arange(len(rows))) * self.period
        self.frame = pd.DataFrame({"recording": np.repeat(np.arange(len(runs)), lengths), "t": times, **columns})

    def messages(self, frame: pd.DataFrame) -> list[list[SentMessage]]:
        """Each device's. A message spans no reboot."""
        t, true, device = (frame[name].to_numpy() for name in ("t", "true_t", "recording"))
        rows = (true / self.period).round().astype(int) - UPTIME_SAMPLES
        breaks = np.flatnonzero((np.diff(device) != 0) | (np.diff(rows) != 1) | (np.diff(t) <= 0)) + 1
        columns = {name: frame[name].tolist() for name in self.model.contract.names}
        devices: dict[int, list[SentMessage]] = {}
        for first, end in pairwise([0, *breaks.tolist(), len(frame)]):
            topic = topics.SAMPLES.format(device[first])
            for at in range(first, end, self.block):
                last, stamp = min(end, at + self.block), float(t[at])
                body = {name: column[at:last] if self.block > 1 else column[at] for name, column in columns.items()}
                emission = Emission(float(true[last - 1]), topic, msgspec.json.encode({"t": stamp} | body))
                devices.setdefault(device[first], []).append(SentMessage(emission, stamp, int(rows[at])))
        return list(devices.values())

    @cached_property
    def clean_messages(self) -> list[list[SentMessage]]:
        return self.messages(in_sensor(self.frame, Faults(), self.seed))

    def through_gateway(self, faults: Faults) -> tuple[Ints, list[Outputs]]:
        """Where the windows start that the gateway answers, and its outputs for them."""
        outputs: list[Outputs] = []

        def run(windows: NDArray[Any]) -> Outputs:
            outputs.append(self.runner.run(windows))
            return outputs[-1]

        route = Route(config.RouteSettings(model="model"), self.runner._replace(run=run))
        route.muted, sensor = True, msgspec.structs.replace(faults, **dict.fromkeys(LINK, 0))
        devices = self.clean_messages if sensor == Faults() else self.messages(in_sensor(self.frame, sensor, self.seed))
        completing: list[SentMessage] = []
        for number, messages in enumerate(devices):
            sent = {message.emission.payload: message for message in messages}
            for came in on_link((message.emission for message in messages), faults, [self.seed, number]):
                if route.take(came.topic, str(number), came.payload, False, came.due, 0):
                    completing += [sent[came.payload]] * (len(route.results) + len(route.waiting) - len(completing))
        ends = [
            message.row + round((msgspec.json.decode(result)["t"] - message.t) / self.period)
            for message, (_, result) in zip(completing, route.finish(), strict=True)
        ]
        return np.array(ends, np.int64) - self.examples.window + 1, outputs

    def directly(self, faults: Faults) -> tuple[Ints, list[Outputs]]:
        frame, contract = in_sensor(self.frame, faults, self.seed), self.model.contract
        columns = [frame[c.name].cat.codes if c.states else frame[c.name] for c in contract.channels]
        faulty = replace(self.examples.recordings, values=np.stack(columns, axis=1, dtype=np.float32))
        return self.examples.starts, list(map(self.runner.run, replace(self.examples, recordings=faulty).batches()))

    def score(self, faults: Faults) -> dict[str, Any]:
        """The figures of the results that come, and the share that do not."""
        travels = any(getattr(faults, name) for name in (*CLOCK, *LINK))
        starts, outputs = self.through_gateway(faults) if travels else self.directly(faults)
        report = {}
        if len(starts) >= min(FEWEST_RESULTS, len(self.examples) / 2):
            answered = replace(self.examples, starts=starts)
            detects = self.model.task == "anomaly"
            truth = targets.normality(answered, self.normal) if detects else metrics.truth_of(self.model, answered)
            truth = truth._replace(given=truth.given | (not self.labelled))  # a detector then takes all for normal
            report = metrics.scored(self.model, truth, joined(outputs))
        if report.get("f1") is not None:  # which can rise with a fault that sets off every alarm
            report["caught"] = report["classes"][0]["recall"]
        figures = {name: report.get(name) for name in FIGURES.get(self.model.task, ("macro_f1", "accuracy"))}
        return figures | {"results": len(starts), "missing": max(0.0, 1 - len(starts) / len(self.examples))}

    def ladders(self) -> Iterator[dict[str, Any]]:
        for name, (unit, strengths) in LADDERS.items():
            if name != "mounting" or vectors(self.model.contract.names):
                steps = [{"strength": each} | self.score(Faults(**{name: each})) for each in strengths]
                yield {"fault": name, "unit": unit, "steps": steps}


def robustness(
    model: Model,
    data: Source,
    faults: Faults | None = None,
    block: int | None = None,
    seed: int = 0,
    normal: Normal = None,
    **reading: Any,
) -> dict[str, Any]:
    """The scores when `clean`, and with each of the `faults` at four strengths, or with the given ones `together`."""
    if model.task == "cluster":
        raise InputError("Clusters have no true answers to score. Give a classifier, a regression or a detector.")
    examples = metrics.labelled_examples(model, data, None, normal, Reading(**reading))
    trial = Trial(model, examples, block, seed, normal)
    report = {"examples": len(trial.examples), "of": len(examples), "block": trial.block, "notes": examples.notes}
    found = {"faults": list(trial.ladders())} if faults is None else {"together": trial.score(faults)}
    return report | {"clean": trial.score(Faults())} | found
