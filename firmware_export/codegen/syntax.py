"""This module writes numbers and users' text so that they are safe in C."""

import re
from collections.abc import Iterable

from edge_ml.ir import INT32_MIN

PLAIN_BYTE = re.compile(rb"[ -~](?<![\"\\?*])")
LINE = re.compile(r"(.{1,100})(?: |$)")


def literal(value: int) -> str:
    return "INT32_MIN" if value == INT32_MIN else str(value)


def literals(values: Iterable[int], indent: str = "") -> str:
    numbers = ", ".join(map(literal, values))
    return "\n".join(indent + line for line in LINE.findall(numbers))


def float_literal(value: float) -> str:
    """Returns a float literal with nine digits, which name a float32 exactly."""
    return f"{value:.8e}f"


def string_literal(text: object) -> str:
    """Returns the text as a C string in UTF-8.

    Each byte that could end a string or a comment, or begin a trigraph, is an octal escape.
    """
    content = str(text).encode(errors="replace")
    pieces = (chr(byte) if PLAIN_BYTE.match(bytes([byte])) else f"\\{byte:03o}" for byte in content)
    return f'"{"".join(pieces)}"'


def comment(text: object) -> str:
    """Returns the text in a form that stays inside a block comment."""
    return re.sub(r"[^ -~]|[*?\\]", "_", str(text))
