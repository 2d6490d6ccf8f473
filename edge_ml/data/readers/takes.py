"""Reads files as takes, with one table for each file or for each set of sensor files."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.columns import keys_of
from edge_ml.data.readers.files import SOUND_FORMS, File, NoSamplesError
from edge_ml.data.readers.forms import read_frame
from edge_ml.data.readers.label_exports import label_export, label_studio_table
from edge_ml.data.readers.label_tables import LabelTable, label_table
from edge_ml.data.readers.naming import fitting, labels_of
from edge_ml.data.readers.paths import Found, PathIndex, stem
from edge_ml.data.readers.sensor_names import LIKELY, Sensor, find_sensors, label_path, own_names, whole_name
from edge_ml.data.readers.sensors import SensorTable, join_sensors, read_sensor
from edge_ml.data.readers.sound import read_sound, unread_sound
from edge_ml.data.readers.table import Table, narrow_samples, with_roles
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed
from edge_ml.time.clocks import UNIX_SECONDS

SAME_SPAN = 0.9
"""Two files cover the same time if they share this much of it."""
MOST_NOTED_REPAIRS = 3
ABOUT_FILES = re.compile(rb"file|path|label|class|\.csv", re.IGNORECASE)
"""Metadata with none of these words is not parsed, as an app saves some with every take."""


@dataclass(frozen=True)
class TakeTable:
    file: File
    """Where several sensors' files are joined, this is the fastest one's."""
    table: Table
    path: Path
    """This is the file's path without a sensor's name. It may tell the label and the subject."""
    files: int = 1


def note_on_channels(count: int, used: list[str]) -> str:
    sound = "is stereo" if count == 2 else f"has {count} channels"
    return f"The sound {sound}, and only {', '.join(used)} {'are' if used[1:] else 'is'} used, as in training."


@dataclass
class Contents:
    """Collects what the files hold, as they are read."""

    found: PathIndex | None
    """These are the files that a label file may name. A file that is alone is never taken for one."""
    label_reading: Reading
    """These options hold for label files, whose columns --label and --subject may name."""
    takes: list[TakeTable] = field(default_factory=list)
    sensors: list[SensorTable] = field(default_factory=list)
    ranges: list[LabelTable] = field(default_factory=list)
    skipped: list[File] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)
    headers: set[tuple[str, ...]] = field(default_factory=set)
    """Recordings had these headers, so another table with one of them is no table of labels."""
    values: int = 0

    def holds_labels(self, file: File, frame: pd.DataFrame | None = None) -> bool:
        """Keeps a file's labels, if it has any. Without a frame, it looks for the forms that are no tables."""
        if not self.found or file.form in SOUND_FORMS:
            return False
        if frame is None:
            table = label_export(file, self.found)
        else:
            table = label_studio_table(file, frame) or label_table(file, frame, self.found, self.label_reading)
        self.ranges += [table] if table else []
        return table is not None

    def read_meta(self, file: File) -> None:
        with suppress(InputError):
            may_label = (self.found and self.found.has_sound) or ABOUT_FILES.search(next(file.blocks(), b""))
            if may_label and (self.holds_labels(file) or self.holds_labels(file, read_frame(file, Reading()))):
                return
        self.skipped.append(file)

    def read(self, file: File, sensor: Sensor | None, reading: Reading) -> None:
        if self.holds_labels(file):
            return
        if file.form in SOUND_FORMS:
            table = self.read_sound(file, sensor, reading)
        else:
            table = self.read_columns(file, partial(read_frame, file, reading), sensor, reading)
        if table is None:
            return
        self.values += len(table) * len(table.channels)
        if self.values > MAX_VALUES:
            raise InputError(
                f"With {file.source}, the files hold over {MAX_VALUES:,} values. Take fewer files or --channels."
            )

    def read_sound(self, file: File, sensor: Sensor | None, reading: Reading) -> Table | None:
        sound = read_sound(file)
        self.repairs += sound.repairs
        table = None if sensor else sound.as_table(file.source, reading)
        if table:
            self.takes.append(TakeTable(file, table, file.path))
        else:
            table = self.read_columns(file, sound.as_frame, sensor, reading)
        if table and reading.known_states and 0 < len(table.channels) < sound.values.shape[1]:
            self.decisions.append(note_on_channels(sound.values.shape[1], list(table.channels)))
        return table

    def read_columns(
        self, file: File, read: Callable[[], pd.DataFrame], sensor: Sensor | None, reading: Reading
    ) -> Table | None:
        """Reads a file's table, or returns None if it holds labels. It calls `read` itself, so as to free the frame."""
        frame = read()
        header = tuple(frame.columns)
        if header not in self.headers and self.holds_labels(file, frame):
            return None
        if "ch1" not in header:
            self.headers.add(header)
        asked = own_names(sensor, listed(reading.channels)) if sensor else []
        # A column may itself be called acc.x, also in a file called acc.jsonl.
        if sensor and not (asked and f"{folded(sensor.name)}.{asked[0]}" in keys_of(frame.columns)):
            self.sensors.append(read_sensor(file, sensor, frame, reading))
            return self.sensors[-1].table
        table = with_roles(file.source, frame, reading)
        del frame
        narrow_samples(table)
        self.takes.append(TakeTable(file, table, file.path))
        return table


