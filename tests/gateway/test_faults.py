"""Odd devices, odd settings and faults in the gateway's own parts."""

import json
import tracemalloc
from threading import Event

import pytest
from paho.mqtt.client import MQTTMessage

import edge_ml
from edge_ml import InputError
from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt import topics
from gateway.service import MAX_OUTBOX, Extension
from gateway.status.monitor import Monitor
from gateway.storage.intake import Message
from tests.support.families import fitted, motors
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import PERIOD, block, classify, ends, intake_in, numbered, outbox


def door():
    return edge_ml.train([[0], [1]], ["shut", "open"], model="tree")


def gateway_on(address, folder, *routes, protocol="3.1.1"):
    fitted("tree").save(folder / "m.edgeml")
    routes = [{"model": "m.edgeml", "engine": "numpy", "name": f"r{n}"} | route for n, route in enumerate(routes)]
    return assemble(
        configured({"broker": str(address), "protocol": protocol, "state": "s", "route": routes}, "test", folder)
    )


@pytest.mark.parametrize("mark", ["t", "seq"])
def test_a_stuck_time_or_number_makes_no_duplicates(mark):
    rows = [Message("sensors/a/data", json.dumps({mark: 0, "ch1": n % 2}).encode()) for n in range(6)]
    results = classify(rows, door())[0]
    assert [result["prediction"] for result in results] == ["shut", "open"] * 3
    assert len({result["id"] for result in results}) == 6


