"""A kernel is a C function or macro that depends on no shape. It lies in a file of its name, in `kernels/`.

A target looks through its folders for that file, as a compiler looks through its include path. The file begins with
an `#include` for each kernel that it needs. One that serves only under a condition has the form
`#if ... #else #include_next ... #endif`, and so leaves all other builds to the next folder.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    name: str

    @property
    def stem(self) -> str:
        """Returns its file's name, without the ending."""
        return self.name.lower().removeprefix("eml_")


ROM = Kernel("EML_ROM")
ALIGNED = Kernel("EML_ALIGNED")
PIN = Kernel("EML_PIN")
FORGET = Kernel("EML_FORGET")

ABS = Kernel("eml_abs")
MIN = Kernel("eml_min")
MAX = Kernel("eml_max")
SHIFT = Kernel("eml_shift")
WRAP = Kernel("eml_wrap")
SATURATE = Kernel("EML_SATURATE")
SATURATE_AT_ZERO = Kernel("EML_SATURATE_AT_ZERO")
MUL16 = Kernel("eml_mul16")
MAC8 = Kernel("eml_mac8")
SQRT = Kernel("eml_sqrt")
LOG2 = Kernel("eml_log2")
BUCKETIZE = Kernel("eml_bucketize")
COPY_WORDS = Kernel("eml_copy_words")
MOVE_DOWN = Kernel("eml_move_down")

SLIDE_TAPS = Kernel("eml_slide_taps")
COUNT_ABOVE = Kernel("eml_count_above")

HIGH = Kernel("eml_high")
HIGH_ABOVE_ZERO = Kernel("eml_high_above_zero")
HALF_TO_BYTE = Kernel("eml_half_to_byte")
SCALE = Kernel("eml_scale")
RECIPROCAL = Kernel("eml_reciprocal")
COPY = Kernel("eml_copy")
WIDEN = Kernel("eml_widen")
ONE_PIXEL = Kernel("eml_one_pixel")
TWO_PIXELS = Kernel("eml_two_pixels")

ADD_DISTANCE = Kernel("eml_add_distance")
HAAR = Kernel("eml_haar")

FFT = Kernel("eml_fft")
UNPAIR = Kernel("eml_unpair")
MAGNITUDE = Kernel("eml_magnitude")
