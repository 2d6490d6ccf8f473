"""Real gateways and a real broker, under kills and restarts, and side by side."""

import json
import random
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.mqtt.link import Link
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import PATIENCE_SECONDS, results_on, send, status_on, wait_until
from tests.support.streams import at_50_hz, block, classify, stamped


def traffic(rounds, devices=5, count=4):
    """Each device reboots once."""
    return [
        block(100 * d + n * count, count, at=n % (rounds * 2 // 3) * count, device=f"d{d}")
        for n in range(rounds)
        for d in range(devices)
    ]


def reordered(messages, chance, devices=5):
    """The first device sends as paho does when it reconnects: some new messages, and then up to 20 older ones."""
    own = messages[::devices]
    for first in range(20, len(own) - 40, 50):  # none of these spans its reboot
        older, newer = chance.randint(1, 20), chance.randint(1, 10)
        part = own[first : first + older + newer]
        own[first : first + len(part)] = part[older:] + part[:older]
    mixed = list(messages)
    mixed[::devices] = own
    return mixed


def listen(broker, received, until):
    """A subscriber with a persistent session, which misses nothing between its visits."""
    link, subscribed = Link(Access(broker=str(broker.address)), "listener"), []
    link.on_message = lambda _link, _data, message: (received.add(message.payload), link.acknowledge([message.mid]))
    link.on_subscribe = lambda *_: subscribed.append(True)
    link.open()
    link.subscribe(topics.RESULTS.format("+"), qos=1)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (subscribed and until()) and time.monotonic() < deadline:
        link.exchange(0.05)
    link.disconnect()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "protocol"), [(0, "3.1.1"), (1, "5")])
def test_kills_and_broker_restarts_change_no_result(seed, protocol, broker, motor_files, tmp_path):
    chance, messages, received = random.Random(seed), traffic(1500), set()
    expected = classify(messages, smooth=3)[0]
    options = "--protocol", protocol, "--smooth", "3"
    words = [sys.executable, "-m", "edge_ml", "gateway", motor_files[0], "--broker", str(broker.address), *options]
    listen(broker, received, lambda: True)
    with running_gateway(motor_files[0], broker.address, tmp_path / "state", *options):
        pass
    send(broker, reordered(messages, chance))
    for life in range(6):
        target = len(received) + chance.randrange(1, 30)
        with subprocess.Popen([*words, "--state", tmp_path / "state"], stderr=subprocess.DEVNULL) as process:
            try:
                listen(broker, received, lambda target=target: len(received) >= min(target, len(expected)))
                assert life or len(received) < len(expected), "the first kill must come in the middle of the work"
                if life % 3 == 1:
                    broker.stop()
                    broker.start()
                    time.sleep(chance.uniform(0.1, 0.2))
            finally:
                process.kill()
    with running_gateway(motor_files[0], broker.address, tmp_path / "state", *options):
        listen(broker, received, lambda: len(received) >= len(expected))
    listen(broker, received, lambda: True)
    assert sorted(map(json.loads, received), key=str) == sorted(expected, key=str)


@pytest.mark.parametrize(
    ("family", "options"),
    [("linear-svm", ["--split", "{}/2"]), ("tree", ["--topic", "$share/g/sensors/+/data", "--name", "g{}"])],
)
def test_two_gateways_give_the_results_of_one(family, options, broker, tmp_path):
    fitted(family).save(tmp_path / "m.edgeml")
    messages = traffic(30, devices=8, count=8)
    expected = {result["id"]: result for result in classify(messages, fitted(family))[0]}
    with ExitStack() as stack:
        closings = [
            stack.enter_context(
                running_gateway(
                    tmp_path / "m.edgeml", broker.address, tmp_path / str(n), *(o.format(n) for o in options)
                )
            )
            for n in (1, 2)
        ]
        results = stack.enter_context(results_on(broker))
        send(broker, messages)
        wait_until(lambda: len(results) == len(expected))
    made = [closing["counts"]["results"] for closing in closings]
    assert results == expected and min(made) > 0 and sum(made) == len(expected)


@pytest.mark.slow
def test_a_paho_sender_that_goes_on_through_a_restart_of_the_broker_gets_every_result(broker, tmp_path):
    at_50_hz().save(tmp_path / "m.edgeml")
    messages, received = [stamped(4 * n, 4, millis=80 * n) for n in range(600)], set()
    expected = classify(messages, at_50_hz())[0]
    listen(broker, received, lambda: True)
    with (
        running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state"),
        connection(broker.address) as sender,
    ):
        for number, message in enumerate(messages):
            sender.publish(message.topic, message.payload, qos=1)
            time.sleep(0.005)
            if number == 100:
                broker.stop()
            elif number == 120:
                broker.start()
        listen(broker, received, lambda: len(received) >= len(expected))
    assert sorted(map(json.loads, received), key=str) == sorted(expected, key=str)


def test_sigterm_delivers_every_result_that_was_made(broker, motor_files, tmp_path):
    with results_on(broker) as results:
        with running_gateway(motor_files[0], broker.address, tmp_path / "state") as closing:
            send(broker, traffic(60, count=100))
        wait_until(lambda: len(results) == closing["counts"]["results"])
    assert results and status_on(broker) == b"offline"