@pytest.mark.parametrize(("numbers", "results"), [([0] * 20, 9), ([7] * 20, 9), ([9] + [5] * 20, 5)])
def test_a_stuck_number_silences_no_device(numbers, results):
    assert len(classify([numbered(16 * n, 16, seq) for n, seq in enumerate(numbers)])[0]) == results


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize(("rate", "outage", "results"), [(50, 0, 13), (50, 3, 9), (100, 0, 0), (25, 0, 0)])
def test_a_clock_in_whole_seconds_suits_a_model_from_a_finer_one(rate, outage, results, size):
    frame = motors().drop(columns=["recording", "subject"]).assign(t=[n / 50 for n in range(8000)])
    model = edge_ml.train(frame, model="tree", window=128, hop=64)
    sent = [block(n, size, at=(n // rate + outage * (n >= 500)) / PERIOD) for n in range(0, 1000, size)]
    assert results <= len(classify(sent, model)[0]) <= results * 1.4


def test_a_long_block_is_cut_one_window_at_a_time(tmp_path):
    intake, message = intake_in(tmp_path, edge_ml.train(motors(), model="tree", window=16)), block(0, 4000)
    route = intake.routes[0]
    route.cadence = type(route.cadence)(2000, 1, 12, PERIOD, 2.5 * PERIOD)
    route.queue.drain = route.queue.waiting.clear
    tracemalloc.start()
    intake.commit([message], 0, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert route.counts == {"taken": 1} and peak < 2000 * 2000 * 12 / 10


def test_a_dropped_duplicate_stays_dropped_when_it_is_redelivered(tmp_path):
    sent = [block(0, 8, at=900), block(8, 8, at=908), block(8, 8, at=908), block(16, 32, at=0)]
    sent = [message._replace(mid=4095 + n) for n, message in enumerate(sent)]
    (intake := intake_in(tmp_path)).commit([*sent, block(0, device="qos0")], 0, 0)
    intake.journal.db.close()
    (intake := intake_in(tmp_path)).commit([*(m._replace(dup=True) for m in sent), block(48, 32, at=32)], 0, 0)
    assert (ends(outbox(intake)), intake.routes[0].counts["redelivered"]) == ([63], 4)


def test_a_new_route_publishes_its_first_answer_after_a_kill(tmp_path):
    (intake := intake_in(tmp_path, door(), name="old")).commit([Message("sensors/a/data", b'{"ch1": 1}')], 0, 0)
    intake.journal.db.close()
    (intake := intake_in(tmp_path, door(), on_change=True)).commit([Message("sensors/a/data", b'{"ch1": 1}')], 1, 0)
    assert [result["t"] for result in outbox(intake)] == [0, 1]


def test_no_window_mixes_two_readings_of_the_channels(tmp_path):
    (intake := intake_in(tmp_path)).commit([block(0, 16), block(16, 16)], 0, 0)
    intake.journal.db.close()
    intake_in(tmp_path, smooth=2).journal.db.close()
    intake = intake_in(tmp_path, smooth=2)
    assert len(intake.routes[0].streams["a"].window.times) == 32 * 8
    intake.journal.db.close()
    (intake := intake_in(tmp_path, channels={"ax": "ay", "ay": "ax"}, blocks=True)).commit([block(32, 64)], 0, 0)
    assert ends(outbox(intake)) == [95]


def test_a_fault_in_a_decoder_a_model_or_a_watcher_costs_only_its_own_message(tmp_path):
    route = (intake := intake_in(tmp_path, door())).routes[0]
    decode, run = route.decode, route.runner.run
    route.decode = lambda topic, payload: decode(topic, payload) if payload else 1 / 0
    route.runner = route.runner._replace(run=lambda values: 1 / 0 if (values == 7).any() else run(values))
    route.watchers.append(lambda *_: 1 / 0)
    route.queue.part_size.windows = 3
    intake.commit([Message("sensors/a/data", p) for p in (b'{"ch1": 0}', b"", b'{"ch1": 7}', b'{"ch1": 1}')], 0, 0)
    assert [result["prediction"] for result in outbox(intake)] == ["shut", "open"]
    assert (route.counts["error"], route.counts["model_error"]) == (2, 1)


def test_a_broken_extension_and_a_broken_topic_end_no_gateway(broker, tmp_path):
    class Broken(Extension):
        def tick(self):
            stop.set()
            raise KeyError

    stop, gateway = Event(), gateway_on(broker.address, tmp_path, {})
    gateway.extensions.append(Broken())
    gateway.tick()
    gateway.received(None, None, MQTTMessage(1, b"sensors/\xff/data"))
    gateway.settle()
    assert gateway.run(stop) == {"error": 1, "bad_topic": 1}


def test_results_that_wait_on_disk_make_a_gateway_unhealthy(broker, tmp_path):
    gateway = gateway_on(broker.address, tmp_path, {})
    gateway.online, gateway.intake.on_disk = True, MAX_OUTBOX
    assert Monitor(gateway).health.trouble() == "The broker is not taking results."
    assert Monitor(gateway).report()["outbox"] == MAX_OUTBOX


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
def test_overlapping_filters_take_a_message_once(protocol, broker, tmp_path):
    gateway = gateway_on(
        broker.address, tmp_path, {"topic": "sensors/+/data"}, {"topic": "sensors/a/+"}, protocol=protocol
    )
    gateway.link.open()
    wait_until(lambda: gateway.step() and gateway.online)
    with results_on(broker) as results:
        send(broker, [Message("sensors/a/data", b'{"ax": 0, "ay": 0, "az": 0}'), block(5, device="b")])
        wait_until(lambda: gateway.step() and any(result["device"] == "b" for result in list(results.values())))
    gateway.link.disconnect()
    assert [route.counts["taken"] for route in gateway.routes] == [2, 1]


@pytest.mark.parametrize(
    ("filters", "subscribed"),
    [
        ("a/+ b/+ a/+/c", "a/+ b/+ a/+/c"),
        ("a/b a/c a/+", "a/+"),
        ("a a/#", "a/#"),
        ("a/+/x c/d/x +/b/x", "a/+/x c/d/x +/b/x"),
        ("# $SYS/a $share/g/b $share/g/b", "# $SYS/a $share/g/b"),
    ],
)
def test_a_filter_is_left_out_only_if_another_covers_it(filters, subscribed):
    assert topics.uncovered(filters.split()) == subscribed.split()


def test_no_result_has_an_empty_topic(tmp_path):
    (intake := intake_in(tmp_path, results="{device}")).commit([block(0, 64, device="")], 0, 0)
    assert intake.outbox[0][1] == "sensors%2F%2Fdata"


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ([{"decoder": "VALUE"}], 'route 1, decoder: it is one of "json", "int16", "value", "senml", "edge-impulse"'),
        ([{"time_unit": "sec"}], 'time_unit: it is one of "s", "ms", "us", "ns"'),
        ([{"topic": "home/#", "results": "home/{device}/ml"}], "would read them as samples"),
        ([{"topic": "edge-ml/+/data"}], "never read as samples"),
        ([{"results": "{device}" * 30}], "up to 10 times"),
        ([{"results": "out/\x85"}], "results is a topic"),
        ([{"topic": "$share/g/a/+"}, {"topic": "a/b", "name": "b"}], "could be taken twice"),
    ],
)
def test_settings_that_cannot_work_are_refused(routes, words):
    with pytest.raises(InputError, match=words):
        configured({"route": [{"model": "m"} | route for route in routes]}, "test")
