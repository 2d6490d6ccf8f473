"""What the tests on chips share."""

import re

from firmware_export.targets.chips import CHIPS
from tests.support.environment import program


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


MAIN = """
#include <stdio.h>
int main(void) {
    static int%d_t window[%d];
    static int32_t result[%d];
    while (fread(window, sizeof window, 1, stdin)) {
        run_batch(window, result, 1);
        fwrite(result, sizeof result, 1, stdout);
    }
    return 0;
}
"""
