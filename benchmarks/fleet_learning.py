"""False alarms and faults caught on 100 simulated motors, with and without `learn`. Linux; mosquitto.

python -m benchmarks.fleet_learning
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import edge_ml
from benchmarks.gateway import started
from gateway.config import Access
from sensors_sim.faults import Faults, in_sensor
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.signals import scenario

DEVICES = 100
LEARN = 100
SECONDS = 40
"""No fault begins before a fifth of this, and the windows that are learned take 6.5 s."""
BOTH_WAYS = [{}, {"learn": LEARN}]
CASES = [
    (0, 0, BOTH_WAYS),
    (0, 30, BOTH_WAYS),
    (0, 90, [*BOTH_WAYS, {"learn": LEARN, "smooth": 5}]),
    (90, 90, BOTH_WAYS),
]
"""By how many degrees each sensor is turned, in training and in the fleet; and the settings of the routes to try."""


def train(degrees: int, path: Path) -> None:
    recordings = in_sensor(scenario("motor"), Faults(mounting=degrees), 0).drop(columns="true_t")
    edge_ml.train(recordings, task="anomaly", window=256, adaptive=True).save(path)


def scored(fleet: Fleet, settings: dict[str, int]) -> str:
    """Plays the fleet to a new gateway, and returns the cells of its row."""
    routes = [route | settings for route in fleet.routes()]

    def command(address: object, state: str) -> list[str]:
        return ["gateway", json.dumps({"broker": str(address), "state": state, "route": routes}), "--json"]

    with started(command) as gateway:
        before = gateway.cpu_seconds()
        score = fleet.run(Access(broker=str(gateway.broker.address))).score
        cpu_seconds = gateway.cpu_seconds() - before
    assert score and not score.missing and not score.failures, score
    cells = [
        f"{score.false_alarm_share:.1%}",
        f"{score.false_alarms_per_hour:,.0f}",
        f"{score.events - score.undetected} of {score.events}",
        f"{score.slowest_detect_seconds:.2f} s",
        f"{score.accuracy:.3f}",
        f"{1e6 * cpu_seconds / score.results:.0f}",
    ]
    return " | ".join(cells)


if __name__ == "__main__":
    print("| Training | Fleet | Route | Normal windows that alarm | Runs an hour | Caught | Slowest | Accuracy | µs |")
    with TemporaryDirectory() as folder:
        model = Path(folder) / "motor.edgeml"
        for trained, mounted, routes in CASES:
            train(trained, model)
            options = {"model": model, "faults": f"mounting={mounted}", "payload": "int16", "score": True, "wait": 20}
            fleet = Fleet(planned(["motor"], devices=DEVICES, seconds=SECONDS, speed=0, **options))
            for settings in routes:
                route = ", ".join(f"`{key} = {value}`" for key, value in settings.items()) or "as trained"
                print(f"| {trained}° | {mounted}° | {route} | {scored(fleet, settings)} |", flush=True)
