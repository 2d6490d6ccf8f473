"""Carries out the orders that make devices learn again, or forget."""

from edge_ml.errors import InputError
from gateway.storage.intake import Intake
from gateway.streams.memories import Phase
from gateway.streams.routes import Route
from gateway.updates.signing import Order

LAST_SERIAL = "memory order"
"""The journal has the serial of the last order that it holds the effect of, under this key."""


def addressed(order: Order, route: Route) -> list[str]:
    """Returns the devices that an order is for. Raises InputError if the route cannot carry it out."""
    if not route.learning:
        raise InputError(f"The route {route.name} does not learn. Start it with --learn, or set learn in its file.")
    memories = route.learning.memories
    if order.device is None:
        return [device for device in memories.records if memories.phase(device) is Phase.OTHER_MODEL]
    if order.device not in memories.records and order.device not in route.streams:
        raise InputError(f"The route {route.name} knows no device {order.device!r:.300}.")
    return [order.device]


def carry_out(order: Order, devices: list[str], route: Route, intake: Intake) -> str:
    """Changes the memories between two batches, and returns what it did in words.

    The snapshot keeps earlier messages from a replay into them. It holds the serial too, so that an order which comes
    again after a kill is not carried out twice.
    """
    assert route.learning
    if order.memory == "relearn":
        change = route.learning.memories.relearn
        outcome = f"will learn from the next {route.learning.needed:,} windows"
    else:
        change = route.learning.memories.forget
        outcome = "will get the trained model's answers"
    serial = str(order.serial).encode()
    if intake.journal.setting(LAST_SERIAL) != serial:
        change(devices)
        for device in route.streams.keys() & devices:
            route.streams[device].forget_answers()
            route.streams[device].answers.forget_shown()
            route.table.changed.add(device)
            route.roster.clear_suspicion(device)
        intake.snapshot({LAST_SERIAL: serial})
        intake.journal.flush()
    who = f"The device {devices[0]!r}" if len(devices) == 1 else f"{len(devices):,} devices"
    return f"{who} {outcome}."
