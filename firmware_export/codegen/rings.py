"""These ops read and fill a stream's rings. Only the generator knows them, and they are never saved."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Ints, Op
from edge_ml.ir.node import Bounds, Shape
from firmware_export.codegen.fusion import Sweep


@dataclass(frozen=True, eq=False)
class Rotated(Op, abstract=True):
    """This op reads `rows` rows of a ring, from the row that its second input names.

    After the last row comes the first.
    """

    kind = "rotated"
    rows: int

    def shape(self, *inputs: Shape) -> Shape:
        return self.rows, inputs[0][1]

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns the bounds of the ring's first rows, since it starts at a pane and all panes have the same bounds."""
        return Bounds(inputs[0].lo[: self.rows], inputs[0].hi[: self.rows])

    def run(self, *inputs: Ints) -> Ints:
        ring, first = inputs
        return np.take_along_axis(ring, (first + np.arange(self.rows)[:, None]) % ring.shape[1], axis=1)


@dataclass(frozen=True, eq=False)
class Accumulate(Sweep, abstract=True):
    """This op adds a chunk to the sweep of its pane. Its second input is the number of the chunk in that pane."""

    kind = "accumulate"
    rows_in_a_pane: int

    def shape(self, *inputs: Shape) -> Shape:
        return self.statistics + self.levels, inputs[0][1]

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns the bounds of a whole pane's sweep."""
        lo, hi = (np.tile(end, (self.rows_in_a_pane // len(end), 1)) for end in inputs[0])
        return super().bounds(Bounds(lo, hi))

    def waiting_levels(self, rows_in_a_chunk: int) -> int:
        """Counts the bands whose pairs reach across chunks. For each, the sum of a first half waits for the second."""
        return max(0, self.levels - (rows_in_a_chunk.bit_length() - 1))


@dataclass(frozen=True, eq=False)
class Delayed(Op, abstract=True):
    """This op drops a delay line's oldest rows and appends its second input. It works in the line's own memory."""

    kind = "delayed"

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns the line's bounds, which are the same for all its rows and hold those of the new ones."""
        return inputs[0]

    def run(self, *inputs: Ints) -> Ints:
        line, new = inputs
        return np.concatenate([line[:, new.shape[1] :], new], axis=1)
