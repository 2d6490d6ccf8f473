"""What a feature's formula reads: the samples of some signals, and what other formulas have computed from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps

from edge_ml.quantize.value import Value, side_by_side

Columns = tuple[int, ...]
Formula = Callable[["Window"], Value]


@dataclass(frozen=True)
class Signals:
    """Samples with a column for each signal. A signal is a channel, or a sensor's magnitude."""

    counts: Value
    bands: int
    """How many FFT bands the user asked for."""
    sweeps: Sequence[Columns]
    """The blocks of columns whose mean, min and max the C computes in one pass each."""
    squared: Columns
    """The columns whose energy is computed."""
    windows: dict[Columns, "Window"] = field(default_factory=dict)

    def __getitem__(self, columns: Columns) -> "Window":
        return self.windows.setdefault(columns, Window(self, columns))


@dataclass(frozen=True, eq=False)
class Window:
    """Some columns of the signals."""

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
    """Every use of the formula on one window gets the same nodes, so the model computes it once."""

    @wraps(formula)
    def remembered(window: Window) -> Value:
        if formula not in window.computed:
            window.computed[formula] = formula(window)
        return window.computed[formula]

    return remembered


def in_blocks(blocks_of: Callable[[Signals], Sequence[Columns]]) -> Callable[[Formula], Formula]:
    """The formula is computed once for each block of columns, and every other window picks its columns from those."""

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
