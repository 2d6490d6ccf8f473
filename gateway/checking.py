"""Tries a gateway's settings on sample messages, with no broker and no journal."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from paho.mqtt.client import topic_matches_sub

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.decoding import Rejected, Samples
from gateway.mqtt import topics
from gateway.streams.routes import ADVICE, Route, runner_for

MAX_FILE_BYTES = 2**24
Report = dict[str, Any]


def split_message(line: str, where: str = "--message") -> tuple[str, str]:
    """`TOPIC PAYLOAD`. A topic may hold spaces, so the payload begins where JSON does, or else is the last word."""
    parts = re.split(r'\s(?=[\[{"])', line.strip(), maxsplit=1)
    topic, *payload = parts if len(parts) > 1 else line.strip().rsplit(maxsplit=1) or [""]
    if not topic or topic[0] in "[{" or set(topic) & set("+#"):
        raise InputError(f"{where}: a message is its topic, with no + or #, then a space and its payload.")
    return topic.strip(), "".join(payload).replace("(null)", "", payload == ["(null)"])


def read_messages(path: Path) -> list[tuple[str, str]]:
    """As `mosquitto_sub -v` prints them. An indented line, or a closing bracket, continues a payload."""
    with path.open("rb") as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InputError(f"{path} has over {MAX_FILE_BYTES:,} bytes. A few messages are enough.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save binary payloads with mosquitto_sub -F '%t %x'.") from None
    entries = [entry for entry in re.split(r"[\r\n](?=[^\s\]}])", text) if entry.strip()]
    if not entries:
        raise InputError(f"{path} holds no message.")
    return [split_message(entry, f"{path}, message {number}") for number, entry in enumerate(entries, 1)]


def understood(route: Route, samples: Samples, named: str) -> Report:
    channels = route.runner.interface.contract.channels
    rows = np.frombuffer(samples.values, np.float32).reshape(-1, len(channels))
    first = {
        channel.name: channel.states[int(value)] if channel.states else float(str(value))
        for channel, value in zip(channels, rows[0], strict=True)
        if not np.isnan(value)
    }
    return {"device": samples.device or named, "t": samples.t, "seq": samples.seq, "count": len(rows), "first": first}


def outcome(route: Route, topic: str, text: str, arrived: float) -> Report:
    """What the route itself does with a message, after those before it."""
    named, payload, samples = topics.device_of(topic, route.filter), text.encode(errors="surrogateescape"), []
    advice = ADVICE.copy()
    if route.settings.decoder == "int16" and re.fullmatch(r"([0-9a-fA-F]{2})+", text):
        payload = bytes.fromhex(text)
    try:
        samples = [understood(route, each, named) for each in route.decode(topic, payload)]
    except Rejected as rejection:
        advice[rejection.args[0]] = rejection.args[1]
    route.counts.clear()
    route.take(topic, named, payload, False, arrived, 0.0)
    taken = "taken" in route.counts
    results = [{"topic": to, "payload": msgspec.json.decode(result)} for to, result in route.finish()]
    causes = {c: advice.get(c, c.replace("_", " ")) for c in route.counts if c not in ("taken", "results")}
    return {"route": route.name, "taken": taken, "samples": samples, "causes": causes, "results": results}


def check(config: Config, messages: Iterable[tuple[str, str]]) -> Report:
    """With the models' files, and not what may have been deployed over them."""
    routes, described, tried, arrived = [], [], list[Report](), time.time()
    for settings in config.route:
        try:
            routes.append(route := Route(settings, runner_for(settings), config.share, config.max_devices))
        except InputError as error:
            raise InputError(f'Route "{settings.name}": {error}') from None
        route.muted, contract = True, route.runner.interface.contract
        described.append(
            {
                "name": route.name,
                "topic": settings.topic,
                "decoder": settings.decoder,
                "channels": dict(zip(contract.names, settings.places(contract.names), strict=True)),
                "window": contract.window,
            }
        )
    for topic, text in messages:
        takers = [r for r in routes if topic_matches_sub(r.filter, topic) and not topic.startswith(topics.OURS)]
        tried.append({"topic": topic, "routes": [outcome(route, topic, text, arrived) for route in takers]})
    taken = sum(any(each["taken"] for each in message["routes"]) for message in tried)
    return {"routes": described, "messages": tried, "taken": taken}
