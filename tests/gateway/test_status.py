import json
import re
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import pytest
from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment
from prometheus_client.parser import text_string_to_metric_families

import edge_ml
from edge_ml.data import examples_for
from edge_ml.engines.runner import Runner
from edge_ml.errors import InputError
from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt.connection import connection
from gateway.status import health, home_assistant, server
from gateway.status.device_table import DeviceTable
from gateway.status.drift import Drift
from gateway.status.roll_call import RollCall
from gateway.storage.intake import Message
from gateway.storage.stream_rows import row_of, stream_of
from gateway.streams.duplicates import RecentMessages
from gateway.streams.stream import DeviceStream
from sensors_sim.broker import free_port
from sensors_sim.gateway_process import running_gateway
from sensors_sim.scenarios.motor import STATES, motor
from tests.support import knocks
from tests.support.families import fitted, motors
from tests.support.mqtt import send, wait_until

MARKUP = "<img src=x onerror=alert(1)> {{ 7*7 }} \"'&"
SAMPLES = motors()[["ax", "ay", "az"]].to_numpy()


def windows_from(device, count=1, scale=1.0, first=0):
    rows = SAMPLES[first : first + 32 + 32 * count] * scale
    payload = {"t": first / 2000} | dict(zip(["ax", "ay", "az"], rows.T.tolist(), strict=True))
    return Message(f"sensors/{device}/data", json.dumps(payload).encode())


def get(port, path, **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        client.request("GET", path, headers=headers)
        response = client.getresponse()
        return response.status, response.read().decode(), response.headers


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(s.name.removeprefix("edge_ml_"), *s.labels.values()): s.value for f in families for s in f.samples}


def runner_of(model):
    return Runner.on_counts(model, model.id, "numpy", model.graph.run)


@pytest.fixture
def idle(tmp_path):
    """Makes a gateway that never connects. Tests feed it and tick it themselves."""
    with ExitStack() as stack:

        def make(model=None, **settings):
            (model or fitted("linear-svm")).save(tmp_path / "motor.edgeml")
            route = {"model": "motor.edgeml", "engine": "numpy"}
            document = {"route": [route], "state": "state", "broker": f"127.0.0.1:{free_port()}", "name": "pi"}
            gateway = assemble(configured(document | settings, "test", tmp_path))
            stack.callback(gateway.journal.db.close)
            for extension in gateway.extensions:
                stack.callback(extension.close)
            return gateway

        yield make


def feed(gateway, *messages):
    gateway.intake.commit(messages, 1, 0)
    gateway.tick()


def drift_of(model, frame, scale=1.0):
    drift, windows = Drift(runner_of(model)), np.concatenate(list(examples_for(model, frame).batches()))
    drift.watch(["a"] * len(windows), windows * np.float32(scale))
    drift.update()
    return max(row["outside"] for row in drift.rows()), list(drift.drifting())


@pytest.fixture(scope="module", params=[1, 64])
def motor_model(request):
    return edge_ml.train(motor(seed=1, seconds=0.2), model="lda", features="mean", window=request.param)


@pytest.mark.parametrize("state", STATES)
def test_new_machines_in_one_state_show_no_drift_until_their_unit_is_wrong(motor_model, state):
    frame = motor(seed=2, machines=4, seconds=0.2).query("label == @state")
    share, devices = drift_of(motor_model, frame)
    assert share < 0.05 and not devices
    for scale in (9.81, 1 / 9.81):
        share, devices = drift_of(motor_model, frame, scale)
        assert share > 0.9 and devices == ["a"]


def test_a_rare_class_is_within_the_ranges_and_a_glitch_is_not():
    X = np.random.default_rng(0).normal(size=(20_010, 1))
    X[:10] += 50
    X[10] = -500
    ((low, high),) = edge_ml.train(X, np.arange(len(X)) < 10, model="lda").facts["ranges"]
    assert (low, high) == pytest.approx((-3 - 55 / 4, 52 + 55 / 4), abs=1.5)  # -3 to 52, and a quarter more at each end


