"""Lists every window feature, each in one record. To add one, write its formula and enter it here."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from edge_ml.features import kernels, spectrum, statistics
from edge_ml.quantize.value import Value


class Price(NamedTuple):
    """Holds the cost of a feature, as measured on a Cortex-M0+ with windows of 128 samples."""

    instructions_per_sample: int
    code_bytes: int


@dataclass(frozen=True)
class Feature:
    name: str
    """This is the name that `--features` takes."""
    meaning: str
    """The report describes the feature with these plain words."""
    formula: Callable[..., Value]
    """The formula takes a `Window`, or two for a feature of pairs."""
    price: Price = Price(0, 0)  # noqa: RUF009
    """The price leaves out the sweep and the energy, which features share."""
    _: KW_ONLY
    needs_sweep: bool = True
    """Says whether it needs the sweep: the pass over the window that gives a signal's mean, min and max."""
    joins_sweep: bool = False
    """Says whether the C computes it within the sweep, which must then be over the very same signals."""
    needs_energy: bool = False
    """Says whether it needs a signal's sum of squares."""
    of_pairs: bool = False
    """Says whether it relates two channels."""
    of_all: bool = False
    """Says whether it reads all its channels together. Its formula then takes their samples and training windows."""
    column_name: str = "{feature} of {signal}"
    """This template names each of its columns, and may also hold {band}."""


KERNELS = Feature(
    "kernels", "patterns in time", kernels.kernel_shares, needs_sweep=False, of_all=True, column_name="kernel {band}"
)
BAND = "{feature} band {band} of {signal}"
WINDOW_FEATURES = (
    Feature("mean", "average level", statistics.mean),
    Feature("min", "lowest value", statistics.minimum),
    Feature("max", "highest value", statistics.maximum),
    Feature("p2p", "peak to peak", statistics.peak_to_peak),
    Feature("std", "size of the swings", statistics.std, Price(0, 190), needs_energy=True),
    Feature("stdev", "size of the swings", statistics.stdev, Price(22, 450)),
    Feature("rms", "root mean square", statistics.rms, Price(2, 360), needs_energy=True),
    Feature("crossings", "crossings of the mean", statistics.crossings, Price(19, 150)),
    Feature("duty", "share of the time that it is high", statistics.duty, Price(12, 90)),
    Feature("changes", "how often it changes", statistics.changes, Price(14, 70), needs_sweep=False),
    Feature("crest", "peak over typical swing", statistics.crest, Price(1, 200), needs_energy=True),
    Feature("kurtosis", "how spiky it is", statistics.kurtosis, Price(26, 330), needs_energy=True),
    Feature(
        "parts",
        "shape over time",
        statistics.parts,
        Price(7, 380),
        needs_sweep=False,
        column_name="mean of part {band} of {signal}",
    ),
    Feature("haar", "coarse frequency bands", spectrum.haar, Price(10, 330), joins_sweep=True, column_name=BAND),
    Feature("fft", "frequency bands", spectrum.fft, Price(105, 1500), column_name=BAND),
    Feature("fine", "narrow frequency bands", spectrum.fine, Price(117, 1500), column_name=BAND),
    Feature(
        "corr", "how channels move together", statistics.correlation, Price(33, 880), needs_energy=True, of_pairs=True
    ),
    Feature("area", "which channel leads", statistics.area, Price(66, 1000), needs_energy=True, of_pairs=True),
    KERNELS,
)
VALUE = Feature("value", "the reading itself", statistics.value, needs_sweep=False, column_name="{signal}")
"""This is the only feature of a window of one sample."""
STATES = Feature(
    "states",
    "time in each state",
    statistics.state_shares,
    needs_sweep=False,
    column_name="share of {signal} in state {band}",
)
"""Every channel of states gets this feature. Its formula takes the channel's counts and its number of states."""

CATALOGUE = {feature.name: feature for feature in (VALUE, *WINDOW_FEATURES, STATES)}
"""Maps names to features, in the order of a model's columns."""
FEATURES = tuple(feature.name for feature in WINDOW_FEATURES)
"""A user chooses features by these names."""
DEFAULT_FEATURES = ("mean", "min", "max", "std", "fft")
HELD_FEATURES = ("mean", "min", "max", "std", "crossings", "duty", "changes", "crest", "kurtosis", "parts")
"""A log of changes is told by its levels, and by how long and how often they hold."""
