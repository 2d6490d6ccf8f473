"""Finds the instruction sets that this host can run."""

import re
import sys
from functools import cache
from pathlib import Path

from firmware_export.kernels.instruction_sets import INSTRUCTION_SETS, InstructionSet


@cache
def features() -> frozenset[str]:
    """Returns what both the processor and the system support, or nothing if NumPy does not tell.

    NumPy has asked the processor, on any system. It does not know of AVX-VNNI, which Linux lists.
    """
    module = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")
    found = {name for name, has in getattr(module, "__cpu_features__", {}).items() if has}
    try:
        has_avx_vnni = re.search(rb"\bavx_vnni\b", Path("/proc/cpuinfo").read_bytes())
    except OSError:
        has_avx_vnni = None
    return frozenset(found | {"AVX_VNNI"} if has_avx_vnni else found)


def usable_sets() -> list[InstructionSet]:
    """Returns the instruction sets that this host can run, the fastest first."""
    return [each for each in INSTRUCTION_SETS if features().issuperset(each.features)]
