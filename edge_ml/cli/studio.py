"""Implements `edge-ml studio`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError


@opt.connects
def studio(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The project. It is made if need be.", show_default=False)],
    listen: Annotated[int, Option(metavar="PORT", min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")] = 8321,
    port: Annotated[str | None, Option(metavar="DEVICE", help="A board's serial port.")] = None,
    baud: Annotated[int | None, Option(min=1, help="Its speed.")] = None,
    simulate: Annotated[
        str | None,
        Option(
            metavar="SCENARIO", help="wearable, motor or FILE.py:FUNCTION. [default: wearable, with no other source]"
        ),
    ] = None,
    topic: Annotated[
        str | None, Option(metavar="FILTER", help="Where samples arrive on a broker. [default: sensors/+/data]")
    ] = None,
    decoder: Annotated[str | None, Option(help="json, int16, value, senml or edge-impulse. [default: json]")] = None,
    channels: Annotated[
        str | None, Option(help="NAME or NAME=PATH, with commas. [default: the first message's numbers]")
    ] = None,
    rate: Annotated[
        float | None, Option(metavar="HZ", min=1e-9, max=1e9, help="Of a message's samples. [default: by the times]")
    ] = None,
    json: opt.Json = False,
    *,
    access: opt.Access,
) -> None:
    """Record, label, train and try a model on a local page."""
    if not find_spec("nicegui"):
        raise InputError("This needs nicegui. Install edge-ml with its [studio] extra.")
    from edge_ml.cli.record import channel_places
    from edge_ml.data.live import SerialSource
    from edge_ml.settings import converted
    from gateway.config import Access
    from gateway.decoding import Decoding
    from studio.feed import Feed
    from studio.project import Project
    from studio.server import listening, serve
    from studio.sources import BrokerSource, SimulatedSource, Source

    keys = opt.said(topic=topic, decoder=decoder, channels=channel_places(channels or "") or None)
    has_broker = bool(access or keys or rate)
    if bool(port or baud) + bool(simulate) + has_broker > 1 or (baud and not port):
        raise InputError("Give one source: --port with its --baud, --simulate, or a broker with its options.")
    source: Source
    if port:
        source, title = SerialSource(port, baud), port
    elif has_broker:
        settings = converted(keys, Decoding, "The options")
        source, title = BrokerSource(converted(access, Access, "The options"), settings, rate), settings.topic
    else:
        source, title = SimulatedSource(simulate or "wearable"), "the simulator"
    with listening(listen) as listener, Feed(Project(folder), source, title) as feed:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if json:
            show.as_json({"address": address, "source": title})
        else:
            print(f"The studio is at {address}, with {title}. Ctrl-C ends it.")
        sys.stdout.flush()
        serve(feed, listener)