@pytest.mark.parametrize("facts", [{}, {"ranges": [[0, 1]]}, {"ranges": [[0], [1, 2]]}])
def test_a_model_without_ranges_has_unknown_drift(idle, facts):
    gateway = idle(replace(fitted("linear-svm"), facts=facts), status=(port := free_port()))
    feed(gateway, windows_from("a"))
    assert json.loads(get(port, "/status.json")[1])["routes"][0]["drift"] is None
    assert not [key for key in metrics(port) if "drift" in key[0]]


def test_metrics_health_and_a_quiet_log_through_an_outage(broker, motor_files, tmp_path):
    port, faulty = free_port(), [Message(f"sensors/d{n}/data", b"{oops") for n in range(300)]
    with (
        running_gateway(motor_files[0], broker.address, tmp_path / "state", "--status", str(port)),
        ExitStack() as held,
    ):
        for _ in range(2 * server.MAX_CLIENTS):
            held.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(b"GET / HT")
        send(broker, [*faulty, windows_from("good", 16), windows_from("wrong", 16, 9.81)])
        wait_until(lambda: json.loads(get(port, "/status.json")[1])["routes"][0]["drift"]["windows"] == 32)
        wait_until(lambda: metrics(port)["drifting_devices", "motor"] == 1)
        found = metrics(port)
        assert found["messages_total", "motor"] == found["devices", "motor"] == 2
        assert (found["results_total", "motor"], found["faults_total", "not_json", "motor"]) == (32, 300)
        assert found["drift_ratio", "ax", "level", "motor"] == 0.5
        wait_until(lambda: get(port, "/health")[:2] == (200, "ok\n"))  # on a busy machine it may have been behind
        broker.stop()
        wait_until(lambda: get(port, "/health")[0] == 503)
        assert metrics(port)["connected",] == 0
        broker.start()
        wait_until(lambda: get(port, "/health")[0] == 200)
    assert len((tmp_path / "state" / "log").read_text().splitlines()) < 12


def test_a_stuck_loop_is_unhealthy(idle):
    gateway = idle(status=(port := free_port()))
    gateway.online = True
    gateway.extensions[-1].monitor.health.ticked -= health.STUCK_SECONDS + 1
    code, text, _ = get(port, "/health")
    assert code == 503 and "stuck" in text
    gateway.tick()
    assert get(port, "/health")[0] == 200


def test_a_bare_port_is_for_this_machine_only(idle):
    gateway = idle(status=(port := free_port()))
    assert gateway.extensions[-1].server.server_address == ("127.0.0.1", port)
    for host in ("example.org", "localhost.example.org", f"127.0.0.1.example.org:{port}"):
        assert get(port, "/status.json", Host=host)[0] == 403
    code, _, headers = get(port, "/", Host="localhost:8000")
    assert code == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
    assert get(port, "/server.py")[0] == 404


def test_nothing_runs_unless_asked_for_and_a_bad_address_is_explained(idle):
    gateway = idle()
    assert not gateway.routes[0].watchers
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*a free port"):
        server.StatusPage(gateway, str(taken.getsockname()[1]))
    for address in ("", "yes", "70000", "http://localhost:80"):
        with pytest.raises(InputError, match="HOST:PORT"):
            server.StatusPage(gateway, address)


def test_many_devices_give_a_small_report_and_no_more_metrics(idle):
    gateway = idle(status=(port := free_port()))
    before = metrics(port).keys()
    gateway.routes[0].streams.update({f"Node{n}": DeviceStream(RecentMessages(heard=1e6 - n)) for n in range(50_000)})
    assert metrics(port).keys() == before and len(get(port, "/status.json")[1]) < 30_000
    for query, first in {"": "Node0", "order=silent": "Node49999", "find=node777": "Node777"}.items():
        assert json.loads(get(port, f"/status.json?{query}")[1])["routes"][0]["devices"][0]["name"] == first


def test_drift_starts_anew_with_a_swapped_model(idle):
    gateway = idle(status=(port := free_port()))
    feed(gateway, windows_from("a", 16, 9.81))
    assert metrics(port)["drifting_devices", "motor"] == 1
    gateway.intake.swap(gateway.routes[0], runner_of(fitted("svm")))
    gateway.tick()
    found = metrics(port)
    assert found["drifting_devices", "motor"] == 0 and ("model_info", "numpy", fitted("svm").id, "motor") in found


