"""gateway and simulate."""

import hashlib
import logging
import signal
import socket
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Argument, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import replacing

log = logging.getLogger(__name__)

LOCAL_BROKER = "mqtt://localhost:1883"


def gateway(
    model: opt.AnyModelPath,
    broker: opt.Broker = LOCAL_BROKER,
    topic: Annotated[str, Option(metavar="FILTER", help="Where samples arrive.")] = "sensors/+/data",
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Where unfinished work is kept. [default: in your state folder]")
    ] = None,
    name: Annotated[str | None, Option(help="The gateway's name in its status topic. [default: the host's]")] = None,
    engine: opt.Engine = "auto",
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="For your own network: its sample rate.")] = None,
    json: opt.Json = False,
) -> None:
    """Classify MQTT streams and publish the results, until Ctrl-C or SIGTERM."""
    from platformdirs import user_state_path

    from firmware_export.engines import Declaration, open_runner
    from gateway.service import Gateway
    from gateway.topics import parse_broker

    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    address, name = parse_broker(broker), name or socket.gethostname()
    state = state or user_state_path("edge-ml") / hashlib.sha256(f"{name} {address} {topic}".encode()).hexdigest()[:16]
    runner = open_runner(model, engine, Declaration(channels, labels, window, hop, layout), rate)
    service = Gateway(runner, address, topic, name, state)
    log.info("Model %s on the %s engine; state in %s", runner.id[:12], runner.engine, state)
    counts = service.run(stop)
    if json:
        return show.as_json({"engine": runner.engine, "counts": counts})
    show.table(({"taken": 0, "results": 0} | counts).items())


@opt.reads
def simulate(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Recordings, or the scenario motor.")],
    broker: opt.Broker = LOCAL_BROKER,
    devices: Annotated[int, Option(help="How many devices share the recordings.")] = 1,
    speed: Annotated[float, Option(help="Times real time; 0 is as fast as the broker takes it.")] = 1,
    block: Annotated[int | None, Option(help="Samples in a message. [default: a tenth of a second's]")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.csv", help="Write a scenario's recordings instead.")
    ] = None,
    seed: opt.Seed = 0,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Play recordings or a synthetic scenario as MQTT devices, or write a scenario to a file."""
    from edge_ml.data import Reading, read_recordings
    from sensors_sim.motor import motor

    scenario = motor(seed) if sources == ["motor"] else None
    if output:
        if scenario is None:
            raise InputError("-o writes a scenario, and the scenarios are: motor.")
        with replacing(output) as draft:
            scenario.to_csv(draft, index=False)
        report = {"rows": len(scenario)}
        return show.as_json(report) if json else print(f"Wrote {len(scenario):,} rows to {output}")
    from gateway.topics import parse_broker
    from sensors_sim.replay import deal, replay

    address = parse_broker(broker)
    recordings = read_recordings(sources if scenario is None else scenario, reading=Reading(**reading))
    report = {"devices": devices, "messages": replay(recordings, deal(recordings, devices), address, speed, block)}
    return show.as_json(report) if json else print(f"Sent {report['messages']:,} messages to {address}")
