"""Reads a battery-powered node from its TOML file, and turns it into a decision process."""

import math
from itertools import pairwise, product
from os import PathLike
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from scipy.sparse import csr_array
from scipy.special import pdtrc

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model import load
from edge_ml.policies.process import Process, Space, StateReading, check_size
from edge_ml.settings import converted, read_toml

ACTIONS = ("sleep", "sample", "classify", "transmit")
"""Each action also does, and pays for, those before it."""
TRANSMIT = ACTIONS.index("transmit")
FORESIGHT_DAYS = 14
"""The default discount makes a node look about this far ahead."""
MAX_OUTCOMES = 40_000_000
DAY_MINUTES = 1440
ROUNDING = 1e-9
"""A charge that lacks less than this many levels still pays for the action."""

Amount = Annotated[float, Meta(ge=0, le=1e15)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, le=10_000)]
Day = Meta(min_length=24, max_length=24)


class Section(Struct, forbid_unknown_fields=True):
    pass


class Battery(Section):
    joules: Positive
    levels: Annotated[int, Meta(ge=2)] = 101


class Weather(Section):
    sun: Share
    days: Positive


class Harvest(Section):
    joules_per_hour: Amount | Annotated[list[Amount], Day] = 0.0
    weather: Annotated[list[Weather], Meta(min_length=1, max_length=8)] = msgspec.field(
        default_factory=lambda: [Weather(1, 1)]
    )

    def __post_init__(self) -> None:
        self.weather.sort(key=lambda kind: kind.sun)
        if any(b.sun - a.sun < 0.001 for a, b in pairwise(self.weather)):
            raise InputError("each kind of weather needs a sun of its own, by which the node tells it")


class ClassifierEnergy(Section):
    model: str
    joules_per_instruction: Positive
    predictions: Positive
    """The model makes this many predictions in one step."""
    chip: str | None = None

    def joules(self, folder: Path) -> float:
        from firmware_export.targets.chips import chip_named

        model = load(folder / Path(self.model).expanduser())
        known = model.facts.get("cost", {})
        chip = chip_named(self.chip or known.get("chip", "cortex-m0"))
        if known.get("chip") == chip.name:
            instructions = int(known["instructions"])
        else:
            from firmware_export.verify.cost import cost

            instructions = int(cost(model, chip, model.check_counts).instructions)
        return instructions * self.joules_per_instruction * self.predictions


class Energy(Section):
    sleep: Amount
    sample: Amount
    classify: Amount | ClassifierEnergy
    transmit: Amount


class Events(Section):
    per_hour: Rate | Annotated[list[Rate], Day]
    caught_by_sample: Share = 0.0
    caught_by_classify: Share = 1.0
    queue: Annotated[int, Meta(ge=1, le=100)] = 3


class Costs(Section):
    missed_event: Positive
    waiting_hour: Amount | None = None
    flat_hour: Amount | None = None


class BatteryNode(Section):
    battery: Battery
    energy: Energy
    events: Events
    costs: Costs
    harvest: Harvest = msgspec.field(default_factory=Harvest)
    step_minutes: Annotated[int, Meta(ge=1)] = 60

    def __post_init__(self) -> None:
        if DAY_MINUTES % self.step_minutes:
            raise InputError(f"step_minutes is {self.step_minutes}, and must divide a day's 1,440")

    @property
    def periods(self) -> int:
        """Returns the number of steps in a day."""
        return DAY_MINUTES // self.step_minutes

    @property
    def discount(self) -> float:
        return 1 - 1 / (FORESIGHT_DAYS * self.periods)

    @property
    def space(self) -> Space:
        """Returns the readings and actions. The battery comes last, so that the policy has long runs of one action."""
        levels = self.battery.levels
        # Refuse a huge node before its edges are listed.
        parts = f" ({levels:,} of battery.levels × {self.periods:,} of step_minutes)"
        check_size(levels * self.periods, len(ACTIONS), parts)

        readings = [StateReading("hour", 0, 24, edges=tuple(24 * at / self.periods for at in range(1, self.periods)))]
        suns = [kind.sun for kind in self.harvest.weather]
        if len(suns) > 1:
            readings.append(StateReading("sun", 0, 1, edges=tuple((a + b) / 2 for a, b in pairwise(suns))))
        readings.append(StateReading("waiting", 0, self.events.queue))
        top = levels - 1
        charges = tuple(100 * (at + 0.5) / top for at in range(top))
        readings.append(StateReading("battery", 0, 100, edges=charges, unit="%"))
        return Space(tuple(readings), ACTIONS)

    def per_step(self, hourly: float | list[float]) -> Floats:
        """Spreads an amount that is given by the hour over the periods of the day."""
        by_minute = np.repeat(np.broadcast_to(hourly, 24), 60) / 60
        return np.asarray(by_minute.reshape(self.periods, -1).sum(axis=1))

    def tables(self) -> "StepTables":
        hours = self.step_minutes / 60
        costs = self.costs
        energy = self.energy
        suns, days = np.array([(kind.sun, kind.days) for kind in self.harvest.weather]).T
        change = -np.expm1(-hours / 24 / days)  # for each weather, the chance that it ends within a step
        weather = same = np.eye(len(days))
        if len(days) > 1:  # any other kind is equally likely to follow
            weather = same + change[:, None] * ((1 - same) / (len(days) - 1) - same)
        if not isinstance(energy.classify, int | float):
            raise InputError("energy.classify names a model that is not measured yet. Use read_node.")
        return StepTables(
            harvest=np.outer(self.per_step(self.harvest.joules_per_hour), suns),
            weather=weather,
            climate=1 / change / (1 / change).sum(),
            events=self.per_step(self.events.per_hour),
            needs=np.cumsum([energy.sleep, energy.sample, energy.classify, energy.transmit]),
            catches=np.array([0, self.events.caught_by_sample, *[self.events.caught_by_classify] * 2]),
            waiting_cost=hours * (costs.missed_event / 100 if costs.waiting_hour is None else costs.waiting_hour),
            flat_cost=hours * (costs.missed_event if costs.flat_hour is None else costs.flat_hour),
        )


