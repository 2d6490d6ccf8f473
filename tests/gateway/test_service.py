import csv
import io
import subprocess
import sys

from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, status_on, wait_until
from tests.support.streams import SAMPLES, block, ends


def test_results_go_on_after_a_broker_restart(broker, motor_files, tmp_path):
    blocks, received = [block(first, 32) for first in range(0, 21 * 32, 32)], {}
    with running_gateway(motor_files[0], broker.address, tmp_path / "state"):
        for messages, total in ((blocks[:11], 10), (blocks[11:], 20)):
            with results_on(broker) as results:
                send(broker, messages)
                wait_until(lambda total=total: len(received | results) == total)
            received.update(results)
            broker.stop()
            (tmp_path / "mosquitto.db").unlink()  # the broker forgets the subscription too
            broker.start()
            wait_until(lambda: status_on(broker) == b"online")
    assert ends(received.values()) == list(range(63, 21 * 32, 32))
    assert status_on(broker) == b"offline"


def test_a_gateway_waits_for_its_broker_and_outlives_being_killed(broker, motor_files, tmp_path):
    broker.stop()
    words = [sys.executable, "-m", "edge_ml", "gateway", motor_files[0], "--broker", str(broker.address)]
    with subprocess.Popen([*words, "--state", tmp_path / "state"], stderr=subprocess.PIPE, text=True) as first:
        try:
            assert any(line.startswith(f"No broker at {broker.address}") for line in first.stderr)
            broker.start()
            assert status_on(broker) == b"online"
            with results_on(broker) as before:
                send(broker, [block(first, 16) for first in range(0, 368, 16)])
                wait_until(lambda: len(before) == 10)
        finally:
            first.kill()
    wait_until(lambda: status_on(broker) == b"offline")
    send(broker, [block(first, 16) for first in range(368, 672, 16)])
    with results_on(broker) as after, running_gateway(motor_files[0], broker.address, tmp_path / "state"):
        wait_until(lambda: len(before | after) == 20)
    assert ends((before | after).values()) == list(range(63, 672, 32))


def test_bad_payloads_are_counted_and_never_stop_it(broker, tmp_path):
    fitted("tree").save(tmp_path / "rows.edgeml")
    bad = [b'{"ax":', b"", b"\xff\xfe", b'{"t": 1, "ax": NaN, "ay": 0, "az": 0}', b'{"t": 1, "ax": 0, "ay": 0}']
    with (
        results_on(broker) as results,
        running_gateway(tmp_path / "rows.edgeml", broker.address, tmp_path / "s") as closing,
    ):
        send(broker, [block(0), *(block(0)._replace(payload=payload) for payload in bad), block(1)])
        wait_until(lambda: len(results) == 2)
    causes = dict.fromkeys(["not_json", "empty", "not_utf8", "not_a_number", "missing_channel"], 1)
    assert closing["counts"] == {"taken": 2, "results": 2} | causes
    for result in results.values():
        assert list(result) == ["id", "device", "t", "prediction", "confidence", "out_of_range", "model"]
        assert (result["device"], result["model"]) == ("a", fitted("tree").id)


def test_interleaved_devices_each_get_their_offline_results(broker, motor_files, tmp_path):
    offsets = {"a": 0, "b": 1000}
    messages = [block(offset + at, 6, device=device) for at in range(0, 900, 6) for device, offset in offsets.items()]
    assert max(len(message.payload) for message in messages) < 256
    with results_on(broker) as results, running_gateway(motor_files[0], broker.address, tmp_path / "state"):
        send(broker, messages)
        wait_until(lambda: len(results) == 2 * 27)
    model = fitted("linear-svm")
    for device, offset in offsets.items():
        offline = model.reports(model.run([SAMPLES[offset + at :][:64] for at in range(0, 837, 32)]))
        assert [{key: r[key] for key in offline[0]} for r in results.values() if r["device"] == device] == offline


def test_simulated_devices_get_what_predict_prints(broker, motor_files, command, tmp_path):
    printed = list(csv.DictReader(io.StringIO(command("predict", *motor_files).stdout)))
    with results_on(broker) as results, running_gateway(motor_files[0], broker.address, tmp_path / "state") as closing:
        command("simulate", motor_files[1], "--broker", broker.address, "--devices", 1, "--speed", 0, "--block", 50)
        wait_until(lambda: len(results) == len(printed))
    live = [(result["prediction"], result["confidence"]) for result in results.values()]
    assert live == [(row["prediction"], float(row["confidence"])) for row in printed]
    assert closing["engine"] == "native"
