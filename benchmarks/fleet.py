"""Messages a second that 1,000 simulated devices can send, beside those that the gateway can take. Linux; mosquitto.

python -m benchmarks.fleet
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import edge_ml
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from sensors_sim.broker import Broker
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.signals import scenario

DEVICES = 1000
CASES = [("json", 1, 3), ("json", 32, 32), ("int16", 32, 32)]
"""The payload, its samples, and the seconds of signal at 50 Hz."""


def compare(folder, payload, block, seconds):
    """Each by its own processor time. The gateway is held while the fleet sends, and then takes the backlog."""
    options = {"payload": payload, "block": block, "seconds": seconds, "scale": 0.05, "model": folder / "m.edgeml"}
    started, online = time.process_time(), Event()
    fleet = Fleet(planned(["wearable"], devices=DEVICES, speed=0, **options))
    preparing = time.process_time() - started
    with TemporaryDirectory() as scratch, Broker(Path(scratch)) as broker:
        settings = json.dumps({"broker": str(broker.address), "state": scratch, "route": fleet.routes()})
        with connection(broker.address, topics.STATUS.format("+"), lambda _: online.set()):
            words = [sys.executable, "-m", "gateway", settings, "--json"]
            gateway = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            online.wait(120)
        try:
            gateway.send_signal(signal.SIGSTOP)
            started = time.process_time()
            outcome = fleet.run(Access(broker=str(broker.address)))
            sending, clock = time.process_time() - started, ~gateway.pid << 3 | 2  # as clock_getcpuclockid makes it
            started, last = time.clock_gettime(clock), -1
            gateway.send_signal(signal.SIGCONT)
            while (now := time.clock_gettime(clock)) - last > 0.004:
                last = now
                time.sleep(0.7)
        finally:
            gateway.send_signal(signal.SIGCONT)
            gateway.terminate()
            counts = json.loads(gateway.communicate()[0])["counts"]
    assert counts["taken"] == outcome.messages, counts
    ours, theirs, by_clock = (outcome.messages / spent for spent in (sending, now - started, outcome.seconds))
    print(
        f"| `{payload}`, {block} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} | {by_clock:,.0f} |",
        flush=True,
    )
    print(f"Making the signals took {preparing:.1f} s.", file=sys.stderr)
    return ours > theirs


if __name__ == "__main__":
    with TemporaryDirectory() as models:
        edge_ml.train(scenario("wearable", subjects=4), model="lda", window=128, hop=32).save(Path(models) / "m.edgeml")
        print("| Payload, samples | Fleet | Gateway | Ratio | Fleet, by the wall clock |")
        faster = [compare(Path(models), *case) for case in CASES]
    raise SystemExit(0 if all(faster) else "The fleet is slower than the gateway.")
