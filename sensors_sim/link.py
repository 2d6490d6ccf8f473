"""The simulator's own connection to a broker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.link import admit
from gateway.topics import Address, parse_broker

PATIENCE_SECONDS = 30


@contextmanager
def connection(
    where: Address | Access, topic_filter: str = "", listener: Callable[[MQTTMessage], Any] = id
) -> Iterator[Client]:
    """A client that is connected and, given a filter, subscribed; it does both again after a broker's restart."""
    access = where if isinstance(where, Access) else Access(broker=str(where))
    version = MQTTProtocolVersion.MQTTv311 if access.protocol == "3.1.1" else MQTTProtocolVersion.MQTTv5
    client, ready, refusals = Client(CallbackAPIVersion.VERSION2, protocol=version), Event(), []
    broker = parse_broker(access.broker)
    admit(client, access)

    def connected(_client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            refusals.append(reason)
        if topic_filter and not refusals:
            client.subscribe(topic_filter, qos=1)
        else:
            ready.set()

    client.on_connect, client.on_subscribe = connected, lambda *_: ready.set()
    if topic_filter:  # amqtt sends retained messages of other topics too
        client.message_callback_add(topic_filter, lambda _client, _data, message: listener(message))
    client.reconnect_delay_set(1, 2)
    try:
        client.connect(broker.host, broker.port)
    except OSError as error:
        raise InputError(
            f"No broker at {broker}: {error.strerror or error}. Start one, or give its --broker."
        ) from None
    client.loop_start()
    try:
        if not ready.wait(PATIENCE_SECONDS) or refusals:
            raise InputError(f"The broker at {broker} did not let us in: {refusals[0] if refusals else 'no answer'}.")
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