def test_the_page_is_live_and_shows_names_as_text(broker, browser, motor_files, tmp_path):
    def shows(text):
        wait_until(lambda: text in browser.execute_script("return document.body.innerText"))

    port = free_port()
    browser.get_log("browser")
    with running_gateway(motor_files[0], broker.address, tmp_path / "state", "--status", str(port)):
        browser.get(f"http://127.0.0.1:{port}/")
        shows("No samples have come")
        send(broker, [windows_from(MARKUP), windows_from("x" * 200, 16, 9.81), Message("sensors/a/data", b"{oops")])
        for text in (MARKUP, "normal", "not json", "1 device is outside the training ranges", "Healthy"):
            shows(text)
        assert not browser.find_elements("tag name", "img")
        size = browser.get_window_size()
        for width in (360, 1200):
            browser.set_window_size(width, 800)
            assert browser.execute_script("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")
        browser.set_window_size(**size)
        browser.execute_script("getSelection().selectAllChildren(document.querySelector('.devices td'))")
        selected = browser.execute_script("return getSelection().toString()")
        send(broker, [Message("sensors/0 new/data", b"{oops")])
        shows("0 new")
        assert browser.execute_script("return getSelection().toString()") == selected == "a"
        browser.find_element("id", "find").send_keys("no such")
        shows("No device has such a name")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in loaded)
        assert not browser.get_log("browser")
    shows("does not answer, since")
    browser.get("about:blank")
    browser.get_log("browser")


def states_in(retained):
    """What Home Assistant would show: each entity's state, by its device, platform and name."""
    states, templates = {}, SandboxedEnvironment(undefined=StrictUndefined)
    for topic, payload in retained.items():
        if payload and topic.endswith("/config"):
            platform = re.fullmatch(r"homeassistant/(\w+)/[\w-]+/[\w-]+/config", topic, re.ASCII)[1]
            config = json.loads(payload)
            if state := retained.get(config["state_topic"]):
                shown = templates.from_string(config["value_template"]).render(value_json=json.loads(state))
                states[config["device"]["name"], platform, config["name"]] = shown
    return states


@contextmanager
def listening(broker):
    seen = {}
    with connection(broker.address, "#", lambda message: seen.update({message.topic: message.payload})) as client:
        yield seen, client


def test_home_assistant_finds_a_device_late_and_again_when_it_comes_online(broker, motor_files, tmp_path):
    with running_gateway(motor_files[0], broker.address, tmp_path / "state", "--home-assistant"):
        with listening(broker) as (seen, client):
            send(broker, [windows_from(MARKUP)])
            wait_until(lambda: len(states_in(dict(seen))) == 2)
            expected = states_in(dict(seen))
            assert expected[MARKUP, "sensor", "Prediction"] == fitted("linear-svm").predict(SAMPLES[None, :64])[0]
            seen.clear()
            client.publish("homeassistant/status", "online")
            wait_until(lambda: states_in(dict(seen)) == expected)
        with listening(broker) as (seen, _):
            wait_until(lambda: states_in(dict(seen)) == expected)
            config = json.loads(next(payload for topic, payload in dict(seen).items() if topic.endswith("/config")))
            wait_until(lambda: seen.get(config["availability_topic"]) == b"online")


def announcing(gateway):
    retained, gateway.online = {}, True
    gateway.extensions[:] = [each for each in gateway.extensions if not isinstance(each, RollCall)]
    gateway.publish = lambda topic, payload, retain: retained.update({topic: payload})
    return retained


