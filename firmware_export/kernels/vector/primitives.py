"""These few kernels are all that differs between vector units. `plain/` says what each one does."""

from dataclasses import dataclass

from firmware_export.codegen.kernels import Kernel

SUMS = Kernel("eml_sums")
DOT = Kernel("eml_dot")
BY_LANE = Kernel("eml_by_lane")
RESCALE = Kernel("eml_rescale")
NARROW = Kernel("eml_narrow")
BYTES = Kernel("eml_bytes")
LINEAR = Kernel("eml_linear")
PAD = Kernel("eml_pad")

VECTOR = "eml_sums"
"""This is the `dtype` of a variable that holds a vector."""


@dataclass(frozen=True)
class VectorUnit:
    """This record says how a unit's primitives take their operands."""

    lanes: int
    registers: int
    """This many vectors fit in the registers."""
    dtype: str
    """The inputs and the weights of `eml_dot` have this type."""
    group: int
    """`eml_dot` takes this many inputs."""
    adjacent: int
    """This many of a lane's weights lie side by side, before the next lane's."""
    raised: int = 0
    """This is added to the inputs of `eml_dot`, if it takes them as unsigned."""
    by_lane_dtype: str = "int16"
    """The weights of `eml_by_lane` have this type."""
