"""Decodes SenML in JSON, by RFC 8428."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from edge_ml.model import Channel, Contract
from edge_ml.model.names import folded
from edge_ml.model.units import units_agree
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import (
    Decoder,
    Rejected,
    Samples,
    check_period,
    is_number,
    one_sample,
    parse,
    wrong_unit,
)
from gateway.decoding.settings import Decoding
from gateway.mqtt.topics import MAX_DEVICE_NAME

VERSION = 10
ABSOLUTE = 2**28
"""A smaller time is relative to now."""
MAX_VALUES = 2**20
"""A pack's rows may hold this many values, counting those that a partial row lacks."""
RATIO = "/"
"""SenML's % is no percentage, but another name for this unit, which runs from 0 to 1 (section 12.1)."""
WITH_UNIT = re.compile(r"(.*?) ?\[(.+)\]")
BASES = {"bn", "bt", "bu", "bv", "bs", "bver"}
NUMBERS = {"bt", "bv", "bs", "bver", "t", "v", "s"}
TYPES = {"bn": str, "n": str, "bu": str, "u": str, "vs": str, "vb": bool}


class SenmlRecord(NamedTuple):
    """Holds one record of a pack, with its base fields resolved."""

    base_name: str
    name: str
    """This is the whole name, with the base name."""
    t: float
    unit: str
    value: Any


def value_of(record: dict[str, Any], base: dict[str, Any]) -> Any:
    """Returns a record's value, or else its sum. A base or an offset that is left out counts as 0 (section 4.5.4)."""
    if "v" in record:
        return base.get("bv", 0) + record["v"]
    if record.keys() & {"vs", "vb", "vd"}:
        return record.get("vs", record.get("vb"))
    if "s" in record:
        return base.get("bs", 0) + record["s"]
    return base.get("bv", base.get("bs"))


def resolved(pack: Any) -> Iterator[SenmlRecord]:
    """Yields the records that have a value. A base field holds until another record has it."""
    if not isinstance(pack, list) or not all(isinstance(record, dict) for record in pack):
        raise Rejected("not_senml", "the payload is not a list of records")
    base: dict[str, Any] = {"bn": "", "bt": 0, "bu": "", "bver": VERSION}
    for record in pack:
        for key, value in record.items():
            if key.endswith("_"):
                raise Rejected("not_senml", f"the field {key!a:.40} must be understood, and is not")
            if not (is_number(value) if key in NUMBERS else isinstance(value, TYPES.get(key, object))):
                raise Rejected("not_senml", f'"{key}" cannot be {value!a:.40}')
            if key in BASES:
                base[key] = value
        if base["bver"] > VERSION:
            raise Rejected("not_senml", f"the version is over {VERSION}")
        name = base["bn"] + record.get("n", "")
        unit = record.get("u", base["bu"])
        if len(name) > 2 * MAX_DEVICE_NAME or len(unit) > MAX_DEVICE_NAME:
            raise Rejected("long_name", "a record's name or unit is too long")
        if (value := value_of(record, base)) is not None:
            t = round(base["bt"] + record.get("t", 0), 6)  # to microseconds, so that sums of one time are equal
            yield SenmlRecord(base["bn"], name, t, unit, value)


def in_unit_of(records: list[SenmlRecord], channel: Channel) -> list[SenmlRecord]:
    """Picks the channel's records from those of one name, as a name may measure several things (section 5.1.3)."""
    units = list(dict.fromkeys(record.unit for record in records))
    meant = {unit: RATIO if unit == "%" and channel.unit != "%" else unit for unit in units}
    fitting = [unit for unit in units if units_agree(meant[unit], channel.unit)]
    if not fitting:
        raise wrong_unit(units[0], channel)
    stated = [unit for unit in fitting if unit]
    if others := [unit for unit in stated if not units_agree(unit, stated[0])]:
        raise Rejected(
            "wrong_unit",
            f'"{channel.name}" comes in {stated[0]!a:.40} and in {others[0]!a:.40}. '
            'In channels, put the unit after its place, as in "name [%RH]"',
        )
    wanted = set(fitting)
    return [record for record in records if record.unit in wanted]


def senml_decoder(settings: Decoding, contract: Contract) -> Decoder:
    """Reads a record's whole name as its device's name followed by its channel's."""
    channels = contract.channels
    places = settings.places(contract.names)
    by_ending: dict[str, dict[str, int]] = {}
    """Maps each end of a name to its channels, by the unit that their place states, or by none."""
    for at, place in enumerate(places):
        match = WITH_UNIT.fullmatch(place)
        ending, unit = match.groups() if match else (place, "")
        by_ending.setdefault(ending, {})[unit] = at
    by_folded_ending = {folded(ending): by_unit for ending, by_unit in by_ending.items()}

    def series_in(payload: bytes) -> dict[tuple[str, int], list[SenmlRecord]]:
        """Groups records by device and channel. Those in another letter case serve where there are no others."""
        exact: dict[tuple[str, int], list[SenmlRecord]] = {}
        loose: dict[tuple[str, int], list[SenmlRecord]] = {}
        for record in resolved(parse(payload)):
            marks = (mark.end() for mark in re.finditer("[:/]", record.name))
            for cut in sorted({0, len(record.base_name), len(record.name), *marks}):
                ending = record.name[cut:]
                by_unit = by_ending.get(ending) or by_folded_ending.get(folded(ending), {})
                if (at := by_unit.get(record.unit, by_unit.get(""))) is not None:
                    series = exact if ending in by_ending else loose
                    series.setdefault((record.name[:cut].rstrip(":/._-"), at), []).append(record)
                    break
        return loose | exact

    def rows_in(payload: bytes) -> dict[str, dict[float, list[Any]]]:
        """Returns a row for each device and time, with a value or None for each channel."""
        devices: dict[str, dict[float, list[Any]]] = {}
        size = 0
        for (device, at), records in series_in(payload).items():
            rows = devices.setdefault(device, {})
            for record in in_unit_of(records, channels[at]):
                if record.t not in rows:
                    size += len(channels)
                    if size > MAX_VALUES:
                        raise Rejected("too_large", f"the pack's rows have over {MAX_VALUES:,} values")
                    rows[record.t] = [None] * len(channels)
                rows[record.t][at] = record.value
        return devices

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        devices = rows_in(payload)
        if not devices:
            cause = "not_data" if settings.partial else "missing_channel"
            raise Rejected(cause, f'the pack has no "{places[0]}", nor any other channel')
        if (named := device_in(topic, None, settings)) and len(devices) > 1:
            raise Rejected("no_device", "the pack is of several devices, so the topic cannot name them")
        found = []
        for device, rows in devices.items():
            if len(rows) > 1 and max(rows) < ABSOLUTE and not settings.partial:
                check_period((max(rows) - min(rows)) / (len(rows) - 1), contract)
            for t, row in sorted(rows.items()):
                if None in row and not (settings.partial or contract.hold_seconds):
                    lacking = places[row.index(None)]
                    raise Rejected("missing_channel", f'the pack has no "{lacking}" at {t}. See join and carry')
                sample = one_sample(row, contract)
                sample.device = named or device.encode(errors="replace").decode() or None
                if t >= ABSOLUTE:
                    sample.t = float(t)
                else:
                    sample.ago = -float(t)
                found.append(sample)
        return found

    return decode