def read_contents(sensors: dict[File, Sensor], found: Found, reading: Reading, label_reading: Reading) -> Contents:
    paths = [file.path for file in found.files] + [file.path for file in found.unread_sound]
    contents = Contents(PathIndex(paths) if len(paths) + len(found.meta) > 1 else None, label_reading)
    for file in found.meta:
        contents.read_meta(file)
    asked = listed(reading.channels)
    any_asked = any(own_names(sensor, asked) for sensor in sensors.values())
    for file in found.files:
        sensor = sensors.get(file)
        try:
            contents.read(file, sensor, reading)
        except InputError as error:
            is_unwanted = sensor and any_asked and not own_names(sensor, asked)
            if not is_unwanted and (file in found.named or not isinstance(error, NoSamplesError)):
                raise
            contents.skipped.append(file)
    return contents


def needs_joining(sensors: list[Sensor], reading: Reading) -> bool:
    """Says whether the files must be joined. If not, they are all of one sensor, and keep their columns' names."""
    names = defaultdict(set)
    for sensor in sensors:
        names[sensor.take].add(folded(sensor.name))
    asked = listed(reading.channels)
    return (
        any(len(each) > 1 for each in names.values())
        or len({sensor.kind for sensor in sensors if sensor.kind}) > 1
        or any(own_names(sensor, asked) for sensor in sensors)
    )


def by_folder(takes: list[TakeTable]) -> list[list[TakeTable]]:
    folders = defaultdict(list)
    for take in takes:
        folders[take.file.path.parent].append(take)
    return list(folders.values())


def share_no_channel(takes: list[TakeTable]) -> bool:
    """Says whether timed files have no channel in common, which makes them sensors, whatever they are called."""
    if len(takes) < 2 or not all("t" in take.table.about and take.table.channels for take in takes):
        return False
    names = [folded(name) for take in takes for name in take.table.channels]
    times = [take.table.about["t"] for take in takes]
    are_apart = all(take.table.held for take in takes) and max(map(np.nanmin, times)) > min(map(np.nanmax, times))
    return len(set(names)) == len(names) and not are_apart


def are_simultaneous(a: Table, b: Table) -> bool:
    """Says whether two tables cover the same time, by a clock that does not start anew in each file."""
    if not all("t" in table.about and table.channels for table in (a, b)):
        return False
    starts, ends = np.array([table.about["t"][[0, -1]] for table in (a, b)]).T
    shared, whole = ends.min() - starts.max(), ends.max() - starts.min()
    return bool(starts.min() > UNIX_SECONDS[0] and shared > SAME_SPAN * whole)


