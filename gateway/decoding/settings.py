"""Defines the keys of a route that say how its messages are read."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct, structs

from edge_ml.errors import InputError
from edge_ml.model.names import folded
from gateway.mqtt import topics

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
JsonPath = Annotated[str, Meta(max_length=500)]
Factor = Annotated[float, Meta(gt=-1e30, lt=1e30)]
Setting = TypeVar("Setting")
FIELD_TYPES = {"u8": "B", "u16": "H", "u32": "I", "u64": "Q"}
COMMON_KEYS = ("topic", "decoder", "channels", "device", "ignore")
ENVELOPE_KEYS = ("time", "time_unit", "time_zone", "dates", "seq", "omits_zero", "only")
OWN_KEYS = {
    "json": (*ENVELOPE_KEYS, "blocks", "rows", "columns", "units", "join", "carry"),
    "int16": ("columns", "scale", "byte_order", "header", "time_unit"),
    "value": ("join", "carry"),
    "senml": ("join", "carry"),
    "edge-impulse": ENVELOPE_KEYS,
}


def spelled_as(name: str, known: Sequence[str]) -> str:
    """Returns the one of `known` that is this name in any letter case, or else the name as it is."""
    if name in known:
        return name
    alike = [each for each in known if folded(each) == folded(name)]
    return alike[0] if len(alike) == 1 else name


def by_channel(table: Mapping[str, Setting], names: Sequence[str]) -> dict[str, Setting]:
    """Spells a table's keys as a model spells its channels, so that settings outlast a model that writes `Temp`."""
    return {spelled_as(key, names): entry for key, entry in table.items()}


class Decoding(Struct, kw_only=True):
    topic: str = topics.SAMPLES.format("+")
    decoder: Literal["json", "int16", "value", "senml", "edge-impulse"] = "json"
    channels: dict[str, JsonPath] = {}
    """Says where each channel is in a message, if not under its own name."""
    device: int | JsonPath | list[int | JsonPath] = []
    """These topic levels, counted from 1, and paths in the payload together name the device."""
    ignore: list[str] = []
    only: dict[JsonPath, str | int | bool] = {}
    time: JsonPath | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_zone: str | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    seq: JsonPath | None = None
    omits_zero: bool = False
    blocks: bool = False
    """Says whether a list at a channel's path is its samples in time. That is assumed unless channels are renamed."""
    rows: JsonPath | None = None
    columns: list[str] = []
    units: dict[str, JsonPath] = {}
    scale: Factor | dict[str, Factor] = 1.0
    byte_order: Literal["little", "big"] = "little"
    header: list[str] = []
    join: Seconds | None = None
    carry: Seconds | dict[str, Seconds] = {}

    def __post_init__(self) -> None:
        for field in structs.fields(Decoding):
            default = field.default_factory() if callable(field.default_factory) else field.default
            if field.name not in COMMON_KEYS + OWN_KEYS[self.decoder] and getattr(self, field.name) != default:
                owners = " or ".join(f'"{name}"' for name, keys in OWN_KEYS.items() if field.name in keys)
                raise InputError(f'{field.name} does not go with decoder = "{self.decoder}", only with {owners}')
        pattern = topics.unshared(self.topic).split("/")
        for part in self.device_parts:
            if isinstance(part, str) and "only" not in OWN_KEYS[self.decoder]:
                raise InputError(f'device is a level of the topic, such as 2, for decoder = "{self.decoder}"')
            if isinstance(part, int) and (not part or (abs(part) > len(pattern) and pattern[-1] != "#")):
                raise InputError(f"device: {self.topic} has no level {part}. The first is 1, and the last -1")
        for each in self.ignore:
            if not topics.FILTER.fullmatch(each):
                raise InputError(f'ignore: "{each}" is no topic filter')
        fields = [field.partition(":")[0] for field in self.header if not field.startswith("skip:")]
        if len(set(fields)) < len(fields) or not all(
            re.fullmatch(rf"(seq|time|skip):({'|'.join(FIELD_TYPES)})", field) for field in self.header
        ):
            raise InputError('header lists seq, time or skip as u8, u16, u32 or u64, as in ["seq:u16", "time:u32"]')
        if self.decoder == "int16" and ("time" in fields) != bool(self.time_unit):
            raise InputError("time_unit and a time in the header need each other")
        if self.decoder == "json" and self.columns and self.rows is None:
            raise InputError("columns needs rows, the path of the list of rows")
        if self.join and self.carry and not isinstance(self.carry, dict):
            raise InputError("join has nothing to join, as carry is for every channel. Give carry a table of channels")
        if self.omits_zero and not self.seq:
            raise InputError("omits_zero needs seq, the path of the message's number")
        try:
            if self.time_zone is not None:
                ZoneInfo(self.time_zone)
        except (KeyError, ValueError, OSError):
            raise InputError(f'time_zone: there is no "{self.time_zone}". It is a name like "Europe/Oslo"') from None

    @property
    def device_parts(self) -> list[int | str]:
        return self.device if isinstance(self.device, list) else [self.device]

    @property
    def partial(self) -> bool:
        """Says whether a message may hold only some of the channels."""
        return bool(self.join or self.carry or self.decoder == "value")

    @property
    def renames(self) -> bool:
        """Says whether any channel is elsewhere in a message than under its own name."""
        return any(name != place for name, place in self.channels.items())

    def places(self, names: Sequence[str]) -> list[str]:
        """Returns where each of these channels is in a message."""
        for key in ("channels", "units", "scale", "carry"):
            if not isinstance(table := getattr(self, key), dict):
                continue
            entries = by_channel(table, names)
            if unknown := [name for name in entries if name not in names]:
                raise InputError(f'{key}: the model has no channel "{unknown[0]}". It takes {", ".join(names)}.')
            if len(entries) < len(table):
                raise InputError(f"{key}: two keys differ only in letter case, and so name one channel.")
        given = by_channel(self.channels, names)
        places = [given.get(name, name) for name in names]
        if self.decoder != "json" and len(set(places)) < len(places):
            raise InputError("channels: two channels are in the same place.")
        columns = [spelled_as(column, places) for column in self.columns]
        if columns and (unplaced := [place for place in places if columns.count(place) != 1]):
            raise InputError(f'columns must list "{unplaced[0]}" once.')
        return places

    def positions(self, names: Sequence[str]) -> tuple[list[int], int]:
        """Returns each channel's index in a row, and the row's length."""
        places = self.places(names)
        columns = [spelled_as(column, places) for column in self.columns] or places
        return [columns.index(place) for place in places], len(columns)
