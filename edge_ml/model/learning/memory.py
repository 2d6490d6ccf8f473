"""A memory: its fields as inputs of a graph, and its bytes. learning.c.j2 reads and writes the same bytes.

Every field is int16, and a graph's proofs hold for any words in it. So they hold after any number of steps.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Node
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Input

MEMORY_VERSION = 1
ID_BYTES = 8
HEADER = struct.Struct(f"<H{ID_BYTES}sII")  # the version, the start of the model's id, and the checksum's two sums
MOST_WORDS = 16_000
"""A struct on an AVR has under 32 kB."""
WORD = (-(2**15), 2**15 - 1)

Words = NDArray[np.int16]
"""One memory without its header, or a row for each of several."""


class Status(IntEnum):
    """What a learning step says. Below 0, the memory is as it was."""

    MORE_NEEDED = 0
    ENOUGH = 1
    MEMORY_FULL = -1
    WRONG_MEMORY = -2
    OUT_OF_REACH = -3
    NO_WINDOW = -4


def field(name: str, rows: int, columns: int) -> Node:
    """A part of the memory. It has one row, or one for each slot."""
    return Node(Input(rows, columns, 16), name=name)


def checksum(words: Words) -> tuple[int, int]:
    """Fletcher's two sums, of unsigned words in 32 bits. They change if any one or two words do."""
    running = np.cumsum(words.astype(np.uint16), dtype=np.int64)
    return int(running[-1]) % 2**32, int(running.sum()) % 2**32


@dataclass(frozen=True, eq=False)
class Layout:
    """The fields lie one after another, each row after row."""

    fields: Sequence[Node]

    def __post_init__(self) -> None:
        require(self.words <= MOST_WORDS, f"its memory would take over {2 * MOST_WORDS:,} bytes")

    @cached_property
    def starts(self) -> dict[Node, int]:
        return dict(zip(self.fields, accumulate((each.size for each in self.fields), initial=0), strict=False))

    @property
    def words(self) -> int:
        return sum(each.size for each in self.fields)

    @property
    def size(self) -> int:
        """In bytes, with the header."""
        return HEADER.size + 2 * self.words

    def empty(self, count: int) -> Words:
        return np.zeros((count, self.words), np.int16)

    def parts(self, memories: Words) -> dict[Node, Words]:
        """Views of each field, as memories × rows × columns."""
        return {
            each: memories[:, start : start + each.size].reshape(len(memories), *each.shape)
            for each, start in self.starts.items()
        }

    def pack(self, words: Words, model_id: str) -> bytes:
        """An empty memory is all zeros, and belongs to any model."""
        if not words.any():
            return bytes(self.size)
        return HEADER.pack(MEMORY_VERSION, bytes.fromhex(model_id), *checksum(words)) + words.astype("<i2").tobytes()

    def unpack(self, content: bytes, model_id: str) -> Words:
        version, owner, *_ = HEADER.unpack_from(content.ljust(HEADER.size, b"\0"))
        if version == MEMORY_VERSION and not model_id.startswith(owner.hex()):
            raise InputError(f"The memory is that of the model {owner.hex()}, and this is {model_id[: 2 * ID_BYTES]}.")
        if len(content) != self.size:
            raise InputError(f"The memory has {len(content):,} bytes, and this model's has {self.size:,}.")
        words = np.frombuffer(content, "<i2", offset=HEADER.size).astype(np.int16)
        if content != self.pack(words, model_id):
            raise InputError("The memory is damaged, or of a newer version.")
        return words
