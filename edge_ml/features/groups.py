"""Which features of which channels: as the user spells them, and as groups of columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from edge_ml.errors import InputError
from edge_ml.model import Contract
from edge_ml.model.names import folded

FEATURES = (
    *("mean", "min", "max", "p2p", "std", "rms", "crossings", "crest", "kurtosis"),
    *("parts", "haar", "fft", "fine", "corr"),
)
DEFAULT_FEATURES = ("mean", "min", "max", "std", "fft")
DEFAULT_BANDS = 8
AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])|[xyz]$|^[xyz]")


class Group(NamedTuple):
    """One feature, with all its bands or states: of a channel, of the magnitude across several, or corr of two."""

    name: str
    channels: tuple[int, ...]
    every: int = 1
    """It reads only every so-manyth sample."""

    @property
    def axes(self) -> int:
        """How many channels make one of its signals."""
        return 1 if self.name == "corr" else len(self.channels)


def numeric(contract: Contract) -> list[int]:
    return [at for at, channel in enumerate(contract.channels) if not channel.states]


def sensors(contract: Contract) -> list[tuple[int, ...]]:
    """Channels whose names differ only in x, y and z; failing that, three or six channels in threes."""
    found, channels = defaultdict(list), numeric(contract)
    for at in channels:
        if AXIS.search(name := folded(contract.names[at])):
            found[AXIS.sub("*", name, count=1), contract.channels[at].unit].append(at)
    named = [tuple(axes) for axes in found.values() if len(axes) in (2, 3)]
    return named or [tuple(channels[at : at + 3]) for at in range(0, len(channels), 3) if len(channels) in (3, 6)]


def usual_signals(contract: Contract, name: str) -> list[tuple[int, ...]]:
    channels = numeric(contract)
    if name == "corr":
        among = [channels] if len(channels) <= 6 else sensors(contract) or pairwise(channels)
        return [pair for some in among for pair in combinations(some, 2)]
    return [(at,) for at in range(len(contract.channels)) if (at in channels) != (name == "states")]


def in_order(groups: Iterable[Group]) -> tuple[Group, ...]:
    """The order of a model's columns, in which states come last."""
    names = ("value", *FEATURES, "states")
    return tuple(sorted(set(groups), key=lambda g: (-g.every, g.axes == 1, names.index(g.name), g.channels)))


def signal_named(contract: Contract, name: str, text: str) -> tuple[int, ...]:
    places = {str(at + 1): at for at in numeric(contract)} | {
        folded(contract.names[at]): at for at in numeric(contract)
    }
    channels = [places.get(folded(part), -1) for part in text.split("+")]
    if -1 in channels or len(set(channels)) != len(channels):
        raise InputError(
            f"--features {name}:{text} names no channel of numbers. There are {', '.join(contract.names)}."
        )
    if len(channels) not in {"corr": [2], "value": [1]}.get(name, [1, 2, 3]):
        raise InputError(f"--features {name}:{text}: corr takes two channels, a magnitude two or three, value one.")
    return tuple(sorted(channels))


def groups_of(contract: Contract, terms: Sequence[str]) -> tuple[Group, ...]:
    """A term is `std`, or `std:ax/ay/ax+ay+az` for some signals only. `magnitude` adds each sensor's to the former.

    `std@4` reads every fourth sample.
    A window of one sample is its own features. A channel of states always has each state's share of the window.
    """
    terms = [term.strip().casefold() for term in terms]
    groups = [Group("states", signal) for signal in usual_signals(contract, "states")]
    for head, _, signals in (term.partition(":") for term in terms if term != "magnitude"):
        name, _, every = head.partition("@")
        if every and not (re.fullmatch(r"[1-9]\d{0,4}", every) and 2 * int(every) <= contract.window):
            raise InputError(f"--features {head}: after @ comes a whole number, up to half the window.")
        if name not in (*FEATURES, "value") or (name == "value" and contract.window > 1):
            raise InputError(f'There is no feature "{name}". Choose from {", ".join(FEATURES)}, magnitude.')
        name = "value" if contract.window == 1 else name
        chosen = [signal_named(contract, name, text) for text in signals.split("/") if text]
        magnitudes = sensors(contract) * ("magnitude" in terms and name not in ("corr", "value"))
        groups += [
            Group(name, signal, int(every or 1)) for signal in chosen or usual_signals(contract, name) + magnitudes
        ]
    if not groups:
        raise InputError(f"--features {','.join(terms)} gives no feature of these channels. Add one, such as std.")
    return in_order(groups)


def terms_of(contract: Contract, groups: Iterable[Group]) -> list[str]:
    """What `groups_of` turns into these groups. A channel whose name is no plain word goes by its number."""
    plain = all(re.fullmatch(r"[^\W\d]\w*", name) for name in contract.names)
    names = contract.names if plain else [str(at + 1) for at in range(len(contract.names))]
    terms = []
    ordered = sorted((("value", *FEATURES).index(g.name), g.every, g) for g in groups if g.name != "states")
    for (name, every), alike in groupby((group for *_, group in ordered), lambda group: (group.name, group.every)):
        signals, head = [group.channels for group in alike], name + f"@{every}" * (every > 1)
        some = "/".join("+".join(names[at] for at in signal) for signal in signals)
        terms.append(head if signals == usual_signals(contract, name) else f"{head}:{some}")
    return terms
