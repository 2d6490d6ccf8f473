"""Finding the window features in a model's graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.features import front
from edge_ml.features.groups import DEFAULT_BANDS, Group, groups_of
from edge_ml.ir import Floats, Ints, Node, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.graph import ordered
from edge_ml.model import Model
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.quantize.counts import counts_of


class Row(NamedTuple):
    node: Node
    groups: list[Group]
    """For each column."""
    values: Ints


def guard_nodes(model: Model) -> list[Node]:
    """The range guard reads the samples themselves, beside the features."""
    return [node for node in model.graph.nodes if node.name == OUT_OF_RANGE]


def feature_row(model: Model, counts: NDArray[Any]) -> Row | None:
    """The first row through which all answers pass, with each column known by its values.

    The facts alone do not tell the columns, since trees drop the features that they never read.
    """
    contract, graph = model.contract, model.graph
    if contract.window == 1 or not model.facts.get("features"):
        return None
    source = counts_of(contract)
    full = front(
        contract, source, groups_of(contract, model.facts["features"]), model.facts.get("bands", DEFAULT_BANDS)
    )
    probes = np.concatenate([counts[:50], extreme_counts(graph.input)])
    columns = evaluate([full.value.node], {source.node: probes})[0][:, 0].T
    known = {column.tobytes(): group for column, (group, _) in zip(columns, full.columns, strict=True)}
    guards = guard_nodes(model)
    for node in graph.nodes:
        if node.inputs and node.shape[0] == 1 and graph.input not in ordered(graph.outputs.values(), {node, *guards}):
            found = [column.tobytes() for column in evaluate([node], {graph.input: probes})[0][:, 0].T]
            if known.keys() >= set(found):
                return Row(node, [known[key] for key in found], evaluate([node], {graph.input: counts})[0])
    return None


def described(counts: NDArray[Any]) -> Floats:
    """For a model that reads raw samples: a row as it is, or each channel's level, spread and roughness."""
    x = counts.astype(np.float64)
    if x.shape[1] == 1:
        return x[:, 0]
    return np.hstack([x.mean(axis=1), np.log1p(x.std(axis=1)), np.log1p(np.abs(np.diff(x, axis=1)).mean(axis=1))])
