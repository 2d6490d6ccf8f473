"""The loop IR stands between a scheduled graph and its C. Only `printer.py` writes it as text.

All of it is frozen and compared by value, so two functions that do the same are equal.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from edge_ml.ir import Ints
from firmware_export.codegen.kernels import Kernel

# Expressions. A `dtype` is int8 to int32, uint8, uint16, or int: the type of counters, which may have only 16 bits.


class Expression:
    """An expression gives a value. Python's operators on it build the same operations in C."""

    @property
    def dtype(self) -> str:
        return "int32"

    def __add__(self, other: "Operand") -> "Expression":
        return Binary("+", self, expression(other))

    def __sub__(self, other: "Operand") -> "Expression":
        return Binary("-", self, expression(other))

    def __mul__(self, other: "Operand") -> "Expression":
        return Binary("*", self, expression(other))

    def __rshift__(self, other: "Operand") -> "Expression":
        return Binary(">>", self, expression(other))

    def __and__(self, other: "Operand") -> "Expression":
        return Binary("&", self, expression(other))

    def __xor__(self, other: "Operand") -> "Expression":
        return Binary("^", self, expression(other))

    def __lt__(self, other: "Operand") -> "Expression":
        return Binary("<", self, expression(other))

    def __le__(self, other: "Operand") -> "Expression":
        return Binary("<=", self, expression(other))

    def __gt__(self, other: "Operand") -> "Expression":
        return Binary(">", self, expression(other))

    def __ge__(self, other: "Operand") -> "Expression":
        return Binary(">=", self, expression(other))

    def differs_from(self, other: "Operand") -> "Expression":
        return Binary("!=", self, expression(other))

    def and_also(self, other: "Expression") -> "Expression":
        return Binary("&&", self, other)


Operand = Expression | int


@dataclass(frozen=True)
class Number(Expression):
    value: int

    @property
    def dtype(self) -> str:
        return "int"


