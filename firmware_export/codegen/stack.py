"""This module bounds the stack that a model's C takes, with no compiler, so that firmware can size its tasks."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from firmware_export.codegen.loops import Block, Declare, For, If, Routine, Subroutine, While

SPARE_BYTES = 1024
"""This is the room for what only a compiler knows: saved registers, spilled values and alignment."""
ROUNDED_TO = 256


def array_bytes(block: Block) -> int:
    """Returns the size of all arrays that a block declares."""
    total = 0
    for statement in block:
        if isinstance(statement, Declare):
            total += statement.size * np.dtype(statement.buffer.dtype).itemsize
        elif isinstance(statement, If):
            total += array_bytes(statement.body + statement.otherwise)
        elif isinstance(statement, For | While):
            total += array_bytes(statement.body)
    return total


def stack_bytes(routines: Iterable[Routine], around: int = 0) -> int:
    """Returns enough stack for any one of the routines, if its callers' arrays take `around` bytes."""

    @cache
    def depth(caller: Routine | Subroutine) -> int:
        callees = (depth(each) for each in caller.names if isinstance(each, Subroutine))
        return array_bytes(caller.body) + max(callees, default=0)

    needed = max(map(depth, routines)) + around + SPARE_BYTES
    return -(-needed // ROUNDED_TO) * ROUNDED_TO
