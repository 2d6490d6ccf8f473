"""Roughly what features cost, to choose among them before anything is compiled."""

from collections.abc import Collection

from edge_ml.features.groups import Group
from edge_ml.features.window import SQUARING, SWEEPING

PRICES = {
    "sweep": (8, 260),
    "energy": (19, 200),
    "magnitude": (49, 100),
    "std": (0, 190),
    "rms": (2, 360),
    "crest": (1, 200),
    "kurtosis": (26, 330),
    "crossings": (19, 150),
    "corr": (33, 880),
    "parts": (7, 380),
    "haar": (10, 330),
    "fft": (105, 1500),
    "fine": (117, 1500),
}
"""Instructions for each sample and bytes of code, as measured on a Cortex-M0+ for windows of 128."""
COLUMN = 70
"""What it takes to scale and weigh one more number."""


def price(groups: Collection[Group], window: int, widths: dict[Group, int]) -> float:
    """Instructions, with each byte of code counted as one."""
    work = set(groups)
    for group in groups:
        signals = [(at,) for at in group.channels] if group.name == "corr" else [group.channels]
        bases = ["sweep"] * (group.name in (*SWEEPING, "haar")) + ["energy"] * (group.name in SQUARING)
        work |= {Group(base, signal, group.every) for base in bases for signal in signals}
        work |= {group._replace(name="magnitude")} if group.axes > 1 else set()
    steps = [(name, every) for name, _, every in work if name in PRICES]
    running = sum(PRICES[name][0] * window / every for name, every in steps) + COLUMN * sum(widths[g] for g in groups)
    return running + sum(PRICES[name][1] for name, _ in set(steps))
