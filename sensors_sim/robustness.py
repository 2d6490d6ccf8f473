"""Measures how a model's score falls as each fault grows."""

import math
import zlib
from collections.abc import Iterable, Iterator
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
from edge_ml.model.contract import GAP_PERIODS
from edge_ml.model.normal import Normal
from edge_ml.model.tasks import Task
from edge_ml.scoring import metrics, targets
from edge_ml.scoring.targets import Targets
from gateway import config
from gateway.mqtt import topics
from gateway.streams.delivery import Delivery
from gateway.streams.held import LATENESS_SECONDS
from gateway.streams.routes import Route
from gateway.streams.stream import DeviceStream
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
"""Maps each fault to its unit and the four strengths that are tried."""
CLASS_FIGURES = ("macro_f1", "accuracy")
FIGURES = {Task.REGRESS: ("r2", "rmse"), Task.ANOMALY: ("f1", "caught", "false_alarms", "auc")}
RUN_WINDOWS = 25
"""One device plays at most this many successive windows, unless the model has state, which starts anew with a run."""
FEWEST_RUNS = 10
"""Where the limits allow few windows, runs are shortened so that there are about this many."""
MAX_WINDOWS = 4000
MAX_MESSAGES = 12_000
MAX_VALUES = 2**21
MESSAGE_SECONDS = 0.1
"""By default, a message holds the samples of this time."""
UPTIME_SAMPLES = 100_000
"""The devices' clocks start this far from 0, so that a reboot sets them back."""
FEWEST_RESULTS = 30
"""A fault that leaves fewer results than this, and under half of all, gets no score, as it would be chance."""


class SentMessage(NamedTuple):
    emission: Emission
    t: float
    """This is the time of the message's first sample, by the device's clock."""
    row: int
    """This is the index of that sample."""


