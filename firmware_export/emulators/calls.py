"""This module defines the calls that `verify` makes on an emulated chip."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, Protocol


class ChipCall(NamedTuple):
    """This is a call of a C function on the chip. Its first arguments are two pointers, or one int32."""

    function: str
    first: bytes | int
    """These bytes lie behind the first pointer. If they are empty, what the last call left there stays."""
    second: bytes = b""
    pointed: int = 0
    """If the function returns a pointer, this many bytes are read behind it."""
    third: int = 0
    """This argument follows the two pointers."""
    kept: int = 0
    """This many bytes are read behind the first pointer after the call."""
    third_type: Literal["int", "int32", "pointer"] = "int"
    """If the third argument is a pointer, it points `third` bytes past the second."""


class CallResult(NamedTuple):
    returned: int
    second: bytes
    """These bytes lie behind the second pointer after the call."""
    pointed: bytes
    """These bytes lie behind the returned pointer. They are empty for a null pointer."""
    kept: bytes
    spent: int
    """The call took this many instructions, or cycles on an AVR, if it was counted."""
    cycles: int
    """The call took this many cycles, if it was counted. Where the emulator counts instructions, they are modelled."""


class Runs(Protocol):
    def run(self, calls: list[ChipCall], /) -> Iterator[CallResult]: ...

    def counted(self, calls: list[ChipCall], /) -> list[CallResult]: ...


class EmulatedChip(Protocol):
    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]: ...

    def count(self, calls: Iterable[ChipCall]) -> int:
        """Returns the instructions or cycles that these calls take together, each from its start to its return."""
        return sum(result.spent for result in self.counted(calls))

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        """Runs the calls as `run` does, and counts what each spends."""

    def profile(self) -> Mapping[int, int]:
        """Returns how much of the last count was spent at each offset in the image's code, as relative weights."""

    @property
    def peak_stack(self) -> int:
        """Returns the most bytes of stack that any call so far has used."""
