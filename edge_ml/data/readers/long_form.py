"""Pivots a table in long form, which has a row for each reading of one entity, to a column for each entity."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from edge_ml.data.labels import encode
from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.columns import Column, NamedColumns, check_present, without
from edge_ml.data.readers.counters import is_counter
from edge_ml.data.readers.presets import Preset
from edge_ml.data.readers.time_columns import find_clocks, read_time
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import UNAVAILABLE, folded, listed
from edge_ml.time.holding import reports_on_change

ENTITIES = (
    "entity_id",
    "entity id",
    "entity",
    "field",
    "channel",
    "signal",
    "variable",
    "metric",
    "series",
    "sensor",
    "tag",
    "topic",
)
KEYS = ("name", "item", "key", "parameter", "measurement", "sensor_id", "sensor id", "feed_id", "statistic_id")
"""Under these names, a column holds entities only if their readings cover the same time."""
VALUES = ("value", "state", "reading")
UNITS = ("unit", "units", "unit_of_measurement")
SENSORS = ("sensor", "sensor_type", "sensor type", "sensortype", "sensor_name", "sensor name")
"""Under these names, an entity may have several columns of values, such as x, y and z."""
MOST_FILLED = 0.6
"""If a greater share of a wide table's cells is filled, the empty ones are missing values."""


@dataclass(frozen=True)
class LongForm:
    """Holds a long table, with the keys of its column of entities, and of those of values."""

    columns: NamedColumns
    entity: str
    values: list[str]
    has_tags: bool = False
    others: tuple[str, ...] = ()
    """These columns stay as they are, though no option names them."""


def melted(columns: NamedColumns, keys: list[str], entity: str = "") -> LongForm:
    """Makes a reading of each filled cell in these columns. Beside an entity, all but the first are its attributes."""
    rows, which = np.nonzero(np.column_stack([pd.notna(columns[key].cells) for key in keys]))
    long = {key: column.of_rows(rows) for key, column in without(columns, keys).items()}
    names = np.array([columns[key].name for key in keys], object)[which]
    if entity:
        names = np.where(which, long[entity].cells.astype(str).astype(object) + "." + names, long[entity].cells)
    values = columns[keys[0]].of_rows(rows)
    cells = np.column_stack([columns[key].cells for key in keys])[rows, which]
    units = np.array([columns[key].unit for key in keys], object)[which]
    entity = entity or "column"
    long[entity] = replace(values, name=entity, cells=names)
    long[keys[0]] = replace(values, cells=cells)
    return LongForm({"unit": replace(values, cells=units)} | long, entity, keys[:1])


def scattered(columns: NamedColumns, reading: Reading) -> LongForm | None:
    """Finds a wide table in which each row fills only the columns that have a new reading."""
    has_holes = any(np.isnan(column.cells).any() for column in columns.values() if not column.is_text)
    if reading.missing != "refuse" or not has_holes or not (clocks := find_clocks(columns, reading)):
        return None
    asked = set(map(folded, listed(reading.channels))) or columns.keys() - {*clocks, *reading.text_columns}
    numeric = {key for key in asked & columns.keys() if columns[key].holds_numbers}
    keys = [key for key in columns if key in numeric or key in reading.state_columns]
    filled = np.array([pd.notna(columns[key].cells) for key in keys])
    if not keys or filled.all(axis=1).any() or filled.mean() > MOST_FILLED or filled.all(axis=0).mean() >= 0.5:
        return None
    return replace(melted(columns, keys), others=tuple(without(columns, keys)))


def takes_turns(entities: Column) -> bool:
    codes, names = entities.distinct
    return bool(np.count_nonzero(np.diff(codes)) > 2 * len(names))


def key_of_readings(columns: NamedColumns, reading: Reading) -> str | None:
    """Finds one of the `KEYS` whose entities take turns, or come one after another with the same times."""
    key = next((key for key in KEYS if key in columns), None)
    if not key or columns.keys().isdisjoint(VALUES) or not (clocks := find_clocks(columns, reading)):
        return None
    times = pd.Series(next(iter(clocks.values())).distinct[0])
    entities_at_once = pd.Series(columns[key].distinct[0]).groupby(times).nunique()
    return key if takes_turns(columns[key]) or entities_at_once.median() > 1 else None


