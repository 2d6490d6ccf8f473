import csv
import io
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from edge_ml.data import read_recordings
from edge_ml.model import Channel
from edge_ml.settings import converted
from gateway.decoding import Decoding
from gateway.mqtt.connection import connection
from gateway.recorder.recorder import Labelling, Recorder
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import wait_until


def recorded(messages, settings=None, channels=(), rate=None, **labelling):
    recorder = Recorder(settings or Decoding(), list(map(Channel, channels)), Labelling(**labelling), rate)
    recorder.file = io.StringIO()
    for topic, payload, *retained in messages:
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        recorder.listen(SimpleNamespace(topic=topic, payload=content, retain=bool(retained)))
    recorder.save()
    assert recorder.failure is None
    return pd.read_csv(io.StringIO(recorder.file.getvalue()), keep_default_na=False), recorder.counts


@contextmanager
def recording(broker, folder, *options, stdin=subprocess.DEVNULL):
    words = [sys.executable, "-m", "edge_ml", "record", "-o", "live.csv", "--broker", str(broker.address), *options]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=folder, text=True, **pipes) as process:
        try:
            assert "Recording" in process.stderr.readline()
            yield process
        finally:
            process.kill()


def wait_for_rows(path, count):
    wait_until(lambda: path.read_text().count("\n") > count)


@pytest.mark.parametrize("payload", ["json", "nested", "rows", "int16", "value", "senml", "edge-impulse"])
def test_what_a_device_sensed_is_what_is_recorded(payload):
    faults = None if payload == "value" else "duplicates=0.2"
    fleet = Fleet(planned(["motor"], payload=payload, scale=1e-4, seconds=0.4, devices=3, truth=True, faults=faults))
    fleet.groups[0].start_clocks(2e9)
    names = ["ax", "ay", "az"]
    settings = converted(fleet.groups[0].settings.message_format.route(names, names), Decoding, "")
    frame, _ = recorded([each[1:3] for each in fleet.emissions()], settings, names)
    assert frame["label"].nunique() > 1 and set(frame["recording"]) == {1}
    for timeline in fleet.timelines:
        rows = frame[frame["subject"] == timeline.device]
        np.testing.assert_array_equal(rows[names].to_numpy(np.float32), timeline.values)
        assert rows["label"].tolist() == [timeline.labels[at] for at in timeline.truth]
        if payload != "value":
            np.testing.assert_allclose(rows["t"] - 2e9, timeline.t, atol=2e-5)


def test_gaps_and_reboots_part_recordings_and_overtaken_messages_do_not():
    times = [0, 1, 3, 2, 4, 4, 5, 6, 7, 8, 9, 11, 12, 13, 0.5, 1.5]
    frame, counts = recorded([("sensors/a/data", {"t": t, "x": [t, t + 0.5]}) for t in times])
    assert frame["t"].tolist() == frame["x"].tolist() == [*np.r_[0:10:0.5, 11:14:0.5, 0.5:2.5:0.5]]
    assert frame["recording"].tolist() == [1] * 20 + [2] * 6 + [3] * 4
    assert counts == {"duplicate": 1}


def test_a_reboot_soon_after_the_start_does_not_change_the_rate():
    frame, _ = recorded([("sensors/a/data", {"t": t, "x": [0] * 10}) for t in (*range(6), *np.arange(0.15, 6))])
    assert frame["recording"].tolist() == [1] * 60 + [2] * 60
    np.testing.assert_allclose(frame.groupby("recording")["t"].diff().dropna(), 0.1)


def test_equal_samples_are_kept_where_no_time_tells_them_apart():
    coarse = [("sensors/a/data", {"t": 5, "x": x}) for x in (1, 2, 2, 2)]
    frame, counts = recorded([*coarse, *[("sensors/b/data", {"x": 1})] * 3])
    assert (len(frame), counts) == (7, {})


