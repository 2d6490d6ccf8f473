"""Carries out the orders that bring no model: to learn or forget, to reset an alarm, or to set the sensitivity."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.model.alarm import USUAL_SENSITIVITY
from gateway.storage.intake import Intake
from gateway.streams.memories import Phase
from gateway.streams.routes import Route
from gateway.updates.signing import Order

LAST_SERIAL = "memory order"
"""The journal has the serial of the last order that it holds the effect of, under this key."""


class Change(NamedTuple):
    make: Callable[[], None]
    outcome: str
    """Says in words what it does."""


def change_for(order: Order, route: Route) -> Change:
    """Returns what an order asks for. Raises InputError if the route cannot carry it out."""
    if order.memory:
        return memory_change(order, route)
    if not route.alarms.detects:
        raise InputError(f"The route {route.name} has no alarm, as its model is no anomaly detector.")
    if order.sensitivity:
        outcome = f"The sensitivity is {order.sensitivity / USUAL_SENSITIVITY:g}."
        return Change(partial(route.alarms.obey, order.sensitivity), outcome)
    if order.reset is None or order.reset not in route.streams:
        raise unknown(order.reset, route)
    return Change(partial(reset_alarm, route, order.reset), f"The alarm of {order.reset!r} starts anew.")


def unknown(device: str | None, route: Route) -> InputError:
    return InputError(f"The route {route.name} knows no device {device!r:.300}.")


def reset_alarm(route: Route, device: str) -> None:
    route.streams[device].forget_alarm()
    route.streams[device].answers.forget_shown()
    route.table.changed.add(device)


def memory_change(order: Order, route: Route) -> Change:
    if not route.learning:
        raise InputError(f"The route {route.name} does not learn. Start it with --learn, or set learn in its file.")
    memories = route.learning.memories
    if order.device is None:
        devices = [device for device in memories.records if memories.phase(device) is Phase.OTHER_MODEL]
    elif order.device in memories.records or order.device in route.streams:
        devices = [order.device]
    else:
        raise unknown(order.device, route)
    relearns = order.memory == "relearn"

    def make() -> None:
        (memories.relearn if relearns else memories.forget)(devices)
        for device in route.streams.keys() & devices:
            route.streams[device].forget_answers()
            reset_alarm(route, device)
            route.roster.clear_suspicion(device)
            if not relearns:
                route.table.make_room(device)

    who = f"The device {devices[0]!r}" if len(devices) == 1 else f"{len(devices):,} devices"
    if relearns:
        return Change(make, f"{who} will learn from the next {route.learning.needed:,} windows.")
    return Change(make, f"{who} will get the trained model's answers.")


def carry_out(order: Order, change: Change, intake: Intake) -> None:
    """Makes the change between two batches.

    The snapshot keeps earlier messages from a replay under it. It holds the serial too, so that an order which comes
    again after a kill is not carried out twice.
    """
    serial = str(order.serial).encode()
    if intake.journal.setting(LAST_SERIAL) != serial:
        change.make()
        intake.snapshot({LAST_SERIAL: serial})
        intake.journal.flush()
