"""What the tests on chips share."""

import re

from firmware_export.chips import CHIPS
from tests.conftest import program


def installed(chip):
    """The chip; pip installs the tools of all but one."""
    if chip == "atmega328p":
        program("avr-gcc"), program("simavr")
    return CHIPS[chip]


def with_a_changed_weight(text):
    pattern = r"((?:weights|tiles)\[\d+\] EML_ROM = \{\s+)(-?\d+)"
    changed = re.sub(pattern, lambda found: found[1] + str(int(found[2]) ^ 1), text, count=1)
    assert changed != text
    return changed
