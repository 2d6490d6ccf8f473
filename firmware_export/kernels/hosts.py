"""These targets are the computers on which the native engine runs."""

from dataclasses import replace
from functools import partial

from edge_ml.ir.ops.fixed_point import Requantize
from firmware_export.codegen.ops.tiled_dense import PLAIN_TILING
from firmware_export.codegen.target import Target, Writers
from firmware_export.kernels import instruction_sets as sets
from firmware_export.kernels.instruction_sets import InstructionSet
from firmware_export.kernels.scalar import DSP
from firmware_export.kernels.vector.dense import VectorTiling
from firmware_export.kernels.vector.layers import layer_for
from firmware_export.kernels.vector.primitives import Operands, VectorUnit
from firmware_export.kernels.vector.residual import requantize_in_vectors
from firmware_export.kernels.vector.simple_loops import SIMPLE_LOOPS

HOST = Target("host", "a computer, whose compiler vectorises the simplest loops best")

FOR_HOSTS = (replace(DSP, for_speed=HOST.for_speed), HOST)
"""These serve a host with no vector kernels. A Raspberry Pi with a system of 32 bits has the DSP instructions."""


def with_vectors(instructions: InstructionSet, family: str, unit: VectorUnit) -> Target:
    """Returns a target whose C compiles only with the flags of that instruction set."""
    name, folders = instructions.name, (f"vector/{family}", "vector/plain", "plain")
    layers = layer_for(unit), *HOST.layers
    writers: Writers = {
        **VectorTiling(**vars(PLAIN_TILING), unit=unit).writers,
        Requantize: partial(requantize_in_vectors, lanes=unit.lanes),
        **SIMPLE_LOOPS,
    }
    return Target(name, f"a host with {name}", instructions.condition, folders, writers, layers=layers)


FOUR_BYTES = Operands("int8", group=4, adjacent=4)
PAIRS = Operands("int16", group=2, adjacent=2)
ROWS = Operands("int16", group=4)
VNNI = VectorUnit(lanes=8, registers=16, dot=FOUR_BYTES._replace(raised=128), wide_dot=PAIRS, by_lane=Operands("int32"))
NEON = VectorUnit(lanes=8, registers=15, dot=ROWS, wide_dot=ROWS, by_lane=Operands("int16"))
WITH_VECTORS = (
    with_vectors(sets.AVX512_VNNI, "x86", replace(VNNI, lanes=16, registers=32)),
    with_vectors(sets.AVX_VNNI, "x86", VNNI),
    with_vectors(sets.AVX2, "x86", replace(VNNI, registers=15, dot=PAIRS)),
    with_vectors(sets.NEON_DOT, "neon", replace(NEON, dot=FOUR_BYTES)),
    with_vectors(sets.NEON, "neon", NEON),
)
HOST_TARGETS = {target.name: (target,) for target in WITH_VECTORS} | {sets.BASELINE.name: FOR_HOSTS}
"""It holds the targets for each instruction set, by its name."""
