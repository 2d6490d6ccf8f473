"""Gives freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """Makes glibc release the memory of freed arrays under 32 MB, which it keeps though larger ones cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
