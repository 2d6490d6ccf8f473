"""A layer for Helium lies in memory just as it does for the DSP instructions.

All targets of an export share the arena's size and the input's place, so a layout of its own would cost every chip RAM.
"""

from functools import cached_property

import numpy as np

from edge_ml.ir import Node
from firmware_export.codegen.byte_layers import ByteLayer, Scratch
from firmware_export.codegen.loops import Cursor, Let, Storage, call
from firmware_export.codegen.placement import Overlap
from firmware_export.codegen.stages import Stage
from firmware_export.kernels import helium
from firmware_export.kernels.helium.scaling import scales_in_lanes
from firmware_export.kernels.scalar import DSP

MOST_STACK_BYTES = 4096
"""A layer that would copy more of its input than this to the stack is left to its twin."""


def size_in_bytes(dtype: str, size: int) -> int:
    return np.dtype(dtype).itemsize * size


class HeliumLayer(ByteLayer, abstract=True):
    @cached_property
    def twin(self) -> ByteLayer | None:
        """Returns the layer that the DSP instructions compute in its place."""
        layers = (kind(self.conv, self.requantize, self.least_sum, self.greatest_sum) for kind in DSP.layers)
        return next((layer for layer in layers if layer.serves), None)

    @property
    def scratch(self) -> list[Scratch]:
        return self.twin.scratch if self.twin else []

    def overlap(self, node: Node) -> Overlap | None:
        return self.twin.overlap(node) if self.twin else None

    def can_copy(self, size: int) -> bool:
        """Tells whether there is room for so many bytes, and whether the sums can be requantized."""
        room = max([MOST_STACK_BYTES, *(size_in_bytes(each.dtype, each.size) for each in self.scratch)])
        return self.twin is not None and size <= room and scales_in_lanes(self.requantize, self.least_sum)


def working_bytes(stage: Stage, stem: str, size: int) -> Storage:
    """Returns room for so many bytes: the stage's scratch if that is large enough, and else the stack."""
    for scratch in stage.scratch.values():
        if size_in_bytes(scratch.dtype, scratch.size) >= size:
            cursor = Cursor(stage.fresh(stem), "int8", scratch, writable=True)
            stage.add(Let(cursor, call(helium.AS_BYTES, scratch.address())))
            return cursor
    return stage.array(stem, "int8", size)
