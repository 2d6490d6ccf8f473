"""edge-ml inspect."""

import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.summaries import describe_interface, describe_model, headline, purpose
from edge_ml.errors import InputError

if TYPE_CHECKING:
    from edge_ml.data import Recordings

log = logging.getLogger(__name__)


def describe_recordings(recordings: "Recordings") -> dict[str, Any]:
    from edge_ml.data.health import faults
    from edge_ml.data.labels import encode

    about = recordings.about
    codes, labels = encode(recordings.answers.iloc[:, 0]) if recordings.answers.shape[1] == 1 else ((), ())
    labels = labels if len(labels) <= 256 else ()  # a regression's target
    rows = Counter(map(int, codes))
    steps = recordings.timing.steps.iloc[recordings.stretches[:-1]].tolist() if recordings.timing else []
    return {
        "rows": len(about),
        "files": int(about["file"].nunique()),
        "recordings": recordings.count,
        "subjects": int(about["subject"].nunique()) if "subject" in about else None,
        "gaps": len(recordings.stretches) - 1 - recordings.count,
        "longest_gap_seconds": max((float(step) for step in steps if step > 0), default=None),
        "irregular": recordings.irregular,
        "channels": recordings.names,
        "units": [channel.unit for channel in recordings.channels],
        "states": [channel.states for channel in recordings.channels],
        "least": recordings.values.min(axis=0).tolist(),
        "greatest": recordings.values.max(axis=0).tolist(),
        "rate_hz": recordings.rate_hz,
        "labels": labels,
        "label_rows": [rows[at] for at in range(len(labels))],
        "label_from": recordings.label_from,
        "notes": recordings.notes,
    } | faults(recordings)


def inspect_exported(path: Path, form: str, json: bool) -> None:
    from edge_ml.interchange.exported import open_exported
    from edge_ml.interchange.runtimes import read_network

    if not (exported := open_exported(content := read_network(path), form, path)):
        raise InputError(f"{path} was not exported by edge-ml. Give it to predict, with its --channels and --labels.")
    interface, model_id, _ = exported
    report = describe_interface(interface) | {"id": model_id, "file_bytes": len(content)}
    return show.as_json(report) if json else show.model(f"exported as {form}; {purpose(interface)}", report)


@opt.reads
def inspect(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="A model, or recordings.", show_default=False)],
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Show what a model holds, or what was understood of recordings."""
    from edge_ml.interchange.runtimes import format_of
    from edge_ml.model.file_format import MAGIC

    if form := format_of(paths[0]):
        return inspect_exported(paths[0], form, json)
    is_model = paths[0].suffix.lower() == ".edgeml"
    if paths[0].is_file():
        with paths[0].open("rb") as file:
            is_model |= file.read(len(MAGIC)) == MAGIC
    if is_model and len(paths) == 1:
        model = edge_ml.load(paths[0])
        return show.as_json(describe_model(model)) if json else show.model(headline(model), describe_model(model))
    from edge_ml.data import Reading, read_recordings
    from edge_ml.data.readers.naming import file_label

    report = describe_recordings(recordings := read_recordings(paths, reading=Reading(**reading)))
    alone = report["files"] == 1 and not report["label_from"] and "label_from" not in reading
    if alone and (label := file_label(Path(recordings.source))):  # which it would get among others
        report |= {"labels": [label], "label_rows": [report["rows"]], "label_from": "file"}
    (show.as_json if json else show.recordings)(report)
