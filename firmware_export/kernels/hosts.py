"""These targets are the computers on which the native engine runs."""

from dataclasses import replace

from firmware_export.codegen.target import Target
from firmware_export.kernels.scalar import DSP

HOST = Target("host", "a computer, whose compiler vectorises the simplest loops best")

FOR_HOSTS = (replace(DSP, for_speed=HOST.for_speed), HOST)
"""The native engine holds these. A Raspberry Pi with a system of 32 bits has the DSP instructions."""
