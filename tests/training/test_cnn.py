import numpy as np
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.stages import fitting
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support.families import motors


@pytest.mark.slow
def test_a_seed_gives_the_same_network():
    first, again = (edge_ml.train(motors(), model="cnn", window=32, epochs=1, seed=1).content for _ in range(2))
    assert first == again


def test_a_cnn_knows_activities_of_unseen_people_within_its_budget(shared_data, monkeypatch):
    fits = []
    monkeypatch.setattr(
        "edge_ml.stages.heads.supervised.fit", lambda *given: fits.append((given, fitting.fit(*given))) or fits[-1][1]
    )
    model = edge_ml.train(shared_data / "hapt" / "train.csv.gz", model="cnn", window=128, hop=64)
    examples = examples_for(model, shared_data / "hapt" / "test.csv.gz")
    truth = examples.labels(model.labels)[0]
    integer = (examples.run(model.contract, model.graph.run)["prediction"][:, 0] == truth).mean()
    (features, _, chain, _), fitted = fits[-1]
    x = chain.encoder.prepared(features, chain)
    floats = [fitted.estimator.predict(counts * x.step + x.zero) for counts in examples.counts(model.contract)]
    assert integer >= 0.9
    assert abs(integer - (np.concatenate(floats) == truth).mean()) <= 0.005
    for chip in ("cortex-m0", "cortex-m4"):
        report = verify(model, CHIPS[chip], examples[::100].counts(model.contract))
        assert report.mismatches == 0 and report.flash_bytes <= 18_000 and report.ram_bytes <= 4500
