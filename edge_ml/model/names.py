"""Decides when two spellings are one name."""

import re
import unicodedata
from collections.abc import Sequence

Label = str | int | float | bool
Names = str | Sequence[str] | None
"""Users give several names as a sequence, or as one text with commas between them."""

UNAVAILABLE = ("unavailable", "unknown")
"""Home Assistant writes these while a sensor is away. They are missing values that need no option."""
NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "undefined", "-", "?", *UNAVAILABLE)
WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})([.,]0*)?")
HEADER = re.compile(
    r"(.+?)\s+\((.*)\)|(.+?)\s*\uff08(.*)\uff09|(.+?)\s*\[(.*)\]|(time\w*|t)\((.*)\)", re.DOTALL | re.IGNORECASE
)


def folded(name: str) -> str:
    """Normalises a name, so that letter case, Unicode forms and stray spaces do not count."""
    if name.isascii() and name.isidentifier():  # most names, several times faster
        return name.lower()
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def identity(label: object) -> str:
    """Returns the key by which labels are compared: `Idle ` is `idle`, and `3.0` is `3`."""
    text = folded(str(label))
    return whole[1] if (whole := WHOLE.fullmatch(text)) else text


def listed(names: Names) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names or ()
    return [name.strip() for name in parts if name.strip()]


def name_and_unit(header: str) -> tuple[str, str]:
    """Splits `ax (g)` or `ax[g]`. The unit is empty where the header has none."""
    match = HEADER.fullmatch(header)
    if not match:
        return header, ""
    name, unit = (part for part in match.groups() if part is not None)
    return name, unit
