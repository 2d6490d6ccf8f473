"""An ESPHome wake word is a manifest and an int8 network. Its model goes from samples of sound to an event."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from edge_ml.data import Reading
from edge_ml.errors import InputError
from edge_ml.features.micro import COUNTS_IN_A_UNIT, MICRO, USUAL_RATE
from edge_ml.ir import build
from edge_ml.lowering.outputs import assemble
from edge_ml.model import Model, Task
from edge_ml.model.events import CERTAIN, MOST_AVERAGED, EventRule
from edge_ml.model.metadata import Facts
from edge_ml.model.names import identity, listed
from edge_ml.networks.encoder import lower
from edge_ml.networks.exact.rounding import grid_of
from edge_ml.networks.formats import read_file
from edge_ml.networks.importing.front_end import FrontEnd
from edge_ml.networks.importing.options import ImportOptions, given_labels
from edge_ml.networks.importing.original import checked_network
from edge_ml.stages.decisions.events.takes import NOTHING

MAX_BYTES = 2**16
BANDS = 40
FIRST_VERSIONS_STEP = 20
"""A manifest of version 1 has a frame every so many milliseconds."""
COUNTS_IN_A_STEP = 666 / 256
"""The network's input is the front end's count over this, less 128, whatever its tensor's scale says."""
DEAF_FRAMES = 100
OPTIONS = ("labels", "events", "false_per_hour")
"""The manifest settles all options but these."""


class Manifest(NamedTuple):
    word: str
    network: Path
    cutoff: float
    averaged: int
    step_ms: int


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_manifest(path: Path) -> Manifest:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or not isinstance(document.get("micro"), dict):
        raise InputError(f'{path} is no manifest of an ESPHome wake word, which is short JSON with the key "micro".')
    settings = document | document["micro"]

    def setting(key: str, kinds: tuple[type, ...], least: float, most: float) -> Any:
        if type(value := settings.get(key)) not in kinds or not least <= value <= most:
            noun = "number" if float in kinds else "whole number"
            raise InputError(f'{path}: "{key}" must be a {noun} from {least} to {most}.')
        return value

    def text(key: str) -> str:
        if not isinstance(value := settings.get(key), str) or not value.strip() or not value.isprintable():
            raise InputError(f'{path}: "{key}" must be a line of text.')
        return value

    is_first = setting("version", (int,), 1, 2) == 1
    if "://" in text("model"):
        raise InputError(f'{path}: "model" is an address. Download that file, and give its name there.')
    return Manifest(
        text("wake_word"),
        path.parent / text("model"),
        setting("probability_cutoff", (int, float), 0, 1),
        setting("sliding_window_average_size" if is_first else "sliding_window_size", (int,), 1, MOST_AVERAGED),
        FIRST_VERSIONS_STEP if is_first else setting("feature_step_size", (int,), 4, 30),
    )


def check_options(path: Path, options: ImportOptions, reading: Reading) -> None:
    usual = ImportOptions(events=options.events)
    for name in (each.name for each in fields(options) if each.name not in OPTIONS):
        if getattr(options, name) != getattr(usual, name):
            raise InputError(f"{path} settles all of a wake word's model. Leave --{name.replace('_', '-')} out.")
    if reading.rate not in (None, USUAL_RATE) or len(listed(reading.channels)) > 1:
        raise InputError(f"A wake word takes one channel at {USUAL_RATE:,} Hz. Check --rate and --channels.")


def import_wake_word(path: Path, options: ImportOptions, reading: Reading) -> Model:
    manifest = read_manifest(path)
    check_options(path, options, reading)
    labels = given_labels(options.labels) or (NOTHING, manifest.word)
    if len(labels) != 2 or len(set(map(identity, labels))) != 2:
        raise InputError(f"A wake word has two --labels: the background's, and then its own, as in {NOTHING},word.")

    file = read_file(manifest.network)
    shape = tuple(length or 1 for length in file.session.shape)
    unfit = InputError(f"{file.path} is no wake word: an int8 network from frames of {BANDS} bands to one probability.")
    if not file.is_int8 or len(file.outputs) != 1 or shape[:1] + shape[2:] != (1, BANDS):
        raise unfit
    (output,) = file.outputs
    network = checked_network(file, output, shape)
    if network.output.size != 1 or not (grid := network.input_grid):
        raise unfit

    term = f"{MICRO}:stride={manifest.step_ms * USUAL_RATE // 1000}"
    front_end = FrontEnd.of(file, None, ImportOptions(features=term), reading, is_streamed=True)
    _, frames, updates = front_end.lowered
    x = frames.scaled(COUNTS_IN_A_UNIT / COUNTS_IN_A_STEP * grid.scale, (grid.lo - grid.zero) * grid.scale)
    y, network_updates = lower(network, x)
    byte = build.sub(y.node, grid_of(network.output).lo)
    scores = y.derive(build.concat([build.sub(build.constant(CERTAIN), byte), byte], axis=1), 1 / CERTAIN)
    facts = Facts(kind="imported wake word", features=[term])
    updates = {**updates, **network_updates}
    model = assemble(front_end.contract, Task.CLASSIFY, labels, scores.as_votes(), facts, updates=updates)
    rule = EventRule.of_wake_word(manifest.cutoff, manifest.averaged, DEAF_FRAMES // front_end.layout.window)
    return replace(model, events=rule)
