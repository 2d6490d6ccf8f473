"""Translates between the terms of `--features` and groups of feature columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.features.catalogue import CATALOGUE, FEATURES, STATES, VALUE, Feature
from edge_ml.features.sound import FRONT_ENDS
from edge_ml.model import Contract
from edge_ml.model.names import folded

AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])|[xyz]$|^[xyz]")
MAGNITUDE = "magnitude"
"""This term adds each sensor's magnitude to the signals of the other terms."""
ALL_PAIRS_UP_TO = 6
"""With more channels, a feature of pairs is taken only within each sensor, or of neighbours."""
PLACES = {name: place for place, name in enumerate(CATALOGUE)}


class Group(NamedTuple):
    """Stands for the columns of one feature of one signal: a channel, a sensor's magnitude, or a pair of channels."""

    name: str
    channels: tuple[int, ...]
    every: int = 1
    """The feature reads one sample in this many (decimation)."""

    @property
    def feature(self) -> Feature:
        return CATALOGUE[self.name]

    @property
    def axes(self) -> int:
        """Returns how many channels make up one of its signals. A magnitude has more than one."""
        return 1 if self.feature.of_pairs or self.feature.of_all else len(self.channels)


def numeric(contract: Contract) -> list[int]:
    return [at for at, channel in enumerate(contract.channels) if not channel.states]


def sensors(contract: Contract) -> list[tuple[int, ...]]:
    """Groups the channels whose names differ only in x, y and z. Failing that, three or six channels go in threes."""
    channels = numeric(contract)
    found = defaultdict(list)
    for at in channels:
        if AXIS.search(name := folded(contract.names[at])):
            found[AXIS.sub("*", name, count=1), contract.channels[at].unit].append(at)
    named = [tuple(axes) for axes in found.values() if len(axes) in (2, 3)]
    if named or len(channels) not in (3, 6):
        return named
    return [tuple(channels[at : at + 3]) for at in range(0, len(channels), 3)]


def usual_signals(contract: Contract, feature: Feature) -> list[tuple[int, ...]]:
    """Returns the signals that a feature is taken of when the user names none."""
    channels = numeric(contract)
    if feature is STATES:
        return [(at,) for at, channel in enumerate(contract.channels) if channel.states]
    if feature.of_all:
        return [tuple(channels)] if channels else []
    if feature.of_pairs:
        among = [channels] if len(channels) <= ALL_PAIRS_UP_TO else sensors(contract) or pairwise(channels)
        return [pair for some in among for pair in combinations(some, 2)]
    return [(at,) for at in channels]


def in_order(groups: Iterable[Group]) -> tuple[Group, ...]:
    """Sorts groups into the order of a model's columns, in which states come last."""
    return tuple(sorted(set(groups), key=lambda g: (-g.every, g.axes == 1, PLACES[g.name], g.channels)))


def signal_named(contract: Contract, feature: Feature, text: str) -> tuple[int, ...]:
    """Returns the channels of a signal such as `ax` or `ax+ay`. A channel goes by its name or by its number."""
    by_number = {str(at + 1): at for at in numeric(contract)}
    by_name = {folded(contract.names[at]): at for at in numeric(contract)}
    places = by_number | by_name
    channels = [places.get(folded(part), -1) for part in text.split("+")]
    term = f"--features {feature.name}:{text}"
    if -1 in channels or len(set(channels)) != len(channels):
        raise InputError(f"{term} names no channel of numbers. There are {', '.join(contract.names)}.")
    if feature.of_all:
        allowed = [len(channels)]
    elif feature.of_pairs:
        allowed = [2]
    elif feature is VALUE:
        allowed = [1]
    else:
        allowed = [1, 2, 3]
    if len(channels) not in allowed:
        raise InputError(f"{term}: corr and area take two channels, a magnitude two or three, value one.")
    return tuple(sorted(channels))


def groups_of_term(contract: Contract, term: str, with_magnitudes: bool) -> list[Group]:
    head, _, named_signals = term.partition(":")
    name, _, every = head.partition("@")
    if every and not (re.fullmatch(r"[1-9]\d{0,4}", every) and 2 * int(every) <= contract.window):
        raise InputError(f"--features {head}: after @ comes a whole number, up to half the window.")
    single_rows = contract.window == 1
    if name not in FEATURES and not (single_rows and name == VALUE.name):
        raise InputError(f'There is no feature "{name}". Choose from {", ".join([*FEATURES, MAGNITUDE, *FRONT_ENDS])}.')
    feature = VALUE if single_rows else CATALOGUE[name]
    signals = [signal_named(contract, feature, text) for text in named_signals.split("/") if text]
    if not signals:
        signals = usual_signals(contract, feature)
        if with_magnitudes and not (single_rows or feature.of_pairs or feature.of_all):
            signals += sensors(contract)
    elif feature.of_all:
        signals = [tuple(sorted({at for signal in signals for at in signal}))]
    return [Group(feature.name, signal, int(every or 1)) for signal in signals]


def groups_of(contract: Contract, terms: Sequence[str]) -> tuple[Group, ...]:
    """Turns the terms of `--features` into groups of columns.

    A term is `std`, or `std:ax/ay/ax+ay+az` for some signals only. `std@4` reads every fourth sample. The term
    `magnitude` adds each sensor's magnitude to the terms that name no signals.

    In a window of one sample, the features are the values. A channel of states always has each state's share of the
    window.
    """
    terms = [term.strip().casefold() for term in terms]
    groups = [Group(STATES.name, signal) for signal in usual_signals(contract, STATES)]
    for term in terms:
        if term != MAGNITUDE:
            groups += groups_of_term(contract, term, with_magnitudes=MAGNITUDE in terms)
    if not groups:
        raise InputError(f"--features {','.join(terms)} gives no feature of these channels. Add one, such as std.")
    return in_order(groups)


def terms_of(contract: Contract, groups: Iterable[Group]) -> list[str]:
    """Returns terms that `groups_of` turns into these groups.

    Channels go by number unless all names are plain words.
    """
    plain = all(re.fullmatch(r"[^\W\d]\w*", name) for name in contract.names)
    names = contract.names if plain else [str(at + 1) for at in range(len(contract.names))]
    ordered = sorted((g for g in groups if g.feature is not STATES), key=lambda g: (PLACES[g.name], g.every, g))
    terms = []
    for (name, every), alike in groupby(ordered, lambda group: (group.name, group.every)):
        term = f"{name}@{every}" if every > 1 else name
        signals = [group.channels for group in alike]
        if signals != usual_signals(contract, CATALOGUE[name]):
            term += ":" + "/".join("+".join(names[at] for at in signal) for signal in signals)
        terms.append(term)
    return terms
