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
    ends, seen, began, within = [], set[int](), t[0], group[0]
    for at, (now, which, where) in enumerate(zip(t.tolist(), entity.tolist(), group.tolist(), strict=True)):
        if which in seen or now - began > reach or where != within:
            ends.append(at - 1)
            seen, began, within = set(), now, where
        seen.add(which)
    return np.array([*ends, len(t) - 1])


def widened(
    columns: dict[str, Column], keys: tuple[str, str], asked: Collection[str], reading: Reading
) -> tuple[dict[str, Column], list[str]]:
    """Each entity keeps its value until its next reading. Rows begin when all have one."""
    entities, values = columns[keys[0]], columns[keys[1]]
    entity, names = encode(entities.cells)
    entities.refuse((entity < 0) & (reading.missing == "refuse"), "is no name")
    wanted = [at for at, name in enumerate(names) if not reading.channels or folded(str(name)) in asked]
    wanted = wanted or list(range(len(names)))
    clocks = find_clocks(columns)
    t, group = seconds(clocks, reading), np.zeros(len(entity), np.int64)
    for key in GROUPS.keys() & columns.keys():
        group = pd.factorize(group * (len(group) + 1) + pd.factorize(columns[key].cells)[0])[0]
    order = np.lexsort((t, group))
    if not len(order := order[np.isin(entity[order], wanted) & ~np.isnan(t[order])]):
        raise InputError(f"{values.source} has no complete row.")
    entity, group = entity[order], group[order]
    ends = moments(t[order], entity, group)
    if len(wanted) > MAX_CHANNELS or len(wanted) * len(ends) > MAX_VALUES:
        raise InputError(f"{values.source} has too many entities ({len(wanted):,}). Choose some with --channels.")
    latest = {}
    for at in wanted:
        own = np.append(-1, np.flatnonzero(entity == at))
        last = own[np.searchsorted(own, ends, "right") - 1]
        latest[at] = np.where(group[last] == group[ends], last, -1)
    whole = np.all([last >= 0 for last in latest.values()], axis=0)
    if whole.sum() * 2 < len(whole) - len(wanted) or not whole.any():
        late = names[max(latest, key=lambda at: (latest[at] < 0).sum())]
        raise InputError(
            f'{values.source}: "{late}" has no value for most of the time. Leave it out with --channels or, '
            f'if "{entities.name}" names machines and not channels, rename that column "subject".'
        )
    units = next((columns[key].cells for key in UNITS if key in columns), None)
    kept = {key for key in columns if key in clocks or key in asked}
    wide = {
        key: replace(columns[key], cells=columns[key].cells.iloc[order[ends[whole]]]) for key in columns if key in kept
    }
    for at, last in latest.items():
        rows, name = order[last[whole]], str(names[at])
        if folded(name) in wide:
            raise InputError(f'{values.source} has both a column and an entity named "{name}". Rename one.')
        unit = values.unit if units is None or pd.isna(units.iloc[rows[0]]) else str(units.iloc[rows[0]])
        wide[folded(name)] = replace(values, name=name, unit=unit, cells=values.cells.iloc[rows])
    notes = [f'Each "{entities.name}" is a channel, which keeps its value until its next reading.']
    return wide, notes + ["The time before every entity has a value is left out."] * (not whole.all())
