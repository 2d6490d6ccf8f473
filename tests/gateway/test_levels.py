"""A detector's level: that it is `predict`'s, what it outlasts, who sets its sensitivity, and where it is shown."""

import json
import shutil
import time
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.interchange.exported import export
from gateway.status.device_table import DeviceTable
from gateway.status.home_assistant import entities
from gateway.status.metrics import Metrics
from gateway.storage.intake import Message
from gateway.streams.alarm_state import POINT_SECONDS, TREND_POINTS, AlarmState
from gateway.updates.deploying import sensitivity_order
from sensors_sim.broker import free_port
from sensors_sim.fleet.scoring import ReceivedResult
from sensors_sim.gateway_process import running_gateway
from tests.support.adaptive_fleet import LEARN, detector, hops, windows
from tests.support.environment import FIXTURES
from tests.support.families import fitted
from tests.support.mqtt import send, wait_until


def levels(results):
    return [{"level": result["level"], "why": result["why"]} for result in results]


def learned(device="a"):
    return detector().learn(windows(device)[:LEARN])


def at_sensitivity(model, percent):
    return replace(model, alarm=replace(model.alarm, sensitivity=percent))


def later(messages, seconds):
    bodies = [json.loads(message.payload) for message in messages]
    payloads = [json.dumps(body | {"t": body["t"] + seconds}).encode() for body in bodies]
    return [message._replace(payload=payload) for message, payload in zip(messages, payloads, strict=True)]


def after_a_gap(site, messages, seconds):
    site.receive(*later(messages, seconds))
    site.gateway.intake.commit([], time.time() + 2, 0)  # the wait for what is missing runs out


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numpy", "native", "onnx", "tflite"])
def test_each_engine_and_export_gives_the_levels_of_the_model(site, engine):
    pytest.importorskip({"onnx": "onnxruntime", "tflite": "ai_edge_litert"}.get(engine, "numpy"))
    model = learned()
    is_export = engine in ("onnx", "tflite")
    file = f"m.{engine}" if is_export else "m.edgeml"
    (site.folder / file).write_bytes(export(model, engine) if is_export else model.content)
    site.start(model=file, engine=engine, learn=None)
    site.receive(*[message for pair in zip(hops("a", 0, 200), hops("b", 0, 200), strict=True) for message in pair])
    for device in "ab":
        assert levels(site.results(device)) == model.levels(windows(device))
    results = site.results("a")
    assert (results[0]["level"], results[-1]["level"], results[-1]["why"][0]) == ("normal", "alarm", "a")
    for _, run in groupby(results, lambda result: result["level"]):
        first, *rest = run
        assert {result["since"] for result in [first, *rest]} == {first["t"]}


@pytest.mark.slow
@pytest.mark.parametrize("snapshots", [False, True])
def test_a_memory_gives_the_levels_of_the_learned_model_through_kills(site, snapshots):
    for first, end in [(0, 60), (60, 152), (152, 170), (170, 200)]:
        site.start(smooth=9).receive(*hops("a", first, end))
        if snapshots:
            site.gateway.intake.snapshot()
    results = site.results("a")
    assert levels(results) == [{"level": None, "why": ""}] * LEARN + learned().levels(windows("a")[LEARN:])
    assert results[-1]["since"] == next(result["t"] for result in results if result["level"] == "alarm")


@pytest.mark.slow
def test_a_memory_of_format_3_gets_a_level_from_its_score(site):
    (site.folder / "state").mkdir()
    shutil.copy(FIXTURES / "fleet-v3.sqlite", site.folder / "state" / "journal.sqlite")
    model = edge_ml.load(shutil.copy(FIXTURES / "fleet-v3.edgeml", site.folder / "m.edgeml"))
    site.start(sensitivity=2).receive(*hops("a", 51, 200))
    expected = at_sensitivity(model.learn(windows("a")[:LEARN]), 200).levels(windows("a")[50:])
    assert levels(site.results("a")[50:]) == expected and expected[-1] == {"level": "alarm", "why": ""}


