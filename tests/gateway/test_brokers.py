"""A gateway at brokers with limits, access rules and other gateways."""

import logging
import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from socketserver import ThreadingTCPServer
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from edge_ml.errors import InputError
from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt import result_check, topics
from gateway.mqtt.connection import connection
from gateway.mqtt.survey import Findings
from gateway.storage.intake import Message
from sensors_sim.broker import Broker, find_mosquitto
from tests.support.families import fitted
from tests.support.mqtt import PATIENCE_SECONDS, results_on, send, status_on, wait_until
from tests.support.streams import block

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_mosquitto(), reason="mosquitto is not installed")]
protocols = pytest.mark.parametrize("protocol", ["3.1.1", "5"])
UNTIMED = b'{"ax": 0, "ay": 0, "az": 0}'


@pytest.fixture
def serving(tmp_path):
    """Runs a gateway on a thread. Yields it once it is online, or raises what stopped it."""

    @contextmanager
    def serve(broker, family="tree", filters=("sensors/+/data",), **settings):
        fitted(family).save(tmp_path / "m.edgeml")
        routes = [{"model": "m.edgeml", "engine": "numpy", "name": f"r{n}", "topic": f} for n, f in enumerate(filters)]
        document = {"broker": str(broker.address), "name": "g", "state": "state", "route": routes} | settings
        stop, made, errors = Event(), [], []

        def run():
            try:
                made.append(assemble(configured(document, "test", tmp_path)))
                made[0].errors = errors
                made[0].run(stop)
            except Exception as error:
                errors.append(error)

        (thread := Thread(target=run, daemon=True)).start()
        try:
            wait_until(lambda: errors or (made and made[0].online))
            if not errors:
                yield made[0]
        finally:
            stop.set()
            thread.join(30)
        if errors:
            raise errors[0]

    return serve


@protocols
@pytest.mark.parametrize("limit", ["retain_available false", "max_qos 0", "max_keepalive 30"])
def test_it_runs_within_a_brokers_limits(limit, protocol, serving, tmp_path):
    with Broker(tmp_path, extra=[limit]) as broker, serving(broker, protocol=protocol) as gateway:
        with results_on(broker) as results, connection(broker.address) as device:
            for n in range(3):
                device.publish(block(n).topic, block(n).payload)
            wait_until(lambda: len(results) == 3)
        assert not gateway.counts["disconnected"]


@pytest.mark.parametrize("window", [1, 10])
def test_a_small_window_at_the_broker_is_found(window, serving, tmp_path):
    with (
        Broker(tmp_path, extra=[f"max_inflight_messages {window}"]) as broker,
        serving(broker, "linear-svm") as gateway,
    ):
        send(broker, [block(n) for n in range(1600)])
        wait_until(lambda: gateway.totals["results"] == 49)


@protocols
@pytest.mark.parametrize("same_client_id", [False, True])
def test_a_second_gateway_of_one_name_is_refused(protocol, same_client_id, broker, serving, tmp_path, monkeypatch):
    for wait in ("ECHO_SECONDS", "RIVAL_SECONDS"):  # each ends with its answer
        monkeypatch.setattr(f"gateway.mqtt.survey.{wait}", PATIENCE_SECONDS)
    with serving(broker, protocol=protocol) as first:
        if same_client_id:
            (tmp_path / "other").mkdir()
            (tmp_path / "other" / "client-id").write_text(first.journal.client_id)
        with pytest.raises(InputError, match=r"already online.*--name"), serving(broker, state="other"):
            pass
        assert (status_on(broker), first.counts["disconnected"]) == (b"online", 0)


def test_of_two_that_came_online_together_the_later_leaves(broker, serving, monkeypatch):
    monkeypatch.setattr("gateway.mqtt.session.survey", lambda visit, *_: Findings(visit.limits, has_presence=True))
    with serving(broker) as first:
        with pytest.raises(InputError, match="--name"), serving(broker, state="other") as second:
            wait_until(lambda: second.errors)
        assert (status_on(broker), first.online) == (b"online", True)


