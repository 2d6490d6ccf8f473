"""Implements `edge-ml record`."""

import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError

if TYPE_CHECKING:
    from gateway.recorder.recorder import Recorder

log = logging.getLogger(__name__)


@opt.connects
def record(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.csv", help="A new file.", show_default=False)],
    label: Annotated[str, Option(help="What is going on. Type another and Enter to change it.")] = "",
    label_field: Annotated[str | None, Option(metavar="PATH", help="Where a JSON payload has its label.")] = None,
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
        float | None, Option(metavar="HZ", min=1e-9, max=1e9, help="Of a block's samples. [default: by the times]")
    ] = None,
    on_change: Annotated[
        bool, Option("--on-change", help="For devices that report on change: a silence is no gap.")
    ] = False,
    seconds: Annotated[float | None, Option(min=0.001, max=1e9, help="End after so long.")] = None,
    json: opt.Json = False,
    *,
    access: opt.Access,
) -> None:
    """Write live MQTT samples to a file of labelled recordings, until Ctrl-C or SIGTERM."""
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
    stop_on_signals(recorder)
    if sys.stdin and sys.stdin.isatty():
        if hasattr(signal, "SIGTTIN"):  # or reading would halt a job in the background
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        Thread(target=take_typed_labels, args=[recorder], daemon=True).start()
    recorder.record(output, broker, seconds)

    print_outcome(recorder, output, json)
    if not recorder.rows.total():
        log.error("No samples came on %s, so there is no file.", settings.topic)
        raise Exit(1)


def channel_places(channels: str) -> dict[str, str]:
    """Parses --channels: `a,b=x.y` gives {"a": "a", "b": "x.y"}."""
    places = {}
    for part in filter(str.strip, channels.split(",")):
        name, equals, path = part.partition("=")
        places[name.strip()] = path.strip() if equals else name.strip()
    return places


def stop_on_signals(recorder: "Recorder") -> None:
    def stop(*_: object) -> None:
        recorder.stopped = True

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, stop)


def print_outcome(recorder: "Recorder", output: Path, json: bool) -> None:
    rows = recorder.rows.total()
    devices = len(recorder.tracks)
    if json:
        return show.as_json({"rows": rows, "devices": devices, "labels": recorder.rows, "dropped": recorder.counts})
    if rows:
        print(f"Wrote {rows:,} rows from {show.counted(devices, 'device')} to {output}")
        show.table([[count, name or "(no label)"] for name, count in recorder.rows.items()])
    if recorder.counts:
        print("Dropped: " + ", ".join(f"{count:,} {cause}" for cause, count in recorder.counts.items()))


def take_typed_labels(recorder: "Recorder") -> None:
    from gateway.recorder.recorder import MAX_LABEL

    with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
        for line in keyboard:
            with recorder.lock:
                recorder.relabel(line.decode(errors="replace").strip()[:MAX_LABEL])
