"""This module lists the targets of an export. All of them give the same integers."""

from firmware_export.kernels.helium.target import HELIUM
from firmware_export.kernels.scalar import AVR, DSP, ESP8266, PLAIN, THUMB, THUMB1

FOR_CHIPS = (HELIUM, DSP, THUMB1, THUMB, AVR, ESP8266, PLAIN)
"""An export holds these. A compiler takes the first whose condition holds, so the more special ones come first."""
TARGETS = {target.name: target for target in FOR_CHIPS}