def is_tag(column: Column, entities: Column) -> bool:
    """Says whether a column of numbers only tells the entities apart, as the number of a query's table does."""
    pairs = set(zip(column.distinct[0].tolist(), entities.distinct[0].tolist(), strict=True))
    return 1 < len(pairs) == len(column.distinct[1]) == len(entities.distinct[1])


def long_form(columns: NamedColumns, preset: Preset, asked: Collection[str], reading: Reading) -> LongForm | None:
    """Finds the columns of entities and of values, if the table has them and the user did not name them as others."""
    has_both = all(key in columns and key not in asked for key in (preset.entity, preset.value))
    if has_both and not (preset.may_lack_entities and columns[preset.entity].vacant.all()):
        if attributes := [key for key in preset.attributes if key in columns and key not in asked]:
            return melted(columns, [preset.value, *attributes], preset.entity)
        return LongForm(columns, preset.entity, [preset.value], preset.has_tags)
    entity = next((key for key in (*ENTITIES, *SENSORS) if key in columns and not columns[key].holds_numbers), None)
    entity = entity or key_of_readings(columns, reading)
    if not entity or entity in asked or not (clocks := find_clocks(columns, reading)):
        return scattered(columns, reading)
    value = next((key for key in VALUES if key in columns), None)
    others = without(columns, {"id", "index", entity, *asked, *clocks})
    numeric = [key for key, column in others.items() if column.holds_numbers and not is_counter(column)]
    if value and value not in asked and all(key == value or is_tag(columns[key], columns[entity]) for key in numeric):
        return LongForm(columns, entity, [value])
    if entity in SENSORS and numeric and takes_turns(columns[entity]):
        return LongForm(columns, entity, numeric)
    return scattered(columns, reading)


def series_names(fields: Column, tags: NamedColumns) -> "pd.Series[str]":
    """Names each series by its field, and by each tag that tells two of one field apart, as in `heat.kitchen`."""
    names = pd.Series(fields.cells, dtype=object)
    for tag in tags.values():
        cells = pd.Series(tag.cells)
        differs = cells.astype(str).map(folded).groupby(names).transform("nunique") > 1
        if differs.any():
            names = names.mask(differs, names + "." + cells.astype(str))
    return names


def moments(t: Floats, entity: Ints, group: Ints) -> Ints:
    """Returns the index of each wide row's last reading. Different entities share a row if they come close together."""
    if not np.ptp(entity):
        return np.arange(len(t))
    steps = pd.Series(t).groupby([group, entity]).diff()
    reach = np.nan_to_num(steps[steps > 0].groupby(entity[steps > 0]).median().min() / 2)
    ends = []
    seen: set[int] = set()
    began = t[0]
    within = group[0]
    for at, (now, which, where) in enumerate(zip(t.tolist(), entity.tolist(), group.tolist(), strict=True)):
        if which in seen or now - began > reach or where != within:
            ends.append(at - 1)
            seen = set()
            began = now
            within = where
        seen.add(which)
    return np.array([*ends, len(t) - 1])


def row_ends(t: Floats, entity: Ints, group: Ints, reading: Reading) -> Ints:
    """Returns the index of each wide row's last reading. In a log of changes each keeps its time, as in a gateway."""
    if not reading.hold:
        ends = moments(t, entity, group)
        steps = np.where(np.diff(group[ends]), 0, np.diff(t[ends]))
        if reading.hold == 0 or not reports_on_change(steps, np.zeros((len(ends), 1)), is_long_form=True):
            return ends
    return np.flatnonzero(np.append((np.diff(t) != 0) | (np.diff(group) != 0) | (np.diff(entity) == 0), True))


def groups_of(columns: NamedColumns, rows: int, reading: Reading) -> Ints:
    """Numbers each combination of recording, subject and device."""
    group = np.zeros(rows, np.int64)
    for key in reading.groups.keys() & columns.keys():
        group = pd.factorize(group * (rows + 1) + pd.factorize(columns[key].cells)[0])[0]
    return group


def latest_readings(own: Ints, ends: Ints, group: Ints) -> Ints:
    """Returns, for each row, the latest of one entity's `own` readings, or -1 if the row's group has had none yet."""
    own = np.append(-1, own)
    last = own[np.searchsorted(own, ends, "right") - 1]
    return np.where(group[last] == group[ends], last, -1)


def entity_column(values: Column, name: str, units: Column | None, rows: Ints) -> Column:
    has_unit = units is not None and not pd.isna(units.cells[rows[0]])
    return replace(
        values.of_rows(rows), name=name, unit=str(units.cells[rows[0]]) if units and has_unit else values.unit
    )


