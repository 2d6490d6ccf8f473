"""Talking to a real broker."""

import json
import time
from contextlib import contextmanager

from gateway.mqtt import topics
from gateway.mqtt.connection import connection

PATIENCE_SECONDS = 120
"""Only a test that fails waits this long, however busy the machine is."""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def send(broker, messages):
    with connection(broker.address) as client:
        for sent in [client.publish(message.topic, message.payload, qos=1) for message in messages]:
            sent.wait_for_publish(60)


@contextmanager
def results_on(broker):
    """Results by their id, so that a repeated one counts once."""
    results = {}

    def keep(message):
        result = json.loads(message.payload)
        results[result["id"]] = result

    with connection(broker.address, topics.RESULTS.format("+"), keep):
        yield results


def status_on(broker):
    seen = []
    with connection(broker.address, topics.STATUS.format("+"), lambda message: seen.append(message.payload)):
        wait_until(lambda: seen)
    return seen[0]
