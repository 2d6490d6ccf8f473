"""Holds what a feature's formula reads: the samples of some signals, and what other formulas have computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps

from edge_ml.quantize.value import Value, side_by_side

Columns = tuple[int, ...]
Formula = Callable[["Window"], Value]


@dataclass(frozen=True)
class Signals:
    """Holds samples with a column for each signal. A signal is a channel, or a sensor's magnitude."""

    counts: Value
    bands: int
    """The user asked for this many FFT bands."""
    sweeps: Sequence[Columns]
    """For each of these blocks of columns, the C computes the mean, min and max in one pass."""
    squared: Columns
    """The energy is computed for these columns."""
    windows: dict[Columns, "Window"] = field(default_factory=dict)

    def __getitem__(self, columns: Columns) -> "Window":
        return self.windows.setdefault(columns, Window(self, columns))


@dataclass(frozen=True, eq=False)
class Window:
    """Selects some columns of the signals, and caches what formulas compute from them."""

    signals: Signals
    columns: Columns
    computed: dict[Formula, Value] = field(default_factory=dict)

    @cached_property
    def counts(self) -> Value:
        return self.signals.counts[list(self.columns)]

    @property
    def samples(self) -> int:
        return self.counts.node.shape[0]


def once(formula: Formula) -> Formula:
    """Caches a formula, so that every use on one window gets the same nodes and the model computes it once."""

    @wraps(formula)
    def remembered(window: Window) -> Value:
        if formula not in window.computed:
            window.computed[formula] = formula(window)
        return window.computed[formula]

    return remembered


def in_blocks(blocks_of: Callable[[Signals], Sequence[Columns]]) -> Callable[[Formula], Formula]:
    """Makes a decorator that computes a formula once for each block of columns.

    Other windows pick theirs from those.
    """

    def decorate(formula: Formula) -> Formula:
        @once
        @wraps(formula)
        def shared(window: Window) -> Value:
            blocks = blocks_of(window.signals)
            if window.columns in blocks:
                return formula(window)
            needed = [block for block in blocks if set(block) & set(window.columns)]
            together = side_by_side([shared(window.signals[block]) for block in needed])
            order = [column for block in needed for column in block]
            return together[[order.index(column) for column in window.columns]]

        return shared

    return decorate


in_sweeps = in_blocks(lambda signals: signals.sweeps)
in_squared_columns = in_blocks(lambda signals: [signals.squared])
