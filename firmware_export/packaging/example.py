"""This module chooses which functions a package's example calls, so that it holds to the model's budget."""

import logging
import math
from typing import NamedTuple

from edge_ml.model import Model, Task
from firmware_export.codegen.entries import from_tensor, stream_of
from firmware_export.targets.chips import chip_named, unit_of

log = logging.getLogger(__name__)

FLASH_FACTOR = 2
MORE_FLASH = 4096
MORE_RAM = 256
"""A stream with the whole result takes no more flash than twice that of the budgeted function and 4,096 bytes, and no
more RAM than its state, a second stack as deep as that function's, and 256 bytes."""
CYCLES_IN_AN_INSTRUCTION = 3
"""This many cycles to an instruction leave room for slow flash, and for a build that is optimized for size."""
ARDUINO_RAM = 300
"""On an AVR, Arduino's core and Serial take some 210 bytes, and the sketch's own frames and interrupts the rest."""


class Example(NamedTuple):
    memory: str
    """It names what holds the samples: a "state", a "window", or a window and an "arena"."""
    whole_result: bool
    """It is true if the example asks for more than the prediction."""
    answer_cycles: float = 0
    """An answer takes about this many cycles, during which no sample can go into a window."""
    level: bool = False
    """It is true if the example shows a detector's level."""
    steps: bool = False
    """It is true for a model with state. NAME_feed then does all the work, so samples wait for it in a queue."""


def has_room_for_all(model: Model) -> bool:
    """Tells whether the budget's limits surely hold a stream with the whole result too."""
    if "cost" not in model.facts:
        return True
    cost, options = model.facts["cost"], model.facts.get("options", {})
    state = stream_of(model, counts=model.facts.get("optimize") != "size").state_bytes
    stack = cost["ram_bytes"] - (state if options.get("stream") else model.contract.window_bytes)
    has_flash = FLASH_FACTOR * cost["flash_bytes"] + MORE_FLASH <= options.get("flash", math.inf)
    return bool(has_flash and state + 2 * stack + MORE_RAM <= options.get("ram", math.inf))


def example_for(model: Model) -> Example:
    if model.graph.states:
        return Example("state", whole_result=not model.gives_events, level=model.task is Task.ANOMALY, steps=True)
    if model.gives_events:
        return Example("state", whole_result=False)
    if from_tensor(model):
        return Example("arena", whole_result=True)
    if has_room_for_all(model):
        return Example("state", whole_result=True, level=model.task is Task.ANOMALY)
    options = model.facts.get("options", {})
    level = "watch" in options  # otherwise the budget was met without the level
    has_more_targets = model.task is Task.REGRESS and len(model.labels) > 1
    if options.get("stream"):
        return Example("state", whole_result=has_more_targets, level=level)
    return Example("window", has_more_targets, CYCLES_IN_AN_INSTRUCTION * model.facts["cost"]["instructions"], level)


def warn_of_a_full_avr(model: Model) -> None:
    """Warns if the model was measured on an AVR, and leaves too little RAM for a sketch. No compiler would say so."""
    cost = model.facts.get("cost")
    if not cost or unit_of(cost["chip"]) != "cycles":
        return
    room = (chip_named(cost["chip"]).ram_bytes or 0) - ARDUINO_RAM
    if cost["ram_bytes"] > room:
        log.warning(
            "The model takes %s bytes of RAM, and Arduino about %d more. On this %s the stack may overflow, with no "
            "error. Train again with --ram %d.",
            f"{cost['ram_bytes']:,}",
            ARDUINO_RAM,
            cost["chip"],
            room,
        )