def chosen_runs(model: Model, examples: Examples, truth: Targets, block: int, seed: int) -> list[Ints]:
    """Chooses runs of successive windows: one with each class, and others at random up to the limits.

    Returns the starts of each run's windows.
    """
    window, hop = examples.window, examples.hop
    channels = len(model.contract.channels)
    most = min(MAX_WINDOWS, MAX_MESSAGES * block // hop, MAX_VALUES // (max(window, hop) * channels))
    usable = truth.given if truth.given.any() else np.ones_like(truth.given)
    order = np.flatnonzero(usable)[np.argsort(examples.starts[usable])]
    starts = examples.starts[order]
    at = np.arange(len(order))
    stretch = np.searchsorted(examples.recordings.stretches, starts, "right")
    follows_break = np.append(True, (np.diff(starts) != hop) | (np.diff(stretch) != 0))
    since_break = at - np.maximum.accumulate(np.where(follows_break, at, 0))
    longest = 1 + most // FEWEST_RUNS
    begins = since_break % (longest if model.layout.states else min(RUN_WINDOWS, longest)) == 0
    edges = np.append(at[begins], len(at))
    run = np.cumsum(begins) - 1
    rank = np.random.default_rng(seed).permutation(len(edges) - 1)
    needed = pd.Series(rank[run]).groupby(truth.y[order]).min().tolist() if model.chooses else [0]
    ranked = np.argsort(np.where(np.isin(rank, needed), -1, rank), kind="stable")
    windows = np.diff(edges)[ranked]
    fits = (np.cumsum(windows) <= most) & (np.cumsum((windows - 1) * hop + window) <= MAX_MESSAGES * block)
    return [starts[edges[k] : edges[k + 1]] for k in np.sort(ranked[: max(fits.sum(), len(set(needed)))])]


class TracedRoute(Route):
    """Notes which message completed each window, which may be one that the route held back.

    It answers every window, also for a model of events.
    """

    def __init__(self, runner: Runner) -> None:
        super().__init__(config.RouteSettings(model="model", events=False), runner)
        self.faults.muted = True
        self.completing: list[bytes] = []
        """Each window has the fingerprint of its completing message here."""
        self.holding = b""
        """In a log of changes, this is the fingerprint of the last message that was read."""

    def send(self, device: str, came: Emission) -> None:
        """A reading that holds completes the windows up to the next one."""
        fingerprint = zlib.crc32(came.payload).to_bytes(4)
        self.expire(came.due, listening=0)
        is_read = self.take(came.topic, device, came.payload, redelivered=False, arrived=came.due, listening=0)
        self.trace(self.holding or fingerprint)
        if self.holder and is_read:
            self.holding = fingerprint

    def close(self, now: float) -> list[tuple[bytes, float]]:
        """Returns, for each window up to this time, the fingerprint of its completing message and its own time."""
        self.expire(now, listening=0)
        self.trace(self.holding)
        times = [msgspec.json.decode(result)["t"] for _, result in self.finish()]
        return list(zip(self.completing, times, strict=True))

    def trace(self, fingerprint: bytes) -> None:
        self.completing += [fingerprint] * (len(self.results) + len(self.queue.waiting) - len(self.completing))

    def feed(self, device: str, stream: DeviceStream, ready: Iterable[Delivery], now: float, listening: float) -> None:
        for delivery in ready:
            super().feed(device, stream, [delivery], now, listening)
            self.trace(delivery.fingerprint)


class FaultBench:
    """Scores a model under faults, on a bounded part of the data. Each run of it is played by a device of its own."""

    def __init__(self, model: Model, examples: Examples, block: int | None, seed: int, normal: Normal = None) -> None:
        contract = model.contract
        whole = examples.recordings
        truth = metrics.truth_of(model, examples, normal)
        self.model = model
        self.seed = seed
        self.period = 1 / (contract.rate_hz or 1)
        self.detects = model.task is Task.ANOMALY
        self.normal = metrics.normal_labels(model, examples, normal) if self.detects else []
        self.labelled = bool(truth.given.any())
        if not self.labelled and not self.detects:
            raise metrics.unlabelled(model, examples)
        self.block = block or max(1, round(MESSAGE_SECONDS / self.period))
        if self.block > 1 and not contract.rate_hz:
            raise InputError("This model has no rate, so each message holds one sample. Leave --block out.")
        runs = chosen_runs(model, examples, truth, self.block, seed)
        spans = [np.arange(run[0], run[-1] + contract.window) for run in runs]
        rows = np.concatenate(spans)
        lengths = list(map(len, spans))
        firsts = np.cumsum([0, *lengths[:-1]])
        part = whole.of_rows(rows, whole.values[rows])
        starts = np.concatenate([run - run[0] + first for run, first in zip(runs, firsts, strict=True)])
        self.examples = replace(examples, recordings=part, starts=starts)
        self.runner = Runner.on_counts(model, model.id, *open_engine(model)).live()
        columns = {
            channel.name: pd.Categorical.from_codes(column.astype(int), pd.Index(channel.states))
            if channel.states
            else column
            for channel, column in zip(contract.channels, part.values.T, strict=True)
        }
        times = (UPTIME_SAMPLES + np.arange(len(rows))) * self.period
        self.frame = pd.DataFrame({"recording": np.repeat(np.arange(len(runs)), lengths), "t": times, **columns})

    def silent_rows(self, frame: pd.DataFrame) -> NDArray[np.bool_]:
        """Marks the samples that a sensor which reports on change does not send: repeats, except at its heartbeat."""
        contract = self.model.contract
        values = frame[contract.names]
        repeats = values.eq(values.shift()).all(axis=1)
        heartbeat = max(1, int((contract.hold_seconds or 0) / GAP_PERIODS / self.period))
        return np.asarray(repeats.groupby((~repeats).cumsum()).cumcount() % heartbeat > 0)

    def messages(self, frame: pd.DataFrame) -> list[list[SentMessage]]:
        """Returns each device's messages. None of them spans a reboot."""
        t, true, device = (frame[name].to_numpy() for name in ("t", "true_t", "recording"))
        rows = (true / self.period).round().astype(int) - UPTIME_SAMPLES
        breaks = np.flatnonzero((np.diff(device) != 0) | (np.diff(rows) != 1) | (np.diff(t) <= 0)) + 1
        columns = {name: frame[name].tolist() for name in self.model.contract.names}
        is_silent = self.silent_rows(frame)
        devices: dict[int, list[SentMessage]] = {}
        for first, end in pairwise([0, *breaks.tolist(), len(frame)]):
            topic = topics.SAMPLES.format(device[first])
            for at in range(first, end, self.block):
                last = min(end, at + self.block)
                if is_silent[at:last].all() and first < at and last < end:
                    continue
                stamp = float(t[at])
                body = {name: column[at:last] if self.block > 1 else column[at] for name, column in columns.items()}
                emission = Emission(float(true[last - 1]), topic, msgspec.json.encode({"t": stamp} | body))
                devices.setdefault(device[first], []).append(SentMessage(emission, stamp, int(rows[at])))
        return list(devices.values())

    @cached_property
    def clean_messages(self) -> list[list[SentMessage]]:
        return self.messages(in_sensor(self.frame, Faults(), self.seed))

    def played(self, number: int, messages: list[SentMessage], faults: Faults) -> tuple[Ints, list[Outputs]]:
        """Sends a device's messages over the faulty link to a route. Returns its windows' last rows, and outputs."""
        outputs: list[Outputs] = []

        def run(windows: NDArray[Any], **state: Any) -> Outputs:
            outputs.append(self.runner.run(windows, **state))
            return outputs[-1]

        route = TracedRoute(self.runner._replace(run=run))
        now = messages[-1].emission.due
        for came in on_link((message.emission for message in messages), faults, [self.seed, number]):
            route.send(str(number), came)
            now = max(now, came.due)
        traced = route.close(now + self.period + LATENESS_SECONDS if route.holder else math.inf)
        sent = {zlib.crc32(each.emission.payload).to_bytes(4): each for each in messages}
        period = self.period * (1 + faults.skew) if route.holder else self.period
        return np.array([sent[each].row + round((t - sent[each].t) / period) for each, t in traced], np.int64), outputs

    def through_gateway(self, faults: Faults) -> tuple[Ints, list[Outputs]]:
        """Returns where the windows start that the faulty messages give, and the outputs for them."""
        sensor = msgspec.structs.replace(faults, **dict.fromkeys(LINK, 0))
        devices = self.clean_messages if sensor == Faults() else self.messages(in_sensor(self.frame, sensor, self.seed))
        takes = self.frame["recording"].to_numpy()
        starts, kept = [np.zeros(0, np.int64)], []
        for number, messages in enumerate(devices):
            ends, outputs = self.played(number, messages, faults)
            first, end = np.searchsorted(takes, takes[messages[0].row] + np.arange(2))
            inside = (first + self.examples.window - 1 <= ends) & (ends < end)  # a value holds on after its run
            if inside.any():
                starts.append(ends[inside] - self.examples.window + 1)
                kept.append({name: rows[inside] for name, rows in joined(outputs).items()})
        return np.concatenate(starts), kept

    def directly(self, faults: Faults) -> tuple[Ints, list[Outputs]]:
        """Returns what `through_gateway` does, for faults that change only values and leave every window in place."""
        frame = in_sensor(self.frame, faults, self.seed)
        contract = self.model.contract
        columns = [frame[c.name].cat.codes if c.states else frame[c.name] for c in contract.channels]
        faulty = replace(self.examples.recordings, values=np.stack(columns, axis=1, dtype=np.float32))
        examples, layout = replace(self.examples, recordings=faulty), self.model.layout
        devices = self.frame["recording"].to_numpy()[examples.starts]
        parts = (
            [examples[np.flatnonzero(devices == each)] for each in np.unique(devices)] if layout.states else [examples]
        )
        return examples.starts, [part.answered(self.runner.run, layout) for part in parts]

    def truth_of(self, answered: Examples) -> Targets:
        if self.detects:
            return targets.normality(answered, self.normal)
        return metrics.truth_of(self.model, answered)

    def score(self, faults: Faults) -> dict[str, Any]:
        """Returns the scores of the results that come, and the share of results that are missing."""
        travels = any(getattr(faults, name) for name in (*CLOCK, *LINK))
        starts, outputs = self.through_gateway(faults) if travels else self.directly(faults)
        report = {}
        if len(starts) >= min(FEWEST_RESULTS, len(self.examples) / 2):
            answered = replace(self.examples, starts=starts)
            truth = self.truth_of(answered)
            if not self.labelled:  # a detector's windows then all count as normal
                truth = truth._replace(given=np.ones_like(truth.given))
            report = metrics.scored(self.model, truth, joined(outputs))
        if report.get("f1") is not None:  # F1 alone can rise with a fault that sets off every alarm
            report["caught"] = report["classes"][0]["recall"]
        figures = {name: report.get(name) for name in FIGURES.get(self.model.task, CLASS_FIGURES)}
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
    """Scores a model when `clean`, and with each of the `faults` at four strengths or the given ones `together`."""
    if model.task is Task.CLUSTER:
        raise InputError("Clusters have no true answers to score. Give a classifier, a regression or a detector.")
    examples = metrics.labelled_examples(model, data, None, normal, Reading(**reading))
    bench = FaultBench(model, examples, block, seed, normal)
    report = {"examples": len(bench.examples), "of": len(examples), "block": bench.block, "notes": examples.notes}
    found = {"faults": list(bench.ladders())} if faults is None else {"together": bench.score(faults)}
    return report | {"clean": bench.score(Faults())} | found