def simultaneous_note(takes: list[TakeTable]) -> list[str]:
    """Notes two files that cover the same time, which may be two machines or two sensors, and how to join them."""
    for folder in by_folder(takes):
        for a, b in pairwise(folder[:2]):
            if are_simultaneous(a.table, b.table):
                names = ",".join(f"{stem(take.file.path)}.{name}" for take in (a, b) for name in take.table.channels)
                return [
                    f"{a.file.source} and {b.file.source} cover the same time, and are read as two recordings. "
                    f"If they are two sensors of one, pass --channels '{names}'."
                ]
    return []


def check_not_classes(contents: Contents, reading: Reading) -> None:
    """Asks whether files such as rotation.csv and motion.csv are classes, if only their names say that they are not."""
    parts = contents.sensors
    is_settled = reading.channels or reading.label_pattern or contents.ranges
    if is_settled or any(part.table.answers or not fitting(LIKELY, part.sensor.name) for part in parts):
        return
    take = [part for part in parts if part.sensor.take == parts[0].sensor.take]
    if len(take) < 2 or len({tuple(part.table.channels) for part in parts}) > 1:
        return
    if are_simultaneous(take[0].table, take[1].table) or labels_of([part.sensor.take for part in parts], None, None):
        return
    names = ",".join(name for part in take for name in part.names)
    raise InputError(
        f"{take[0].file.source} and {take[1].file.source} have the same columns, and may be classes or sensors. "
        f"For classes, pass --label-from file. For the sensors of one recording, pass --channels '{names}'."
    )


def read_joined(found: Found, reading: Reading, label_reading: Reading) -> Contents:
    named = find_sensors(found.files, reading)
    sensors = named if needs_joining(list(named.values()), reading) else {}
    contents = read_contents(sensors, found, reading, label_reading)
    if contents.sensors and not needs_joining([part.sensor for part in contents.sensors], reading):
        contents = read_contents({}, found, reading, label_reading)  # the other sensors' files were empty
    if found.unread_sound and not contents.takes and not contents.sensors:
        tracks = [f"{table.file.source} holds labels, and is no recording." for table in contents.ranges[:1]]
        raise InputError(" ".join([*tracks, str(unread_sound(found.unread_sound[0]))]))
    decisions = contents.decisions
    decisions += contents.repairs[:MOST_NOTED_REPAIRS]
    if others := len(contents.repairs[MOST_NOTED_REPAIRS:]):
        decisions.append(f"Other such faults in the headers of WAV files were mended too: {others:,}.")
    if contents.sensors or not all(take.table.rate for take in contents.takes):
        contents.takes = [replace(take, table=take.table.with_times()) for take in contents.takes]
    if not contents.sensors and reading.label_from != "file" and all(map(share_no_channel, by_folder(contents.takes))):
        contents.sensors = [SensorTable(take.file, whole_name(take.file), take.table) for take in contents.takes]
        contents.takes = []
    if contents.sensors:
        check_not_classes(contents, reading)
        joined = join_sensors(contents.sensors, reading, decisions)
        contents.takes += [
            TakeTable(part.file, part.table, label_path(part.sensor, part.file.source), part.files) for part in joined
        ]
        contents.sensors = []
    elif all(take.file in named for take in contents.takes):
        contents.takes = [replace(take, path=label_path(named[take.file], take.file.source)) for take in contents.takes]
    else:
        decisions += simultaneous_note(contents.takes)
    return contents


def read_takes(found: Found, reading: Reading) -> Contents:
    """Reads all files. The result has no `sensors` left: they are joined, and among its `takes`.

    If the recordings lack the columns that --label and --subject name, those may be in a table of labels.
    """
    try:
        return read_joined(found, reading, reading)
    except InputError:
        asked = {folded(name) for name in (*listed(reading.label), *listed(reading.subject))}
        if asked and len(found.files) + len(found.meta) > 1:
            with suppress(InputError):
                contents = read_joined(found, replace(reading, label=None, subject=None), reading)
                if any(asked <= set(map(folded, table.columns.values())) for table in contents.ranges):
                    return contents
        raise
