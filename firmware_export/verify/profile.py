"""This module splits an image's flash and instructions by stage. It reads symbols, so it serves any exported C."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from firmware_export.targets.image import Image

STAGE = re.compile(r"stage(\d+)_(\w+)")
OTHER = "other"
"""This row counts the bytes that have no name."""


@dataclass(frozen=True)
class StageCost:
    name: str
    flash_bytes: int
    instructions: int


def row_names(image: Image) -> dict[str, str]:
    """Returns the row that each symbol counts in. A table is named after its stage, as in scale_multipliers."""
    plain = {symbol: symbol.partition(".")[0] for symbol in image.spans}  # a compiler adds .constprop.0 and the like
    stages = {found[2]: found[0] for symbol in image.symbols if (found := STAGE.fullmatch(plain.get(symbol, "")))}
    rows = {}
    for symbol, name in plain.items():
        owners = [stage for stage in stages if name.startswith(f"{stage}_")]
        if name.startswith("__"):
            rows[symbol] = "compiler routines"
        elif owners and symbol not in image.symbols:
            rows[symbol] = stages[max(owners, key=len)]
        else:
            rows[symbol] = name or OTHER
    return rows


def in_order(name: str) -> tuple[float, str]:
    found = STAGE.fullmatch(name)
    return int(found[1]) if found else np.inf, name


def stages(image: Image, profile: Mapping[int, int], instructions: int) -> list[StageCost]:
    """Returns a row for each stage with its tables, then for each other routine, and one for the unnamed bytes.

    `instructions` is shared out in proportion to `profile`, whose keys are offsets in the code. Both columns sum
    to their totals.
    """
    rows = row_names(image)
    names = [*sorted(set(rows.values()) - {OTHER}, key=in_order), OTHER]
    owners = np.full(image.flash_bytes, names.index(OTHER))
    for symbol, span in sorted(image.spans.items(), key=lambda item: item[1].start - item[1].stop):
        owners[span] = names.index(rows[symbol])  # the smallest of overlapping symbols has the last word
    sizes = np.bincount(owners, minlength=len(names))
    spent = np.bincount(owners[list(profile)], list(profile.values()), len(names)).cumsum()
    shares = np.diff((spent * instructions / spent[-1]).round().astype(int), prepend=0)
    return [
        StageCost(name, int(size), int(share)) for name, size, share in zip(names, sizes, shares, strict=True) if size
    ]
