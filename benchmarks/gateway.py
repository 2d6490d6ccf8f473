"""The gateway's CPU, memory and delay with its journal on, beside other receivers in the same run. Linux; mosquitto.

python -m benchmarks.gateway [cpu] [devices] [memory] [delay]
"""

import json
import logging
import pickle
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import numpy as np
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import edge_ml
from benchmarks.receivers import CHANNELS, HOP, WINDOW, features
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from sensors_sim.broker import Broker

RATE = 50
CONNECT, PUBLISH_QOS_1 = 0x10, 0x32
"""The first bytes of these MQTT packets."""
ANONYMOUS_LOGIN = b"\0\4MQTT\4\2\0\0\0\0"
"""MQTT 3.1.1 with a clean session, no keep-alive and no client id."""
ACK_BYTES = 4
"""The length of a CONNACK, and of a PUBACK."""
ROUNDS = 7
LOOK_SECONDS = 0.7
IDLE_CPU_SECONDS = 0.02
"""A receiver that uses less CPU time than this between two looks has finished its backlog."""
START_SECONDS = 120
rng = np.random.default_rng(0)
ROWS = [", ".join(f'"{c}": {v:.3f}' for c, v in zip(CHANNELS, rng.normal(size=6), strict=True)) for _ in range(997)]
BLOCKS = [json.dumps({c: rng.normal(size=HOP).round(3).tolist() for c in CHANNELS})[1:-1] for _ in range(97)]


def write_models(folder):
    """Linear SVMs for six classes of noise: on windows, and on single rows."""
    y = np.arange(600) % 6
    X = rng.normal(size=(600, WINDOW, 6)) * (1 + np.eye(6)[y])[:, None]
    settings = {"model": "linear-svm", "channels": CHANNELS}
    edge_ml.train(X, y, hop=HOP, rate=RATE, bands=5, **settings).save(folder / "windows.edgeml")
    edge_ml.train(X[:, 0], y, **settings).save(folder / "rows.edgeml")
    table = np.array([features(window) for window in X])
    fitted = LogisticRegression(max_iter=500).fit(table, y)
    (folder / "script.onnx").write_bytes(to_onnx(fitted, table[:1], options={"zipmap": False}).SerializeToString())
    (folder / "script.pickle").write_bytes(pickle.dumps(make_pipeline(StandardScaler(), LinearSVC()).fit(X[:, 0], y)))


def packet(kind, body):
    length = bytes([len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128])
    return bytes([kind]) + length + body


def messages(first, count, devices, block=1):
    """PUBLISH packets of QoS 1, made beforehand so that the sender is no bottleneck. The devices take turns."""
    bodies = ROWS if block == 1 else BLOCKS
    for n in range(first, first + count):
        topic = topics.SAMPLES.format(f"d{n % devices}").encode()
        payload = f'{{"t": {n // devices * block / RATE:.2f}, {bodies[n % len(bodies)]}}}'.encode()
        yield packet(PUBLISH_QOS_1, struct.pack(">H", len(topic)) + topic + struct.pack(">H", n % 65535 + 1) + payload)


class Receiver:
    """A running receiver's process, and a raw connection to its broker."""

    def __init__(self, process, broker):
        self.process = process
        self.broker = broker
        self.closing_report = b""
        """What the process printed, once it has ended."""
        self.wire = socket.create_connection(broker.address[:2])
        self.wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wire.sendall(packet(CONNECT, ANONYMOUS_LOGIN))
        self.answers = self.wire.makefile("rb")
        self.answers.read(ACK_BYTES)

    def figure(self, file, key):
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key))

    def cpu_seconds(self):
        return time.clock_gettime(~self.process.pid << 3 | 2)  # as clock_getcpuclockid makes it

    def send(self, packets):
        reader = Thread(target=self.answers.read, args=[ACK_BYTES * len(packets)])
        reader.start()
        self.wire.sendall(b"".join(packets))
        reader.join()

    def hold(self):
        """Stops the process, so that a backlog gathers at the broker."""
        self.process.send_signal(signal.SIGSTOP)

    def work_off_backlog(self):
        """Lets the held process go on, and returns the CPU seconds that it uses until it is idle."""
        before = last = self.cpu_seconds()
        self.process.send_signal(signal.SIGCONT)
        while True:
            time.sleep(LOOK_SECONDS)
            now = self.cpu_seconds()
            if now - last < IDLE_CPU_SECONDS:
                return now - before
            last = now

    def cpu_for(self, packets):
        """Returns the CPU µs for each message of a backlog."""
        self.hold()
        packets = list(packets)
        self.send(packets)
        return 1e6 * self.work_off_backlog() / len(packets)


@contextmanager
def started(command):
    """Starts a broker and a receiver, and yields the Receiver once it is online.

    `command` takes the broker's address and a state folder, and returns the words after `python -m`.
    """
    online = Event()
    with TemporaryDirectory() as scratch, Broker(Path(scratch)) as broker:
        words = [sys.executable, "-m", *command(broker.address, scratch)]
        with connection(broker.address, topics.STATUS.format("+"), lambda _: online.set()):
            process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            online.wait(START_SECONDS)
        try:
            assert online.is_set(), "the receiver did not come online"
            running = Receiver(process, broker)
            yield running
        finally:
            process.send_signal(signal.SIGCONT)  # a held process would not end
            process.terminate()
            output = process.communicate()[0]
        running.closing_report = output


