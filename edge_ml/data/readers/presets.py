"""Lists, as data, what is peculiar to the files of some vendors' programs, where no general rule can tell it."""

import re
from collections.abc import Collection
from typing import NamedTuple


class Preset(NamedTuple):
    """Describes a program's tables, by the folded names of their columns."""

    program: str = ""
    columns: tuple[str, ...] = ()
    """A table is the program's if it has all of these columns."""
    unused: tuple[str, ...] = ()
    """These columns are left out, unless an option names them."""
    unnamed: str = ""
    """A column that has values, but no name in the header, gets this name."""
    entity: str = ""
    value: str = ""
    """If the table has this column and that of the `entity`, it is in long form, whatever else it holds."""
    attributes: tuple[str, ...] = ()
    """These columns hold further readings of some entities."""
    has_tags: bool = False
    """If this is set, the other columns tell apart the series of one entity."""
    may_lack_entities: bool = False
    """If this is set, a table whose column of entities is empty is in wide form."""


QUERY = ("result", "table", "_start", "_stop")
CLIMATE = ("current_temperature", "temperature", "target_temp_low", "target_temp_high", "hvac_action", "operation_mode")
HUMIDIFIER = ("current_humidity", "humidity", "action")
PRESETS = (
    Preset("ST BLE Sensor", ("nodename", "nodetimestamp", "rawdata"), ("nodetimestamp", "rawdata"), unnamed="label"),
    *(
        Preset("InfluxDB", columns, QUERY, entity="_field", value="_value", has_tags=True)
        for columns in (("table", "_time"), ("table", "_start"), ("_field", "_value"))
    ),
    Preset("InfluxDB", ("name", "tags", "time", "value"), entity="tags", value="value", may_lack_entities=True),
    Preset("SensorLog", ("loggingtime(txt)", "label(n)"), ("label(n)",)),
    Preset(
        "Home Assistant",
        ("entity_id", "state", "last_changed"),
        entity="entity_id",
        value="state",
        attributes=(*CLIMATE, *HUMIDIFIER),
    ),
)

LOG_WORDING = {
    "ESPHome": (r"\[D\]\[sensor:\d+\]: '(.+)': Sending state (.+) with \d+ decimals of accuracy", r"\1: \2"),
}
"""Each pattern matches a line of a program's log, and its replacement keeps only the name and the value."""
START_AND_RATE = re.compile(r"(?P<start>1\d{9}\.0{6})(?:, ?(?P=start))*\n(?P<rate>[1-9]\d*\.0{6})(?:, ?(?P=rate))*\n")
"""Empatica's files have no header and no times, but open with a row of their start and a row of their rate."""
OPENING_CHARACTERS = 2**15
EXPORT_STAMPS = {"Grafana": r"-data(-as-[a-z]+)?-\d+([-_./]\d+){2},?[ _]\d+([-_.: ]\d\d){2}(\s[AP]M)?"}
"""Programs end a file's name with the time of the export, which says nothing about what the file holds."""
TAKE_STAMPS = {"MbientLab": r"_[^_]+_\d{4}-\d\d-\d\dT\d\d\.\d\d\.\d\d\.\d{3}(_[0-9A-F]{12})?"}
"""Programs put the device and the start before a sensor's name. Those tell takes apart, but are no label."""
SENSOR_SETTINGS = {"MbientLab": r"_[\d.]+Hz(_[\d.]+)?"}
"""Programs add a sensor's rate or firmware after its name."""


def any_of(patterns: dict[str, str]) -> str:
    return f"(?:{'|'.join(patterns.values())})"


def preset_for(keys: Collection[str]) -> Preset:
    """Returns the preset for a table with these columns. That of any other table is empty."""
    return next((preset for preset in PRESETS if all(key in keys for key in preset.columns)), Preset())


def without_wording(text: str) -> str:
    for pattern, replacement in LOG_WORDING.values():
        if re.search(pattern, text[:OPENING_CHARACTERS]):
            text = re.sub(pattern, replacement, text)
    return text
