"""This module prepares the texts and the decimal scales from which NAME_json writes a result."""

import json
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from edge_ml.model import Model, Task

GUARD_DIGITS = 16
"""A scale has this many digits beyond the last one that is written, which is all that a float64 knows of its step."""
FIXED_BYTES = 256
"""This is more than the keys, the model's id and the fixed words of a reason take."""
TIES = range(105, 1000, 10)
"""These ratios, in percent, lie halfway between two tenths."""


class Rounding(NamedTuple):
    """An integer stands for itself times `step`, plus `zero`, and is written with at most so many decimals."""

    step: float
    zero: float
    decimals: int


WHOLE, HUNDREDTHS = Rounding(1, 0, 0), Rounding(0.01, 0, 2)


class DecimalScales(NamedTuple):
    """Each step and zero point is `width` digits in ten's complement, of which the one at `units` counts ones."""

    width: int
    units: int
    rows: list[tuple[str, str, int]]
    """A row holds a step, a zero point, and the index of the last digit to write."""


def decimal_scales(roundings: Sequence[Rounding]) -> DecimalScales:
    """Returns the scales in as few digits as hold the value of any int32, with a digit for the sign."""
    written = max(0, *(each.decimals for each in roundings))
    decimals = written + GUARD_DIGITS
    pairs = [[round(Fraction(repr(number)) * 10**decimals) for number in each[:2]] for each in roundings]
    while decimals > written and not any(number % 10 for pair in pairs for number in pair):
        decimals -= 1
        pairs = [[number // 10 for number in pair] for pair in pairs]
    greatest = max(10**decimals, *(2**31 * step + abs(zero) for step, zero in pairs))
    width = len(str(greatest)) + 2  # rounding may carry into one more digit
    units = width - decimals - 1
    rows = [
        (f"{step:0{width}}", f"{zero % 10**width:0{width}}", units + each.decimals)
        for (step, zero), each in zip(pairs, roundings, strict=True)
    ]
    return DecimalScales(width, units, rows)


def roundings_of(model: Model) -> list[Rounding]:
    """Lists the kinds of number in a model's JSON, in the order in which json.c.j2 counts them."""
    scales = *model.scale, *(model.learning.scale[:1] if model.learning else ())
    scores = [Rounding(step, zero, 1 - math.floor(math.log10(step))) for step, zero in scales]
    if model.task is Task.REGRESS:
        return scores
    if model.task is Task.ANOMALY:
        multiples = [HUNDREDTHS._replace(decimals=decimals) for decimals in (2, 1, 0)]
        return [scores[0], *multiples, *scores[len(model.scale) :]]
    return [HUNDREDTHS, WHOLE] if model.task is Task.CLASSIFY else []


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def widest(texts: Sequence[str]) -> int:
    """Returns the bytes of the longest text in C, with its final zero."""
    return 1 + max((len(text.encode(errors="replace")) for text in texts), default=0)


class JsonParts(NamedTuple):
    labels: list[str]
    """They are JSON values or, for the targets of a regression, keys."""
    scales: DecimalScales | None
    channels: list[str]
    """These are the names of the channels that a level watches, escaped but not quoted."""
    bands: list[str]
    nudges: list[int]
    """For each of `TIES` it says whether a host, which rounds the nearest float64, goes up (1) or down (-1)."""
    most_bytes: int


def json_parts(model: Model) -> JsonParts:
    contract, alarm = model.contract, model.alarm
    labels = [as_json(str(label) if model.task is Task.REGRESS else label) for label in model.labels]
    scales = decimal_scales(roundings) if (roundings := roundings_of(model)) else None
    channels = [as_json(contract.channels[at].name)[1:-1] for at in alarm.channels]
    bands = [alarm.band_name(contract, band) for band in range(alarm.bands)]
    nudges = [1 if round(ratio / 100, 1) > ratio / 100 else -1 for ratio in TIES]
    number = scales.width + 2 if scales else 0
    answer = widest(labels) + number if model.chooses else sum(widest([label]) + number for label in labels)
    return JsonParts(labels, scales, channels, bands, nudges, FIXED_BYTES + answer + widest(channels) + widest(bands))
