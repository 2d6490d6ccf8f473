"""A gateway that cannot keep up goes on answering, says that it is behind, and blames nobody else."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from threading import Event, Thread
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

import edge_ml
from gateway.config import Access
from gateway.inbox import DEAF_SECONDS
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.storage.intake import Message
from gateway.storage.waiting import Arrival
from sensors_sim.broker import Broker, find_mosquitto, free_port
from tests.support.mqtt import PATIENCE_SECONDS, wait_until
from tests.support.streams import classify, intake_in, outbox

WINDOW = 8
RATE = 50
START = 2**30
LOSSY = START + 3, 0, START + 3
"""The times of a batch that came while messages may have been dropped."""
STOCK = ["max_queued_messages 1000", "set_tcp_nodelay false"]
"""mosquitto's own defaults, where those of our Broker differ."""


def live(test):
    return pytest.mark.slow(pytest.mark.skipif(not find_mosquitto(), reason="mosquitto is not installed")(test))


@cache
def counter_model():
    counts = np.arange(400)
    frame = pd.DataFrame({"t": counts / RATE, "n": counts * 250, "m": counts % 2, "label": counts // 200})
    return edge_ml.train(frame, model="tree", channels="n,m", window=WINDOW, hop=1)


def model_of_rows():
    return edge_ml.train(pd.DataFrame({"n": [9, 0], "m": [9, 0], "label": ["a", "b"]}), model="tree")


def counted(first, count=1, mark="t", device="a"):
    """A message whose first channel counts the device's samples."""
    marks = {"t": {"t": START + first / RATE}, "seconds": {"t": START + first // RATE}, "seq": {"seq": first}}
    body = marks.get(mark, {}) | {"n": list(range(first, first + count)), "m": [0] * count}
    return Message(topics.SAMPLES.format(device), json.dumps(body).encode())


def watched(intake):
    """The first channel of each window from now on."""
    windows = []
    intake.routes[0].watchers.append(lambda _route, _devices, values: windows.extend(values[:, :, 0].tolist()))
    return windows


def windows_in(*runs):
    return [list(range(first, first + WINDOW)) for run in runs for first in run[: 1 - WINDOW]]


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize(
    ("mark", "runs", "breaks"),
    [
        ("t", [range(115), range(116, 125), range(128, 150)], 2),
        ("seq", [range(115), range(116, 125), range(128, 150)], 2),
        (None, [range(110), range(130, 150)], 17),
        ("seconds", [range(110), range(130, 150)], 17),
    ],
)
def test_no_window_spans_a_possible_loss_and_no_device_is_blamed(mark, runs, breaks, crashes, tmp_path):
    """Samples 110 to 129 come while the broker may be dropping messages, and it does drop four."""
    intake = intake_in(tmp_path, counter_model())
    intake.commit([counted(n, mark=mark) for n in range(100)], START + 1, 0)
    intake.routes[0].counts.clear()
    windows = watched(intake)
    intake.commit([counted(n, mark=mark) for n in range(100, 110)], START + 2, 0)
    intake.commit([counted(n, mark=mark) for n in range(110, 130) if n not in (115, 125, 126, 127)], *LOSSY)
    intake.commit([], START + 5, 0, START + 3)
    counts = intake.routes[0].counts
    if crashes:
        intake.journal.db.close()
        intake = intake_in(tmp_path, counter_model())
    later = watched(intake)
    intake.commit([counted(n, mark=mark) for n in range(130, 150)], START + 5, 0, START + 3)
    counts = counts + intake.routes[0].counts if crashes else counts
    assert (windows + later if crashes else windows) == [each for each in windows_in(*runs) if each[-1] >= 100]
    assert counts.keys() == {"taken", "results", "behind"} and counts["behind"] == breaks


def test_messages_that_are_answered_one_by_one_need_no_break(tmp_path):
    intake = intake_in(tmp_path, model_of_rows(), smooth=3)
    intake.commit([counted(n, mark=None) for n in range(5)], *LOSSY)
    assert intake.routes[0].counts == {"taken": 5, "results": 5}


def test_no_row_joins_values_across_a_possible_loss(tmp_path):
    intake = intake_in(tmp_path, model_of_rows(), decoder="value", topic="+/+", join=10)
    rows = []
    intake.routes[0].watchers.append(lambda _route, _devices, values: rows.extend(values[:, 0].tolist()))
    intake.commit([Message("a/n", b"1"), Message("a/m", b"1"), Message("a/n", b"2")], START + 2, 0)
    intake.commit([Message("a/m", b"3")], *LOSSY)
    intake.commit([Message("a/n", b"4"), Message("a/m", b"4")], START + 4, 0, START + 3)
    assert rows == [[1, 1], [4, 4]]
    assert intake.routes[0].counts.keys() == {"taken", "results", "behind"}


@pytest.mark.parametrize("settings", [{}, {"smooth": 3, "on_change": True}])
def test_crashes_in_the_middle_of_a_batch_neither_lose_nor_repeat_a_result(settings, tmp_path, monkeypatch):
    class Crash(BaseException):
        pass

    def store_and_crash():
        intake.store_progress()
        if next(parts_left, None) is None:
            raise Crash

    monkeypatch.setattr("gateway.streams.window_queue.PartSize.note", lambda *_: None)
    messages = [counted(0, 20), counted(0, 30, device="b"), counted(49_980, 40, device="c"), counted(20, 40)]
    intake = intake_in(tmp_path, counter_model(), **settings)
    intake.commit(messages[:1], START, 0)
    intake.waiting.unstored += [Arrival(START, 0, 0, messages[1:3]), Arrival(START, 0, 0, messages[3:])]
    for parts in (5, 2, 40):
        parts_left = iter(range(parts))
        intake.routes[0].queue.between_parts = store_and_crash
        with pytest.raises(Crash):
            intake.take_first()
        assert len(intake.outbox) > (1 if settings else 13)
        intake.journal.db.close()
        intake = intake_in(tmp_path, counter_model(), **settings)
    intake.commit([], START, 0)
    assert outbox(intake) == classify(messages, counter_model(), **settings)[0]


class Site:
    """Stock mosquitto, the results that pass it, and a gateway whose model is as slow as a test wants."""

    def __init__(self, folder, stack, extra=()):
        self.folder = folder
        self.stack = stack
        self.broker = stack.enter_context(Broker(folder, extra=[*STOCK, *extra]))
        self.access = Access(broker=str(self.broker.address), protocol="5")  # which follows any max_keepalive
        self.results = []
        self.port = free_port()
        counter_model().save(folder / "m.edgeml")
        self.subscribe()

    def subscribe(self):
        self.stack.enter_context(connection(self.access, topics.RESULTS.format("+"), self.keep))

    def keep(self, message):
        self.results.append(json.loads(message.payload))

    def send(self, messages):
        with connection(self.access) as client:
            for sent in [client.publish(message.topic, message.payload, qos=1) for message in messages]:
                sent.wait_for_publish(60)

    def start(self, window_seconds, work_seconds=30, deaf_seconds=DEAF_SECONDS, **settings):
        route = {"model": str(self.folder / "m.edgeml"), "engine": "numpy"}
        settings |= {"broker": str(self.broker.address), "state": str(self.folder / "state"), "status": self.port}
        document = json.dumps(settings | {"route": [route]})
        words = ["-m", "tests.support.slow_gateway", *map(str, (window_seconds, work_seconds, deaf_seconds)), document]
        log = self.stack.enter_context((self.folder / "log").open("w"))
        self.process = self.stack.enter_context(
            subprocess.Popen(
                [sys.executable, *words], cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, stderr=log
            )
        )
        self.stack.callback(self.process.kill)
        wait_until(lambda: "Online at" in self.log())

    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        try:
            with urlopen(f"http://127.0.0.1:{self.port}{path}") as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def stop(self):
        self.process.terminate()
        return json.loads(self.process.communicate(timeout=PATIENCE_SECONDS)[0])["counts"]

    @contextmanager
    def fleet(self, mark, qos):
        """Ten devices that together send about 1,500 messages a second."""
        done = Event()

        def play(client):
            first = 0
            while not done.wait(0.02):
                for n in range(first, first + 3):
                    for device in "abcdefghij":
                        client.publish(*counted(n, mark=mark, device=device)[:2], qos)
                first += 3

        with connection(self.access) as client:
            (thread := Thread(target=play, args=[client])).start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def ids(self):
        return list(dict.fromkeys(result["id"] for result in self.results))


@pytest.fixture
def site_with(tmp_path):
    with ExitStack() as stack:
        yield lambda *extra: Site(tmp_path, stack, extra)


@live
@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("mark", ["t", None])
def test_an_overloaded_gateway_goes_on_answering_and_says_that_it_is_behind(mark, qos, site_with):
    site = site_with()
    site.start(window_seconds=0.005, work_seconds=5)
    with site.fleet(mark, qos):
        wait_until(lambda: "seconds behind" in site.get("/health")[1])
        rounds_after_a_loss = 0
        while rounds_after_a_loss < 3:
            code, text = site.get("/health")
            assert code == 503 and "behind" in text and "broker" not in text and "device" not in text
            (route,) = json.loads(site.get("/status.json")[1])["routes"]
            assert route["states"]["silent"] == route["states"]["rejected"] == 0
            rounds_after_a_loss += bool(route["causes"])
            before = len(site.results)
            wait_until(lambda before=before: len(site.results) > before + 100)
        wait_until(lambda: json.loads(site.get("/status.json")[1])["behind_seconds"] > 1)
        assert json.loads(site.get("/status.json")[1])["busy"] > 0.5
        assert all(name in site.get("/metrics")[1] for name in ("edge_ml_behind_seconds", "edge_ml_busy_ratio"))
    counts = site.stop()
    assert {result["prediction"] for result in site.results} == {"whole"}
    assert counts["behind"] and counts.keys() <= {"taken", "results", "behind", "fell_behind", "overflow"}


@live
def test_a_short_overload_loses_nothing_and_health_returns(site_with):
    """More messages wait than the broker could queue. They come at five times the pace of the results."""
    site = site_with()
    site.start(window_seconds=0.005, work_seconds=600, deaf_seconds=PATIENCE_SECONDS)
    for first in range(0, 200, 20):
        site.send([counted(n, mark=None, device=device) for n in range(first, first + 20) for device in "abcdefghij"])
        wait_for_results(site, len(site.ids()) + 40)
    wait_for_results(site, 10 * (200 - WINDOW + 1))
    assert site.get("/health")[0] == 503
    wait_until(lambda: site.get("/health")[0] == 200)
    assert {result["prediction"] for result in site.results} == {"whole"}
    assert site.stop().keys() == {"taken", "results", "fell_behind"}


@live
@pytest.mark.parametrize(("broker_queue", "loses"), [(1000, True), (10_000, False)])
def test_after_a_stall_no_window_spans_what_the_broker_may_have_dropped(broker_queue, loses, site_with):
    site = site_with(f"max_queued_messages {broker_queue}")
    site.start(window_seconds=0, deaf_seconds=PATIENCE_SECONDS, broker_queue=broker_queue)
    os.kill(site.process.pid, signal.SIGSTOP)
    site.send([counted(n, mark=None) for n in range(2000)])
    time.sleep(1)
    os.kill(site.process.pid, signal.SIGCONT)
    wait_until(lambda: json.loads(site.get("/status.json")[1])["routes"][0]["counts"]["taken"] >= 1000)
    time.sleep(1)
    site.send([counted(n, mark=None) for n in range(2000, 2020)] + [counted(0, WINDOW, device="last")])
    wait_until(lambda: site.results and site.results[-1]["device"] == "last")
    assert {result["prediction"] for result in site.results} == {"whole"}
    assert ("behind" in site.stop(), len(site.results) < 2020 - WINDOW + 2) == (loses, loses)


def wait_for_results(site, count):
    """It may take long, but they must keep coming."""
    while (before := len(site.ids())) < count:
        wait_until(lambda: len(site.ids()) > before)


def unbroken_ids(messages):
    return [result["id"] for result in classify(messages, counter_model())[0]]


@live
def test_one_message_may_outlast_the_keep_alive(site_with):
    """Under MQTT 3.1.1, mosquitto 2.0.11 would not hold the gateway to this keep-alive."""
    site = site_with("max_keepalive 10")
    site.start(window_seconds=0.025, protocol="5")
    messages = [counted(0, 1000), counted(0, 10, device="b")]
    site.send(messages)
    wait_for_results(site, 500)
    assert len(site.results) < 900 and "seconds behind" in site.get("/health")[1]
    wait_for_results(site, 996)
    assert [result["id"] for result in site.results] == unbroken_ids(messages)
    assert site.stop() == {"taken": 2, "results": 996, "fell_behind": 1}


@live
def test_a_long_message_outlives_a_kill_a_stop_and_the_brokers_restart(site_with):
    site = site_with()
    site.start(window_seconds=0.005)
    messages = [counted(0, 1500), counted(0, 10, device="b")]
    site.send(messages)
    wait_for_results(site, 100)
    site.process.kill()
    site.process.wait()
    site.start(window_seconds=0.005)
    wait_for_results(site, 200)
    site.stop()
    assert len(site.ids()) < 1400
    site.start(window_seconds=0.005)
    wait_for_results(site, len(site.ids()) + 1)
    site.broker.stop()
    os.kill(site.process.pid, signal.SIGSTOP)  # or it might publish its last result before anyone listens again
    site.broker.start()
    site.subscribe()
    os.kill(site.process.pid, signal.SIGCONT)
    wait_until(lambda: site.log().count("Online at") == 2)
    wait_until(lambda: site.results[-1]["device"] == "b")
    assert set(site.ids()) <= set(unbroken_ids(messages)) and site.ids()[:200] == unbroken_ids(messages)[:200]


@live
def test_the_connection_is_served_while_the_journal_is_replayed(site_with):
    site = site_with()
    site.start(window_seconds=0)
    messages = [counted(0, 1000), *(counted(n) for n in range(1000, 1010))]
    site.send(messages[:1])
    wait_for_results(site, 993)
    site.process.kill()
    site.process.wait()
    site.start(window_seconds=0.008)
    site.send(messages[1:])
    wait_until(lambda: "behind: it is replaying" in site.get("/health")[1])
    wait_for_results(site, 1003)
    assert site.ids() == unbroken_ids(messages)
