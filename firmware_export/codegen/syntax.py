"""Writing numbers, text and indentation as C."""

import re
import textwrap
from collections.abc import Iterable

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from edge_ml.ir import INT32_MIN


def literal(value: int) -> str:
    return "INT32_MIN" if value == INT32_MIN else str(value)


def literals(values: Iterable[int]) -> str:
    return textwrap.fill(", ".join(map(literal, values)), 100, break_on_hyphens=False)


def float_literal(value: float) -> str:
    """Nine digits name a float32 exactly."""
    return f"{value:.8e}f"


def string_literal(text: object) -> str:
    """UTF-8, with an octal escape for every byte that could end a string or a comment, or begin a trigraph."""
    plain = re.compile(rb"[ -~](?<![\"\\?*])")
    pieces = (
        chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in str(text).encode(errors="replace")
    )
    return f'"{"".join(pieces)}"'


def comment(text: object) -> str:
    """Text that stays inside a block comment."""
    return re.sub(r"[^ -~]|[*?\\]", "_", str(text))


def flat(row: object, column: object, width: int) -> str:
    """The index of an element in a matrix that is stored row after row."""
    grouped = row if re.fullmatch(r"\w+", str(row)) else f"({row})"
    terms = [f"{grouped} * {width}" if width > 1 else str(row)] * (str(row) != "0") + [str(column)] * (
        str(column) != "0"
    )
    return " + ".join(terms) or "0"


def indented(code: str) -> str:
    """Indents by braces and drops empty lines, so that templates can nest freely."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, code.splitlines())):
        lines.append(line if line.startswith("#") else "    " * (depth - line.startswith("}")) + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines)


templates = Environment(
    loader=ChoiceLoader(
        [PackageLoader(f"firmware_export.{room}") for room in ("codegen", "targets", "emulators", "packaging")]
    ),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
templates.filters.update(
    literal=literal, literals=literals, float_literal=float_literal, string=string_literal, comment=comment, c=indented
)
templates.globals.update(flat=flat)
