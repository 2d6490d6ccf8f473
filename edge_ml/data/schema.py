"""A schema holds every decision about how a data set is read. A user can save it as TOML, edit it, and give it back."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from edge_ml.errors import InputError
from edge_ml.model.names import Names

VERSION = 1
MAX_FILE_BYTES = 2**20
TEXT, NAMES, NUMBER = (str,), (str, list), (int, float)
KINDS = {str: "a text in quotes", list: "a list", float: "a number", bool: "true or false", dict: "a table of texts"}


def key(types: tuple[type, ...], about: str, default: Any = None, kept: bool = False) -> Any:
    """Declares a key of the schema, with the types that TOML may give it and its comment there.

    A model keeps the keys that are `kept`. It has its channels, labels and codes in other facts, and a later file's
    dialect and dates are inferred again.
    """
    return field(default=default, metadata={"types": types, "about": about, "kept": kept})


@dataclass(frozen=True)
class Schema:
    """A key that has its default is still open, and is inferred from the files."""

    separator: str | None = key(TEXT, 'what stands between cells: a character, "tab" or "space"')
    decimal: str | None = key(TEXT, 'the decimal mark, "." or ","')
    rows_are_windows: bool = key((bool,), "whether each row holds a whole window", False, kept=True)
    interleaved: int = key((int,), "how many channels take turns in such a row", 1, kept=True)
    channels: Names = key(NAMES, "the columns to learn from; sensor.column joins the files of several sensors")
    states: Names = key(NAMES, "the channels that hold states, and not numbers")
    units: Mapping[str, str] | None = key((dict,), """the channels' units, as in { ax = "g" }""")
    time: Names = key(NAMES, "the column of times, or those of the date and the time of day; [] for none", kept=True)
    time_unit: str | None = key(TEXT, "s, ms, us, ns, min, h or d, for a time that is a number", kept=True)
    dates: str | None = key(TEXT, "dmy, mdy or ymd")
    label: Names = key(NAMES, "the columns of labels or targets")
    label_from: str | None = key(TEXT, "column, folder or file")
    label_pattern: str | None = key(TEXT, "a 'regular expression' for a path, whose first group is the label")
    subject: str | None = key(TEXT, "the column that names the person or machine", kept=True)
    subject_pattern: str | None = key(TEXT, "a 'regular expression', whose first group is the subject", kept=True)
    missing: str | None = key(TEXT, "refuse, drop or fill, where a number is missing", kept=True)
    missing_value: Names | float | Sequence[float] = key((*NAMES, *NUMBER), "the numbers that mean missing")
    rate: float | None = key(NUMBER, "resample to so many Hz; with no time, the rate", kept=True)
    hold: float | None = key(NUMBER, "a reading holds for up to so many seconds; 0 interpolates", kept=True)

    @property
    def settled(self) -> dict[str, Any]:
        """Returns the keys that are not open."""
        return {name: value for name, default in DEFAULTS.items() if (value := getattr(self, name)) is not default}

    @property
    def to_keep(self) -> dict[str, Any]:
        """Returns the settled keys that a model keeps, as plain JSON values."""
        names = {each.name for each in fields(Schema) if each.metadata["kept"]}
        kept = {name: value for name, value in self.settled.items() if name in names}
        return dict(json.loads(json.dumps(kept, default=float)))

    def over(self, other: "Schema") -> Self:
        """Settles the keys that are still open as the other schema has them."""
        return replace(self, **other.settled | self.settled)

    def as_toml(self) -> str:
        """Writes each key under its comment. One that is open is there as a comment too, for the user to fill in."""
        lines = ["# How edge-ml reads these recordings. Give this file as --schema.", f"version = {VERSION}"]
        for each in fields(Schema):
            line = assignment(each.name, self.settled[each.name]) if each.name in self.settled else f"# {each.name} ="
            lines += ["", f"# {each.metadata['about']}", line]
        return "\n".join(lines) + "\n"

    @staticmethod
    def described(document: Mapping[str, Any], source: object) -> "Schema":
        declared = {each.name: each.metadata["types"] for each in fields(Schema)}
        for name, value in document.items():
            if name not in declared:
                raise InputError(f'{source}: a schema has no key "{name}". Its keys are {", ".join(declared)}.')
            parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
            of_parts = (*TEXT, *NUMBER) if name == "missing_value" else TEXT
            if type(value) not in declared[name] or not all(type(part) in of_parts for part in parts):
                kinds = " or ".join(KINDS[each] for each in declared[name] if each in KINDS) or "a whole number"
                about = Schema.__dataclass_fields__[name].metadata["about"]
                raise InputError(f"{source}: {name} takes {kinds} ({about}), not {value!r}.")
        return Schema(**document)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Schema":
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"it has over {MAX_FILE_BYTES:,} bytes")
            document = tomllib.loads(content.decode("utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the schema {path}: {getattr(error, 'strerror', None) or error}.") from None
        if document.pop("version", VERSION) != VERSION:
            raise InputError(f"{path} is a schema of another version than {VERSION}. Upgrade edge-ml.")
        return Schema.described(document, path)


DEFAULTS = {each.name: each.default for each in fields(Schema)}


def assignment(name: str, value: Any) -> str:
    """Returns a line of TOML, whose strings, numbers and lists are spelled as JSON's."""
    if not isinstance(value, Mapping):
        return f"{name} = {json.dumps(value, ensure_ascii=False)}"
    pairs = (assignment(json.dumps(channel, ensure_ascii=False), unit) for channel, unit in value.items())
    return f"{name} = {{ {', '.join(pairs)} }}"


def shared(schemas: Sequence[Schema]) -> Schema:
    """Returns what several files' schemas agree on. A file that leaves a key open agrees with any."""
    found: dict[str, list[Any]] = {}
    for schema in schemas:
        for name, value in schema.settled.items():
            if value not in found.setdefault(name, []):
                found[name].append(value)
    return Schema(**{name: values[0] for name, values in found.items() if len(values) == 1})
