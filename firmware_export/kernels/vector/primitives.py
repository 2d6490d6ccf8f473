"""These few kernels are all that differs between vector units. `plain/` says what each one does."""

from dataclasses import dataclass
from typing import NamedTuple

from edge_ml.ir import Ints
from firmware_export.codegen.kernels import Kernel

SUMS = Kernel("eml_sums")
STORE_SUMS = Kernel("eml_store_sums")
BYTES = Kernel("eml_bytes")
DOT = Kernel("eml_dot")
WIDE_DOT = Kernel("eml_wide_dot")
BY_LANE = Kernel("eml_by_lane")
LINEAR = Kernel("eml_linear")
RESCALE = Kernel("eml_rescale")
NARROW = Kernel("eml_narrow")
PAD = Kernel("eml_pad")

VECTOR = "eml_sums"
"""This is the `dtype` of a variable that holds a vector."""


class Operands(NamedTuple):
    """This record says how a primitive that multiplies takes its weights and its inputs."""

    dtype: str
    """The weights have this type."""
    group: int = 1
    """Each lane takes this many inputs."""
    adjacent: int = 1
    """This many of a lane's weights lie side by side, before the next lane's."""
    raised: int = 0
    """This is added to the inputs, if they are taken as unsigned."""

    def in_order(self, rows: Ints, lanes: int, vectors: int) -> Ints:
        """Orders a row of weights for each output, for tiles of so many vectors. Both sides must be filled up."""
        groups = rows[0].size // self.group
        split = rows.reshape(-1, vectors, lanes, groups, self.group // self.adjacent, self.adjacent)
        return split.transpose(0, 3, 1, 4, 2, 5).ravel()


@dataclass(frozen=True)
class VectorUnit:
    lanes: int
    registers: int
    """This many vectors fit in the registers."""
    dot: Operands
    wide_dot: Operands
    by_lane: Operands