def as_asked(names: list[str], reading: Reading) -> list[str]:
    """Lets a channel such as `power` stand for the one entity whose name ends in that word."""
    for asked in listed(reading.channels):
        fitting = [name for name in names if re.search(rf"(^|[-_./ ]){re.escape(folded(asked))}$", folded(name))]
        if len(fitting) == 1:
            names = [asked if name in fitting and folded(name) != folded(asked) else name for name in names]
    return names


def widened(form: LongForm, asked: Collection[str], reading: Reading) -> tuple[NamedColumns, Floats, list[str]]:
    """Pivots to wide form, and returns the columns, each row's `UNTIL`, and notes.

    Each entity keeps its value until its next reading (forward fill). Rows begin when all entities have a value.
    """
    columns = form.columns
    check_present(columns, reading.time_columns)
    time, clocks, remarks = read_time(without(columns, [form.entity, *form.values]), reading)
    source = columns[form.entity].source
    if not time:
        raise InputError(f"{source} has a row for each reading, but no time. Pass --time, and --time-unit for numbers.")
    timed = ~np.isnan(time.seconds)
    if not timed.any():
        raise InputError(f"{source} has no complete row.")
    t = time.seconds[timed]
    columns = {key: column.of_rows(timed) for key, column in columns.items()}

    entities = columns[form.entity]
    tags = without(columns, {form.entity, *form.values, *clocks, *asked}) if form.has_tags else {}
    entity, found = encode(series_names(entities, tags))
    names = as_asked(list(map(str, found)), reading)
    if reading.missing == "refuse":
        entities.refuse(entity < 0, "is no name")
    wanted = [at for at, name in enumerate(names) if not reading.channels or folded(name) in asked]
    wanted = wanted or list(range(len(names)))
    group = groups_of(columns, len(entity), reading)
    order = np.lexsort((t, group))
    order = order[np.isin(entity[order], wanted)]
    if not len(order):
        raise InputError(f"{source} has no complete row.")
    entity = entity[order]
    group = group[order]
    ends = row_ends(t[order], entity, group, reading)
    channels = len(wanted) * len(form.values)
    if channels > MAX_CHANNELS or channels * len(ends) > MAX_VALUES:
        raise InputError(f"{source} has too many entities ({len(wanted):,}). Choose some with --channels.")

    latest = {at: latest_readings(np.flatnonzero(entity == at), ends, group) for at in wanted}
    notes = [f'Each "{entities.name}" is a channel, which keeps its value until its next reading.', *remarks]
    notes += [
        f'"{entity}" is the channel "{name}".' for entity, name in zip(found, names, strict=True) if str(entity) != name
    ]
    if any((last < 0).any() for last in latest.values()):
        notes.append("The time before every entity has a value is left out.")
    unavailable = columns[form.values[0]].among(UNAVAILABLE)[order]
    if unavailable.any() and reading.missing != "fill":
        latest = {at: np.where(unavailable[last], -1, last) for at, last in latest.items()}
        notes.append('The time while an entity is "unavailable" or "unknown" is left out.')
    whole = np.all([last >= 0 for last in latest.values()], axis=0)
    mostly_incomplete = whole.sum() * 2 < len(whole) - len(wanted)
    if mostly_incomplete or not whole.any():
        late = names[max(latest, key=lambda at: (latest[at] < 0).sum())]
        raise InputError(
            f'{source}: "{late}" has no value for most of the time. Leave it out with --channels or, '
            f'if "{entities.name}" names machines and not channels, pass --subject {entities.name}.'
        )

    units = next((columns[key] for key in UNITS if key in columns), None)
    wide = {
        key: column.of_rows(order[ends[whole]])
        for key, column in columns.items()
        if key in {*asked, *clocks, *form.others}
    }
    for at, last in latest.items():
        for key in form.values:
            name = names[at] if len(form.values) == 1 else f"{names[at]}.{columns[key].name}"
            if folded(name) in wide:
                raise InputError(f'{source} has both a column and an entity named "{name}". Rename one.')
            column = entity_column(columns[key], name, units, order[last[whole]])
            if len(form.values) == 1 or column.number_count:  # a sensor need not fill every column
                wide[folded(name)] = column
    is_followed = np.append(~whole[1:] & (np.diff(group[ends]) == 0), False)
    return wide, np.where(is_followed, np.roll(t[order[ends]], -1), np.nan)[whole], notes
