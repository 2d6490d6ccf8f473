"""SenML in JSON, by RFC 8428."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from edge_ml.model import Contract
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import (
    Decoder,
    Rejected,
    Samples,
    check_period,
    check_unit,
    is_number,
    one_sample,
    parse,
)
from gateway.decoding.settings import Decoding
from gateway.mqtt.topics import MAX_DEVICE_NAME

VERSION = 10
ABSOLUTE = 2**28
"""A smaller time is relative to now."""
MAX_VALUES = 2**20
"""The most values in a pack's rows, counting those that a partial row lacks."""
BASES = {"bn": "", "bt": 0, "bu": "", "bv": 0, "bs": 0, "bver": VERSION}
NUMBERS = {"bt", "bv", "bs", "bver", "t", "v", "s"}
TYPES = {"bn": str, "n": str, "bu": str, "u": str, "vs": str, "vb": bool}


def resolved(pack: Any) -> Iterator[tuple[str, str, float, str, Any]]:
    """Yields each record's base name, name, time, unit and value. A base field holds until another record has it."""
    if not isinstance(pack, list) or not all(isinstance(record, dict) for record in pack):
        raise Rejected("not_senml", "the payload is not a list of records")
    base: dict[str, Any] = dict(BASES)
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
        if len(base["bn"]) + len(record.get("n", "")) > 2 * MAX_DEVICE_NAME or len(base["bu"]) > MAX_DEVICE_NAME:
            raise Rejected("long_name", "a record's name or unit is too long")
        value = base["bv"] + record["v"] if "v" in record else record.get("vs", record.get("vb"))
        if value is None and "s" in record:
            value = base["bs"] + record["s"]
        if value is not None:
            yield base["bn"], record.get("n", ""), base["bt"] + record.get("t", 0), record.get("u", base["bu"]), value


def senml_decoder(settings: Decoding, contract: Contract) -> Decoder:
    """Reads a record's whole name as its device's name followed by its channel's."""
    channels = contract.channels
    places = {place: at for at, place in enumerate(settings.places(contract.names))}

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        devices: dict[str, dict[float, list[Any]]] = {}
        size = 0
        for base, name, t, unit, value in resolved(parse(payload)):
            whole = base + name
            for cut in sorted({0, len(base), *(mark.end() for mark in re.finditer("[:/]", whole))}):
                if (at := places.get(whole[cut:])) is not None:
                    check_unit(unit, channels[at])
                    rows = devices.setdefault(whole[:cut].rstrip(":/._-"), {})
                    t = round(t, 6)  # to microseconds, so that base and offset add up to the same row
                    if t not in rows:
                        size += len(channels)
                        if size > MAX_VALUES:
                            raise Rejected("too_large", f"the pack's rows have over {MAX_VALUES:,} values")
                        rows[t] = [None] * len(channels)
                    rows[t][at] = value
                    break
        if not devices:
            cause = "not_data" if settings.partial else "missing_channel"
            raise Rejected(cause, f'the pack has no "{next(iter(places))}", nor any other channel')
        if (named := device_in(topic, None, settings)) and len(devices) > 1:
            raise Rejected("no_device", "the pack is of several devices, so the topic cannot name them")
        found = []
        for device, rows in devices.items():
            if len(rows) > 1 and max(rows) < ABSOLUTE and not settings.partial:
                check_period((max(rows) - min(rows)) / (len(rows) - 1), contract)
            for t, row in sorted(rows.items()):
                if None in row and not settings.partial:
                    lacking = list(places)[row.index(None)]
                    raise Rejected("missing_channel", f'the pack has no "{lacking}" at {t}. See join and carry')
                sample = one_sample(row, channels)
                sample.device = named or device.encode(errors="replace").decode() or None
                if t >= ABSOLUTE:
                    sample.t = float(t)
                else:
                    sample.ago = -float(t)
                found.append(sample)
        return found

    return decode