def test_a_status_left_by_a_power_cut_refuses_nobody(broker, serving):
    with connection(broker.address) as client:
        client.publish(topics.STATUS.format("g"), "online", qos=1, retain=True).wait_for_publish(30)
    with serving(broker) as gateway:
        assert gateway.online


@protocols
@pytest.mark.parametrize("rights", ["read", "write", "readwrite"])
def test_dropped_results_are_noticed_and_unreadable_ones_are_not(rights, protocol, serving, tmp_path, monkeypatch):
    monkeypatch.setattr(result_check, "ECHO_SECONDS", 0.2)
    (tmp_path / "acl").write_text(f"topic readwrite sensors/#\ntopic {rights} edge-ml/+/result\n")
    with Broker(tmp_path, extra=[f"acl_file {tmp_path}/acl"]) as broker, serving(broker, protocol=protocol) as gateway:
        send(broker, [block(0)])
        wait_until(
            lambda: (gateway.delivered_at or gateway.results_dropped) and not gateway.sender.result_check.awaited
        )
        if rights == "read":
            wait_until(lambda: "edge-ml/a/result: Not authorized" in (gateway.results_dropped or ""))
        else:
            assert gateway.results_dropped is None


@contextmanager
def hanging_up(broker, forbidden):
    """Stands before a broker, and ends any connection whose client sends bytes that are `forbidden`."""

    def relay(client, *_):
        with socket.create_connection(broker.address[:2]) as server, suppress(OSError):
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(2**16)
                    if not data or (source is client and forbidden(data)):
                        return
                    (server if source is client else client).sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), relay) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(address=topics.BrokerAddress(*proxy.server_address))
        finally:
            proxy.shutdown()


@protocols
@pytest.mark.parametrize("marks", [(b"/presence", b"/state"), (b'"sender"', b"/state")], ids=["subscribe", "publish"])
def test_it_needs_no_optional_topic_at_a_broker_that_hangs_up_on_one(marks, protocol, broker, serving):
    with (
        hanging_up(broker, lambda data: any(mark in data for mark in marks)) as strict,
        serving(strict, protocol=protocol) as gateway,
        results_on(broker) as results,
    ):
        send(broker, [block(0)])
        wait_until(lambda: results and gateway.extensions[1].topics.retained)
        send(broker, [block(1)])
        wait_until(lambda: len(results) == 2)
        assert not gateway.counts["disconnected"]


def test_mosquitto_passes_no_offered_result_on(broker, serving):
    with serving(broker) as gateway, results_on(broker) as results:
        assert result_check.offer(gateway.config, gateway.link.limits, "edge-ml/a/result", b'{"id": "offer"}') == 0
        send(broker, [block(0)])
        wait_until(lambda: results.keys() - {"offer"})
        assert "offer" not in results


@protocols
@pytest.mark.parametrize("copies", ["true", "false"])
def test_equal_messages_on_two_filters_are_each_taken_once(copies, protocol, serving, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.mqtt.survey.ECHO_SECONDS", PATIENCE_SECONDS)
    filters = ["+/sensor/+", "home/#", *(f"other{n}/+/x" for n in range(9))]
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(tmp_path, extra=[f"allow_duplicate_messages {copies}"]))
        gateway = stack.enter_context(serving(broker, filters=filters, protocol=protocol))
        send(broker, [Message("home/sensor/a", UNTIMED)] * 25 + [Message("other8/a/x", UNTIMED)])
        wait_until(lambda: gateway.routes[-1].counts["taken"])
    assert gateway.filters == filters
    assert [route.counts["taken"] for route in gateway.routes[:2]] == [25, 25]


def test_an_absence_is_logged(broker, serving, caplog):
    caplog.set_level(logging.INFO)
    for expected in (0, 1):
        with serving(broker):
            pass
        assert caplog.text.count("was away for") == caplog.text.count("mosquitto keeps 1,000") == expected
