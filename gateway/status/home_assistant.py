"""Makes each device known to Home Assistant, by MQTT discovery, and keeps its entities up to date."""

import hashlib
import heapq
import json
import logging
from itertools import islice
from typing import Any, NamedTuple

from edge_ml.engines.runner import Runner
from edge_ml.model.tasks import Task
from gateway.mqtt import topics
from gateway.service import Extension, Gateway
from gateway.streams.alarm_state import ALARM
from gateway.streams.events import publishes_events
from gateway.streams.results import topic_for
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

BIRTH = "homeassistant/status"
DISCOVERY = "homeassistant/{}/{}/{}/config"
STATE = topics.OURS + "home-assistant/{}/state"
SETTING = "home assistant {}"
"""The journal lists a device's discovery topics under this key."""
MAX_DEVICES = 500
MESSAGES_PER_TICK = 20
MAX_STATE = 255
"""Home Assistant takes at most this many characters in a state."""
CLASSIFIER_SENSORS = ("prediction", "confidence")
"""An older gateway announced these for a model of events too, so they are removed."""
NUMBER = {"state_class": "measurement"}


class Entity(NamedTuple):
    key: str
    name: str
    value: Any
    platform: str = "sensor"
    options: dict[str, Any] | None = None


class Announcement(NamedTuple):
    """Holds what Home Assistant has been told of a device."""

    node_id: str
    model_id: str


def safe_id(*texts: object) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]


def entities(runner: Runner, result: dict[str, Any]) -> list[Entity]:
    task, labels = runner.interface.task, runner.interface.labels
    answer = result["prediction"]
    if task is Task.REGRESS:
        values = list(answer.values()) if isinstance(answer, dict) else [answer]
        pairs = zip(labels, values, strict=True)
        return [Entity(f"value_{safe_id(label)}", str(label), value, options=NUMBER) for label, value in pairs]
    if task is Task.MULTILABEL:
        return [
            Entity(f"has_{safe_id(label)}", str(label), "ON" if label in answer else "OFF", "binary_sensor")
            for label in labels
        ]
    if task is Task.ANOMALY:
        level = result.get("level")  # None shows as unknown
        state = level and ("ON" if level == ALARM else "OFF")
        return [
            Entity("anomaly", "Anomaly", state, "binary_sensor", {"device_class": "problem"}),
            Entity("level", "Level", level),
            Entity("why", "Why", result.get("why", "")[:MAX_STATE]),
            Entity("score", "Score", result.get("score"), options=NUMBER),
        ]
    # To Home Assistant, "None" is no state at all.
    found = [Entity("prediction", "Prediction", "none" if answer == "None" else str(answer)[:MAX_STATE])]
    if (sure := result["confidence"]) is not None:
        found.append(
            Entity("confidence", "Confidence", round(100 * sure), options=NUMBER | {"unit_of_measurement": "%"})
        )
    return found


def gives_events(route: Route, runner: Runner) -> bool:
    return runner.interface.events is not None and publishes_events(runner.interface, route.settings)


def event_entity(route: Route, device: str, runner: Runner) -> Entity:
    """Returns an entity that reads the results themselves, so that no event is merged with the next or sent again.

    Other devices and routes may share their topic. Jinja reads what `ascii` gives as a string, whatever the name holds.
    """
    model = runner.interface
    is_ours = f"value_json.model == {runner.id!a} and value_json.device == {device!a}"
    event = "{'event_type': value_json.prediction, 'confidence': value_json.confidence}"
    options = {
        "state_topic": topic_for(route.settings.results, device),
        "value_template": "{% if " + is_ours + " %}{{ " + event + " | tojson }}{% endif %}",
        "event_types": list(map(str, model.event_labels)),
    }
    return Entity("event", "Event", None, "event", options)


