"""A node is an op applied to earlier nodes. Making one proves its range, so every graph that exists is safe."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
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


class Bounds(NamedTuple):
    """The least and the greatest value of each element, over every possible input."""

    lo: Ints
    hi: Ints

    @property
    def peak(self) -> Ints:
        return np.maximum(-self.lo, self.hi)


OPS: dict[str, type["Op"]] = {}


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An integer function of matrices. Its fields are ints, strings and integer arrays. Its meaning never changes."""

    kind: ClassVar[str]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            OPS[cls.kind] = cls

    def __post_init__(self) -> None:
        for attribute in fields(self):
            value = getattr(self, attribute.name)
            if attribute.type == Ints:
                require(isinstance(value, np.ndarray) and value.dtype == np.int64, f"{attribute.name} is no array")
            else:
                require(type(value) is attribute.type, f"{attribute.name} has the wrong type")
            if attribute.type is not str and np.size(value):
                require_int32(attribute.name, value)

    @property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def __call__(self, *inputs: "Node") -> "Node":
        return Node(self, inputs)

    @abstractmethod
    def shape(self, *inputs: Shape) -> Shape:
        """Rows and columns of the result. Refuses inputs and attributes that do not fit each other."""

    @abstractmethod
    def bounds(self, *inputs: Bounds) -> Bounds:
        """The range rule. Refuses inputs for which any step inside the op could leave int32."""

    @abstractmethod
    def run(self, *inputs: Ints) -> Ints:
        """The reference, on arrays of batch × rows × columns. A constant has a batch of 1."""


@dataclass(frozen=True, eq=False)
class Node:
    """An integer matrix: rows are time, columns are channels or features."""

    op: Op
    inputs: tuple["Node", ...] = field(default=(), repr=False)
    name: str = ""
    shape: Shape = field(init=False)
    bounds: Bounds = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require(re.fullmatch(r"[a-z0-9_]{0,40}", self.name), "a stage's name is not a plain word")
        shape = self.op.shape(*(x.shape for x in self.inputs))
        require(min(shape) > 0 and shape[0] * shape[1] <= MAX_ELEMENTS, f"{self.op.kind} has a size of {shape}")
        lo, hi = self.op.bounds(*(x.bounds for x in self.inputs))
        require_int32(self.op.kind, lo, hi)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "bounds", Bounds(*(np.broadcast_to(b, shape).astype(np.int64) for b in (lo, hi))))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def named(self, name: str) -> "Node":
        """This node under a name, which the generated C gives to its stage."""
        return replace(self, name=name) if self.inputs else self


def narrowest(*values: Ints, among: tuple[str, ...] = ("int8", "uint8", "int16", "uint16", "int32")) -> str:
    """The first integer type that holds all the values."""
    lo, hi = min(v.min(initial=0) for v in values), max(v.max(initial=0) for v in values)
    return next(dtype for dtype in among if np.iinfo(dtype).min <= lo and hi <= np.iinfo(dtype).max)
