"""Defines a memory's fields as states, and its format in bytes. learning.c.j2 reads and writes the same bytes.

Every field is int16, and may hold any words. So the proofs hold even for a memory that was forged.
"""

import re
import struct
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Node, Words
from edge_ml.ir.node import require
from edge_ml.ir.state import Layout, state

MEMORY_VERSION = 1
ID_BYTES = 8
HEADER = struct.Struct(f"<H{ID_BYTES}sII")  # the version, its owner's id, and the checksum's two sums
MOST_WORDS = 16_000
"""A memory may have this many words, since a struct on an AVR must be under 32 kB."""
WORD = (-(2**15), 2**15 - 1)


class Status(IntEnum):
    """Lists the results of a learning step. A result below 0 leaves the memory unchanged."""

    MORE_NEEDED = 0
    ENOUGH = 1
    MEMORY_FULL = -1
    WRONG_MEMORY = -2
    OUT_OF_REACH = -3
    NO_WINDOW = -4
    TOO_QUIET = -5
    DEAD_SENSOR = -6


def field(name: str, rows: int, columns: int) -> Node:
    """Declares a field of the memory. It has one row, or one for each slot."""
    return state(name, (rows, columns), *WORD)


def checksum(words: Words) -> tuple[int, int]:
    """Returns Fletcher's two 32-bit sums of the unsigned words. They change if any one or two words do."""
    running = np.cumsum(words.astype(np.uint16), dtype=np.int64)
    return int(running[-1]) % 2**32, int(running.sum()) % 2**32


@dataclass(frozen=True, eq=False)
class MemoryFormat:
    """Packs and unpacks one model's memories as bytes: a header, and then the words of the fields."""

    layout: Layout
    owner: str
    """This is the id in the header, as hexadecimal digits."""

    def __post_init__(self) -> None:
        layout = self.layout
        require(layout.words <= MOST_WORDS, f"its memory would take over {2 * MOST_WORDS:,} bytes")
        holds_any_word = all((bound == end).all() for bound, end in zip(layout.bounds, WORD, strict=True))
        is_plain = layout.dtype == "int16" and holds_any_word and not layout.first_words.any()
        require(is_plain and re.fullmatch(f"[0-9a-f]{{{2 * ID_BYTES}}}", self.owner), "its memory is wrong")

    @property
    def size(self) -> int:
        """Returns the size in bytes, including the header."""
        return HEADER.size + 2 * self.layout.words

    def empty(self) -> Words:
        return np.zeros(self.layout.words, np.int16)

    def pack(self, words: Words) -> bytes:
        """Returns the memory's bytes. An empty memory is all zeros, and so belongs to any model."""
        if not words.any():
            return bytes(self.size)
        return HEADER.pack(MEMORY_VERSION, bytes.fromhex(self.owner), *checksum(words)) + words.astype("<i2").tobytes()

    def unpack(self, content: bytes) -> Words:
        version, owner, *_ = HEADER.unpack_from(content.ljust(HEADER.size, b"\0"))
        if version == MEMORY_VERSION and owner.hex() != self.owner:
            raise InputError(f"The memory is that of the model {owner.hex()}, and this is {self.owner}.")
        if len(content) != self.size:
            raise InputError(f"The memory has {len(content):,} bytes, and this model's has {self.size:,}.")
        words = np.frombuffer(content, "<i2", offset=HEADER.size).astype(np.int16)
        if content != self.pack(words):
            raise InputError("The memory is damaged, or of a newer version.")
        return words