def test_blocks_with_no_time_take_the_rate_and_are_parted_by_their_numbers():
    blocks = [("sensors/a/data", {"seq": seq, "x": [1, 2, 3]}) for seq in (5, 6, 8)]
    frame, _ = recorded(blocks, rate=10)
    assert frame["recording"].tolist() == [1] * 6 + [2] * 3
    np.testing.assert_allclose(frame["t"].diff()[1:6], 0.1, atol=1e-5)


def test_labels_come_from_a_field_a_topic_or_the_option_and_stay_text():
    def sample(t, device="a", **more):
        return f"sensors/{device}/data", {"t": t, "=x": t, **more}

    messages = [("sensors/a/data", b'{"t":'), (*sample(0), "retained"), ("edge-ml/a/label", b"old", "retained")]
    messages += [sample(1), ("edge-ml/a/label", b"=1+1"), sample(2), sample(2, "@b"), sample(3, state='x,"\ny')]
    messages += [("edge-ml/all/label", b""), sample(4)]
    frame, counts = recorded(messages, label="idle", field="state")
    assert list(frame) == ["recording", "subject", "t", "'=x", "label"]
    assert frame["label"].tolist() == ["idle", "'=1+1", 'x," y', "", "idle"]
    assert frame["subject"].tolist() == ["a"] * 4 + ["'@b"]
    assert counts == {"not_json": 1, "retained": 2}


