"""Sends a signed order to gateways, and gathers their answers."""

import re
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, cast

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paho.mqtt.client import MQTTMessage

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import format_of, read_network
from edge_ml.model import load
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY, USUAL_SENSITIVITY
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.updates import signing
from gateway.updates.signing import Answer, Order

QUIET_SECONDS = 1.0
"""MQTT does not mark the last retained message, so a pause of this length ends the roll call."""
LONGEST_ROLL_CALL_SECONDS = 10
SILENCE = {
    "online": "It is online. Has it an update key, and may it publish its answer?",
    "offline": "It is offline, and gets the order when it returns.",
    None: "The broker knows no gateway of this name.",
}
NOT_SENT = "It is not online, and an order with no model does not wait. Give it again when the gateway is back."


def blank_order(route: str | None, serial: int | None) -> Order:
    """Makes an order that names no gateways yet."""
    return Order(signing.next_serial() if serial is None else serial, [], route)


def check_name(device: str | None) -> None:
    if device is not None and not device.isprintable():
        raise InputError(f"{device!a} is no device's name.")


def sensitivity_order(sensitivity: float, route: str | None, serial: int | None) -> Order:
    least, most = LEAST_SENSITIVITY / USUAL_SENSITIVITY, MOST_SENSITIVITY / USUAL_SENSITIVITY
    if not least <= sensitivity <= most:
        raise InputError(f"--sensitivity is from {least:g} to {most:g}, where 1 is the usual, and not {sensitivity:g}.")
    return msgspec.structs.replace(blank_order(route, serial), sensitivity=round(USUAL_SENSITIVITY * sensitivity))


def reset_order(device: str, route: str | None, serial: int | None) -> Order:
    check_name(device)
    return msgspec.structs.replace(blank_order(route, serial), reset=device)


def memory_order(action: signing.MemoryAction, device: str | None, route: str | None, serial: int | None) -> Order:
    check_name(device)
    return msgspec.structs.replace(blank_order(route, serial), memory=action, device=device)


def order_for(model: str, rollback: bool, route: str | None, serial: int | None) -> Order:
    """Makes the order for a `model`, which is a file or, for a rollback, the start of a model's id."""
    order = blank_order(route, serial)
    path = Path(model)
    if rollback and not path.exists() and re.fullmatch(r"[0-9a-fA-F]{8,64}", model):
        order.withdraw = model.lower()
    elif rollback:
        order.withdraw = signing.fingerprint(read_network(path))
    elif form := format_of(path):
        order.model = read_network(path)
        order.format = cast(signing.Format, form)
    else:
        order.model = load(path).content
    return order


def gateway_of(topic: str) -> str:
    """Returns the NAME in `edge-ml/gateways/NAME/...`."""
    return topic.split("/")[2]


def roll_call(access: Access) -> dict[str, str]:
    """Returns the retained status of each gateway that has one."""
    heard: SimpleQueue[MQTTMessage] = SimpleQueue()
    statuses = {}
    deadline = time.monotonic() + LONGEST_ROLL_CALL_SECONDS
    with connection(access, topics.STATUS.format("+"), heard.put), suppress(Empty):
        while time.monotonic() < deadline or not heard.empty():
            message = heard.get(timeout=QUIET_SECONDS)
            if message.payload in (b"online", b"offline"):
                statuses[gateway_of(message.topic)] = message.payload.decode()
    return statuses


def deploy(
    access: Access, order: Order, key: Ed25519PrivateKey, names: list[str], seconds: float
) -> dict[str, dict[str, Any]]:
    """Sends the order to the named gateways, or to all. Returns each one's `outcome`, `model` and `reason`.

    A route that learns also tells of its `memories`, and an order about `alarms` of those.
    """
    for name in names:
        topics.check_level(name)
    statuses = roll_call(access)
    if not (names := sorted(set(names) or statuses)):
        raise InputError(f"No gateway has left its status at {access.broker}. Start one, or name it with --gateway.")
    # A broker may keep only the last order for a gateway that is away. For models that is enough, but these add up.
    present = [name for name in names if not order.keeps_the_model or statuses.get(name) == "online"]
    message = signing.sign(msgspec.structs.replace(order, gateways=names), key)
    ours = signing.fingerprint(message)
    deadline = time.monotonic() + seconds
    heard: SimpleQueue[MQTTMessage] = SimpleQueue()
    answers: dict[str, Answer] = {}
    receipts: dict[int, Any] = {}
    with connection(access, topics.ANSWER.format("+"), heard.put) as client:
        client.on_publish = lambda _client, _data, mid, reason, _properties: receipts.update({mid: reason})
        mids = {name: client.publish(topics.UPDATE.format(name), message, qos=1, retain=True).mid for name in present}

        def is_settled(name: str) -> bool:
            return name in answers or (mids[name] in receipts and receipts[mids[name]].is_failure)

        while not all(map(is_settled, present)) and time.monotonic() < deadline:
            with suppress(Empty, msgspec.DecodeError, UnicodeError):
                reply = heard.get(timeout=0.1)
                if (answer := msgspec.json.decode(reply.payload, type=Answer)).order == ours:
                    answers[gateway_of(reply.topic)] = answer

    def outcome(name: str) -> dict[str, Any]:
        if name not in present:
            return {"outcome": "not sent", "model": None, "reason": NOT_SENT}
        if answer := answers.get(name):
            told = {"outcome": "took" if answer.took else "refused", "model": answer.model, "reason": answer.reason}
            effects = {"memories": answer.memories, "alarms": answer.alarms}
            return told | {key: words for key, words in effects.items() if words}
        if (receipt := receipts.get(mids[name])) is None or receipt.is_failure:
            guess = "it may be over its size limit, or the broker allows no QoS 1 or no retained messages"
            why = f"The broker did not take the order: {receipt or guess}."
        else:
            why = SILENCE[statuses.get(name)]
        return {"outcome": "no answer", "model": None, "reason": why}

    return {name: outcome(name) for name in names}
