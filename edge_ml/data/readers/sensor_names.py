"""Works out from their names which files are the sensors of one take."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from edge_ml.data.options import Reading
from edge_ml.data.readers.files import File
from edge_ml.data.readers.paths import stem
from edge_ml.data.readers.presets import SENSOR_SETTINGS, TAKE_STAMPS, any_of
from edge_ml.model.names import folded, listed

SURE = r"acc(el(erometer)?)?|gyro?(scope)?|mag(netometer)?|barometer"
"""These words name nothing but a sensor."""
LIKELY = (
    r"acceleration|gravity|orientation|rotation|quaternion|euler[-_ ]?angles?|magnetic[-_ ]?field|compass|motion|imu"
    r"|light|illuminance|proximity|pressure|temp(erature)?|humidity|location|gps|microphone|pedometer|battery"
    r"|heart[-_ ]?rate|ecg|emg|eda|ppg|annotations?"
)
"""These may also name a class, as in light.csv beside heavy.csv."""
BEFORE = r"linear|lin|vertical|total|user|body|ambient|game|watch|headphone|wrist|ankle|chest|hip|waist|thigh"
AFTER = r"uncalibrated|vector|rate|wrist|ankle|chest|hip|waist|thigh|[xyz]"
TAKE_STAMP = re.compile(rf"(?<=.){any_of(TAKE_STAMPS)}$")
NAMELESS = "data"
"""A take that is a whole folder gets this name, which gives no label."""


def phrase(words: str) -> re.Pattern[str]:
    """Compiles a pattern for a sensor's whole name, which begins and ends where a word does, also in camel case."""
    edge = r"(?:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    name = rf"(?:(?:{BEFORE})[-_ ]?)*(?P<word>{words})(?:[-_ ]?(?:{AFTER}))*"
    return re.compile(rf"[-_ .]?{edge}(?P<name>(?i:{name})){edge}{any_of(SENSOR_SETTINGS)}?")


SURE_NAME = phrase(SURE)
LIKELY_NAME = phrase(LIKELY)


class Sensor(NamedTuple):
    name: str
    take: Path
    """This is the file's path without the sensor's name. The files of one take share it."""
    kind: str = ""
    """This is set if the name surely is a sensor's. It is `acc` for acc, Accel and Accelerometer alike."""


@lru_cache(maxsize=256)
def sensor_folder(folder: Path) -> Sensor | None:
    """Finds the sensor that a folder is named after, as in gyro/idle.csv or gyro/idle/1.csv."""
    for named in (folder, folder.parent):
        if found := SURE_NAME.fullmatch(named.name):
            return Sensor(named.name, named.parent / folder.relative_to(named), found["word"][:3].lower())
    return None


def sensor_in(path: Path) -> Sensor | None:
    name = stem(path)
    folder = sensor_folder(path.parent)
    sure = list(SURE_NAME.finditer(name))
    if folder and not sure:
        return folder._replace(take=folder.take / f"{name}.csv")
    matches = sure or list(LIKELY_NAME.finditer(name))
    if not matches:
        return None
    found = matches[-1]
    rest = (name[: found.start()] + name[found.end() :]).strip("-_ .") or NAMELESS
    kind = found["word"][:3].lower() if sure else ""
    return Sensor(found["name"], (folder.take if folder else path.parent) / f"{rest}.csv", kind)


def whole_name(file: File) -> Sensor:
    """Takes a file's whole name for that of a sensor that we have no word for. Its folder is the take."""
    return Sensor(stem(file.path), file.path.with_name(f"{NAMELESS}.csv"))


def label_path(sensor: Sensor, source: str) -> Path:
    """Returns the path that may tell the take's label. A workbook whose sheets are sensors counts as one file."""
    if sensor.take.stem == NAMELESS and ".xlsx/" in source.lower():
        return Path(f"{sensor.take.parent}.csv")
    return sensor.take.with_name(f"{TAKE_STAMP.sub('', sensor.take.stem)}.csv")


def own_names(sensor: Sensor, names: list[str]) -> list[str]:
    """Picks this sensor's channels from the names, and strips its prefix: `Gyroscope.x` gives `x`."""
    prefix = f"{folded(sensor.name)}."
    return [folded(name).removeprefix(prefix) for name in names if folded(name).startswith(prefix)]


def find_sensors(files: list[File], reading: Reading) -> dict[File, Sensor]:
    """Finds the files that hold one sensor each.

    A word such as `light` names a sensor beside a sure one, or where all files of the folder are named so.
    """
    named = {file: sensor for file in files if (sensor := sensor_in(file.path))}
    takes = defaultdict(list)
    for sensor in named.values():
        takes[sensor.take].append(sensor)
    others = [file for file in files if file not in named]
    mixed_folders = {file.path.parent for file in others} if named else set()
    asked = [name for name in listed(reading.channels) if "." in name]
    may_be_sensors = reading.label_from != "file" and (asked or not reading.channels)
    sure, likely = set(), set()
    for take, sensors in takes.items():
        if len({folded(sensor.name) for sensor in sensors}) < 2:
            continue
        if any(sensor.kind for sensor in sensors):
            sure.add(take)
        elif take.parent not in mixed_folders and may_be_sensors:
            likely.add(take)
    found = {file: each for file, each in named.items() if each.kind or each.take in sure or each.take in likely}
    if sure or asked:
        for file in files:
            whole = whole_name(file)
            if own_names(whole, asked) or (whole.take in sure and file not in found):
                found[file] = whole
            elif file in named and own_names(named[file], asked):
                found[file] = named[file]
    return {file: found[file] for file in files if file in found}
