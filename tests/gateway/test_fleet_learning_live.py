"""A fleet that learns, through the commands and a real broker."""

import json
import random
import subprocess
import sys
import time

import pytest

import edge_ml
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.storage.intake import Message
from gateway.updates import signing
from sensors_sim.broker import free_port
from sensors_sim.gateway_process import running_gateway
from sensors_sim.signals import scenario
from tests.support.adaptive_fleet import HOP, LEARN, after_learning, answers, detector, hops, said, windows
from tests.support.mqtt import PATIENCE_SECONDS, results_on, send, wait_until
from tests.support.streams import block

pytestmark = pytest.mark.slow


@pytest.fixture
def options(tmp_path):
    detector().save(tmp_path / "m.edgeml")
    return "--name", "g", "--learn", str(LEARN), "--update-key", str(signing.make_keys(tmp_path / "key"))


def publish(broker, messages):
    """An order is retained, as deploy retains it, so it comes again at every start."""
    with connection(broker.address) as client:
        for sent in [client.publish(each.topic, each.payload, qos=1, retain=each.retain) for each in messages]:
            sent.wait_for_publish(60)


def test_kills_change_no_result_and_no_order(broker, options, tmp_path):
    model, devices, chance = detector(), "abcdefgh", random.Random(0)
    key, serial = signing.private_key(tmp_path / "key"), signing.next_serial()
    orders = {20: ("relearn", "a"), 60: ("relearn", "b"), 70: ("forget", "c"), 120: ("relearn", "d")}
    messages = []
    for hop in range(200):
        messages += [message for device in devices for message in hops(device, hop, hop + 1)]
        if hop in orders:
            order = signing.Order(serial + hop, ["g"], memory=orders[hop][0], device=orders[hop][1])
            messages.append(Message(topics.UPDATE.format("g"), signing.sign(order, key), retain=True))
    expected = {device: after_learning(model, windows(device)) for device in devices}
    for hop, (action, device) in orders.items():
        then = after_learning if action == "relearn" else answers
        expected[device][hop:] = then(model, windows(device)[hop:])

    words = [sys.executable, "-m", "edge_ml", "gateway", tmp_path / "m.edgeml", "--broker", str(broker.address)]
    with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state", *options):
        pass
    with results_on(broker) as results:
        for first in range(0, 1200, 150):
            publish(broker, messages[first : first + 150])
            target = first + chance.randrange(1, 120)
            with subprocess.Popen([*words, *options, "--state", tmp_path / "state"], stderr=subprocess.DEVNULL) as run:
                try:
                    wait_until(lambda target=target: len(results) >= target)
                finally:
                    run.kill()
        publish(broker, messages[1200:])
        with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state", *options):
            wait_until(lambda: len(results) >= 199 * len(devices))
    assert {device: said(results.values(), device) for device in devices} == expected


def test_the_page_shows_who_learns_and_deploy_gives_the_orders(broker, browser, command, options, tmp_path):
    def shows(text):
        wait_until(lambda: text in browser.execute_script("return document.body.innerText"))

    def deploy(*words, expect=0):
        return command("deploy", *words, "--key", "key", "--broker", broker.address, expect=expect)

    port = free_port()
    detector(1).save(tmp_path / "v2.edgeml")
    browser.get_log("browser")
    with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state", *options, "--status", str(port)):
        browser.get(f"http://127.0.0.1:{port}/")
        send(broker, [*hops("a", 0, 60), *hops("b", 0, 11)])
        for at in range(11 * HOP, 12 * HOP - 1):  # these fill no window, but a silent device would show no progress
            if "it has learned 10 of 40 windows" in browser.execute_script("return document.body.innerText"):
                break
            send(broker, [block(0, at=at, device="b")])
            time.sleep(1)
        else:
            pytest.fail("the page never showed the progress")
        for text in ("1 learned · 1 learning", "compared with its own normal"):
            shows(text)
        assert "another model's: 1" in deploy("v2.edgeml").stdout
        shows("1 device whose memory is another model's")
        assert "'b' will get the trained model's answers" in deploy("--forget", "b").stdout
        told = json.loads(deploy("--relearn-missing", "--json").stdout)["gateways"]["g"]
        assert told["memories"] == "The device 'a' will learn from the next 40 windows."
        assert "knows no device" in deploy("--relearn", "c", expect=1).stdout
        assert "give one of" in deploy("v2.edgeml", "--relearn-missing", expect=2).stderr
        shows("0 learned · 1 learning · 1 with no memory")
        assert not browser.get_log("browser")
        browser.get("about:blank")


def test_motors_that_are_mounted_another_way_gain_from_learning(broker, command, tmp_path):
    edge_ml.train(scenario("motor"), task="anomaly", window=256, adaptive=True).save(tmp_path / "m.edgeml")

    def played(name, seconds, *learn, expect=0):
        words = ["--devices", 6, "--faults", "mounting=90", "--seconds", seconds, "--speed", 0, "--json"]
        words += ["--score", "--wait", PATIENCE_SECONDS]
        with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / name, *learn):
            done = command(
                "simulate", "motor", "--model", "m.edgeml", "--broker", broker.address, *words, expect=expect
            )
        return json.loads(done.stdout)["score"]

    trained, learned = played("trained", 25), played("learned", 25, "--learn", "64")
    assert trained["false_alarm_share"] > 0.5 and learned["false_alarm_share"] < 0.05
    assert (learned["learning"], learned["missing"], learned["undetected"]) == (6 * 64, 0, 0)
    hasty = played("hasty", 5, "--learn", "64", expect=1)
    assert hasty["learned_faults"] == learned["events"] > 0 and "took it for normal" in hasty["failures"][0]


def test_an_order_to_learn_is_not_left_for_a_gateway_that_is_away(broker, command, options, tmp_path):
    def deploy(*words):
        return command("deploy", *words, "--key", "key", "--broker", broker.address, "--timeout", 1, expect=1).stdout

    detector(1).save(tmp_path / "v2.edgeml")
    with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state", *options):
        pass
    assert "gets the order when it returns" in deploy("v2.edgeml")
    assert "not sent" in deploy("--forget", "a")
    heard = []
    with connection(broker.address, topics.UPDATE.format("g"), heard.append):
        wait_until(lambda: heard)
    assert signing.verified(heard[0].payload, signing.public_key(tmp_path / "key.pub")).model == detector(1).content
