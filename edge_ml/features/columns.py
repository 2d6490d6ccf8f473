"""Names a model's feature columns, for its metadata."""

from collections.abc import Sequence
from dataclasses import replace

from edge_ml.features.groups import Group
from edge_ml.features.series import TimeSeries
from edge_ml.model import Contract, Model
from edge_ml.model.metadata import FEATURE_ROW, FeatureColumn


def column_name(contract: Contract, group: Group, band: int) -> str:
    """Returns a name such as "haar band 2 of ax". Bands count from 1 in it, and a state goes by its own name."""
    names = [contract.names[at] for at in group.channels]
    signal = f"the magnitude of {'+'.join(names)}" if group.axes > 1 else " and ".join(names)
    states = contract.channels[group.channels[0]].states
    template = group.feature.column_name
    name = template.format(feature=group.name, signal=signal, band=states[band] if states else band + 1)
    return f"{name}, on 1 sample in {group.every}" if group.every > 1 else name


def with_columns(model: Model, series: TimeSeries, columns: Sequence[tuple[Group, int]]) -> Model:
    """Returns the model with its feature row described in its facts.

    A model that reads its input as it is, or reads nothing, has no such row.
    """
    if not model.graph.node_named(FEATURE_ROW):
        return model
    described = [
        FeatureColumn(
            name=column_name(series.layout, group, band),
            feature=group.name,
            channels=sorted(set(map(series.channel_of, group.channels))),
            every=group.every,
        )
        for group, band in columns
    ]
    return replace(model, facts=model.facts | {"columns": described})
