"""Reads the plan of a fleet from its TOML file and the command's options."""

import re
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from edge_ml.errors import InputError
from edge_ml.settings import converted, read_toml
from gateway.mqtt import topics
from sensors_sim.faults import Faults
from sensors_sim.fleet.payloads import MessageFormat, Payload
from sensors_sim.fleet.scoring import ScoreLimits
from sensors_sim.signals import is_scenario

MAX_DEVICES = 100_000
Positive = Annotated[float, Meta(gt=0, le=1e9)]


class DeviceGroup(Struct, kw_only=True, forbid_unknown_fields=True):
    """Describes devices of one kind."""

    source: str | Annotated[list[str], Meta(min_length=1)]
    name: str = "sim"
    devices: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] = 1
    payload: Payload = "json"
    topic: str | None = None
    block: Annotated[int, Meta(ge=1)] | None = None
    scale: Positive = 0.001
    rest: Annotated[float, Meta(gt=0, le=3600)] | None = None
    """If set, recordings are played as takes, with one to two times this many seconds of made-up rest between them."""
    shaft_speed: float | str | list[float | str] | None = None
    """Motors go through these multiples of their rated speed."""
    faults: Faults = field(default_factory=Faults)
    model: str | None = None
    """This model answers for these devices."""
    chip: str | None = None
    """With a chip, the devices run the model themselves."""

    def __post_init__(self) -> None:
        topics.check_level(self.name)
        if topics.level(self.name) != self.name:
            raise InputError("A name has no % or $")
        if self.chip and not self.model:
            raise InputError("A chip needs a model to run")
        if self.rest and self.scenario:
            raise InputError("rest goes between recorded takes, and a scenario has none")
        if self.shaft_speed is not None and self.scenario != "motor":
            raise InputError("Only the scenario motor has a shaft's speed")
        if self.topic is not None:
            places = ["{device}", "{channel}"] if self.payload == "value" else ["{device}"]
            wanted = [level for level in self.topic.split("/") if "{" in level] == places
            if not (wanted and self.topic.isprintable() and re.fullmatch(r"[^+#$]{1,500}", self.topic)):
                raise InputError(f"topic has {' and then '.join(places)} as a whole level, and no +, # or $")

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source

    @property
    def scenario(self) -> str | None:
        return self.sources[0] if len(self.sources) == 1 and is_scenario(self.sources[0]) else None

    @property
    def message_format(self) -> MessageFormat:
        return MessageFormat(self.payload, self.topic, self.block, self.scale)


class Scoring(ScoreLimits, kw_only=True, forbid_unknown_fields=True):
    normal: str | None = None
    wait: Positive = 5
    """After this many seconds without a result, no more are expected."""


class Plan(Struct, kw_only=True, forbid_unknown_fields=True):
    group: Annotated[list[DeviceGroup], Meta(min_length=1, max_length=1000)]
    seed: Annotated[int, Meta(ge=0)] = 0
    seconds: Positive | None = None
    speed: Annotated[float, Meta(ge=0, le=1e9)] = 1
    truth: bool = False
    """If true, the true labels are published too, for `record`."""
    score: Scoring | None = None

    def __post_init__(self) -> None:
        names = [group.name for group in self.group]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f'Two groups are named "{twice[0]}". Give each its own name')
        if sum(group.devices for group in self.group) > MAX_DEVICES:
            raise InputError(f"A fleet has up to {MAX_DEVICES:,} devices")
        if self.score and not any(group.model for group in self.group):
            raise InputError("Scoring needs the model that answers, to know which results are due. Give it as --model")
        if self.score and not self.speed and any(group.payload == "value" and group.model for group in self.group):
            raise InputError("Bare values have only their time of arrival, so scoring them needs a speed above 0")


def is_plan(sources: list[str]) -> bool:
    return len(sources) == 1 and sources[0].lower().endswith(".toml")


def pop_fields(options: dict[str, Any], struct: type[Struct]) -> dict[str, Any]:
    """Removes the options that are fields of this struct, and returns them."""
    return {key: options.pop(key) for key in struct.__struct_fields__ if key in options}


def resolve_paths(group: DeviceGroup, folder: Path, overridden: Container[str]) -> None:
    """Resolves the paths that a fleet's file gave against its folder. Those from options stay as they are."""
    names_no_file = group.scenario and ".py:" not in group.scenario
    if "source" not in overridden and not names_no_file:
        group.source = [str(folder / Path(source).expanduser()) for source in group.sources]
    if group.model and "model" not in overridden:
        group.model = str(folder / Path(group.model).expanduser())


def planned(sources: list[str], **options: Any) -> Plan:
    """Makes a plan from a fleet's file, recordings or a scenario.

    Options override the file's keys. An option that is a key of a group applies to every group.
    """
    from_file = is_plan(sources)
    given = {key: str(v) if isinstance(v, Path) else v for key, v in options.items() if v is not None}
    of_group = pop_fields(given, DeviceGroup)
    of_score = pop_fields(given, Scoring)
    if isinstance(of_group.get("faults"), str):
        of_group["faults"] = Faults.parse(of_group["faults"])
    document: dict[str, Any] = read_toml(Path(sources[0])) if from_file else {"group": [{"source": sources}]}
    if (asked := given.pop("score", None)) is False:
        document.pop("score", None)
    elif (asked or of_score) and isinstance(document.setdefault("score", {}), dict):
        document["score"] |= of_score
    if isinstance(groups := document.get("group"), list):
        document["group"] = [group | of_group if isinstance(group, dict) else group for group in groups]
    if not from_file:
        converted(document["group"][0], DeviceGroup, "The options")  # so that an error names no group
        return converted(document | given, Plan, "The options")
    plan = converted(document | given, Plan, sources[0])
    for group in plan.group:
        resolve_paths(group, Path(sources[0]).parent, of_group)
    return plan
