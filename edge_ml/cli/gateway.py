"""Implements `edge-ml gateway`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_ml.cli import options as opt
from edge_ml.cli.gateway_check import check_gateway
from edge_ml.errors import InputError

MAX_ARGUMENT_CHARACTERS = 50_000
"""Longer settings could exceed the system's limit for a command line."""


@opt.connects
def gateway(
    model: Annotated[Path | None, Argument(metavar="MODEL", help="A .edgeml, .onnx or .tflite file.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Routes and settings, in place of MODEL.")] = None,
    topic: Annotated[
        str | None, Option(metavar="FILTER", help="Where samples arrive. [default: sensors/+/data]")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Where unfinished work is kept. [default: a folder for its name]")
    ] = None,
    name: Annotated[
        str | None, Option(help="Names its topics and state; each gateway needs its own. [default: the host's]")
    ] = None,
    split: Annotated[str | None, Option(metavar="1/2", help="Take only this part of the devices.")] = None,
    broker_queue: Annotated[
        int | None, Option(metavar="N", help="How many messages the broker queues for a client. [default: 1000]")
    ] = None,
    smooth: Annotated[int | None, Option(metavar="N", help="Publish the commonest of the last N answers.")] = None,
    on_change: Annotated[
        bool | None, Option("--on-change", help="Publish only when the answer, or a detector's level, changes.")
    ] = None,
    events: Annotated[
        bool | None, Option("--events/--no-events", help="Publish only events. [default: for a model of events]")
    ] = None,
    missing: Annotated[
        str | None,
        Option(help="Where a sample holds the model's code for no reading: drop or fill. [default: as in training]"),
    ] = None,
    learn: Annotated[
        int | None,
        Option(metavar="N", help="Each new device learns its own normal from N windows. For an adaptive detector."),
    ] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="X", help="For a detector's level: 0.25 to 4, 1 is usual. [default: the model's]")
    ] = None,
    status: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve a status page, /metrics and /health. A bare port is local."),
    ] = None,
    home_assistant: Annotated[
        bool | None, Option("--home-assistant", help="Make the devices known to Home Assistant.")
    ] = None,
    engine: Annotated[str | None, Option(help="native, numpy, onnx or tflite. [default: native, if it builds]")] = None,
    channels: opt.OwnChannels = None,
    labels: opt.OwnLabels = None,
    window: opt.OwnWindow = None,
    hop: opt.Hop = None,
    layout: opt.Layout = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="For your own network: its sample rate.")] = None,
    update_key: Annotated[
        Path | None, Option(metavar="FILE.pub", help="Take orders over MQTT that are signed for this public key.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Only check the settings, with no broker.")] = False,
    message: Annotated[
        list[str] | None, Option(metavar="'TOPIC PAYLOAD'", help="For --check: a message to try. May be repeated.")
    ] = None,
    messages: Annotated[
        Path | None, Option(metavar="FILE", help="For --check: messages as mosquitto_sub -v prints them.")
    ] = None,
    json: opt.Json = False,
    *,
    access: opt.Access,
) -> None:
    """Classify MQTT streams and publish the results, until Ctrl-C or SIGTERM."""
    import msgspec

    from gateway.config import configured, read_config

    settings = opt.said(
        **access,
        state=state,
        name=name,
        split=split,
        broker_queue=broker_queue,
        status=status,
        home_assistant=home_assistant,
        update_key=update_key,
    )
    route = opt.said(
        topic=topic,
        smooth=smooth,
        on_change=on_change,
        events=events,
        missing=missing,
        learn=learn,
        sensitivity=sensitivity,
        engine=engine,
        window=window,
        hop=hop,
        layout=layout,
        rate=rate,
    )
    if channels:
        route["channels"] = {name.strip(): name.strip() for name in channels.split(",")}
    if labels:
        route["labels"] = labels.split(",")
    if bool(model) == bool(config) or (config and route):
        raise InputError("Give a MODEL with its options, or else a --config that has them in its routes.")
    if config:
        chosen = read_config(config, **settings)
    else:
        chosen = configured(settings | {"route": [route | {"model": str(model)}]}, "The options")
    if check:
        return check_gateway(chosen, message or [], messages, json)
    if message or messages:
        raise InputError("--message and --messages go with --check.")
    start(msgspec.json.encode(chosen).decode(), json)


def start(document: str, json: bool) -> None:
    """Serves the settings in `document`. On POSIX, it execs a fresh interpreter that has none of the CLI loaded."""
    if os.name == "posix" and len(document) < MAX_ARGUMENT_CHARACTERS:
        flags = ["--json"] if json else []
        os.execv(sys.executable, [sys.executable, "-P", "-m", "gateway", document, *flags])
    from gateway.__main__ import serve

    serve(document, json)
