"""Publishes each device's state on a retained topic, for those who run no status page."""

import json
import logging
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from edge_ml.errors import InputError
from gateway.mqtt import topics
from gateway.service import Gateway
from gateway.streams.alarm_state import NORMAL
from gateway.streams.roster import DeviceState, Standing
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

STATE = topics.OURS + "{}/state"
MAX_WORKING = 1000
"""A working device gets a topic while there are fewer than this."""
MAX_TOPICS = 2000
"""There are at most this many topics. Those beyond MAX_WORKING are kept for devices in trouble."""
MAX_UNPROVEN = 200
"""At most this many topics go to devices that have never had a result, as their names may be made up."""
MESSAGES_PER_TICK = 10
PROGRESS_STEPS = 10
"""A learning device's state is published so many times on its way."""
SAVE_SECONDS = 60
SETTING = "state topics"
"""The journal lists the topics under this key, so that a later run can clear them."""

RouteAndDevice = tuple[str, str]
"""A device is known by its route's name and its own."""


class Retained(NamedTuple):
    topic: str
    standing: Standing | None
    """It is None for a topic that an earlier run left."""


def step_of(standing: Standing) -> int:
    return PROGRESS_STEPS * standing.progress.windows // standing.progress.needed if standing.progress else 0


def is_news(standing: Standing, told: Standing | None) -> bool:
    """The words of a fault may quote a value, and so differ from one message to the next. That is no news."""
    if told is None or standing.levels != told.levels or standing.state is DeviceState.OUT_OF_RANGE:
        return standing != told
    return (standing.state, standing.cause, step_of(standing)) != (told.state, told.cause, step_of(told))


class StateTopics:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.routes = {route.name: route for route in gateway.routes}
        self.retained: dict[RouteAndDevice, Retained] = {}
        """The broker holds these states, or will once `unsent` is empty."""
        self.unproven: set[RouteAndDevice] = set()
        self.unsent: dict[RouteAndDevice, None] = {}
        """These devices' states wait to be sent, in order of arrival. Only a device's latest state is sent."""
        self.stale: dict[str, None] = {}
        """These topics are to be cleared."""
        self.saved: str = gateway.journal.setting(SETTING) or "[]"
        self.saved_at = 0.0
        self.warned_of_limit = False
        for route, device, topic in json.loads(self.saved):
            if route in self.routes and topic == self.topic_of(route, device):
                self.retained[route, device] = Retained(topic, None)
            else:
                self.stale[topic] = None

    def topic_of(self, route: str, device: str) -> str:
        topic = STATE.format(topics.level(device))
        return f"{topic}/{route}" if len(self.routes) > 1 else topic

    def has_room(self, standing: Standing, has_results: bool) -> bool:
        if not has_results and len(self.unproven) + len(self.stale) >= MAX_UNPROVEN:
            return False
        is_calm = not standing.levels or standing.levels[0] == NORMAL
        is_well = is_calm and standing.state in (DeviceState.WORKING, DeviceState.LEARNING)
        return len(self.retained) + len(self.stale) < (MAX_WORKING if is_well else MAX_TOPICS)

    def update(self, route: Route, device: str, standing: Standing, has_results: bool) -> None:
        key = route.name, device
        known = self.retained.get(key)
        if not known and not self.has_room(standing, has_results):
            if has_results and not self.warned_of_limit:
                self.warned_of_limit = True
                log.info("There are too many devices for each to have a state topic. All still get results.")
            return
        if has_results:
            self.unproven.discard(key)
        else:
            self.unproven.add(key)
        if is_news(standing, known.standing if known else None):
            topic = self.topic_of(*key)
            self.stale.pop(topic, None)
            self.retained[key] = Retained(topic, standing)
            self.unsent[key] = None

    def clear_forgotten(self) -> None:
        for key in list(self.retained):
            route = self.routes[key[0]]
            if key[1] not in route.streams and key[1] not in route.roster.strangers:
                self.stale[self.retained.pop(key).topic] = None
                self.unproven.discard(key)
                self.unsent.pop(key, None)

    def send_again(self) -> None:
        """Sends every state again, as a broker may have lost its retained messages in a restart."""
        self.unsent |= dict.fromkeys(key for key, retained in self.retained.items() if retained.standing)

    def send(self, now: float) -> None:
        cleared = list(islice(self.stale, MESSAGES_PER_TICK // 2))
        for topic in cleared:
            del self.stale[topic]
            self.gateway.publish(topic, "", retain=True)
        for key in list(islice(self.unsent, MESSAGES_PER_TICK - len(cleared))):
            del self.unsent[key]
            topic, standing = self.retained[key]
            if standing:
                fields = {"state": standing.state, "cause": standing.cause or None, "reason": standing.reason or None}
                about = {"device": key[1], "route": key[0], "gateway": self.gateway.config.name}
                progress = {"progress": standing.progress._asdict()} if standing.progress else {}
                levels = dict(zip(("level", "worst"), standing.levels or (), strict=False))
                self.gateway.publish(topic, json.dumps(fields | progress | levels | about), retain=True)
        if (self.retained or cleared) and abs(now - self.saved_at) >= SAVE_SECONDS:
            self.saved_at = now
            self.save()

    def save(self) -> None:
        listed = [(*key, retained.topic) for key, retained in self.retained.items()]
        text = json.dumps(listed + [("", "", topic) for topic in self.stale])
        if text != self.saved:
            self.gateway.journal.remember(SETTING, text)
            self.saved = text

    def close(self) -> None:
        with suppress(InputError):  # the gateway may be stopping because of its disk
            self.save()
