"""Defines states, which are values that last from one call of a function to the next, and their updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir.node import Bounds, Ints, Node, require
from edge_ml.ir.ops.layout import Input

Words = NDArray[np.signedinteger[Any]]
"""Holds the values of a `Layout`'s states in one row, or in a row for each of several owners, such as devices."""


@dataclass(frozen=True, eq=False)
class State(Input, abstract=True):
    """A state is an input with declared bounds. Each update is proved to stay inside them, so they always hold."""

    kind = "state"
    lo: Ints
    hi: Ints
    start: Ints

    def bounds(self, *inputs: Bounds) -> Bounds:
        least, greatest = super().bounds()
        require(((least <= self.lo) & (self.hi <= greatest)).all(), "a state's bounds do not fit its bits")
        require(((self.lo <= self.start) & (self.start <= self.hi)).all(), "a state starts outside its bounds")
        require(np.broadcast_shapes(self.start.shape, self.shape()) == self.shape(), "a state starts in another shape")
        return Bounds(self.lo, self.hi)


def state(
    name: str, shape: tuple[int, int], lo: ArrayLike, hi: ArrayLike, start: ArrayLike = 0, bits: int = 16
) -> Node:
    return Node(
        State(*shape, bits, *(np.atleast_2d(np.asarray(each, np.int64)) for each in (lo, hi, start))), name=name
    )


class Update(NamedTuple):
    """Holds a state's next value, or that of one block of its rows."""

    value: Node
    block: Node | None = None
    """This node says which block to replace, counting from 0, if the state has several of the value's shape."""

    def prove(self, state: Node) -> None:
        rows, columns = self.value.shape
        blocks, rest = divmod(state.shape[0], rows)
        require(columns == state.shape[1] and not rest, f"an update does not fit the shape of {state.name}")
        if self.block is None:
            require(blocks == 1, f"an update does not say which rows of {state.name} it replaces")
        else:
            first, last = self.block.bounds
            require(first.size == 1 and first.min() >= 0 and last.max() < blocks, f"an update could miss {state.name}")
        lo, hi = (bound.reshape(blocks, rows, columns) for bound in state.bounds)
        is_inside = (lo <= self.value.bounds.lo).all() and (self.value.bounds.hi <= hi).all()
        require(is_inside, f"an update could leave the bounds of {state.name}")


@dataclass(frozen=True, eq=False)
class Layout:
    """Places states one after another in an array of words, each in row-major order."""

    states: Sequence[Node]

    @cached_property
    def offsets(self) -> dict[Node, int]:
        return dict(zip(self.states, accumulate((each.size for each in self.states), initial=0), strict=False))

    @cached_property
    def words(self) -> int:
        return sum(each.size for each in self.states)

    @cached_property
    def dtype(self) -> str:
        return f"int{max((each.op.attributes['bits'] for each in self.states), default=16)}"

    @property
    def is_uniform(self) -> bool:
        """Says whether all states have the same type, so that C can keep them in one array too."""
        return len({each.op.attributes["bits"] for each in self.states}) == 1

    @cached_property
    def first_words(self) -> Words:
        starts = [np.broadcast_to(each.op.attributes["start"], each.shape).ravel() for each in self.states]
        return np.concatenate(starts, dtype=self.dtype)

    def start(self, owners: int) -> Words:
        """Returns the states' initial values, in a row for each owner."""
        return np.tile(self.first_words, (owners, 1))

    def new_stream(self, calls: int) -> dict[str, Any]:
        """Returns the keywords with which an engine runs its examples as one stream, from its start."""
        return {"states": self.start(1), "owners": np.zeros(calls, np.int64)} if self.states else {}

    def parts(self, words: Words) -> dict[Node, Words]:
        """Returns views of each state, as owners × rows × columns."""
        return {
            each: words[:, offset : offset + each.size].reshape(len(words), *each.shape)
            for each, offset in self.offsets.items()
        }

    @cached_property
    def bounds(self) -> Bounds:
        """Returns the least and the greatest value of each word."""
        return Bounds(*(np.concatenate([each.bounds[end].ravel() for each in self.states]) for end in (0, 1)))


NO_STATE = Layout(())
