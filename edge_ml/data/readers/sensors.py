"""Chooses among files that hold one sensor each, and joins their tables on time."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.columns import keys_of
from edge_ml.data.readers.files import File
from edge_ml.data.readers.sensor_names import Sensor, own_names
from edge_ml.data.readers.table import ColumnArrays, Table, interpret
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import MIN_WINDOWED_HZ
from edge_ml.model.names import folded, listed
from edge_ml.time.pace import Pace, pace_of

FAR_SLOWER = 5
"""A slow sensor is left out if another is this many times as fast."""
SAME_RATE = 0.99
"""Of the sensors that reach this share of the fastest rate, the first leads, so that jitter does not choose."""
SAME_MOMENT = 1e-6
"""Times within this many seconds are the same, as a float64 holds a Unix time no better."""
ONE_SENSOR = "Or name the files of one sensor alone."


@dataclass(frozen=True)
class SensorTable:
    file: File
    sensor: Sensor
    table: Table
    fault: InputError | None = None
    """This error about a missing value is raised only if the sensor is used."""
    files: int = 1
    """The table is joined from this many files."""

    @property
    def key(self) -> str:
        return folded(self.sensor.name)

    @property
    def names(self) -> list[str]:
        return [f"{self.sensor.name}.{name}" for name in self.table.channels]

    @cached_property
    def pace(self) -> Pace | None:
        t = self.table.about.get("t")
        return None if t is None else pace_of(np.diff(t[~np.isnan(t)]))

    @property
    def is_even(self) -> bool:
        return bool(self.pace and self.pace.smooth)

    @property
    def rate(self) -> float:
        return 1 / self.pace.period if self.pace else 0


def read_sensor(file: File, sensor: Sensor, frame: pd.DataFrame, reading: Reading) -> SensorTable:
    """Reads one sensor's file under the options that concern it."""
    columns = keys_of(frame.columns)
    states = listed(reading.states)
    own = replace(
        reading,
        channels=own_names(sensor, listed(reading.channels)),
        states=own_names(sensor, states) + [name for name in states if folded(name) in columns],
        label=[name for name in listed(reading.label) if folded(name) in columns],
        known_states={name: known for key, known in reading.known_states.items() for name in own_names(sensor, [key])},
    )
    try:
        return SensorTable(file, sensor, interpret(file.source, frame, own))
    except InputError as fault:
        return SensorTable(file, sensor, interpret(file.source, frame, replace(own, missing="drop")), fault)


def usual_rates(parts: list[SensorTable]) -> dict[str, float]:
    """Returns each sensor's median rate over all takes, so that they all use the same sensors."""
    rates = defaultdict(list)
    for part in parts:
        if part.table.channels:
            rates[part.key].append(part.rate)
    return {key: float(np.median(each)) for key, each in rates.items()}


def is_far_slower(rate: float, fastest: float) -> bool:
    return rate < MIN_WINDOWED_HZ and rate * FAR_SLOWER < fastest


def reason_to_leave_out(part: SensorTable, rates: dict[str, float]) -> str | None:
    if not part.table.channels or part.key.startswith("annotation"):
        return "it holds no readings."
    way_in = f"To use it, name its channels in --channels, as in {part.names[0]}."
    twin = part.key.removesuffix("uncalibrated").rstrip("-_ ")
    if twin != part.key and twin in rates:
        return f"the calibrated sensor is there too. {way_in}"
    if "t" in part.table.about and is_far_slower(rates[part.key], max(rates.values())):
        return f"it is far slower than the others. {way_in} Each value is then held until the next."
    return None


def spread(t: Floats) -> Floats:
    """Spaces the samples that share a stamp evenly up to the next stamp. The stamps must be sorted."""
    stamps, firsts = np.unique(t, return_index=True)
    if len(stamps) in (1, len(t)):
        return t
    last = stamps[-1] + (stamps[-1] - stamps[0]) / firsts[-1] * (len(t) - firsts[-1])
    return np.interp(np.arange(len(t)), np.append(firsts, len(t)), np.append(stamps, last))


def in_time_order(part: SensorTable) -> tuple[Ints, Floats]:
    """Returns the rows that have a time, oldest first, and their times."""
    about = part.table.about
    rows = np.flatnonzero(~np.isnan(about["t"]))
    t = about["t"][rows]
    back = np.flatnonzero(np.diff(t) < -(part.pace.gap if part.pace else 0))
    cannot = "so it cannot be joined with the other sensors. Give each take files of its own."
    if len(back):
        line = about["line"][rows[back[0] + 1]]
        raise InputError(f"{part.file.source}, line {line}: the time starts again, {cannot} {ONE_SENSOR}")
    if "subject" in about and len(pd.unique(about["subject"])) > 1:
        raise InputError(f"{part.file.source} holds several subjects, {cannot} {ONE_SENSOR}")
    if not len(rows):
        raise InputError(f"{part.file.source} has no row with a time, so it cannot be joined with the other sensors.")
    order = np.argsort(t, kind="stable")
    return rows[order], spread(t[order])


