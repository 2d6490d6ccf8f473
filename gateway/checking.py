"""Tries a gateway's settings on sample messages, with no broker and no journal."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.decoding import Rejected, Samples
from gateway.streams.faults import ADVICE, NOT_FAULTS, TRAFFIC
from gateway.streams.held import LATENESS_SECONDS
from gateway.streams.inference import runner_for
from gateway.streams.routes import Route, routes_for

MAX_FILE_BYTES = 2**24
EMPTY_PAYLOAD = "(null)"
"""mosquitto_sub prints this for an empty payload."""
SKIPPED = {
    "unchanged": "the model's answer is no new event or change, and only those are published",
    "other_split": "the device is in another gateway's part of the split",
}
Report = dict[str, Any]


def split_message(line: str, where: str = "--message") -> tuple[str, str]:
    """Splits `TOPIC PAYLOAD`. A topic may hold spaces, so the payload begins where JSON does, or is the last word."""
    parts = re.split(r'\s(?=[\[{"])', line.strip(), maxsplit=1)
    if len(parts) == 1:
        parts = line.strip().rsplit(maxsplit=1)
    topic = parts[0] if parts else ""
    payload = parts[1] if len(parts) > 1 else ""
    if not topic or topic[0] in "[{" or set(topic) & set("+#"):
        raise InputError(f"{where}: a message is its topic, with no + or #, then a space and its payload.")
    return topic.strip(), "" if payload == EMPTY_PAYLOAD else payload


def read_messages(path: Path) -> list[tuple[str, str]]:
    """Reads messages as `mosquitto_sub -v` prints them. An indented line or a closing bracket continues a payload."""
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


def describe_samples(route: Route, samples: Samples, topic_device: str) -> Report:
    channels = route.runner.interface.contract.channels
    rows = np.frombuffer(samples.values, np.float32).reshape(-1, len(channels))
    first = {
        channel.name: channel.states[int(value)] if channel.states else float(str(value))
        for channel, value in zip(channels, rows[0], strict=True)
        if not np.isnan(value)
    }
    device = samples.device or topic_device
    return {"device": device, "t": samples.t, "seq": samples.seq, "count": len(rows), "first": first}


def time_for_a_window(route: Route) -> float:
    """Returns how long to wait after the last message. A held reading would otherwise give result after result."""
    cadence = route.cadence
    return (cadence.window + cadence.hop) * cadence.period + LATENESS_SECONDS if cadence.hold else math.inf


def try_message(route: Route, topic: str, topic_device: str, text: str, arrived: float, is_last: bool) -> Report:
    """Gives a message to the route, which remembers those before it, and reports what the route did."""
    payload = text.encode(errors="surrogateescape")
    if route.settings.decoder == "int16" and re.fullmatch(r"([0-9a-fA-F]{2})+", text):
        payload = bytes.fromhex(text)
    advice = ADVICE | SKIPPED
    samples = []
    try:
        samples = [describe_samples(route, each, topic_device) for each in route.decode(topic, payload)]
    except Rejected as rejection:
        advice[rejection.cause] = rejection.detail
    route.counts.clear()
    route.take(topic, topic_device, payload, redelivered=False, arrived=arrived, listening=0.0)
    if is_last:
        route.expire(arrived + time_for_a_window(route), listening=0.0)
    taken = "taken" in route.counts
    results = [{"topic": to, "payload": msgspec.json.decode(result)} for to, result in route.finish()]
    if "model_error" in route.counts:
        advice["model_error"] = route.roster.details.get("model_error", "the model failed")
    causes = {cause: advice.get(cause, cause.replace("_", " ")) for cause in route.counts if cause not in TRAFFIC}
    return {"route": route.name, "taken": taken, "samples": samples, "causes": causes, "results": results}


def most_samples(route: Route, outcomes: list[Report]) -> int:
    """Returns the most samples that the messages offer to one window."""
    offered: Counter[tuple[str, int]] = Counter()
    for at, outcome in enumerate(outcomes):
        for samples in outcome["samples"]:
            offered[samples["device"], at if route.whole_messages else 0] += samples["count"]
    return max(offered.values(), default=0)


def why_no_result(route: Route, outcomes: list[Report]) -> str:
    """Explains why a route made no result of these messages."""
    details = {cause: detail for outcome in outcomes for cause, detail in outcome["causes"].items()}
    causes = [cause for cause, _ in Counter(cause for each in outcomes for cause in each["causes"]).most_common()]
    faults = [cause for cause in causes if cause not in NOT_FAULTS]
    taken = [outcome for outcome in outcomes if outcome["taken"]]
    window = route.cadence.window
    if "unchanged" in causes:
        return f"{details['unchanged']}."
    if faults or not taken:
        cause = "model_error" if "model_error" in faults else (faults or causes)[0]
        return f"the cause is {cause}: {details[cause]}."
    if hold := route.cadence.hold:
        seconds = (window - 1) * route.cadence.period
        return f"a window takes {seconds:g} s of every channel, and a reading holds for {hold:g} s. Give more of them."
    if (most := most_samples(route, taken)) < window:
        source = "message" if route.whole_messages else "device"
        return f"a window takes {window:,} samples, and no {source} gave more than {most:,}. Give more of them."
    return f"no device gave enough complete rows for a window of {window:,}. Give more messages."


def failures_of(routes: list[Route], tried: list[Report]) -> list[str]:
    """A route fails if it takes messages and makes no result. One that takes none fails only if no route makes any."""
    everything = [outcome for message in tried for outcome in message["routes"]]
    if tried and not everything:
        return ["No route has the topic of any message."]
    any_result = any(outcome["results"] for outcome in everything)
    failures = []
    for route in routes:
        outcomes = [outcome for outcome in everything if outcome["route"] == route.name]
        should_answer = any(outcome["taken"] for outcome in outcomes) if any_result else outcomes
        if should_answer and not any(outcome["results"] for outcome in outcomes):
            failures.append(f"No result on {route.name}: {why_no_result(route, outcomes)}")
    return failures


def describe_route(route: Route) -> Report:
    contract = route.runner.interface.contract
    return {
        "name": route.name,
        "topic": route.settings.topic,
        "decoder": route.settings.decoder,
        "channels": dict(zip(contract.names, route.settings.places(contract.names), strict=True)),
        "window": contract.window,
        "learn": route.settings.learn,
    }


def check(config: Config, messages: Iterable[tuple[str, str]]) -> Report:
    """Tries the messages on the models' own files, and not on any model that was deployed over them."""
    arrived = time.time()
    routes = []
    for settings in config.route:
        try:
            route = Route(settings, runner_for(settings), config.share, config.max_devices)
        except InputError as error:
            raise InputError(f'Route "{settings.name}": {error}') from None
        route.faults.muted = True
        routes.append(route)
    described = [describe_route(route) for route in routes]
    tried: list[Report] = []
    dealt = [(topic, text, routes_for(topic, routes)) for topic, text in messages]
    last = {route.name: at for at, (_, _, readers) in enumerate(dealt) for route, _ in readers}
    for at, (topic, text, readers) in enumerate(dealt):
        outcomes = [
            try_message(route, topic, device, text, arrived, at == last[route.name]) for route, device in readers
        ]
        tried.append({"topic": topic, "routes": outcomes})
    taken = sum(any(each["taken"] for each in message["routes"]) for message in tried)
    return {"routes": described, "messages": tried, "taken": taken, "failures": failures_of(routes, tried)}
