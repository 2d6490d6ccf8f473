"""Runs many devices in one process, which publish over MQTT, and scores their results."""

import heapq
import logging
import math
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from paho.mqtt.client import MQTTMessage

from edge_ml.data import Reading, examples_for, read_recordings
from edge_ml.data.takes import unpadded
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Model, load
from edge_ml.model.normal import check_named, normal_for_scoring
from edge_ml.model.tasks import Task
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import PATIENCE_SECONDS, connection
from gateway.recorder.recorder import LABELS
from gateway.streams.held import LATENESS_SECONDS
from sensors_sim import signals
from sensors_sim.faults import on_link
from sensors_sim.fleet.awaiting import await_results
from sensors_sim.fleet.plan import DeviceGroup, Plan, Scoring
from sensors_sim.fleet.replay import changes_samples, deal, of_signal, replayed, rested, with_faults
from sensors_sim.fleet.scoring import ReceivedResult, Score, Tally, located, takes_in
from sensors_sim.fleet.sender import FleetSender
from sensors_sim.fleet.timeline import Emission, Timeline

log = logging.getLogger(__name__)

MAX_VALUES = 2**27
"""All devices together hold at most this many values. They are made beforehand, so as not to slow the sending."""
LIVE_SECONDS = {"motor": 10, "wearable": 120}
SENSOR_FAULTS_SEED = 2
LINK_FAULTS_SEED = 3
"""These two are the last number of a device's seeds for its faults. That of its signal is 1."""
GIVE_UP_WINDOWS = 4
"""An unanswered run plays at least this multiple of the time to its first result."""


@dataclass(frozen=True)
class FleetRun:
    devices: int
    messages: int
    seconds: float
    """The sending took this long."""
    late_seconds: float
    score: Score | None


class SimulatedGroup:
    """Holds a group's devices, ready to play."""

    def __init__(self, settings: DeviceGroup, plan: Plan, reading: Reading, room: int) -> None:
        """Makes the devices' timelines. `room` is the number of values that the fleet may still hold."""
        self.settings = settings
        self.plan = plan
        self.values = 0
        self.model = load(settings.model) if settings.model else None
        self.timelines: list[Timeline] = []
        sources = self.signals(settings.scenario) if settings.scenario else self.recordings(reading, room)
        for clean, shared in sources:
            timeline = with_faults(clean, settings.faults, self.seed_of(clean, SENSOR_FAULTS_SEED))
            if not shared or changes_samples(settings.faults):
                self.values += timeline.values.size
                # A scenario's devices are all of one size, so the first shows whether they will fit.
                needed = timeline.values.size * settings.devices if settings.scenario else self.values
                if needed > room:
                    raise InputError(f"A fleet holds up to {MAX_VALUES:,} values. Ask for fewer devices or seconds.")
                settings.message_format.check(timeline)
            self.timelines.append(timeline)
        self.node = None
        if self.model:
            self.timelines[0].as_taken_by(self.model.contract)
        if self.model and settings.chip:
            from firmware_export.targets.chips import chip_named
            from sensors_sim.fleet.node import VirtualNode

            self.node = VirtualNode(self.model, chip_named(settings.chip))

    @property
    def gets_events(self) -> bool:
        """Says whether the group's results are events, and not one for each window."""
        return bool(self.model and self.model.events)

    @property
    def is_held(self) -> bool:
        """Says whether a gateway goes on answering for the group's devices after each of their runs."""
        return bool(self.model and self.model.contract.hold_seconds and not self.node)

    def result_samples(self, timeline: Timeline, model: Model) -> Ints:
        """Returns the samples at which a device's results are due."""
        if self.gets_events:
            return np.array([take.end - 1 for take in takes_in(timeline, model)], np.int64)
        return timeline.window_ends(model.contract)

    def is_answered(self, inbox: "ResultInbox") -> bool:
        """Returns whether each device has all its results. With events that is never known: a false one may come."""
        if not self.model:
            return True
        if self.gets_events:
            return False
        for each in self.timelines:
            results = list(inbox.results[each.device].values())
            due = self.result_samples(each, self.model).tolist()
            if len(results) < len(due):
                return False
            if self.is_held and not located(each, results, None).keys() >= set(due):  # others lie between the runs
                return False
        return True

    def seed_of(self, timeline: Timeline, purpose: int) -> list[int]:
        return [self.plan.seed, zlib.crc32(timeline.device.encode()), purpose]

    def signals(self, name: str) -> Iterator[tuple[Timeline, bool]]:
        seconds = self.plan.seconds or LIVE_SECONDS.get(name) or signals.find(name).seconds
        for number in range(1, self.settings.devices + 1):
            device = f"{self.settings.name}-{number}"
            yield (
                of_signal(device, signals.live(name, self.plan.seed, device, seconds, self.settings.shaft_speed)),
                False,
            )

    def recordings(self, reading: Reading, room: int) -> Iterator[tuple[Timeline, bool]]:
        """Yields each device's timeline, and whether it shares its memory with an earlier device's."""
        if self.model:
            recordings = examples_for(self.model, self.settings.sources, reading=reading).recordings
            recordings = replace(recordings, stated_rate=recordings.rate_hz or self.model.contract.rate_hz)
        else:
            recordings = read_recordings(self.settings.sources, reading=reading)
        if self.settings.rest:
            recordings = unpadded(recordings)
        made: dict[tuple[int, int], Timeline] = {}
        for device in deal(recordings, self.settings.devices, self.settings.name):
            if not (shared := device.stretches[0] in made):
                if rest := self.settings.rest:
                    whole = rested(recordings, device, rest, self.plan.seed + len(made), room - self.values)
                else:
                    whole = replayed(recordings, device)
                made[device.stretches[0]] = whole.until(self.plan.seconds or math.inf)
            yield replace(made[device.stretches[0]], device=device.name), shared

    def start_clocks(self, now: float) -> None:
        """Starts the devices' clocks at `now`, so that a gateway does not take a second run for duplicates.

        Recordings keep their own times, unless they are scored or their payload needs a Unix time.
        """
        if self.settings.scenario or self.plan.score or self.settings.payload in ("senml", "int16"):
            self.timelines = [replace(each, origin=self.shift(now - float(each.t.min()))) for each in self.timelines]

    def shift(self, seconds: float) -> float:
        """Rounds a shift of the clocks. The samples of a log of changes must stay on its ticks."""
        rate = self.model.contract.rate_hz if self.model and self.is_held else None
        return round(seconds * rate) / rate if rate else round(seconds, 3)

    def emissions(self, timeline: Timeline) -> Iterator[Emission]:
        if self.node:
            sent = self.node.emissions(timeline)
        else:
            sent = self.settings.message_format.emissions(timeline, self.plan.truth)
        carried = on_link(sent, self.settings.faults, self.seed_of(timeline, LINK_FAULTS_SEED))
        return labelled(carried, timeline.device) if self.plan.truth and not self.node else carried


