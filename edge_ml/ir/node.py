"""A node is an op applied to earlier nodes. Making one proves its range, so every graph that exists is safe."""

import re
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Shape = tuple[int, int]

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MAX_ELEMENTS = 2**22


class GraphError(ValueError):
    """An op does not fit its inputs, or could overflow."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise GraphError(otherwise)


def require_int32(what: str, *values: Any) -> None:
    require(all(np.min(v) >= INT32_MIN and np.max(v) <= INT32_MAX for v in values), f"{what} could overflow 32 bits")


def require_plain(name: str) -> None:
    require(re.fullmatch(r"[a-z0-9_]{0,40}", name), "a stage's name is not a plain word")


class Bounds(NamedTuple):
    """Holds the least and the greatest value of each element, over every possible input."""

    lo: Ints
    hi: Ints

    @property
    def peak(self) -> Ints:
        return np.maximum(-self.lo, self.hi)


def spread(bound: Ints, shape: Shape) -> Ints:
    """Broadcasts a bound to every element of a shape. Rows that are all alike share the memory of one."""
    whole = np.broadcast_to(bound, shape)
    if shape[0] > 1 and (whole == whole[0]).all():
        return np.broadcast_to(whole[0].astype(np.int64), shape)
    return whole.astype(np.int64)


OPS: dict[str, type["Op"]] = {}


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An op is an integer function of matrices, whose meaning never changes.

    Its fields are ints, strings, arrays or a function. Arrays are widened to 64 bits, as NumPy's own integers have only
    32 on some hosts.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            OPS[cls.kind] = cls

    def __post_init__(self) -> None:
        for attribute in fields(self):
            value = getattr(self, attribute.name)
            if attribute.type == Ints:
                require(isinstance(value, np.ndarray) and value.dtype.kind == "i", f"{attribute.name} is no array")
                object.__setattr__(self, attribute.name, value.astype(np.int64, copy=False))
            else:
                require(type(value) is attribute.type, f"{attribute.name} has the wrong type")
            if attribute.type in (int, Ints) and np.size(value):
                require_int32(attribute.name, value)

    @property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def __call__(self, *inputs: "Node") -> "Node":
        return Node(self, inputs)

    @abstractmethod
    def shape(self, *inputs: Shape) -> Shape:
        """Returns the rows and columns of the result. Refuses inputs and attributes that do not fit each other."""

    @abstractmethod
    def bounds(self, *inputs: Bounds) -> Bounds:
        """Returns the range of the result. Refuses inputs for which any step inside the op could leave int32."""

    @abstractmethod
    def run(self, *inputs: Ints) -> Ints:
        """Runs the reference on arrays of batch × rows × columns. A constant has a batch of 1."""


@dataclass(frozen=True, eq=False)
class Node:
    """A node stands for an integer matrix, whose rows are time and whose columns are channels or features."""

    op: Op
    inputs: tuple["Node", ...] = field(default=(), repr=False)
    name: str = ""
    shape: Shape = field(init=False)
    bounds: Bounds = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require_plain(self.name)
        shape = self.op.shape(*(x.shape for x in self.inputs))
        require(min(shape) > 0 and shape[0] * shape[1] <= MAX_ELEMENTS, f"{self.op.kind} has a size of {shape}")
        lo, hi = self.op.bounds(*(x.bounds for x in self.inputs))
        require_int32(self.op.kind, lo, hi)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "bounds", Bounds(spread(lo, shape), spread(hi, shape)))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def restated(self, op: Op, inputs: tuple["Node", ...], name: str) -> "Node":
        """Returns a copy with another op, inputs and name, without a new proof: it must have this node's range."""
        require_plain(name)
        twin = copy(self)
        vars(twin).update(op=op, inputs=inputs, name=name)
        return twin

    def named(self, name: str) -> "Node":
        """Returns this node under a name, which the generated C gives to its stage."""
        return self.restated(self.op, self.inputs, name) if self.inputs else self

    def on(self, inputs: tuple["Node", ...]) -> "Node":
        """Returns this node on other inputs. It is proved again only if their bounds differ from those of its own."""
        if inputs == self.inputs:
            return self
        if all(same_bounds(old.bounds, new.bounds) for old, new in zip(self.inputs, inputs, strict=True)):
            return self.restated(self.op, inputs, self.name)
        return Node(self.op, inputs, self.name)


def same_bounds(a: Bounds, b: Bounds) -> bool:
    return a is b or all(map(np.array_equal, a, b))


def narrowest(*values: Ints, among: tuple[str, ...] = ("int8", "uint8", "int16", "uint16", "int32")) -> str:
    """Returns the name of the first integer type in `among` that holds all the values."""
    lo, hi = min(v.min(initial=0) for v in values), max(v.max(initial=0) for v in values)
    return next(dtype for dtype in among if np.iinfo(dtype).min <= lo and hi <= np.iinfo(dtype).max)