def test_an_operator_types_labels_and_nothing_is_lost_with_the_broker_or_on_ctrl_c(broker, tmp_path):
    def send(times):
        with connection(broker.address) as client:
            for t in times:
                client.publish("sensors/a/data", json.dumps({"t": t, "x": t}), 1).wait_for_publish()

    keyboard, terminal = os.openpty()
    with recording(broker, tmp_path, "--label", "idle", stdin=terminal) as process:
        send(range(10))
        wait_for_rows(tmp_path / "live.csv", 9)
        os.write(keyboard, b"running\n")
        assert any('now "running"' in line for line in process.stderr)
        send(range(10, 20))
        wait_for_rows(tmp_path / "live.csv", 11)
        broker.stop()
        assert any("lost" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    os.close(keyboard), os.close(terminal)
    rows = list(csv.DictReader((tmp_path / "live.csv").read_text().splitlines()))
    assert [(float(row["x"]), row["label"]) for row in rows] == [
        (t, "idle" if t < 10 else "running") for t in range(20)
    ]


def test_it_reads_a_gateways_route_and_goes_on_after_a_restart_of_the_broker(broker, tmp_path):
    def send(minutes):
        with connection(broker.address) as client:
            for minute in minutes:
                message = {"Time": f"2026-03-02T08:{minute:02}:00", "ENERGY": {"Power": minute}}
                client.publish("tele/washer/SENSOR", json.dumps(message), 1).wait_for_publish()

    route = 'model = "later.edgeml"\ntopic = "tele/+/SENSOR"\ntime = "Time"\nchannels = { power = "ENERGY.Power" }'
    (tmp_path / "plugs.toml").write_text(f"[[route]]\n{route}")
    with recording(broker, tmp_path, "--config", "plugs.toml", "--label", "idle") as process:
        send(range(10))
        wait_for_rows(tmp_path / "live.csv", 2)
        broker.stop()
        broker.start()
        assert any("is back." in line and "lost" not in line for line in process.stderr)
        send(range(10, 20))
        wait_for_rows(tmp_path / "live.csv", 12)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    frame = pd.read_csv(tmp_path / "live.csv")
    assert frame["power"].tolist() == list(range(20)) and frame["recording"].tolist() == [1] * 10 + [2] * 10
    assert set(frame["t"].diff()[1:]) == {60} and set(frame["label"]) == {"idle"}


def test_each_edge_impulse_document_is_a_recording(broker, tmp_path):
    with recording(broker, tmp_path, "--decoder", "edge-impulse", "--channels", "x") as process:
        with connection(broker.address) as client:
            for take in range(3):
                payload = {"interval_ms": 10, "sensors": [{"name": "x", "units": "g"}], "values": [[take]] * 4}
                client.publish("sensors/a/data", json.dumps({"payload": payload}), 1).wait_for_publish()
        wait_for_rows(tmp_path / "live.csv", 8)
        process.terminate()
        assert process.wait(60) == 0
    assert pd.read_csv(tmp_path / "live.csv")["recording"].tolist() == [1] * 4 + [2] * 4 + [3] * 4


@pytest.mark.parametrize("rate", [None, 100])
def test_the_pause_between_whole_messages_is_not_taken_for_their_rate(rate):
    recorder = Recorder(Decoding(), [], Labelling(), rate, whole_messages=True)
    recorder.file = io.StringIO()
    for t in (0, 60, 120):
        payload = json.dumps({"t": t, "x": [1, 2, 3]}).encode()
        recorder.listen(SimpleNamespace(topic="sensors/a/data", payload=payload, retain=False))
    recorder.save()
    times = [float(row["t"]) for row in csv.DictReader(recorder.file.getvalue().splitlines())]
    assert times == ([t + at / 100 for t in (0, 60, 120) for at in range(3)] if rate else [])
    assert recorder.counts["no_rate"] == (0 if rate else 3)


def test_it_overwrites_no_file_and_leaves_no_empty_one(broker, command, tmp_path):
    (tmp_path / "old.csv").write_text("kept")
    assert "never overwrites" in command("record", "-o", "old.csv", "--broker", broker.address, expect=2).stderr
    assert (tmp_path / "old.csv").read_text() == "kept"
    done = command("record", "-o", "new.csv", "--broker", broker.address, "--seconds", 0.1, expect=1)
    assert "No samples came" in done.stderr and not (tmp_path / "new.csv").exists()


@pytest.mark.slow
def test_simulate_record_train_verify_deploy_gateway_score(broker, command, tmp_path):
    faults = "noise=0.05,skew=0.001,reboot=0.2,loss=0.02,duplicates=0.05,reordering=0.02,delay=0.01,garbage=0.02"
    fleet = ["simulate", "motor", "--broker", broker.address, "--speed", 0, "--faults", faults, "--json"]
    with recording(broker, tmp_path, "--json") as process:
        command(*fleet, "--devices", 40, "--seconds", 1.5, "--truth")
        wait_for_rows(tmp_path / "live.csv", 60_000)
        process.terminate()
        report = json.loads(process.communicate(timeout=60)[0])
    assert report["devices"] == 40 and len(report["labels"]) == 5
    assert report["dropped"]["duplicate"] and report["dropped"]["not_json"]
    assert read_recordings(tmp_path / "live.csv").rate_hz == pytest.approx(2000 / 1.001, rel=1e-4)

    command("train", "live.csv", "--model", "lda", "--window", 256, "-o", "new.edgeml")
    assert (
        json.loads(command("verify", "new.edgeml", "live.csv", "--chip", "cortex-m0", "--json").stdout)["mismatches"]
        == 0
    )

    fitted("tree").save(tmp_path / "old.edgeml")
    command("deploy", "--new-key", "key")
    scoring = [*fleet, "--devices", 12, "--seconds", 4, "--seed", 1, "--model", "new.edgeml", "--wait", 10]
    with running_gateway(tmp_path / "old.edgeml", broker.address, tmp_path / "s", "--update-key", tmp_path / "key.pub"):
        command("deploy", "new.edgeml", "--key", "key", "--broker", broker.address)
        score = json.loads(command(*scoring, "--min-accuracy", 0.85, "--max-detect-seconds", 0.5).stdout)["score"]
        assert 0 < score["missing"] < 0.3 * score["expected"] and score["events"] > 2
        assert "share of missing results" in command(*scoring, "--max-missing", 0, expect=1).stderr
