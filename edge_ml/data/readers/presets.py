"""Lists what is peculiar to the files of some vendors' programs, where no general rule can tell it."""

import re
from typing import NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.model.names import folded, listed


class Preset(NamedTuple):
    program: str
    columns: tuple[str, ...]
    """A table is the program's if it has all of these columns."""
    unused: tuple[str, ...]
    """These columns are left out, unless an option names them."""
    unnamed: str
    """A column that has values, but no name in the header, gets this name."""


PRESETS = (Preset("ST BLE Sensor", ("NodeName", "NodeTimestamp", "RawData"), ("NodeTimestamp", "RawData"), "label"),)
EXPORT_STAMPS = {"Grafana": r"-data(-as-[a-z]+)?-\d{4}-\d\d-\d\d[ _]\d\d[ _:-]\d\d[ _:-]\d\d"}
"""Programs end a file's name with the time of the export, which says nothing about what the file holds."""
EXPORT_STAMP = re.compile(rf"(?<=.)({'|'.join(EXPORT_STAMPS.values())})( ?\(\d+\))?$")


def with_preset(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    names = frame.columns.tolist()
    for preset in PRESETS:
        if all(name in names for name in preset.columns):
            asked = {*map(folded, listed(reading.channels)), *reading.time_columns, *reading.text_columns}
            unused = [name for name in preset.unused if folded(name) not in asked]
            unnamed = [at for at, name in enumerate(names) if not name and frame.iloc[:, at].notna().any()]
            if unnamed and preset.unnamed not in names:
                names[unnamed[0]] = preset.unnamed
            frame = frame.set_axis(names, axis=1).drop(columns=unused)
            frame.attrs["notes"] += [f'"{name}" is no channel in a log of {preset.program}.' for name in unused]
    return frame