class HomeAssistant(Extension):
    """States have retained topics of their own: results are not retained, and several routes may share their topic.

    So a state's template holds only a key of ours, and never a label or a device's name. While models change, an
    entity may read the other model's state, and then shows as unknown.
    """

    filters = (BIRTH,)

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.warned_of_limit = False
        self.announced: dict[tuple[Route, str], Announcement] = {}
        self.retained: dict[str, str] = {}
        """The broker should hold these payloads, by topic."""
        self.unsent: dict[str, str] = {}
        """These payloads wait to be sent, in order of arrival. A newer one on a topic replaces the one that waits."""
        self.fresh: dict[tuple[Route, str], Runner] = {}

    def start(self) -> None:
        for route in self.gateway.routes:
            route.watchers.append(self.watch)
            known = [
                (stream.recent.heard, device)
                for device, stream in route.streams.items()
                if gives_events(route, route.runner) or (stream.answers.shown or {}).get("model") == route.runner.id
            ]
            self.watch(route, [device for _, device in heapq.nlargest(MAX_DEVICES + 1, known)])

    def watch(self, route: Route, devices: list[str], _windows: object = None) -> None:
        for device in devices:
            self.fresh[route, device] = route.runner

    def online(self) -> None:
        self.unsent |= self.retained

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload == b"online":
            self.online()

    def keep(self, topic: str, payload: str) -> None:
        if self.retained.get(topic) != payload:
            self.retained[topic] = self.unsent[topic] = payload

    def announce(self, route: Route, device: str, runner: Runner, found: list[Entity]) -> None:
        node = f"edge_ml_{safe_id(route.name, device)}"
        name = f"{device} {route.name}" if len(self.gateway.routes) > 1 else device
        shared = {
            "state_topic": STATE.format(node),
            "availability_topic": self.gateway.status_topic,
            "device": {"identifiers": [node], "name": name, "model": route.name, "sw_version": runner.id[:12]},
            "origin": {"name": "edge-ml"},
        }
        configs = {
            DISCOVERY.format(entity.platform, node, entity.key): {
                "name": entity.name,
                "unique_id": f"{node}_{entity.key}",
                "value_template": "{{ value_json.get('" + entity.key + "') }}",
                **shared,
                **(entity.options or {}),
            }
            for entity in found
        }
        self.remove_others(node, list(configs), CLASSIFIER_SENSORS if gives_events(route, runner) else ())
        for topic, config in configs.items():
            self.keep(topic, json.dumps(config))
        self.announced[route, device] = Announcement(node, runner.id)

    def remove_others(self, node: str, config_topics: list[str], unlisted_sensors: tuple[str, ...]) -> None:
        """Removes the entities that an earlier model gave a device, in this run of the gateway or in another.

        If the journal lists none for the device, it may still have the `unlisted_sensors`.
        """
        journal, key = self.gateway.journal, SETTING.format(node)
        listed = journal.setting(key)
        earlier = json.loads(listed) if listed else [DISCOVERY.format("sensor", node, s) for s in unlisted_sensors]
        for topic in earlier:
            if topic not in config_topics:
                self.retained.pop(topic, None)
                self.unsent[topic] = ""  # an empty payload removes the entity
        if earlier != config_topics:
            journal.remember(key, json.dumps(config_topics))

    def update(self, route: Route, device: str, runner: Runner) -> None:
        known = self.announced.get((route, device))
        if not known and len(self.announced) >= MAX_DEVICES:
            if not self.warned_of_limit:
                log.warning("Home Assistant is told of %d devices and no more. All still get results.", MAX_DEVICES)
            self.warned_of_limit = True
        elif gives_events(route, runner):  # it is announced with its first window, to be there for its first event
            if not known or known.model_id != runner.id:
                self.announce(route, device, runner, [event_entity(route, device, runner)])
        elif (stream := route.streams.get(device)) and stream.answers.shown:
            # A detector's reason and score move on while on_change publishes nothing.
            latest = stream.alarm.report | {"score": stream.alarm.score} if stream.alarm else {}
            found = entities(runner, stream.answers.shown | latest)
            if not known or known.model_id != runner.id:
                self.announce(route, device, runner, found)
            state = {entity.key: entity.value for entity in found}
            self.keep(STATE.format(self.announced[route, device].node_id), json.dumps(state))

    def tick(self) -> None:
        fresh = self.fresh
        self.fresh = {}
        for (route, device), runner in fresh.items():
            self.update(route, device, runner)
        if not self.gateway.online:
            return
        for topic in list(islice(self.unsent, MESSAGES_PER_TICK)):
            self.gateway.publish(topic, self.unsent.pop(topic), retain=True)