def gateway_command(model, *options):
    def command(address, state):
        return ["edge_ml", "gateway", model, "--broker", str(address), "--state", state, "--json", *options]

    return command


def script_command(kind, folder):
    return lambda address, _state: ["benchmarks.receivers", kind, str(address.port), folder]


@contextmanager
def receiver(kind, folder, expected_results=None):
    """Runs the gateway with a model's file, or else one of benchmarks.receivers."""
    is_gateway = kind.endswith(".edgeml")
    with started(gateway_command(folder / kind) if is_gateway else script_command(kind, folder)) as running:
        yield running
    if is_gateway and expected_results is not None:
        assert json.loads(running.closing_report)["counts"]["results"] == expected_results, running.closing_report


def results_of(count, devices, block):
    return devices * max(0, (count // devices * block - WINDOW) // HOP + 1)


def cpu_of(kinds, folder, count, block=1):
    """The median for each kind of receiver. They take turns, so that a busy spell of the machine slows them alike."""
    total = ROUNDS * count
    with ExitStack() as stack:
        expected = total if "rows.edgeml" in kinds else results_of(total, 10, block)
        running = [stack.enter_context(receiver(kind, folder, expected)) for kind in kinds]
        rounds = [[each.cpu_for(messages(n * count, count, 10, block)) for each in running] for n in range(ROUNDS)]
    return np.median(rounds, axis=0)


def cpu(folder):
    print("| Messages | Receiver | CPU µs a message | Ratio |")
    empty, script, ours = cpu_of(("empty", "onnx", "windows.edgeml"), folder, 20_000)
    for name, figure in {"empty callback": empty, "script": script, "edge-ml": ours}.items():
        print(f"| one sample | {name} | {figure:.0f} | {figure / empty:.2f} × the empty callback |", flush=True)
    holds = ours <= 1.4 * empty
    for what, kinds, count, block, least in [
        ("blocks of 32", ("onnx", "windows.edgeml"), 4000, HOP, 3),
        ("each classified", ("sklearn", "rows.edgeml"), 4000, 1, 5),
    ]:
        script, ours = cpu_of(kinds, folder, count, block)
        print(
            f"| {what} | script | {script:.0f} | |\n| {what} | edge-ml | {ours:.0f} | {script / ours:.1f} × as fast |"
        )
        holds &= script / ours >= least
    return holds


def devices(folder):
    """Blocks fill every window first, so that the single samples after them give results as they would later."""
    figures = {}
    for count in (1000, 10_000):
        with receiver("windows.edgeml", folder, results_of(count * (WINDOW + HOP), count, 1)) as running:
            running.cpu_for(messages(0, count * WINDOW // HOP, count, HOP))
            each = running.cpu_for(messages(count * WINDOW, count * HOP, count))
            figures[count] = each, running.figure("status", "VmHWM") / 1024
        print("{:,} devices: {:.0f} µs a message, {:.0f} MB at the peak".format(count, *figures[count]), flush=True)
    return figures[1000][1] <= 60 and figures[10_000][0] <= 1.2 * figures[1000][0]


def memory(folder):
    sizes = []
    with receiver("windows.edgeml", folder, results_of(10**6, 1000, 1)) as running:
        for part in range(5):
            running.cpu_for(messages(part * 200_000, 200_000, 1000))
            sizes.append(running.figure("status", "VmRSS") / 1024)
        written = running.figure("io", "wchar") / 10**6
        peak = running.figure("status", "VmHWM") / 1024
    print(f"RSS after each fifth of a million messages: {np.round(sizes, 1)} MB; peak {peak:.1f} MB.")
    print(f"Written to the journal: {written:.0f} bytes a message.", flush=True)
    return sizes[-1] <= 1.03 * sizes[1] and peak <= 60


def delay(folder, count=20_000, devices=20):
    sent = {}
    delays = []

    def arrived(message):
        result = json.loads(message.payload)
        delays.append(time.perf_counter() - sent[round(result["t"] * RATE) * devices + int(result["device"][1:])])

    with (
        receiver("windows.edgeml", folder, results_of(count, devices, 1)) as running,
        connection(running.broker.address, topics.RESULTS.format("+"), arrived),
    ):
        packets = list(messages(0, count, devices))
        began = time.perf_counter()
        cpu_before = running.cpu_seconds()
        for n, each in enumerate(packets):
            time.sleep(max(0, began + n / 1000 - time.perf_counter()))
            sent[n] = time.perf_counter()
            running.wire.sendall(each)
            running.answers.read(ACK_BYTES)
        load = (running.cpu_seconds() - cpu_before) / (time.perf_counter() - began)
        time.sleep(0.5)
    p50, p99 = 1000 * np.percentile(delays, [50, 99])
    print(f"1,000 messages a second, last sample to result: p50 {p50:.1f} ms, p99 {p99:.1f} ms; {load:.0%} of a core.")
    return p99 < 25


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as models:
        write_models(Path(models))
        parts = [part for part in (cpu, devices, memory, delay) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
        failed = [part.__name__ for part in parts if not part(Path(models))]
    raise SystemExit(f"Beyond their limits: {', '.join(failed)}" if failed else 0)
