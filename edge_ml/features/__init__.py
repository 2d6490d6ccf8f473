"""Builds the features of a window as parts of the graph. `catalogue` lists them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.features.catalogue import CATALOGUE, KERNELS, STATES
from edge_ml.features.groups import Group, numeric
from edge_ml.features.series import TimeSeries
from edge_ml.features.statistics import magnitudes, one_hot
from edge_ml.features.window import Columns, Signals
from edge_ml.ir import build
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.quantize.value import Value, side_by_side


class FeatureRow(NamedTuple):
    """Holds all the features of a window, as the one row that the learner reads."""

    series: TimeSeries
    value: Value
    columns: list[tuple[Group, int]]
    """Gives each column's group, and which of the group's bands or states it is."""

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(group for group, _ in self.columns))


def raw_samples(series: TimeSeries) -> Value:
    """Returns the numeric channels as they are, and then a column for each state."""
    contract, counts = series.layout, series.value
    states = [one_hot(counts[[at]], len(c.states)) for at, c in enumerate(contract.channels) if c.states]
    return side_by_side([counts[numeric(contract)], *states] if numeric(contract) else states)


def every_nth(counts: Value, every: int) -> Value:
    rows = np.arange(0, counts.node.shape[0], every)
    return counts.derive(build.take(counts.node, rows, axis=0), counts.step, counts.zero)


def lower_features(
    series: TimeSeries, groups: Sequence[Group], bands: int, typical: NDArray[Any] | None = None
) -> FeatureRow:
    """Builds the row of the groups, which must be `in_order`. Kernels need `typical`, the counts of some windows."""
    contract, counts = series.layout, series.value
    of_numbers = [group for group in groups if group.feature not in (STATES, KERNELS)]
    of_states = [group for group in groups if group.feature is STATES]
    parts, columns = [], []
    for _, of_same_samples in groupby(of_numbers, lambda group: (group.every, group.axes)):
        for alike, part in lower_together(counts, list(of_same_samples), bands):
            parts.append(part)
            columns += [(group, band) for band in range(part.node.shape[0]) for group in alike]
    rows = [flattened(list(same_width)) for _, same_width in groupby(parts, lambda part: part.width)]
    for group in (group for group in groups if group.feature is KERNELS):
        assert typical is not None
        samples = every_nth(counts, group.every)[list(group.channels)]
        rows.append(KERNELS.formula(samples, series.on(typical)[:, :: group.every, list(group.channels)]))
        columns += [(group, kernel) for kernel in range(rows[-1].width)]
    for group in of_states:
        states = len(contract.channels[group.channels[0]].states)
        rows.append(STATES.formula(counts[list(group.channels)], states))
        columns += [(group, state) for state in range(states)]
    return FeatureRow(series, side_by_side(rows).named(FEATURE_ROW), columns)


def lower_together(counts: Value, groups: Sequence[Group], bands: int) -> list[tuple[list[Group], Value]]:
    """Builds groups that read the same samples, and so share work. Returns each feature's groups, and its values."""
    samples = every_nth(counts, groups[0].every)
    reads: dict[Group, Columns] = {group: group.channels for group in groups}
    if groups[0].axes > 1:
        sensors = sorted(set(reads.values()))
        samples = magnitudes(samples, sensors)
        reads = {group: (sensors.index(group.channels),) for group in groups}

    joined = {at for group in groups if group.feature.joins_sweep for at in reads[group]}
    swept = {at for group in groups if group.feature.needs_sweep for at in reads[group]}
    squared = {at for group in groups if group.feature.needs_energy for at in reads[group]}
    sweeps = [tuple(sorted(joined)), tuple(sorted(swept - joined))]
    signals = Signals(samples, bands, sweeps, tuple(sorted(squared)))

    lowered = []
    for name, same_feature in groupby(groups, lambda group: group.name):
        alike = list(same_feature)
        windows = [signals[columns] for columns in zip(*(reads[group] for group in alike), strict=True)]
        lowered.append((alike, CATALOGUE[name].formula(*windows)))
    return lowered


def flattened(parts: Sequence[Value]) -> Value:
    """Joins values of equal width into one row, band after band."""
    if len(parts) == 1 and parts[0].node.shape[0] == 1:
        return parts[0]
    stacked = build.concat([part.node for part in parts], axis=0).named("features")
    step = np.concatenate([np.tile(part.step, part.node.shape[0]) for part in parts])
    zero = np.concatenate([np.tile(part.zero, part.node.shape[0]) for part in parts])
    return parts[0].derive(build.reshape(stacked, 1, stacked.size), step, zero)
