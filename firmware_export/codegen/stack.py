"""This module bounds the stack that a model's C takes, with no compiler, so that a package can provide for it."""

import re
from collections import defaultdict
from functools import cache

from edge_ml.model import Model

FUNCTION = re.compile(r"^(\w[^\n(;]*?)\b(\w+)\([^;{}]*\)\n\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
ARRAY = re.compile(r"^ +u?int(\d+)_t \w+\[(\d+)\]", re.MULTILINE)
CALL = re.compile(r"(\w+)\(")
FRAME_BYTES = 1024
"""This is allowed for saved registers, spilled values and small variables, in all the frames of one call."""


class Stack:
    """This class reads the arrays that each function declares, and the functions that it calls.

    Where targets have their own versions of a function, the dearest counts.
    """

    def __init__(self, model: Model, name: str, source: str) -> None:
        self.name = name
        self.structs = 2 * 4 * (len(model.labels) + 3) + (model.learning.memory.size if model.learning else 0)
        """Two results, and a change that is no larger than the memory, may lie on the stack too."""
        self.versions: dict[str, list[str]] = defaultdict(list)
        self.stages = set()
        for linkage, function, body in FUNCTION.findall(source):
            self.versions[function].append(body)
            if linkage.startswith("EML_STAGE"):
                self.stages.add(function)
        self.array_bytes = cache(self._array_bytes)

    def _array_bytes(self, function: str) -> int:
        """Stages take turns on the stack. Any other function may be inlined, and then its arrays stay."""
        most = 0
        for body in self.versions[function]:
            called = (set(CALL.findall(body)) & self.versions.keys()) - {function}
            own = sum(int(bits) // 8 * int(size) for bits, size in ARRAY.findall(body))
            inlined = sum(map(self.array_bytes, called - self.stages))
            most = max(most, own + inlined + max(map(self.array_bytes, called & self.stages), default=0))
        return most

    def of(self, *entries: str) -> int:
        """Returns the bytes that the deepest of these entry points may take. Those that the model lacks take none."""
        functions = {f"{self.name}_{entry}" for entry in entries} & self.versions.keys()
        return FRAME_BYTES + self.structs + max(map(self.array_bytes, functions), default=0)
