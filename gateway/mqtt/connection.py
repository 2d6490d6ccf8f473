"""Connects a command to a broker, with no session, on a thread of its own."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.mqtt import refusals
from gateway.mqtt.link import set_credentials
from gateway.mqtt.topics import BrokerAddress, parse_broker

PATIENCE_SECONDS = 30
KEEPALIVE_SECONDS = 30
"""Under MQTT 3.1.1, mosquitto refuses a keep-alive above its max_keepalive."""


@contextmanager
def connection(
    where: BrokerAddress | Access,
    topic_filter: str = "",
    listener: Callable[[MQTTMessage], Any] = id,
    *more_filters: str,
) -> Iterator[Client]:
    """Yields a client that is connected and subscribed to any filters. It does both again after a broker's restart."""
    access = where if isinstance(where, Access) else Access(broker=str(where))
    version = MQTTProtocolVersion.MQTTv311 if access.protocol == "3.1.1" else MQTTProtocolVersion.MQTTv5
    client = Client(CallbackAPIVersion.VERSION2, protocol=version)
    broker = parse_broker(access.broker)
    outcomes: SimpleQueue[str] = SimpleQueue()  # a refusal, or "" once ready
    filters = [topic_filter, *more_filters] if topic_filter else []
    set_credentials(client, access)

    def connected(_client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            outcomes.put(refusals.login(broker, reason))
        elif topic_filter:
            client.subscribe([(each, 1) for each in filters])
        else:
            outcomes.put("")

    def subscribed(_client: Client, _data: Any, _id: int, reasons: list[Any], _properties: Any) -> None:
        refused = [(each, reason) for each, reason in zip(filters, reasons, strict=False) if reason.is_failure]
        outcomes.put(refusals.subscription(broker, *refused[0]) if refused else "")

    client.on_connect = connected
    client.on_subscribe = subscribed
    client.on_disconnect = lambda *_: outcomes.put(refusals.hang_up(broker))
    for each in filters:  # amqtt sends retained messages of other topics too
        client.message_callback_add(each, lambda _client, _data, message: listener(message))
    client.reconnect_delay_set(1, 2)
    try:
        client.connect(broker.host, broker.port, KEEPALIVE_SECONDS)
    except refusals.HANG_UPS:
        raise InputError(refusals.hang_up(broker)) from None
    except ssl.SSLError as error:
        raise InputError(refusals.handshake(broker, error)) from None
    except OSError as error:
        raise InputError(
            f"No broker at {broker}: {error.strerror or error}. Start one, or give its --broker."
        ) from None
    client.loop_start()
    try:
        try:
            refusal = outcomes.get(timeout=PATIENCE_SECONDS)
        except Empty:
            refusal = f"The broker at {broker} did not answer in {PATIENCE_SECONDS} s. Check the port."
        if refusal:
            raise InputError(refusal)
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
