"""Reads what a message holds beside its samples: the device's name, and the sequence number."""

import re
from functools import lru_cache
from typing import Any

from gateway.decoding.payloads import SEQ_LIMIT, Rejected
from gateway.decoding.settings import Decoding

QUOTED_COUNT = re.compile(r"\s*(\d{1,20})\s*")


@lru_cache(2**14)
def first_steps(path: str) -> list[tuple[str, int | None, str]]:
    """Returns each way to split a path's first step off: its key, that key as a list index, and the rest.

    A key may hold dots, so the longest comes first.
    """
    cuts = [(path[: cut.start()], path[cut.end() :]) for cut in re.finditer(r"(?!^)(\.|(?=\[-?\d+\])|\Z)", path)]
    return [
        (key, int(index[1]) if (index := re.fullmatch(r"\[?(-?\d+)\]?", key)) else None, rest)
        for key, rest in reversed(cuts)
    ]


def find(node: Any, path: str) -> Any:
    """Returns the value at a path such as `params.switch:0.apower` or `axes[2]`, or None."""
    if path in ("", "."):
        return node
    for key, index, rest in first_steps(path):
        if isinstance(node, dict):
            child = node.get(key)
        else:
            listed = isinstance(node, list) and index is not None and -len(node) <= index < len(node)
            child = node[index] if listed else None
        if child is not None and (found := find(child, rest)) is not None:
            return found
    return None


def seq_in(message: Any, settings: Decoding, usual: str = "") -> int | None:
    path = usual if settings.seq is None else settings.seq
    number = find(message, path) if path else None
    if isinstance(number, str) and (quoted := QUOTED_COUNT.fullmatch(number)):
        number = int(quoted[1])
    if type(number) is int and 0 <= number < SEQ_LIMIT:
        return number
    if number is None and settings.omits_zero:
        return 0
    if settings.seq:
        raise Rejected("bad_seq", f'the payload has no whole number at "{path}". If 0 is left out, set omits_zero')
    return None


def device_in(topic: str, message: Any, settings: Decoding) -> str | None:
    names = []
    for part in settings.device_parts:
        if isinstance(part, str):
            name = find(message, part)
        else:
            index = part - 1 if part > 0 else part  # the first level is 1, and the last -1
            name = find(topic.split("/"), str(index))
        if type(name) not in (str, int) or name == "":
            where = f'"{part}"' if isinstance(part, str) else f"level {part} of the topic"
            raise Rejected("no_device", f"there is no device's name at {where}")
        names.append(str(name).encode(errors="replace").decode())
    return "/".join(names) or None


def check_wanted(message: Any, settings: Decoding) -> None:
    for path, wanted in settings.only.items():
        if find(message, path) != wanted:
            raise Rejected("not_data", f'"{path}" is not {wanted!r}')
