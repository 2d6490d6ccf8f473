"""simulate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import replacing


@opt.reads
@opt.connects
def simulate(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Recordings, or the scenario motor.")],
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
    access: opt.Access,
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
    from gateway.config import Access
    from sensors_sim.replay import deal, replay

    broker = Access(**access)
    recordings = read_recordings(sources if scenario is None else scenario, reading=Reading(**reading))
    report = {"devices": devices, "messages": replay(recordings, deal(recordings, devices), broker, speed, block)}
    return show.as_json(report) if json else print(f"Sent {report['messages']:,} messages to {broker.broker}")
