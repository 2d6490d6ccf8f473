"""Estimates what features cost, to choose among them before anything is compiled."""

from collections.abc import Collection

from edge_ml.features.catalogue import CATALOGUE, Price
from edge_ml.features.groups import Group

SHARED_STEPS = {"sweep": Price(8, 260), "energy": Price(19, 200), "magnitude": Price(49, 100)}
"""Several features of one signal need these steps, and pay for them once."""
PRICES = SHARED_STEPS | {name: feature.price for name, feature in CATALOGUE.items()}
COLUMN = 70
"""It takes this many instructions to scale and weigh one more column."""


def steps_of(group: Group) -> set[Group]:
    """Returns the group's own computation, and the shared steps that it needs."""
    feature = group.feature
    steps = {group}
    signals = [(at,) for at in group.channels] if feature.of_pairs else [group.channels]
    if feature.needs_sweep:
        steps.update(Group("sweep", signal, group.every) for signal in signals)
    if feature.needs_energy:
        steps.update(Group("energy", signal, group.every) for signal in signals)
    if group.axes > 1:
        steps.add(group._replace(name="magnitude"))
    return steps


def price(groups: Collection[Group], window: int, widths: dict[Group, int]) -> float:
    """Returns the cost in instructions, with each byte of code counted as one. `widths` counts each group's columns."""
    steps = {step for group in groups for step in steps_of(group)}
    computing = sum(PRICES[step.name].instructions_per_sample * window / step.every for step in steps)
    weighing = COLUMN * sum(widths[group] for group in groups)
    code = sum(PRICES[name].code_bytes for name, _ in {(step.name, step.every) for step in steps})
    return computing + weighing + code
