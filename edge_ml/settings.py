"""Users' TOML files, with errors that name their key."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from edge_ml.errors import InputError

Settings = TypeVar("Settings")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def converted(document: dict[str, Any], kind: type[Settings], source: str) -> Settings:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        what, _, key = str(error).replace("`", '"').partition(' - at "$.')
        key = re.sub(r"(route|group)\[(\d+)\]\.?", lambda item: f"{item[1]} {int(item[2]) + 1}, ", key.rstrip('"'))
        what = what.replace("Object contains unknown field", "there is no key").replace(
            "Object missing required field", "it needs the key"
        )
        if what.startswith("Invalid enum value"):
            hints, words = get_type_hints(kind), key.split()  # such as: route 1, decoder
            choice = (get_type_hints(get_args(hints[words[0]])[0]) if words[1:] else hints)[words[-1]]
            what = "it is one of " + ", ".join(re.findall(r"'.*?'", str(choice))).replace("'", '"')
        raise InputError(f"{source}{', ' * bool(key)}{key.rstrip(', ')}: {what.rstrip('.')}.") from None
