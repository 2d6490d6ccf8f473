"""Routines that depend on no shape or type. Each is real C, in the .h file of its name beside this one."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True)
class Kernel:
    name: str
    """Of its C function or macro."""
    file: str
    needs: tuple["Kernel", ...] = ()

    @property
    def source(self) -> str:
        return (files(__name__) / f"{self.file}.h").read_text(encoding="utf-8")


def kernel(name: str, *needs: Kernel) -> Kernel:
    return Kernel(f"eml_{name}", name, needs)


PLATFORM = Kernel("EML_ROM", "platform")
"""The macros that every model begins with."""
PIN = Kernel("EML_PIN", "pin")
FORGET = Kernel("EML_FORGET", "forget")

ABS = kernel("abs")
MIN = kernel("min")
MAX = kernel("max")
SHIFT = kernel("shift")
WRAP = kernel("wrap")
SATURATE = Kernel("EML_SATURATE", "saturate", (MIN, MAX))
SATURATE_AT_ZERO = Kernel("EML_SATURATE_AT_ZERO", "saturate_at_zero", (MIN, MAX))
MUL16 = kernel("mul16")
MAC8 = kernel("mac8")
SQRT = kernel("sqrt")
LOG2 = kernel("log2", SHIFT)
BUCKETIZE = kernel("bucketize")
COPY_WORDS = kernel("copy_words")

SLIDE_TAPS = kernel("slide_taps")
COUNT_ABOVE = kernel("count_above")

PAIR = kernel("pair")
SMLAD = kernel("smlad")
SMLADX = kernel("smladx")
DOT_INT8 = kernel("dot_int8", PAIR, SMLAD)
DOT_INT16 = kernel("dot_int16", PAIR, SMLAD)
LANES_MIN = kernel("lanes_min")
LANES_MAX = kernel("lanes_max")
LANES_ORDER = kernel("lanes_order")

NAKED = Kernel("EML_NAKED", "naked")
HIGH = kernel("high", NAKED)
HIGH_ABOVE_ZERO = kernel("high_above_zero", HIGH)
HALF_TO_BYTE = kernel("half_to_byte")
SCALE = kernel("scale")
RECIPROCAL = kernel("reciprocal", SCALE)
HALVES = kernel("halves")
SIGNED_HALVES = kernel("signed_halves")
COPY = kernel("copy", PAIR, PIN)
ONE_PIXEL = kernel("one_pixel", NAKED, MAC8)
TIMES = kernel("times")
TWO_PIXELS = kernel("two_pixels", NAKED, TIMES, PAIR, SMLAD)

ADD_DISTANCE = kernel("add_distance", ABS)
HAAR = kernel("haar", ADD_DISTANCE)

LOAD = kernel("load")
PUT = kernel("put")
WIDEN = kernel("widen", PAIR, HALVES, PUT)
BUTTERFLY = kernel("butterfly", LOAD, PUT, PIN)
FFT = kernel("fft", BUTTERFLY)
UNPAIR = kernel("unpair", LOAD, PUT, PIN)
MAGNITUDE = kernel("magnitude", ABS, MAX, SHIFT)


def with_needs(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Each once, after those that it needs."""
    found: dict[Kernel, None] = {}
    for each in kernels:
        if each not in found:
            found.update(dict.fromkeys([*with_needs(each.needs), each]))
    return list(found)
