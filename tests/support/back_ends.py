"""Holding every back end to the reference."""

import numpy as np

from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.ir.extremes import extreme_counts
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support.families import assert_same_outputs


def everywhere(model, X):
    """The predictions, once every engine and a chip have given the same integers."""
    counts = np.concatenate(
        [model.quantize(X).reshape(-1, *model.graph.input.shape), extreme_counts(model.graph.input)]
    )
    for engine in ENGINES:
        assert_same_outputs(open_engine(model, engine)[1](counts), model.graph.run(counts))
    assert verify(model, CHIPS["cortex-m0"], [counts[:10]]).mismatches == 0
    return model.predict(X).tolist()