@pytest.mark.slow
@pytest.mark.parametrize("step", [86400, -86400])
def test_bursts_of_one_window_are_one_history_across_silences_and_reboots(site, step):
    learned().save(site.folder / "m.edgeml")
    site.start(learn=None)
    firsts = range(140, 170, 2)
    for day, first in enumerate(firsts):
        burst = later(hops("a", first, first + 2), 1e7 + step * day)
        site.gateway.intake.commit(burst, 86400 * day, 0)
        site.gateway.intake.commit([], 86400 * day + 5, 0)
    assert levels(site.results("a")) == learned().levels(windows("a")[firsts])
    assert site.results("a")[-1]["level"] == "alarm"


@pytest.mark.slow
@pytest.mark.parametrize("change", ["model", "lesson", "reset"])
def test_a_fault_that_has_passed_stays_in_view_until_the_alarm_starts_anew(site, change):
    site.start(on_change=True).receive(*hops("a", 100, 170), *hops("0", 0, 45))
    row = site.report()["devices"][0]
    assert (row["name"], row["anomalous"], row["alarm"]["why"][0]) == ("a", True, "a")
    assert b'edge_ml_device_levels{level="alarm",route="m"} 1' in Metrics(site.monitor).text()
    assert entities(site.route.runner, row["result"])[0].value == "ON"

    after_a_gap(site, hops("a", 100, 140), 10)
    site.start(on_change=True)
    (row,) = site.monitor.report("past alarm")["routes"][0]["devices"]
    assert row["name"] == site.report()["devices"][0]["name"] == "a"
    assert (row["anomalous"], row["alarm"]["past"]["level"], row["alarm"]["past"]["why"][0]) == (False, "alarm", "a")
    assert site.retained("a").items() >= {"level": "normal", "worst": "alarm"}.items()

    orders = {
        "model": {"model": at_sensitivity(detector(), 99).content},
        "lesson": {"memory": "relearn", "device": "a"},
        "reset": {"reset": "a"},
    }
    assert site.order(**orders[change])["took"]
    after_a_gap(site.start(on_change=True), hops("a", 100, 145), 20)
    assert site.row("a")["alarm"]["worst"] == "normal" and not site.report()["marks"]["past alarm"]


@pytest.mark.slow
def test_the_later_of_a_setting_and_an_order_gives_the_sensitivity(site):
    model = learned()
    model.save(site.folder / "m.edgeml")
    expected = {percent: at_sensitivity(model, percent).levels(windows("a")[130:169]) for percent in (25, 100, 400)}
    assert expected[25] != expected[100] != expected[400]

    def levels_of(device):
        site.receive(*[message._replace(topic=f"sensors/{device}/data") for message in hops("a", 130, 170)])
        return levels(site.results(device))

    site.start(learn=None, sensitivity=4)
    assert levels_of("set") == expected[400]
    assert site.order(sensitivity=25)["alarms"] == "The sensitivity is 0.25."
    site.start(learn=None, sensitivity=4)
    assert levels_of("ordered") == expected[25] and site.report()["sensitivity"] == 0.25
    before = site.route.streams["ordered"].alarm
    site.start(learn=None)
    assert site.route.streams["ordered"].alarm == before  # its messages were replayed under the order
    assert levels_of("usual") == expected[100]


@pytest.mark.slow
def test_a_sensitivity_needs_a_detector_and_a_number_in_range(site):
    for wrong in (0, 0.2, 4.1, float("nan")):
        with pytest.raises(InputError, match="sensitivity"):
            site.start(sensitivity=wrong)
        with pytest.raises(InputError, match=r"from 0\.25 to 4"):
            sensitivity_order(wrong, None, None)
    fitted("linear-svm").save(site.folder / "m.edgeml")
    with pytest.raises(InputError, match="Only an anomaly detector"):
        site.start(learn=None, sensitivity=2)
    assert "has no alarm" in site.start(learn=None).order(sensitivity=200)["reason"]


@pytest.mark.slow
def test_a_dead_sensor_is_not_learned_and_the_user_is_told(site, caplog):
    site.start().receive(*hops("a", 0, 60, scale=0))
    assert site.said("a") == [("learning", None)] * 59 and site.route.counts["dead_sensor"] == 59
    assert site.retained("a").items() >= {"state": "rejected", "cause": "dead_sensor"}.items()
    assert "dead or stuck" in caplog.text
    after_a_gap(site, hops("a", 60, 71), 10)
    assert site.row("a")["progress"] == {"windows": 10, "needed": LEARN}