def has_same_rows(part: SensorTable, lead: SensorTable) -> bool:
    """Says whether two tables go together row by row. Refuses them if they do not, and one has no time."""
    mine, theirs = part.table.about.get("t"), lead.table.about.get("t")
    if mine is not None and theirs is not None:
        return np.array_equal(mine, theirs)
    if mine is None and theirs is None and len(part.table) == len(lead.table):
        return True
    untimed, other = (part, lead) if mine is None else (lead, part)
    raise InputError(
        f"{untimed.file.source} has no time column, so its {len(untimed.table):,} rows cannot be joined with the "
        f"{len(other.table):,} of {other.file.source}. Name the column with --time. {ONE_SENSOR}"
    )


def at_times(part: SensorTable, grid: Floats, held: bool) -> tuple[ColumnArrays, ColumnArrays, NDArray[np.bool_]]:
    """Resamples a sensor's channels and answers at these times, and marks the times at which it was recording."""
    rows, t = in_time_order(part)
    latest = np.searchsorted(t, grid + SAME_MOMENT, "right") - 1
    covered = latest >= 0
    latest = np.maximum(latest, 0)
    if not held and part.pace:
        steps = np.diff(t, append=np.inf)
        covered &= (steps[latest] <= part.pace.outage) | (grid - t[latest] <= SAME_MOMENT)
    channels: ColumnArrays = {}
    for name, cells in part.table.channels.items():
        if held or cells.dtype != np.float32:
            channels[name] = cells[rows[latest]]
        else:
            channels[name] = np.interp(grid, t, cells[rows]).astype(np.float32)
    return channels, {name: cells[rows[latest]] for name, cells in part.table.answers.items()}, covered


def join_take(parts: list[SensorTable], lead: SensorTable, slow: set[str]) -> Table:
    """Gives each row of `lead` the other sensors' values at its time. Rows that one of them missed are left out."""
    channels: ColumnArrays = {}
    units: dict[str, str] = {}
    answers = lead.table.answers
    kept = np.ones(len(lead.table), bool)
    for part in parts:
        values, labels = part.table.channels, part.table.answers
        if part is not lead and not has_same_rows(part, lead):
            rows, t = in_time_order(lead)
            grid = np.full(len(kept), np.nan)
            grid[rows] = t
            values, labels, covered = at_times(part, grid, held=part.key in slow or not values or part.table.held)
            kept &= covered
            if not kept.any():
                raise InputError(
                    f"{part.file.source} and {lead.file.source} share no stretch of time, so they cannot be joined. "
                    f"Give them one clock. {ONE_SENSOR}"
                )
        channels |= zip(part.names, values.values(), strict=True)
        units |= zip(part.names, (part.table.units[name] for name in values), strict=True)
        answers = answers or labels
    texts = {f"{lead.sensor.name}.{name}": cells for name, cells in lead.table.texts.items()}
    notes = [note for part in parts for note in part.table.notes]
    return replace(lead.table, channels=channels, units=units, texts=texts, answers=answers, notes=notes).of_rows(kept)


def with_all_changes(parts: list[SensorTable], key: str) -> list[SensorTable]:
    """Among logs of changes, gives the sensor of this key a row whenever any of them has a reading."""
    if not all(part.table.held for part in parts) or all(part.is_even for part in parts):
        return parts
    lead = next(part for part in parts if part.key == key)
    rows, t = in_time_order(lead)
    grid = np.unique(np.concatenate([in_time_order(part)[1] for part in parts]).clip(min=t[0]))
    table = lead.table.of_rows(rows[np.searchsorted(t, grid, "right") - 1])
    table.about["t"] = grid
    return [replace(part, table=table) if part is lead else part for part in parts]


def check_whole(takes: dict[Path, list[SensorTable]], used: list[SensorTable]) -> None:
    """Refuses a take that has a sensor twice, or lacks one that another take has."""
    examples = {part.key: part for part in used}
    for parts in takes.values():
        keys = [part.key for part in parts]
        if twice := [part.file.source for part in parts if keys.count(part.key) > 1]:
            raise InputError(f"{twice[0]} and {twice[1]} hold the same sensor of one take. Remove one.")
        if lacking := [part for key, part in examples.items() if key not in keys]:
            everywhere = set.intersection(*({part.key for part in each} for each in takes.values()))
            shared = ",".join(name for part in parts if part.key in everywhere for name in part.names)
            way_out = f"Add it, or pass --channels '{shared}'." if shared else ONE_SENSOR.replace("Or name", "Name")
            raise InputError(
                f"{parts[0].file.source} has no {lacking[0].sensor.name} file of the same take, as "
                f"{lacking[0].file.source} is of another. A take's files differ only in the sensor's name. {way_out}"
            )