def expression(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Number(int(operand))


@dataclass(frozen=True)
class Variable(Expression):
    name: str
    declared_as: str = "int32"

    @property
    def dtype(self) -> str:
        return self.declared_as


@dataclass(frozen=True)
class Index(Expression):
    """An affine index is `offset` plus each term times its stride. Sums and multiples of indices are affine again."""

    offset: int = 0
    terms: tuple[tuple[Expression, int], ...] = ()

    @property
    def dtype(self) -> str:
        return "int" if all(term.dtype == "int" for term, _ in self.terms) else "int32"

    def __add__(self, other: Operand) -> "Index":
        added, strides = index(other), dict(self.terms)
        for term, stride in added.terms:
            strides[term] = strides.get(term, 0) + stride
        return Index(self.offset + added.offset, tuple(item for item in strides.items() if item[1]))

    def times(self, factor: int) -> "Index":
        factor = int(factor)
        return Index(self.offset * factor, tuple((term, stride * factor) for term, stride in self.terms if factor))


def index(operand: Operand) -> Index:
    operand = expression(operand)
    if isinstance(operand, Index):
        return operand
    return Index(operand.value) if isinstance(operand, Number) else Index(0, ((operand, 1),))


def flat(row: Operand, column: Operand, width: int) -> Index:
    """Returns the index of an element in a matrix that is stored row after row."""
    return index(row).times(width) + column


@dataclass(frozen=True)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression

    @property
    def dtype(self) -> str:
        return "int" if self.left.dtype == self.right.dtype == "int" else "int32"


@dataclass(frozen=True)
class Negated(Expression):
    value: Expression


@dataclass(frozen=True)
class Cast(Expression):
    to: str
    value: Expression

    @property
    def dtype(self) -> str:
        return self.to


def cast(value: Operand, dtype: str) -> Expression:
    value = expression(value)
    if isinstance(value, Cast) and value.to == "int32":  # widening loses nothing, so it need not come first
        value = value.value
    return value if value.dtype == dtype else Cast(dtype, value)


@dataclass(frozen=True)
class Select(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression


@dataclass(frozen=True)
class Invocation(Expression):
    callee: "Kernel | Subroutine"
    arguments: tuple[Expression, ...]


def call(callee: "Kernel | Subroutine", *arguments: Operand) -> Invocation:
    return Invocation(callee, tuple(map(expression, arguments)))


# Memory.


class Storage:
    name: str
    dtype: str

    def __getitem__(self, at: Operand) -> Expression:
        """Returns an element, widened to 32 bits."""
        return cast(Load(self, index(at)), "int32")

    def address(self, at: Operand = 0) -> "AddressOf":
        return AddressOf(self, index(at))


@dataclass(frozen=True)
class Buffer(Storage):
    """A buffer is an array in RAM, on the stack or behind a parameter."""

    name: str
    dtype: str
    size: int = field(compare=False)
    writable: bool = True


@dataclass(frozen=True, eq=False)
class RomTable(Storage):
    """A table is an array of constants in flash."""

    name: str
    dtype: str
    values: Ints
    holds: str
    """The comment above the table says this."""
    for_kernel: bool = False
    """It is true if a kernel reads the table through a plain pointer, which on a large AVR reaches only 64 kB."""
    aligned: bool = False
    """It is true if a kernel reads the table in whole words."""


@dataclass(frozen=True)
class Cursor(Storage):
    """A cursor is a pointer into a buffer or a table."""

    name: str
    dtype: str
    into: Storage
    writable: bool = False


@dataclass(frozen=True)
class Load(Expression):
    memory: Storage
    at: Index

    @property
    def dtype(self) -> str:
        return "int32" if table_of(self.memory) else self.memory.dtype


def table_of(memory: Storage) -> RomTable | None:
    """Returns the table that this storage is or points into, or None if it lies in RAM."""
    if isinstance(memory, Cursor):
        return table_of(memory.into)
    return memory if isinstance(memory, RomTable) else None


@dataclass(frozen=True)
class AddressOf(Expression):
    memory: Storage
    at: Index


@dataclass(frozen=True)
class Member(Expression):
    """This is the address of a field of the struct that a parameter points to."""

    parameter: str
    name: str
    is_array: bool


# Statements.


class Statement:
    pass


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Let(Statement):
    target: Variable | Cursor
    value: Expression
    changes: bool = False


@dataclass(frozen=True)
class Declare(Statement):
    buffer: Buffer
    size: int
    """The size is repeated here, since buffers of any size compare as equal and their declarations must not."""


@dataclass(frozen=True)
class Assign(Statement):
    target: Variable | Cursor
    value: Expression
    operator: str = "="


@dataclass(frozen=True)
class Store(Statement):
    memory: Storage
    at: Index
    value: Expression
    operator: str = "="
    one_by_one: bool = False
    """This keeps a compiler from turning a plain copy or fill into memcpy or memset, which would need libc."""


@dataclass(frozen=True)
class Do(Statement):
    value: Invocation


@dataclass(frozen=True)
class For(Statement):
    counter: Variable
    start: int
    stop: int
    step: int
    body: Block


@dataclass(frozen=True)
class While(Statement):
    condition: Expression
    at_least_once: bool
    body: Block


@dataclass(frozen=True)
class If(Statement):
    condition: Expression
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Label(Statement):
    name: str


@dataclass(frozen=True)
class Goto(Statement):
    label: Label


@dataclass(frozen=True)
class Return(Statement):
    pass


@dataclass(frozen=True)
class Comment(Statement):
    text: str


@dataclass(frozen=True, eq=False)
class Subroutine:
    name: str
    title: str
    """The comment above the subroutine says this."""
    parameters: tuple[Buffer, ...]
    body: Block

    @cached_property
    def names(self) -> list["Named"]:
        return named_in(self.body)


@dataclass(frozen=True, eq=False)
class Routine:
    """A routine is a function that a user or a template calls. Its parameters are C text, with a model's types."""

    name: str
    parameters: tuple[str, ...]
    body: Block
    returned: Expression | None = None
    """The routine returns this number or address."""
    linkage: str = "static"
    """This stands before its type. It is empty for a routine that users call."""

    @cached_property
    def names(self) -> list["Named"]:
        return named_in(self.body)


Named = Kernel | RomTable | Subroutine


def named_in(block: Block) -> list[Named]:
    """Returns all that a block calls or reads and that the file must define, each once."""
    return list(dict.fromkeys(item for item in walk(block) if type(item) in (Kernel, RomTable, Subroutine)))


def without_unused(block: Block) -> Block:
    """Leaves out the constants that nothing reads, of which a compiler would warn."""
    mentions = Counter(item.name for item in walk(block) if type(item) in (Variable, Cursor))
    unused = {name for name, count in mentions.items() if count == 1}

    def kept(statements: Block) -> Block:
        found: list[Statement] = []
        for statement in statements:
            if isinstance(statement, If):
                found.append(replace(statement, body=kept(statement.body), otherwise=kept(statement.otherwise)))
            elif isinstance(statement, For | While):
                found.append(replace(statement, body=kept(statement.body)))
            elif not isinstance(statement, Let) or statement.target.name not in unused:
                found.append(statement)
        return tuple(found)

    shorter = kept(block) if unused else block
    return block if shorter == block else without_unused(shorter)


NO_PARTS, HAVE_PARTS = {int, str, bool}, (Expression, Statement, Cursor)


def walk(item: Any) -> Iterator[Any]:
    """Yields an expression, a statement or a tuple of them, and all inside it. It does not enter what is called."""
    pending = [item]
    while pending:
        item = pending.pop()
        if type(item) is tuple:
            pending += item[::-1]
        elif type(item) not in NO_PARTS:
            yield item
            if isinstance(item, HAVE_PARTS):
                pending += reversed(vars(item).values())