def test_home_assistant_gets_the_entities_of_each_task_and_loses_those_of_the_last_model(idle):
    gateway = idle(home_assistant=True)
    route, retained = gateway.routes[0], announcing(gateway)
    odd = replace(fitted("tree multilabel"), labels=(MARKUP, "{% endraw %}"))
    cases = {
        odd: lambda p, _: {("binary_sensor", label): "ON" if label in p else "OFF" for label in odd.labels},
        fitted("linear regression"): lambda p, _: {("sensor", "wear"): p["wear"], ("sensor", "heat"): p["heat"]},
        fitted("boosting regression"): lambda p, _: {("sensor", "wear"): p},
        fitted("kmeans"): lambda p, _: {("sensor", "Prediction"): p},
        fitted("mahalanobis anomaly"): lambda p, result: {
            ("binary_sensor", "Anomaly"): "ON" if result["level"] == "alarm" else "OFF",
            ("sensor", "Level"): result["level"],
            ("sensor", "Why"): result["why"],
            ("sensor", "Score"): result["score"],
        },
    }
    first = 0
    for model, expected in cases.items():
        gateway.intake.swap(route, runner_of(model))
        for scale in (1, 20):
            feed(gateway, windows_from("a", 3, scale, first := first + 128))
            result = route.streams["a"].answers.shown
            assert states_in(retained) == {("a", *k): str(v) for k, v in expected(result["prediction"], result).items()}


def knocks_from(device, values, first):
    payload = {"t": first / knocks.RATE} | dict(zip(knocks.CHANNELS, values.T.tolist(), strict=True))
    return Message(f"sensors/{device}/data", json.dumps(payload).encode())


@pytest.mark.slow
def test_an_event_keeps_its_age_while_windows_go_on(idle):
    gateway, rng = idle(knocks.door()), np.random.default_rng(0)
    route = gateway.routes[0]
    knock = np.concatenate([knocks.quiet(100, rng), knocks.knocked("double", rng), knocks.quiet(100, rng)])
    gateway.intake.commit([knocks_from("door", knock, 0)], 1, 0)
    stream = route.streams["door"]
    stream.answers.shown_at -= 56
    feed(gateway, knocks_from("door", knocks.quiet(100, rng), len(knock)))
    route.roster.clock = lambda: stream.sampled_at
    row = DeviceTable(gateway, route, {}).row("door")
    assert row["result"]["prediction"] == "double" and row["result_seconds"] >= 56 > row["silent_seconds"]
    assert stream_of(list(row_of(stream))).answers.shown_at == stream.answers.shown_at


@pytest.mark.slow
def test_home_assistant_gets_an_event_entity_before_the_first_event(idle):
    gateway, name = idle(knocks.door(), home_assistant=True), MARKUP + " %} \\ é😀"
    retained = announcing(gateway)
    feed(gateway, knocks_from(name, knocks.quiet(100, np.random.default_rng(0)), 0))
    ((topic, config),) = [(topic, json.loads(payload)) for topic, payload in retained.items() if payload]
    assert topic.startswith("homeassistant/event/") and sorted(config["event_types"]) == sorted(knocks.KNOCKS)
    assert [payload for topic, payload in retained.items() if "/sensor/" in topic] == ["", ""]

    frame, labels = knocks.stream(count=5)
    route, message = gateway.routes[0], knocks_from(name, frame[knocks.CHANNELS].to_numpy(), 100)
    route.take(message.topic, name, message.payload, False, time.time(), 0)
    results = [json.loads(payload) for topic, payload in route.finish() if topic == config["state_topic"]]
    template = SandboxedEnvironment(undefined=StrictUndefined).from_string(config["value_template"])
    assert [json.loads(template.render(value_json=result))["event_type"] for result in results] == labels
    assert template.render(value_json=results[0] | {"device": "other"}) == ""


def test_home_assistant_hears_of_a_bounded_number_of_devices_at_a_bounded_rate(idle, caplog):
    gateway = idle(home_assistant=True)
    retained = announcing(gateway)
    feed(gateway, *[windows_from(f"d{n}") for n in range(home_assistant.MAX_DEVICES + 50)])
    assert len(retained) == home_assistant.MESSAGES_PER_TICK
    for _ in range(100):
        gateway.tick()
    assert len(retained) == 3 * home_assistant.MAX_DEVICES and caplog.text.count("and no more") == 1


def test_constant_channels_and_channels_of_states_show_no_drift():
    frame = motors().assign(zero=0.0, supply=3.3, gear=lambda f: f["label"].str[0])
    for channels, count in {"ax,zero,supply,gear": 7, "zero,ax": 5}.items():
        states = "gear" if "gear" in channels else None
        model = edge_ml.train(frame, model="tree", window=64, features="std", channels=channels, states=states)
        share, devices = drift_of(model, frame)
        assert len(model.facts["ranges"]) == count and share == 0 and not devices
