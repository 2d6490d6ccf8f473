"""A check is a call on a chip with what it must give. The reference is always one of the model's own functions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Outputs
from edge_ml.model.guard import OUT_OF_RANGE
from firmware_export.emulators.calls import ChipCall, Runs
from firmware_export.emulators.unicorn import Emulator
from firmware_export.verify.build import Compiled

RESULT_FIELDS = ("prediction", "confidence", "scores", OUT_OF_RANGE)
"""These are the fields of a NAME_result_t, in their order."""
WORD_BYTES = 4


class Check(NamedTuple):
    """A check holds a call and what it must give. Each part that is None may be anything."""

    call: ChipCall
    returned: int | None = None
    """The call must return this int32_t."""
    status: int | None = None
    """The call must return this int, which has fewer bits on an AVR."""
    second: bytes | None = None
    pointed: bytes | None = None
    kept: bytes | None = None


def failures(build: Compiled, chip: Runs, checks: Iterable[Check], apart: bool = False) -> NDArray[np.bool_]:
    """Says for each call whether it went wrong. They are made in their order, unless they may be run `apart`."""
    checks = list(checks)
    run = chip.run_apart if apart and isinstance(chip, Emulator) else chip.run
    wrong = []
    for check, result in zip(checks, run([check.call for check in checks]), strict=True):
        found = result.returned, build.as_int(result), result.second, result.pointed, result.kept
        wrong.append(any(right is not None and right != actual for right, actual in zip(check[1:], found, strict=True)))
    return np.array(wrong, bool)


def filling(call: ChipCall, content: NDArray[Any]) -> Check:
    """Returns the check that a call leaves this content behind all that it is given through its second pointer.

    The place starts as the inverse of the content, so that a field which the C leaves alone shows.
    """
    given = call.second.ljust(-(-len(call.second) // WORD_BYTES) * WORD_BYTES, b"\0")
    if given:
        call = call._replace(third=len(given), third_type="pointer")
    return Check(call._replace(second=given + (~content).tobytes()), second=given + content.tobytes())


def result_rows(outputs: Outputs) -> NDArray[Any]:
    """Returns the fields of a NAME_result_t, in a row for each example."""
    return np.hstack([outputs[key] for key in RESULT_FIELDS if key in outputs]).astype("<i4")
