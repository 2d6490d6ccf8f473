"""Checks whether a model suits a route, and can go on with the samples that wait in its streams."""

from ast import literal_eval

from edge_ml.errors import InputError
from edge_ml.model.contract import RATE_TOLERANCE, Contract
from edge_ml.model.names import folded, identity
from edge_ml.model.units import units_agree
from gateway.config import RouteSettings


def signature_of(contract: Contract) -> str:
    """Returns the channels' names and states, as the journal stores them."""
    return repr([(channel.name, channel.states) for channel in contract.channels])


def signatures_agree(one: str, other: str) -> bool:
    """Compares two signatures. Letter case counts only where it tells two of a model's channels apart."""
    if one == other:
        return True
    old, new = (
        [(folded(name), tuple(map(identity, states))) for name, states in literal_eval(each)] for each in (one, other)
    )
    return old == new and len(dict(old)) == len(old)


def same_channels(old: Contract, new: Contract) -> bool:
    """Returns whether names, order, states and units agree, however they are spelled."""
    if not signatures_agree(signature_of(old), signature_of(new)):
        return False
    return all(units_agree(before.unit, after.unit) for before, after in zip(old.channels, new.channels, strict=True))


def listed_channels(contract: Contract) -> str:
    return ", ".join(f"{each.name} ({each.unit})" if each.unit else each.name for each in contract.channels)


def check_takeover(old: Contract, new: Contract, has_state: bool, settings: RouteSettings, is_shared: bool) -> None:
    """`has_state` says that the new model carries state from one window to the next."""
    if not same_channels(old, new):
        raise InputError(
            f"It takes {listed_channels(new)}; the route has {listed_channels(old)}, "
            "in that order and with their units and states."
        )
    spans_samples = new.window > 1 or has_state
    needs_its_rate = spans_samples and not new.hold_seconds
    if needs_its_rate and old.hold_seconds:
        raise InputError("It is for evenly sampled signals, and the route's devices report on change.")
    if needs_its_rate and old.rate_hz and new.rate_hz and abs(new.rate_hz / old.rate_hz - 1) > RATE_TOLERANCE:
        raise InputError(f"It is for {new.rate_hz:g} Hz, and the route's devices send {old.rate_hz:g} Hz.")
    filters = settings.smooth > 1 or settings.on_change or settings.events
    remembers = (spans_samples and not settings.whole_messages) or new.hold_seconds or filters
    joins = settings.partial and len(new.names) > 1
    if is_shared and (remembers or joins):
        raise InputError(
            f"{settings.topic} deals one device's messages to several gateways, which breaks windows, smoothing "
            'and joining. Give each gateway a split, such as "1/2"; or, if each message is a whole example, set '
            "whole_messages = true."
        )
