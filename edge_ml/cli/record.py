"""Implements `edge-ml record`."""

import logging
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Exit, Option

from edge_ml.cli import listening, show
from edge_ml.cli import options as opt
from edge_ml.errors import InputError

log = logging.getLogger(__name__)

FOR_LINES = ("time", "time_unit", "dates", "separator", "decimal", "states")


@opt.connects
@opt.adding("reading", {"Reading a board's lines": {name: opt.READING[name] for name in FOR_LINES}})
def record(
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE.csv", help="A new file.")] = None,
    port: listening.Port = None,
    baud: listening.Baud = None,
    label: Annotated[str, Option(help="What is going on. Type another and Enter to change it.")] = "",
    label_field: Annotated[str | None, Option(metavar="PATH", help="The label's field in JSON, or its column.")] = None,
    label_topic: Annotated[
        str, Option(metavar="FILTER", help="Where labels arrive; + is a device, or all.")
    ] = "edge-ml/+/label",
    topic: Annotated[
        str | None, Option(metavar="FILTER", help="Where samples arrive. [default: sensors/+/data]")
    ] = None,
    decoder: Annotated[str | None, Option(help="json, int16, value, senml or edge-impulse. [default: json]")] = None,
    channels: Annotated[
        str | None, Option(help="NAME or NAME=PATH, with commas. [default: the first message's numbers]")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Read messages as this gateway would.")] = None,
    route: Annotated[str | None, Option(metavar="NAME", help="Which of its routes.")] = None,
    rate: Annotated[
        float | None,
        Option(metavar="HZ", min=1e-9, max=1e9, help="Of samples with no time of their own. [default: found]"),
    ] = None,
    on_change: Annotated[
        bool, Option("--on-change", help="For devices that report on change: a silence is no gap.")
    ] = False,
    seconds: listening.Seconds = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
    access: opt.Access,
) -> None:
    """Write a board's printed lines, or live MQTT samples, to a file of labelled recordings, until Ctrl-C."""
    names_no_source = not (port or config or access.get("broker"))
    if not output:
        raise InputError(f"Name a new file with -o FILE.csv. {about_ports() if names_no_source else ''}".strip())
    if port:
        for_mqtt = {"topic": topic, "decoder": decoder, "config": config, "route": route, "on_change": on_change}
        if unwanted := [name for name, value in for_mqtt.items() if value]:
            raise InputError(f"--{unwanted[0].replace('_', '-')} is for MQTT, so it does not go with --port.")
        reading |= {"channels": channels, "label": label_field, "rate": rate}
        return record_board(output, port, baud, reading, label, label_topic, access, seconds, json)
    if unwanted := list(reading | opt.said(baud=baud)):
        raise InputError(f"--{unwanted[0].replace('_', '-')} goes with --port. {about_ports()}")

    import msgspec

    from edge_ml.model import Channel, load
    from edge_ml.settings import converted
    from gateway.config import Access, read_config
    from gateway.decoding import Decoding
    from gateway.recorder.recorder import Labelling, Recorder

    places = channel_places(channels or "")
    keys = {key: value for key, value in {"topic": topic, "decoder": decoder, "channels": places}.items() if value}
    broker = converted(access, Access, "The options")
    known: tuple[Channel, ...] = ()
    if config:
        gateway = read_config(config, **access)
        routes = [each for each in gateway.route if route in (None, each.name)]
        if len(routes) != 1:
            raise InputError(f"Give one of {show.names(each.name for each in gateway.route)} as --route.")
        broker = gateway
        keys = msgspec.structs.asdict(routes[0]) | keys
        model = Path(routes[0].model)
        if model.suffix == ".edgeml" and model.exists():
            contract = load(model).contract
            known = () if places else contract.channels
            on_change |= bool(contract.hold_seconds)
    settings = converted(keys, Decoding, "The options")
    wanted = known or [Channel(name) for name in settings.channels or settings.columns]
    whole = bool(keys.get("whole_messages", settings.decoder == "edge-impulse"))
    recorder = Recorder(
        settings, wanted, Labelling(label, label_field, label_topic), rate, whole, on_change and not whole
    )

    def relabel(typed: str) -> None:
        with recorder.lock:
            recorder.relabel(typed)

    listening.on_ending_signals(lambda: setattr(recorder, "stopped", True))
    follow_keyboard(relabel)
    try:
        recorder.record(output, broker, seconds)
    except InputError as error:
        if names_no_source and recorder.is_connecting:
            raise InputError(f"{error} {about_ports()}") from None
        raise
    print_outcome(recorder.rows, len(recorder.tracks), recorder.counts, output, json)
    if not recorder.rows.total():
        log.error("No samples came on %s, so there is no file.", settings.topic)
        raise Exit(1)


def about_ports() -> str:
    if not find_spec("serial"):
        return 'To record from a board with --port, run: pip install "edge-ml[train]"'
    from edge_ml.ports import ports_found

    return f"To record from a board, pass --port. {ports_found()}"


def record_board(
    output: Path,
    port: str,
    baud: int | None,
    reading: opt.Reading,
    label: str,
    label_topic: str,
    access: opt.Access,
    seconds: float | None,
    json: bool,
) -> None:
    from edge_ml.data import Reading
    from edge_ml.data.live import SerialSource
    from edge_ml.settings import converted
    from gateway.config import Access
    from gateway.recorder.board import BoardRecorder

    source, recorder = SerialSource(port, baud, Reading(**reading)), BoardRecorder(label)
    follow_keyboard(recorder.relabel)
    with ExitStack() as stack:
        if access:
            stack.enter_context(recorder.labelled_on(converted(access, Access, "The options"), label_topic, port))
        recorder.record(output, source.timed_blocks(listening.ending(seconds)))
    print_outcome(recorder.rows, int(bool(recorder.rows)), +Counter(unreadable=source.dropped), output, json)
    if not recorder.rows:
        log.error("No samples came from %s, so there is no file. %s", port, source.watch.advice)
        raise Exit(1)


def channel_places(channels: str) -> dict[str, str]:
    """Parses --channels: `a,b=x.y` gives {"a": "a", "b": "x.y"}."""
    places = {}
    for part in filter(str.strip, channels.split(",")):
        name, equals, path = part.partition("=")
        places[name.strip()] = path.strip() if equals else name.strip()
    return places


def print_outcome(rows: Counter[str], devices: int, dropped: Counter[str], output: Path, json: bool) -> None:
    if json:
        return show.as_json({"rows": rows.total(), "devices": devices, "labels": rows, "dropped": dropped})
    if rows.total():
        print(f"Wrote {rows.total():,} rows from {show.counted(devices, 'device')} to {output}")
        show.table([[count, name or "(no label)"] for name, count in rows.items()])
    if dropped:
        print("Dropped: " + ", ".join(f"{count:,} {cause}" for cause, count in dropped.items()))


def follow_keyboard(relabel: Callable[[str], None]) -> None:
    """Hands on each line that is typed at a terminal."""
    from gateway.recorder.sheet import MAX_LABEL

    def take_typed_labels() -> None:
        with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
            for line in keyboard:
                relabel(line.decode(errors="replace").strip()[:MAX_LABEL])

    if sys.stdin and sys.stdin.isatty():
        if hasattr(signal, "SIGTTIN"):  # or reading would halt a job in the background
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        Thread(target=take_typed_labels, daemon=True).start()