class StepTables(Struct, frozen=True):
    """Holds a node's figures for one step."""

    harvest: Floats
    """The node harvests this many joules, as period × weather."""
    weather: Floats
    """These are the chances of the next step's weather, as weather × next weather."""
    climate: Floats
    """Each weather has this share of the time."""
    events: Floats
    """Each period has this many events on average."""
    needs: Floats
    """Each action takes this many joules."""
    catches: Floats
    """Each action catches this share of the events."""
    waiting_cost: float
    flat_cost: float


def read_node(path: str | PathLike[str]) -> BatteryNode:
    """Reads a node's TOML file. If the file names a model for classifying, its energy is worked out in joules."""
    path = Path(path)
    node = converted(read_toml(path), BatteryNode, str(path))
    if isinstance(node.energy.classify, ClassifierEnergy):
        try:
            node.energy.classify = node.energy.classify.joules(path.parent)
        except InputError as error:
            raise InputError(f"{path}, energy.classify: {error}") from None
    return node


def from_node(node: BatteryNode) -> Process:
    """Builds a node's decision process.

    A charge between two levels goes to either by chance, so that no energy is made or lost on average.
    """
    space = node.space
    tables = node.tables()
    queue = node.events.queue
    top = node.battery.levels - 1
    shape = (node.periods, len(tables.weather), queue + 1, top + 1, len(ACTIONS))
    if (outcomes := math.prod(shape) * 2 * shape[1] * shape[2]) > MAX_OUTCOMES:
        raise InputError(
            f"There are too many states: they have {outcomes:,} outcomes, and the most is {MAX_OUTCOMES:,}. "
            "Lower battery.levels or events.queue, or raise step_minutes."
        )
    period, weather, waiting, level, action = np.indices(shape).reshape(5, -1)
    charge = level + (tables.harvest[period, weather] - tables.needs[action]) * top / node.battery.joules
    flat = charge < -ROUNDING
    charge = charge.clip(0, top)
    kept = np.where(flat | (action == TRANSMIT), 0, waiting)
    mean = tables.events[period] * tables.catches[action] * ~flat

    def at_least(held: int) -> Floats:
        """Returns the chance that at least `held` events wait after the step."""
        return np.where(held <= kept, 1, pdtrc((held - kept - 1).clip(0), mean)) * (held <= queue)

    tails = [at_least(held) for held in range(queue + 2)]
    held = np.sum(tails[1:], axis=0)
    missed = tables.events[period] - (held - kept) + waiting * flat
    costs = node.costs.missed_event * missed + tables.waiting_cost * held + tables.flat_cost * flat

    parts = []
    for sky, count, up in product(range(shape[1]), range(queue + 1), (0, 1)):
        rounding = np.abs(1 - up - charge % 1)  # the chance that the charge rounds up, or down if `up` is 0
        chance = tables.weather[weather, sky] * (tails[count] - tails[count + 1]) * rounding
        rows = np.flatnonzero(chance > 0)
        after = ((period[rows] + 1) % node.periods, sky, count, charge[rows].astype(int) + up)
        parts.append((chance[rows], rows, np.ravel_multi_index(after, shape[:-1])))
    chances, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    start = np.zeros(shape[:-1])
    start[0, :, 0] = tables.climate[:, None] / (top + 1)
    transitions = csr_array((chances, (rows, columns)), shape=(len(action), space.states))
    rewards = -costs.reshape(space.states, -1)
    return Process(space, transitions, rewards, start=start.ravel(), phases=node.periods)
