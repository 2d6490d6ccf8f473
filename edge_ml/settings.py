"""Reads users' TOML files, with errors that name their key."""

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


def choices_of(kind: type, key: str) -> str:
    """Lists the values that a key such as `protocol` or `route 1, decoder` may have."""
    words = key.split()
    hints = get_type_hints(kind)
    if len(words) > 1:
        item_kind = get_args(hints[words[0]])[0]
        hints = get_type_hints(item_kind)
    return ", ".join(re.findall(r"'.*?'", str(hints[words[-1]]))).replace("'", '"')


def converted(document: dict[str, Any], kind: type[Settings], source: str) -> Settings:
    """Checks the document against `kind`, and rewords msgspec's error for the person who wrote the file."""
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        what, _, key = str(error).replace("`", '"').partition(' - at "$.')
        key = re.sub(r"(route|group)\[(\d+)\]\.?", lambda item: f"{item[1]} {int(item[2]) + 1}, ", key.rstrip('"'))
        what = what.replace("Object contains unknown field", "there is no key")
        what = what.replace("Object missing required field", "it needs the key")
        if what.startswith("Invalid enum value"):
            what = f"it is one of {choices_of(kind, key)}"
        place = f"{source}, {key.rstrip(', ')}" if key else source
        raise InputError(f"{place}: {what.rstrip('.')}.") from None
