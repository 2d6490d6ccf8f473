"""Defines and checks a gateway's settings, as its TOML file has them."""

import re
import socket
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from edge_ml.errors import InputError
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY, USUAL_SENSITIVITY
from edge_ml.settings import converted, read_toml
from gateway.decoding import Decoding
from gateway.mqtt import topics

MAX_DEVICES = 50_000
MAX_STATE_BYTES = 2**27
"""By default, a route remembers this many devices."""
BROKER_QUEUE = 1000
"""This is mosquitto's default max_queued_messages."""
Positive = Annotated[int, Meta(ge=1)]
SENSITIVITIES = Meta(ge=LEAST_SENSITIVITY / USUAL_SENSITIVITY, le=MOST_SENSITIVITY / USUAL_SENSITIVITY)


class RouteSettings(Decoding, kw_only=True, forbid_unknown_fields=True):
    model: str
    name: str = ""
    """By default, a route has its model file's name without its suffix."""
    results: str = topics.RESULTS.format("{device}")
    smooth: Annotated[int, Meta(ge=1, le=100)] = 1
    on_change: bool = False
    events: bool | None = None
    """Says whether only events are published. By default they are for a model that was trained for events."""
    whole_messages: bool | None = None
    """Says whether each message is windowed by itself. By default only Edge Impulse's are, as each is a recording."""
    missing: Literal["drop", "fill"] | None = None
    """Says what becomes of a sample that holds a code for a missing value, if not what training did."""
    learn: int | None = None
    """Each new device learns its own normal from so many windows."""
    sensitivity: Annotated[float, SENSITIVITIES] | None = None
    """A detector's level goes by this, in place of the model's own. 1 is the usual."""
    engine: str = "auto"
    labels: list[str] | None = None
    """This and the next four describe a network that edge-ml did not make. Its channels are those of `channels`."""
    window: Positive | None = None
    hop: Positive | None = None
    layout: str | None = None
    rate: Annotated[float, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        self.name = self.name or topics.level(Path(self.model).stem)
        topics.check_filter(self.topic)
        super().__post_init__()
        if self.whole_messages is None:
            self.whole_messages = self.decoder == "edge-impulse"
        topics.check_level(self.name)
        self.check_topics()
        self.check_learning()

    def check_learning(self) -> None:
        if self.learn is None:
            return
        from edge_ml.model.learning.baseline import WINDOWS_NEEDED

        if self.learn < WINDOWS_NEEDED:
            raise InputError(f"learn is {self.learn}, and a device needs {WINDOWS_NEEDED} windows or more to learn")
        if topics.unshared(self.topic) != self.topic:
            raise InputError(
                f"learn does not go with {self.topic}, which deals one device's messages to several gateways. "
                'Give each gateway a split, such as "1/2"'
            )

    def check_topics(self) -> None:
        """Refuses a result topic that is not valid, and a route that would read its own results."""
        results = self.results
        own = topics.unshared(self.topic)
        if not (re.fullmatch(r"[^+#$][^+#]{0,999}", results) and results.isprintable()):
            raise InputError("results is a topic with no + or #, in which {device} stands for the device")
        if results.count("{device}") > 10 or results.count("/") > 100:  # a broker would hang up on every result
            raise InputError("results may have up to 100 levels, and {device} up to 10 times")
        if own.startswith(topics.OURS):
            raise InputError(f"topic: what is under {topics.OURS} is never read as samples. Use another")
        ignored = any(topics.union(each, results) for each in [*self.ignore, topics.OURS + "#"])
        if topics.union(own, results) and not ignored:
            raise InputError(f"results: {self.topic} would read them as samples. Move them, or list them under ignore")


class Access(Struct, kw_only=True):
    """Holds a broker's address, and what is needed to log in there."""

    broker: str = topics.LOCAL_BROKER
    protocol: Literal["3.1.1", "5", 5] = "3.1.1"
    username: str | None = None
    password_file: str | None = None
    """Without this file, the password is read from EDGE_ML_MQTT_PASSWORD."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class Config(Access, kw_only=True, forbid_unknown_fields=True):
    route: Annotated[list[RouteSettings], Meta(min_length=1, max_length=1000)]
    name: str = ""
    state: str | None = None
    split: Annotated[str, Meta(pattern=r"^[1-9]\d{0,3}/[1-9]\d{0,3}$")] = "1/1"
    """The gateway takes this part of the devices: "2/3" is the second of three."""
    max_devices: Positive | None = None
    """By default a route has up to MAX_DEVICES, or fewer if their states would take over MAX_STATE_BYTES."""
    broker_queue: Positive = BROKER_QUEUE
    """The broker queues this many messages for a client, before it drops any."""
    sync: bool = False
    """Says whether each commit waits for the disk."""
    status: str | int | None = None
    """The status page is served at this port or address."""
    home_assistant: bool = False
    update_key: str | None = None

    def __post_init__(self) -> None:
        part, parts = self.share
        if not self.name:
            host = socket.gethostname()
            self.name = f"{host}-{part}of{parts}" if parts > 1 else host
        topics.check_level(self.name)
        topics.parse_broker(self.broker)
        names = [route.name for route in self.route]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f'Two routes are named "{twice[0]}". Give each its own name')
        filters = {route.topic: topics.unshared(route.topic) for route in self.route}
        for shared in (each for each in filters if each != filters[each]):
            if others := [each for each in filters if each != shared and topics.union(filters[each], filters[shared])]:
                raise InputError(f"{shared} overlaps {others[0]}, so a message could be taken twice")
        if part > parts:
            raise InputError(f"split is one of 1/{parts} to {parts}/{parts}")
        if parts > 1 and any(topics.unshared(route.topic) != route.topic for route in self.route):
            raise InputError("split does not go with a shared subscription: a gateway would drop what it is dealt")

    @property
    def share(self) -> tuple[int, int]:
        part, parts = map(int, self.split.split("/"))
        return part, parts


PATHS = ("state", "password_file", "ca_file", "cert_file", "key_file", "update_key", "model")


def configured(document: dict[str, object], source: str, folder: Path = Path()) -> Config:
    """Checks the settings, and resolves their relative paths against `folder`."""
    config = converted(document, Config, source)
    for part in (config, *config.route):
        for key in PATHS:
            if path := getattr(part, key, None):
                setattr(part, key, str(folder / Path(path).expanduser()))
    return config


def read_config(path: Path, **overrides: object) -> Config:
    return configured(read_toml(path) | overrides, str(path), path.parent)