def labelled(emissions: Iterable[Emission], device: str) -> Iterator[Emission]:
    """Sends the label before each message, so that neither a late listener nor a faulty link gets one wrong."""
    for emission in emissions:
        yield Emission(emission.due, LABELS.format(device), emission.label.encode())
        yield emission


class ResultInbox:
    """Collects the results for a fleet's devices from their own models. A repeated result counts once."""

    def __init__(self, groups: list[SimulatedGroup]) -> None:
        self.models = {each.device: group.model.id for group in groups if group.model for each in group.timelines}
        self.results: dict[str, dict[str, ReceivedResult]] = {device: {} for device in self.models}
        self.count = 0
        self.other_model = ""
        """The id of a model that answered for one of the devices, and is not that device's."""
        self.parse = msgspec.json.Decoder(ReceivedResult).decode

    def listen(self, message: MQTTMessage) -> None:
        with suppress(ValueError, KeyError, RecursionError, msgspec.DecodeError):
            result = self.parse(message.payload)
            if result.model != self.models[result.device]:
                self.other_model = result.model
            elif not message.retain and result.id not in self.results[result.device]:
                self.results[result.device][result.id] = result
                self.count += 1


class Fleet:
    def __init__(self, plan: Plan, reading: Reading | None = None) -> None:
        self.plan = plan
        self.groups: list[SimulatedGroup] = []
        for settings in plan.group:
            room = MAX_VALUES - sum(group.values for group in self.groups)
            self.groups.append(SimulatedGroup(settings, plan, reading or Reading(), room))
        self.due = [
            each.due[group.result_samples(each, group.model)]
            for group in self.groups
            if group.model and plan.score
            for each in group.timelines
        ]
        """Each device that is scored has an array here, of the times at which its results are due."""
        if plan.score and not sum(map(len, self.due)):
            raise InputError(
                "No device fills a window of its model, so there is nothing to score. Give more --seconds."
            )
        normal = plan.score.normal if plan.score else None
        known = [label for each in self.timelines for label in each.labels]
        known += [str(label) for group in self.groups if group.model for label in group.model.labels]
        check_named(normal or None, sorted(set(known)))
        for group in self.groups:  # if it is unclear which labels are normal, fail before the run
            if plan.score and group.model and group.model.task is Task.ANOMALY:
                for each in group.timelines:
                    normal_for_scoring(each.labels, plan.score.normal, group.model.facts, typed=True)

    @property
    def timelines(self) -> list[Timeline]:
        return [timeline for group in self.groups for timeline in group.timelines]

    def routes(self) -> list[dict[str, Any]]:
        """Returns a gateway's routes for the groups that have a model and do not run it themselves."""
        routes: list[dict[str, Any]] = []
        for group in self.groups:
            if group.model and not group.node:
                sent = [channel.name for channel in group.timelines[0].channels]
                route = group.settings.message_format.route(sent, group.model.contract.names)
                route["model"] = group.settings.model
                if route not in routes:
                    routes.append(route)
        return [route | {"name": f"route-{number}"} for number, route in enumerate(routes, 1)]

    def emissions(self) -> Iterator[Emission]:
        each = (group.emissions(timeline) for group in self.groups for timeline in group.timelines)
        return heapq.merge(*each, key=itemgetter(0))

    def while_answered(self, inbox: ResultInbox, wait: float) -> Iterator[Emission]:
        """Yields the fleet's messages, but gives a long run up if no result at all comes back."""
        first = min(due[0] for due in self.due if len(due))
        deadline = math.inf
        for emission in self.emissions():
            if not inbox.count and emission.due >= first:
                deadline = min(deadline, time.monotonic() + max(wait, PATIENCE_SECONDS))
            yield emission
            if not inbox.count and time.monotonic() > deadline and emission.due > GIVE_UP_WINDOWS * first:
                return

    def await_results(self, inbox: ResultInbox, wait: float) -> None:
        """Returns once all results have come, or the next is `wait` seconds overdue."""
        expected = sum(map(len, self.due))

        def are_complete() -> bool:
            return inbox.count >= expected and all(group.is_answered(inbox) for group in self.groups)

        held_back = LATENESS_SECONDS if any(group.is_held for group in self.groups) else 0
        await_results(lambda: inbox.count, are_complete, held_back + wait)

    def run(self, access: Access) -> FleetRun:
        plan = self.plan
        inbox = ResultInbox(self.groups)
        for group in self.groups:
            group.start_clocks(time.time())
        with connection(access, topics.RESULTS.format("+") if plan.score else "", inbox.listen):
            if plan.speed:
                lasting = max(each.due[-1] for each in self.timelines) / plan.speed
                devices = "1 device" if len(self.timelines) == 1 else f"{len(self.timelines):,} devices"
                log.info("Playing %s for %.1f seconds.", devices, lasting)
            emissions = self.while_answered(inbox, plan.score.wait) if plan.score else self.emissions()
            epoch = time.time()
            began = time.monotonic()
            messages, late = FleetSender(access).play(emissions, plan.speed, began)
            ended = time.monotonic()
            if plan.score:
                self.await_results(inbox, plan.score.wait)
        score = self.score(plan.score, inbox, epoch, access) if plan.score else None
        return FleetRun(len(self.timelines), messages, ended - began, late, score)

    def score(self, scoring: Scoring, inbox: ResultInbox, epoch: float, access: Access) -> Score:
        tally = Tally(scoring.normal)
        failures = []
        for group in self.groups:
            if not group.model:
                continue
            before = tally.counts["results"]
            untimed = group.settings.payload == "value" and not group.node
            for each in group.timelines:
                sent_at = epoch + each.due / self.plan.speed if untimed else None
                add = tally.add_events if group.gets_events else tally.add
                add(each, group.model, located(each, inbox.results[each.device].values(), sent_at))
            if tally.counts["results"] == before:
                failures.append(self.silence(group, inbox, access))
        score = tally.score()
        if score.learned_faults:
            failures.append(
                f"{score.learned_faults:,} of the devices had a fault while they were learning, and took it for "
                "normal. Give more --seconds, or let the gateway learn fewer windows."
            )
        elif score.learning and score.learning == score.results:
            failures.append(
                "The devices were still learning when the run ended, so nothing was judged. Give more --seconds."
            )
        if score.results:
            failures.extend(score.beyond(scoring))
        return replace(score, failures=failures)

    def silence(self, group: SimulatedGroup, inbox: ResultInbox, access: Access) -> str:
        """Explains why no result of a group could be scored."""
        name, model = group.settings.name, group.settings.model
        if any(inbox.results[each.device] for each in group.timelines):
            return f"The results for {name} do not have its devices' times. Check the time in the gateway's route."
        if group.node:
            return f"No result of {name} came through."
        if inbox.other_model:
            return f"No gateway answered for {name} with {model}, but one runs the model {inbox.other_model[:12]}."
        return (
            f"No gateway answered for {name}. Start one with {model} at {access.broker}, on a route that reads "
            f"{group.settings.payload} from {group.settings.message_format.topic_of('+', '+')}."
        )
