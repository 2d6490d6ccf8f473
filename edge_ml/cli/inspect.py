"""Implements `edge-ml inspect`."""

from dataclasses import replace
from itertools import starmap
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.summaries import describe_interface, describe_model, headline, print_model, purpose
from edge_ml.errors import InputError
from edge_ml.files import check_writable, replacing

if TYPE_CHECKING:
    from edge_ml.data import Recordings

SCHEMA_WIDTH = 116
MAX_LABELS = 256
"""A column with more different values is a regression's target, and they are not listed."""


def describe_recordings(recordings: "Recordings") -> dict[str, Any]:
    from edge_ml.data.health import faults
    from edge_ml.data.labels import encode_runs

    about = recordings.origins.runs
    label_rows = []
    labels: tuple[Any, ...] = ()
    if recordings.answers.shape[1] == 1:
        codes, found = encode_runs(recordings.answers.iloc[:, 0])
        labels = found if len(found) <= MAX_LABELS else ()
        label_rows = [int((codes == at).sum()) for at in range(len(labels))]
    if recordings.hold_seconds and not recordings.is_held:
        recordings = replace(recordings, gap_seconds=recordings.hold_seconds)
    steps = recordings.timing.steps.iloc[recordings.stretches[:-1]].tolist() if recordings.timing else []
    notes = [*recordings.decisions, *recordings.notes]
    if held_out := int(recordings.held_out.sum()):
        notes.append(f"{held_out:,} of these rows lie in a test folder: train keeps them out, and scores on them.")
    return {
        "rows": len(recordings.values),
        "files": recordings.files,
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
        "label_rows": label_rows,
        "label_from": recordings.label_from,
        "held_out_rows": held_out,
        "hold_seconds": recordings.hold_seconds,
        "schema": recordings.schema.settled,
        "notes": notes,
    } | faults(recordings)


def print_recordings(report: dict[str, Any]) -> None:
    from edge_ml.data.schema import assignment

    rate = f"{report['rate_hz']:g} Hz" if report["rate_hz"] else "no rate"
    if report["hold_seconds"]:
        rate = f"a log of changes, in which a reading holds for up to {report['hold_seconds']:g} s"
    elif report["irregular"]:
        rate = f"irregular times, mostly at {rate} (--rate resamples them)"
    size = f"{show.counted(report['rows'], 'row')} in {show.counted(report['recordings'], 'recording')}"
    if report["subjects"]:
        size += f" of {show.counted(report['subjects'], 'subject')}"
    gaps = show.counted(report["gaps"], "gap")
    if report["longest_gap_seconds"]:
        gaps += f", the longest {report['longest_gap_seconds']:.4g} s"
    print(f"{size}, from {show.counted(report['files'], 'file')}")
    print(f"{rate}; {gaps}\n")

    ranges = [[f"{value:.6g}" for value in report[key]] for key in ("least", "greatest")]
    channels = zip(report["channels"], report["units"], *ranges, map(show.names, report["states"]), strict=True)
    show.table(channels, ["channel", "unit", "least", "greatest", ""])
    if report["labels"]:
        print()
        labels = zip(map(str, report["labels"]), report["label_rows"], strict=True)
        show.table(labels, [f"label (by {report['label_from']})", "rows"])

    print("\nThe schema, which --write-schema saves for you to correct:")
    for line in starmap(assignment, report["schema"].items()):
        print(f"  {shorten(show.plain(line), SCHEMA_WIDTH, placeholder=' ...')}")

    notes = [f'"{name}" is {fault} {seen}.' for fault in ("stuck", "clipped") for name, seen in report[fault].items()]
    if notes:
        notes.append("If such a value is a code for no reading, pass it as --missing-value.")
    notes += report["notes"]
    if notes:
        print("", *map(show.plain, notes), sep="\n")


def inspect_recordings(paths: list[Path], reading: opt.Reading, json: bool, schema_file: Path | None) -> None:
    from edge_ml.data import Reading
    from edge_ml.data.loading import read_quietly
    from edge_ml.data.readers.naming import file_label
    from edge_ml.data.readers.sensor_names import label_path, sensor_in

    recordings = read_quietly(paths, None, Reading(**reading))
    if schema_file:
        with replacing(schema_file) as draft:
            draft.write_text(recordings.schema.as_toml(), encoding="utf-8")
    report = describe_recordings(recordings)
    alone = report["files"] == 1 and not report["label_from"] and "label_from" not in reading
    path = Path(recordings.source)
    sensor = sensor_in(path)
    if sensor and sensor.kind:
        path = label_path(sensor, recordings.source)
    if alone and (label := file_label(path)):  # the label that it would get among other files
        report |= {"labels": [label], "label_rows": [report["rows"]], "label_from": "file"}
    return show.as_json(report) if json else print_recordings(report)


def inspect_exported(path: Path, form: str, json: bool) -> None:
    from edge_ml.interchange.exported import open_exported
    from edge_ml.interchange.runtimes import read_network

    content = read_network(path)
    exported = open_exported(content, form, path)
    if not exported:
        raise InputError(f"{path} was not exported by edge-ml. Give it to predict, with its --channels and --labels.")
    interface, model_id, _ = exported
    report = describe_interface(interface) | {"id": model_id, "file_bytes": len(content)}
    return show.as_json(report) if json else print_model(f"exported as {form}; {purpose(interface)}", report)


def is_model(path: Path) -> bool:
    from edge_ml.model.file_format import MAGIC

    if path.suffix.lower() == ".edgeml":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


@opt.reads
def inspect(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="A model, or recordings.", show_default=False)],
    json: opt.Json = False,
    write_schema: Annotated[
        Path | None, Option(metavar="FILE", help="Save every decision about the recordings, as TOML for --schema.")
    ] = None,
    *,
    reading: opt.Reading,
) -> None:
    """Show what a model holds, or what was understood of recordings."""
    from edge_ml.interchange.runtimes import format_of

    if write_schema:
        check_writable(write_schema, keeping=paths)
        if format_of(paths[0]) or is_model(paths[0]):
            raise InputError(f"--write-schema is for recordings, and {paths[0]} is a model.")
    if len(paths) == 1 and (form := format_of(paths[0])):
        return inspect_exported(paths[0], form, json)
    if len(paths) == 1 and is_model(paths[0]):
        model = edge_ml.load(paths[0])
        report = describe_model(model)
        return show.as_json(report) if json else print_model(headline(model), report)
    inspect_recordings(paths, reading, json, write_schema)