def in_asked_order(table: Table, asked: list[str]) -> Table:
    names = {folded(name): name for name in table.channels}
    for name in asked:
        if folded(name) not in names:
            raise InputError(
                f'The take of {table.source} has no channel "{name}". Its channels are named after their sensors: '
                f"{', '.join(table.channels)}. {ONE_SENSOR}"
            )
    chosen = [names[folded(name)] for name in asked]
    return replace(table, channels={name: table.channels[name] for name in chosen})


def check_named_columns(table: Table, reading: Reading) -> None:
    """Refuses a name in --label or --states that is a column of none of a take's files."""
    present = {folded(name) for name in (*table.answers, *table.channels)}
    present |= {name.partition(".")[2] for name in present}
    for name in (*listed(reading.label), *listed(reading.states)):
        if present.isdisjoint(keys_of([name])):
            raise InputError(f'Neither {table.source} nor another file of its take has a column "{name}".')


def choose_sensors(parts: list[SensorTable], asked: list[str], decisions: list[str]) -> list[SensorTable]:
    """Picks the sensors that --channels names, or else all that are of use. One left out may still give the labels."""
    any_named = any(own_names(part.sensor, asked) for part in parts)
    rates = usual_rates(parts)
    chosen = []
    left_out: dict[str, str] = {}
    for part in parts:
        if any_named:
            wanted = bool(own_names(part.sensor, asked))
        else:
            reason = reason_to_leave_out(part, rates)
            wanted = not reason
            if reason and not part.table.answers:
                left_out.setdefault(part.key, f"{part.sensor.name} is left out, as {reason}")
        if wanted and part.fault:
            raise part.fault
        if wanted:
            chosen.append(part)
        elif part.table.answers:
            chosen.append(replace(part, table=replace(part.table, channels={})))
    decisions += left_out.values()
    return chosen


def join_sensors(parts: list[SensorTable], reading: Reading, decisions: list[str]) -> list[SensorTable]:
    """Returns the fastest sensor of each take, with a table that holds the channels of them all."""
    asked = listed(reading.channels)
    chosen = choose_sensors(parts, asked, decisions)
    used = [part for part in chosen if part.table.channels]
    if not used:
        raise InputError(f"{parts[0].file.source} and the files beside it have no column of numbers to learn from.")
    takes: dict[Path, list[SensorTable]] = defaultdict(list)
    for part in chosen:
        takes[part.sensor.take].append(part)
    if unused := [part for part in parts if part.sensor.take not in takes]:
        raise InputError(f"{unused[0].file.source} has no {used[0].sensor.name} file of the same take. Add it.")
    check_whole(takes, used)

    rates = usual_rates(used)
    fastest = max(rates.values())
    lead_key = next(key for key, rate in rates.items() if rate >= fastest * SAME_RATE)
    slow = {key for key, rate in rates.items() if is_far_slower(rate, fastest)}
    takes = {path: with_all_changes(take, lead_key) for path, take in takes.items()}
    leads = [next(part for part in take if part.key == lead_key) for take in takes.values()]
    rows = sum(len(lead.table) for lead in leads)
    if rows * len({folded(name) for part in used for name in part.names}) > MAX_VALUES:
        raise InputError(f"Joined, the sensors hold over {MAX_VALUES:,} values. Take fewer files or --channels.")
    joined = []
    for take, lead in zip(takes.values(), leads, strict=True):
        table = join_take(take, lead, slow)
        check_named_columns(table, reading)
        joined.append(replace(lead, table=in_asked_order(table, asked) if asked else table, files=len(take)))

    names = {part.key: part.sensor.name for part in used}
    if len(names) > 1 and fastest:
        sensors = ", ".join(f"{names[key]} ({rate:.3g} Hz)" for key, rate in rates.items())
        has_grown = rows > sum(len(part.table) for part in used if part.key == lead_key)
        leader = "all their readings" if has_grown else names[lead_key]
        decisions.append(f"The files of each take are joined at the times of {leader}: {sensors}.")
    elif len(names) > 1:
        decisions.append(f"The files of each take are joined row by row: {', '.join(names.values())}.")
    decisions += [f"{names[key]} is far slower, so each of its values is held until the next." for key in sorted(slow)]
    if lost := rows - sum(len(each.table) for each in joined):
        decisions.append(f"Left out {lost:,} of {rows:,} rows, at times when not every sensor was recording.")
    return joined
