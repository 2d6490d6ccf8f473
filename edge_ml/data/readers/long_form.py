"""Long form, with a row for each reading of one entity, turned into a column for each entity."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from edge_ml.data.labels import encode
from edge_ml.data.options import GROUPS, MAX_VALUES, Reading
from edge_ml.data.readers.columns import Column, find_clocks, seconds
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import folded

ENTITIES = (
    "entity_id",
    "entity id",
    "entity",
    "_field",
    "field",
    "channel",
    "signal",
    "variable",
    "metric",
    "sensor",
    "tag",
    "topic",
)
VALUES = ("value", "_value", "state", "reading")
UNITS = ("unit", "units", "unit_of_measurement")


def long_form(columns: dict[str, Column], asked: Collection[str]) -> tuple[str, str] | None:
    """The columns of entities and of values, if the table has them and the user does not mean them as they are."""
    entity = next((key for key in ENTITIES if key in columns and not columns[key].holds_numbers), None)
    value = next((key for key in VALUES if key in columns), None)
    if not entity or not value or entity in asked or value in asked or not (clocks := find_clocks(columns)):
        return None
    others = columns.keys() - {value, "id", "index", *asked, *clocks}
    return None if any(columns[key].holds_numbers for key in others) else (entity, value)


def moments(t: Floats, entity: Ints, group: Ints) -> Ints:
    """The last reading of each row. Readings of different entities share a row if they come close together."""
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


def groups_of(columns: dict[str, Column], rows: int) -> Ints:
    """Numbers each combination of recording, subject and device."""
    group = np.zeros(rows, np.int64)
    for key in GROUPS.keys() & columns.keys():
        group = pd.factorize(group * (rows + 1) + pd.factorize(columns[key].cells)[0])[0]
    return group


def latest_readings(own: Ints, ends: Ints, group: Ints) -> Ints:
    """For each row, the latest of one entity's `own` readings, or -1 if the row's group has had none yet."""
    own = np.append(-1, own)
    last = own[np.searchsorted(own, ends, "right") - 1]
    return np.where(group[last] == group[ends], last, -1)


def widened(
    columns: dict[str, Column], keys: tuple[str, str], asked: Collection[str], reading: Reading
) -> tuple[dict[str, Column], list[str]]:
    """Pivots to wide form, and returns the columns and notes.

    Each entity keeps its value until its next reading (forward fill). Rows begin when all entities have a value.
    """
    entities, values = (columns[key] for key in keys)
    entity, names = encode(entities.cells)
    if reading.missing == "refuse":
        entities.refuse(entity < 0, "is no name")
    wanted = [at for at, name in enumerate(names) if not reading.channels or folded(str(name)) in asked]
    wanted = wanted or list(range(len(names)))
    clocks = find_clocks(columns)
    t = seconds(clocks, reading)
    group = groups_of(columns, len(entity))
    order = np.lexsort((t, group))
    order = order[np.isin(entity[order], wanted) & ~np.isnan(t[order])]
    if not len(order):
        raise InputError(f"{values.source} has no complete row.")
    entity = entity[order]
    group = group[order]
    ends = moments(t[order], entity, group)
    if len(wanted) > MAX_CHANNELS or len(wanted) * len(ends) > MAX_VALUES:
        raise InputError(f"{values.source} has too many entities ({len(wanted):,}). Choose some with --channels.")
    latest = {at: latest_readings(np.flatnonzero(entity == at), ends, group) for at in wanted}
    whole = np.all([last >= 0 for last in latest.values()], axis=0)
    mostly_incomplete = whole.sum() * 2 < len(whole) - len(wanted)
    if mostly_incomplete or not whole.any():
        late = names[max(latest, key=lambda at: (latest[at] < 0).sum())]
        raise InputError(
            f'{values.source}: "{late}" has no value for most of the time. Leave it out with --channels or, '
            f'if "{entities.name}" names machines and not channels, rename that column "subject".'
        )
    units = next((columns[key].cells for key in UNITS if key in columns), None)
    kept = [key for key in columns if key in clocks or key in asked]
    wide = {key: replace(columns[key], cells=columns[key].cells.iloc[order[ends[whole]]]) for key in kept}
    for at, last in latest.items():
        rows = order[last[whole]]
        name = str(names[at])
        if folded(name) in wide:
            raise InputError(f'{values.source} has both a column and an entity named "{name}". Rename one.')
        unit = values.unit if units is None or pd.isna(units.iloc[rows[0]]) else str(units.iloc[rows[0]])
        wide[folded(name)] = replace(values, name=name, unit=unit, cells=values.cells.iloc[rows])
    notes = [f'Each "{entities.name}" is a channel, which keeps its value until its next reading.']
    if not whole.all():
        notes.append("The time before every entity has a value is left out.")
    return wide, notes
