"""This module models the cycles that instructions take on a core, from memory with no wait states.

The Cortex-M0+, M3 and M4 follow the instruction summaries in Arm's technical reference manuals (DDI 0484, 100165 and
100166). For the Cortex-M33 and for RV32 there is no such table, so theirs are assumed. A core that overlaps its
instructions, such as the Cortex-M7 or M55, has no model: its instructions stand in for its cycles.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

SP, PC = 13, 15
M4_LONGEST_DIVISION = 12
M3_LONG_PRODUCT, M3_LONG_SUM = 5, 7
"""These are the most cycles of SMULL or UMULL, and of SMLAL or UMLAL. Small operands take fewer."""
RV32_LOAD, RV32_MULTIPLY, RV32_DIVIDE = 2, 2, 34


class Encoding(NamedTuple):
    """An encoding holds an instruction's halfwords, as they lie in memory."""

    first: int
    second: int = 0


@dataclass(frozen=True)
class CycleModel:
    straight: Callable[[Iterable[Encoding]], int]
    """It gives the cycles of a basic block, if no branch is taken."""
    refill: int
    """Each taken branch, call and return adds this many cycles."""
    basis: str


class Transfer(NamedTuple):
    """A transfer is a Thumb load or store of one register."""

    loads: bool
    register: int
    base: int
    offset: int | None = None
    """This register holds the offset, if a register does."""


def single_transfer(first: int, second: int) -> Transfer | None:
    low = first & 7
    base = first >> 3 & 7
    high = first >> 8 & 7
    loads = bool(first & 0x0800)
    if first >> 11 == 0b01001:  # a literal
        return Transfer(True, high, PC)
    if first >> 12 == 0b0101:  # with a register offset; the first three of these are stores
        return Transfer(first >> 9 & 7 >= 3, low, base, first >> 6 & 7)
    if first >> 12 in (0b0110, 0b0111, 0b1000):  # with an immediate offset
        return Transfer(loads, low, base)
    if first >> 12 == 0b1001:
        return Transfer(loads, high, SP)
    if first >> 9 == 0b1111100:  # all the wide ones
        indexed = not first & 0x0080 and not second & 0x0FC0 and first & 15 != PC
        return Transfer(bool(first & 0x0010), second >> 12, first & 15, second & 15 if indexed else None)
    return None


def words_moved(first: int, second: int) -> int:
    """Counts the words that a Thumb load or store of several registers, or of the FPU's, moves. Any other gives 0."""
    if first & 0xF600 == 0xB400:  # PUSH, POP
        return (first & 0x1FF).bit_count()
    if first >> 12 == 0b1100:  # LDM, STM
        return (first & 0xFF).bit_count()
    if first & 0xFE40 == 0xE800:  # the wide LDM, STM, PUSH and POP
        return second.bit_count()
    if first & 0xFE40 == 0xE840:  # LDRD and STRD; with neither indexing nor write-back, a table branch
        return 2 if first & 0x0120 else 1
    if first & 0xFF20 == 0xED00:  # VLDR, VSTR
        return 2 if second & 0x0100 else 1
    if first & 0xFE00 == 0xEC00 and first & 0x0180:  # VLDM, VSTM, VPUSH, VPOP
        return second & 0xFF
    return 0


def on_cortex_m0plus(block: Iterable[Encoding]) -> int:
    """Returns a block's cycles on a Cortex-M0+ that has the one-cycle multiplier."""
    cycles = 0
    for first, second in block:
        cycles += 1 + words_moved(first, second)
        is_call = first >> 11 == 0b11110 and second >> 14 == 0b11
        pops_pc = first >> 8 == 0xBD
        if is_call or pops_pc or single_transfer(first, second):
            cycles += 1
    return cycles


def on_cortex_m4(block: Iterable[Encoding]) -> int:
    """Returns a block's cycles on a Cortex-M4.

    A load or store overlaps the load before it, unless its address needs that. Float arithmetic is not modelled.
    """
    cycles = 0
    just_loaded = None
    for first, second in block:
        transfer = single_transfer(first, second)
        if transfer:
            overlaps = just_loaded is not None and just_loaded not in (transfer.base, transfer.offset)
            is_buffered = not transfer.loads and transfer.offset is None
            cycles += 1 if overlaps or is_buffered else 2
        elif first & 0xFFD0 == 0xFB90:  # SDIV, UDIV
            cycles += M4_LONGEST_DIVISION
        else:
            cycles += 1 + words_moved(first, second)
        just_loaded = transfer.register if transfer and transfer.loads else None
    return cycles


def m3_multiply_cycles(first: int, second: int) -> int:
    """Returns a multiplication's cycles on a Cortex-M3, and 1 for any other instruction."""
    if first & 0xFF90 == 0xFB80:
        return M3_LONG_SUM if first & 0x0040 else M3_LONG_PRODUCT
    accumulates = first & 0xFFF0 == 0xFB00 and second >> 12 != PC  # MLA, MLS
    return 2 if accumulates else 1


def on_cortex_m3(block: Iterable[Encoding]) -> int:
    """Returns a block's cycles on a Cortex-M3, whose timings are the Cortex-M4's but for a slower multiplier."""
    code = list(block)
    return on_cortex_m4(code) + sum(m3_multiply_cycles(*each) - 1 for each in code)


def on_rv32(block: Iterable[Encoding]) -> int:
    cycles = 0
    for first, second in block:
        opcode = first & 0x7F
        if opcode == 0b0000011 or first & 0xE001 == 0x4000:  # the latter is C.LW and C.LWSP
            cycles += RV32_LOAD
        elif opcode == 0b0110011 and second >> 9 == 1:  # the M extension
            cycles += RV32_DIVIDE if first & 0x4000 else RV32_MULTIPLY
        else:
            cycles += 1
    return cycles


UNMODELLED = CycleModel(
    lambda block: len(list(block)), 0, "its instructions at one cycle each, since this core's timings are not modelled"
)
TIMINGS = {
    "cortex-m0": CycleModel(on_cortex_m0plus, 1, "Arm's timings for the Cortex-M0+"),
    "cortex-m3": CycleModel(on_cortex_m3, 2, "Arm's timings for the Cortex-M3"),
    "cortex-m4": CycleModel(on_cortex_m4, 2, "Arm's timings for the Cortex-M4"),  # Arm gives 1 to 3 for a refill
    "cortex-m7": UNMODELLED,
    "cortex-m33": CycleModel(on_cortex_m4, 2, "the Cortex-M4's timings, assumed for the M33"),
    "cortex-m55": UNMODELLED,
    "rv32imc": CycleModel(on_rv32, 2, "assumed timings of a small RV32 core"),
}
