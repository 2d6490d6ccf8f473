"""Lists the detectors that `--model auto` prefers, from the richest to the cheapest."""

from dataclasses import replace

from edge_ml.features.groups import numeric
from edge_ml.model import Task
from edge_ml.model.names import listed
from edge_ml.stages.catalogue import with_features
from edge_ml.stages.chain import Chain, Plan

VIEWS = (
    ("mean,min,max,std,crossings,crest,kurtosis,parts,fine,kernels", 128),
    ("mean,min,max,std,parts,fine,kernels", 64),
    ("mean,min,max,std,parts,fine", None),
)
"""Each has its features, and how many kernels it keeps."""
SHORTEST_WINDOW = 16
"""A shorter window has too little of a spectrum or of patterns to judge them apart."""
SET_THE_FEATURES = frozenset({"adaptive", "pca", "scale"})
"""With these options, the usual features are learned on or transformed as one row."""


def views_to_try(plan: Plan, chain: Chain, window: int) -> list[Chain]:
    """Returns none for sound, for a log of changes, or if the user has a say in the features."""
    is_open = plan.features is None and plan.usual_features is None and not plan.others & SET_THE_FEATURES
    has_waves = numeric(chain.contract) and window >= SHORTEST_WINDOW and not plan.recordings.is_held
    if chain.task is not Task.ANOMALY or not is_open or not has_waves:
        return []
    return [
        replace(with_features(chain, listed(terms)), kind="views").with_options(
            keep=kernels and chain.keywords.get("keep", kernels)
        )
        for terms, kernels in VIEWS
    ]
