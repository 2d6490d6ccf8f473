"""A builder writes the loop IR one statement after another. Each loop and branch is a `with` block."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from firmware_export.codegen.kernels import Kernel
from firmware_export.codegen.loops import (
    AddressOf,
    Assign,
    Block,
    Buffer,
    Cast,
    Cursor,
    Declare,
    Do,
    Expression,
    For,
    If,
    Index,
    Let,
    Load,
    Number,
    Operand,
    Statement,
    Storage,
    Store,
    Subroutine,
    Variable,
    While,
    call,
    cast,
    expression,
    index,
    walk,
)


@dataclass
class Scope:
    counter: Variable | None = None
    statements: list[Statement] = field(default_factory=list)


class Builder:
    """A builder collects the body of one function, and gives each name in it only once."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.names: Counter[str] = Counter()

    @property
    def body(self) -> Block:
        return tuple(self.scopes[0].statements)

    def fresh(self, stem: str) -> str:
        self.names[stem] += 1
        return stem if self.names[stem] == 1 else f"{stem}_{self.names[stem]}"

    def add(self, statement: Statement) -> None:
        self.scopes[-1].statements.append(statement)

    def let(self, stem: str, value: Operand, dtype: str = "int32") -> Variable:
        """Declares a constant, and returns it."""
        self.add(Let(variable := Variable(self.fresh(stem), dtype), expression(value)))
        return variable

    def variable(self, stem: str, value: Operand, dtype: str = "int32") -> Variable:
        self.add(Let(variable := Variable(self.fresh(stem), dtype), expression(value), changes=True))
        return variable

    def assign(self, variable: Variable, value: Operand) -> None:
        self.add(Assign(variable, expression(value)))

    def increase(self, variable: Variable, by: Operand) -> None:
        self.add(Assign(variable, expression(by), "+="))

    def array(self, stem: str, dtype: str, size: int) -> Buffer:
        self.add(Declare(buffer := Buffer(self.fresh(stem), dtype, size), size))
        return buffer

    def cursor(self, stem: str, start: AddressOf, moves: bool = True, writable: bool = False) -> Cursor:
        cursor = Cursor(self.fresh(stem), start.memory.dtype, start.memory, writable)
        self.add(Let(cursor, start, changes=moves))
        return cursor

    def advance(self, cursor: Cursor, by: int) -> None:
        self.add(Assign(cursor, cursor.address(by)))

    def store(self, memory: Storage, at: Operand, value: Operand) -> None:
        """Stores one element. A plain copy or fill is kept from becoming a call of libc."""
        source = value.value if isinstance(value, Cast) else expression(value)
        is_copy = isinstance(source, Load | Number) and isinstance(memory, Buffer) and memory.size > 1
        narrowed = source if isinstance(source, Number) else cast(value, memory.dtype)
        self.add(Store(memory, index(at), narrowed, one_by_one=is_copy))

    def do(self, callee: Kernel | Subroutine, *arguments: Operand) -> None:
        self.add(Do(call(callee, *arguments)))

    @contextmanager
    def nested(self, close: Callable[[Block], Statement], counter: Variable | None = None) -> Iterator[None]:
        self.scopes.append(Scope(counter))
        yield
        body = tuple(self.scopes.pop().statements)
        self.add(close(body))

    @contextmanager
    def loop(self, stem: str, stop: int, start: int = 0, step: int = 1) -> Iterator[Index]:
        """Opens a loop, and yields its counter. A single turn is written without a loop."""
        if len(range(start, stop, step)) == 1:
            yield index(start)
            return
        counter = Variable(self.fresh(stem), "int")
        with self.nested(lambda body: For(counter, start, stop, step, body), counter):
            yield index(counter)

    def repeat(self, condition: Expression, at_least_once: bool = False) -> AbstractContextManager[None]:
        return self.nested(lambda body: While(condition, at_least_once, body))

    def when(self, condition: Expression) -> AbstractContextManager[None]:
        return self.nested(lambda body: If(condition, body))

    def otherwise(self) -> AbstractContextManager[None]:
        """Opens the `else` branch of the `when` that has just ended."""
        first = self.scopes[-1].statements.pop()
        assert isinstance(first, If)
        return self.nested(lambda body: replace(first, otherwise=body))

    def depth(self, value: Expression) -> int:
        """Returns the depth of the innermost open loop on which a value depends, or 0 if there is none."""
        inside = [item for item in walk(value) if isinstance(item, Variable)]
        counters = [scope.counter for scope in self.scopes]
        if any(variable not in counters for variable in inside):  # it depends on data
            return len(self.scopes) - 1
        return max(map(counters.index, inside), default=0)

    @contextmanager
    def hoisted(self, depth: int) -> Iterator[None]:
        """Moves what is written meanwhile into the loop at that depth, ahead of the loops that are open inside it."""
        inner = self.scopes[depth + 1 :]
        del self.scopes[depth + 1 :]
        yield
        self.scopes += inner
