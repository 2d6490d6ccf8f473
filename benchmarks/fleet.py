"""Messages a second that 1,000 simulated devices can send, beside those that the gateway can take. Linux; mosquitto.

python -m benchmarks.fleet
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import edge_ml
from benchmarks.gateway import started
from gateway.config import Access
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.signals import scenario

DEVICES = 1000
CASES = [("json", 1, 3), ("json", 32, 32), ("int16", 32, 32)]
"""The payload, its samples, and the seconds of signal at 50 Hz."""


def compare(folder, payload, block, seconds):
    """Measures each side by its own CPU time. The gateway is held while the fleet sends, and then takes the backlog."""
    options = {"payload": payload, "block": block, "seconds": seconds, "scale": 0.05, "model": folder / "m.edgeml"}
    before = time.process_time()
    fleet = Fleet(planned(["wearable"], devices=DEVICES, speed=0, **options))
    preparing = time.process_time() - before

    def command(address, state):
        return ["gateway", json.dumps({"broker": str(address), "state": state, "route": fleet.routes()}), "--json"]

    with started(command) as gateway:
        gateway.hold()
        before = time.process_time()
        outcome = fleet.run(Access(broker=str(gateway.broker.address)))
        sending = time.process_time() - before
        taking = gateway.work_off_backlog()
    counts = json.loads(gateway.closing_report)["counts"]
    assert counts["taken"] == outcome.messages, counts
    ours, theirs, by_clock = (outcome.messages / spent for spent in (sending, taking, outcome.seconds))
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