@pytest.mark.slow
def test_a_poor_lesson_is_said_until_a_better_one(site):
    run_up = [hops("a", at, at + 1, scale)[0] for at, scale in enumerate(np.linspace(0.2, 1, 120))]
    site.start(learn=110).receive(*run_up)
    site.gateway.intake.snapshot()
    assert site.start(learn=110).retained("a").items() >= {"state": "working", "cause": "poor_lesson"}.items()
    assert site.report()["marks"]["poor lesson"] == 1
    site.order(memory="relearn", device="a")
    after_a_gap(site, hops("a", 0, 120), 10)
    assert (site.row("a")["memory"], site.retained("a")["cause"]) == ("learned", None)


@pytest.mark.slow
def test_a_device_that_forgets_gives_its_place_to_a_new_one(site):
    site.start(max_devices=2).receive(*hops("a", 0, 45), *hops("b", 0, 45))
    site.order(memory="forget", device="a")
    site.start(max_devices=2).receive(*hops("c", 0, 45))
    assert site.row("c")["memory"] == "learned"
    site.gateway.intake.commit(hops("d", 0, 5), time.time() + 1000, 0)
    assert site.route.counts["memory_limit"] == 4


@pytest.mark.slow
def test_a_device_that_loses_results_to_garbage_is_listed_first_and_each_word_is_found(site):
    site.start(max_devices=200).receive(*[message for n in range(120) for message in hops(f"d{n}", 0, 2)])
    for first in range(0, 40, 4):
        site.gateway.intake.commit([Message("sensors/z/data", b"{oops")], time.time() + 2 * first, 0)
        site.gateway.intake.commit(hops("z", first + 1, first + 4), time.time() + 2 * first, 0)
    report = site.report()
    assert (report["devices"][0]["name"], report["devices"][0]["losing"]) == ("z", True)
    table = DeviceTable(site.gateway, site.route, {"d1": "ax level"})
    counts = table.report("", "", 1)
    for word, count in (counts["states"] | counts["levels"] | counts["marks"]).items():
        assert table.report(word, "", 1)["found"] == count


@pytest.mark.slow
def test_the_page_follows_a_fault_and_shows_no_score_of_an_earlier_model(broker, browser, tmp_path):
    def shows(text):
        wait_until(lambda: text in browser.execute_script("return document.body.innerText"))
        return browser.find_element("id", "devices").text

    learned().save(tmp_path / "m.edgeml")
    port, why = free_port(), learned().levels(windows("a")[100:])[-1]["why"]
    browser.get_log("browser")
    with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state", "--status", str(port)):
        browser.get(f"http://127.0.0.1:{port}/")
        send(broker, hops("a", 100, 200))
        table = shows(why)
        assert "alarm\nfor " in table and "threshold" in table and "working" not in table
        assert browser.title.startswith("1 in alarm") and browser.find_elements("css selector", ".anomalous .trend svg")
        send(broker, later(hops("a", 0, 60), 10))
        shows("alarm until")
        assert not browser.find_elements("css selector", ".anomalous")
        browser.find_element("xpath", "//button[contains(., 'warning')]").click()
        shows("No device has")
        browser.find_element("xpath", "//button[contains(., 'past alarm')]").click()
        shows("alarm until")
        browser.find_element("id", "find").clear()
        detector().save(tmp_path / "m.edgeml")
        assert "threshold" not in shows("from an earlier model") and not browser.get_log("browser")
        browser.get("about:blank")


def test_a_simulation_counts_only_an_alarm_as_an_anomaly():
    said = [("anomaly", "warning"), ("normal", "alarm"), ("learning", None), ("anomaly", None)]
    verdicts = [ReceivedResult("", "a", 0, prediction, "", level).verdict for prediction, level in said]
    assert verdicts == ["normal", "anomaly", "learning", "anomaly"]


def test_a_trend_has_the_peaks_of_its_last_points():
    state = AlarmState("", b"")
    for point in range(100):
        for score in (0, point, 0):
            state.note_score(score, 1, point * POINT_SECONDS)
    assert state.trend == list(range(100 - TREND_POINTS, 100))
