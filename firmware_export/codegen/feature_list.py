"""This module makes the list of features that stands at the top of a model's C."""

from collections.abc import Sequence
from itertools import groupby

from edge_ml.model.metadata import FeatureColumn


def feature_list(columns: Sequence[FeatureColumn]) -> list[tuple[str, str]]:
    """Returns each feature's place in the row and its name.

    The `kernels` features share a line, as their names tell nothing.
    """
    lines = []
    for feature, run in groupby(enumerate(columns), key=lambda each: each[1]["feature"]):
        named = [(str(at), column["name"]) for at, column in run]
        if feature == "kernels" and len(named) > 1:
            meaning = "each is the share of a convolution's outputs that lie above a threshold"
            named = [(f"{named[0][0]} to {named[-1][0]}", f"{len(named):,} kernels: {meaning}")]
        lines += named
    return lines
