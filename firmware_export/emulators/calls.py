"""What `verify` asks of an emulated chip."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, Protocol


class Call(NamedTuple):
    """A call with two pointers, or with one int32."""

    function: str
    first: bytes | int
    """What lies behind the first pointer; empty to keep what the last call left there."""
    second: bytes = b""
    pointed: int = 0
    """For a function that returns a pointer, how many bytes to read behind it."""
    third: int = 0
    """An argument after the two pointers."""
    kept: int = 0
    """How many bytes to read behind the first pointer afterwards."""
    third_type: Literal["int", "int32", "pointer"] = "int"
    """A pointer lies `third` bytes behind the second."""


class CallResult(NamedTuple):
    returned: int
    second: bytes
    """What lies behind the second pointer afterwards."""
    pointed: bytes
    """Empty for a null pointer."""
    kept: bytes
    spent: int
    """Its instructions or cycles, where they are counted."""
    cycles: int
    """Likewise. Where the emulator counts instructions, these are modelled."""


class EmulatedChip(Protocol):
    def run(self, calls: Iterable[Call]) -> Iterator[CallResult]: ...

    def count(self, calls: Iterable[Call]) -> int:
        """The instructions or cycles that these calls take together, each from its first instruction to its return."""
        return sum(result.spent for result in self.counted(calls))

    def counted(self, calls: Iterable[Call]) -> list[CallResult]:
        """As `run`, with what each call spends."""

    def profile(self) -> Mapping[int, int]:
        """For offsets in the image's code, their weights in the last count."""

    @property
    def peak_stack(self) -> int:
        """In bytes, over all calls so far."""
