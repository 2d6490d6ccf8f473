"""This module checks an ESP32's answers on the Xtensa instruction set, while a stand-in core gives its costs."""

import logging
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir.overlap import as_one_recording
from firmware_export.emulators import xtensa
from firmware_export.verify.answers import wrong_answers
from firmware_export.verify.build import Build
from firmware_export.verify.stream import StreamBuild, wrong_in_stream

log = logging.getLogger(__name__)

NEED_MORE_OF_LIBGCC = ("quantize", "values")
"""These take floats, and the compiler's libgcc leaves float arithmetic to an ESP8266's ROM."""


class XtensaCheck:
    """This class compiles the build's C, so it must be made while the build's folder exists."""

    def __init__(self, build: Build | StreamBuild) -> None:
        entries = [entry for entry in (*build.measured, *build.others) if entry not in NEED_MORE_OF_LIBGCC]
        self.build = copy(build)
        self.build.runner = xtensa.Xtensa(build.source, [f"{build.name}_{entry}" for entry in entries])
        self.mismatches = 0

    def compare(self, counts: NDArray[Any]) -> None:
        build = self.build
        if isinstance(build, StreamBuild):
            samples = as_one_recording(counts, build.model.contract.hop)
            for entry in ("answer_result", build.entry):
                self.mismatches += wrong_in_stream(build, build.runner, samples, entry)
        else:
            self.mismatches += wrong_answers(build, build.runner, counts)

    def comparing(self, batches: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """Yields the batches, once it has compared the answers to each and to the extreme inputs."""
        self.compare(self.build.extremes)
        for counts in batches:
            self.compare(counts)
            yield counts


def xtensa_check(build: Build | StreamBuild) -> XtensaCheck | None:
    """Returns the check for a chip that has a stand-in, unless its tools are absent or cannot build this C."""
    if not build.chip.has_stand_in:
        return None
    if not xtensa.is_installed():
        log.info("To check the answers on Xtensa too, install Debian's gcc-xtensa-lx106 and qemu-user.")
        return None
    try:
        return XtensaCheck(build)
    except InputError as error:
        log.warning("The answers are not checked on Xtensa. %s", error)
        return None
