"""This module lists the instruction sets for which the native engine is built. It does not import the generator."""

import platform
from pathlib import Path
from typing import NamedTuple

from firmware_export.targets.compiler import Compiler

IN_ORDER = "-fno-schedule-insns"
"""Without this, gcc for Arm moves a tile's loads so far ahead that its sums leave the registers. Clang ignores it."""


class InstructionSet(NamedTuple):
    name: str
    features: tuple[str, ...] = ()
    """A processor must have these, by NumPy's names."""
    macros: tuple[str, ...] = ()
    """A compiler defines these if it builds for the set."""
    flags: tuple[str, ...] = ()
    zig_features: str = ""

    @property
    def condition(self) -> str:
        return " && ".join(f"defined({macro})" for macro in self.macros)

    def flags_for(self, compiler: Compiler) -> tuple[str, ...]:
        """Returns the flags that allow these instructions and no later ones. Zig would take all that the host has."""
        is_zig = any(Path(word).stem in ("zig", "ziglang") for word in compiler.command)
        if is_zig and platform.machine().startswith("armv6"):  # its baseline is Armv7, which a Pi Zero lacks
            return self.flags
        return (f"-mcpu=baseline{self.zig_features}",) if is_zig else self.flags


AVX512_VNNI = InstructionSet(
    "avx512_vnni",
    ("AVX2", "FMA3", "AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "AVX512VNNI"),
    ("__x86_64__", "__AVX512VNNI__"),
    ("-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"),
    "+avx512bw+avx512dq+avx512vl+avx512vnni",
)
AVX_VNNI = InstructionSet("avx_vnni", ("AVX2", "AVX_VNNI"), ("__x86_64__", "__AVXVNNI__"), ("-mavxvnni",), "+avxvnni")
AVX2 = InstructionSet("avx2", ("AVX2",), ("__x86_64__", "__AVX2__"), ("-mavx2",), "+avx2")
NEON_DOT = InstructionSet(
    "neon_dot",
    ("ASIMDDP",),
    ("__AARCH64EL__", "__ARM_FEATURE_DOTPROD"),
    ("-march=armv8.2-a+dotprod", IN_ORDER),
    "+dotprod",
)
NEON = InstructionSet("neon", ("ASIMD",), ("__AARCH64EL__", "__ARM_NEON"), (IN_ORDER,))
BASELINE = InstructionSet("baseline")

INSTRUCTION_SETS = (AVX512_VNNI, AVX_VNNI, AVX2, NEON_DOT, NEON, BASELINE)
"""The faster ones come first."""
