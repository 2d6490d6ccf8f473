"""The distance behind the answer "unknown" is that from a Gaussian for the predicted class."""

import numpy as np
import pandas as pd
import pytest

import edge_ml


def rejected(model, X):
    return (model.predict(np.asarray(X, float)) == "unknown").mean()


def test_a_tight_class_rejects_what_a_wide_one_accepts():
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(0, 0.2, (300, 6)), rng.normal(12, 2, (300, 6))])
    model = edge_ml.train(X, np.repeat(["tight", "wide"], 300), model="lda", unknown=True)
    step = np.array([2, -2, 2, -2, 2, -2])
    assert model.predict(np.array([step, 12 + step], float)).tolist() == ["unknown", "wide"]


def test_features_that_move_together_in_training_are_unknown_when_they_part():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = rng.normal(0, 1, (600, 1)) + rng.normal(0, 0.05, (600, 4)) + np.outer(y, [0, 0, 0, 2])
    model = edge_ml.train(X, y, model="lda", unknown=True)
    assert rejected(model, [[1, 1, 1, 1], [-1, -1, -1, 1]]) == 0
    assert rejected(model, [[1, -1, 1, 1], [-1, 1, -1, 1]]) == 1


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_one_odd_subject_does_not_set_the_limit(share):
    rng = np.random.default_rng(0)

    def rows(count):
        return rng.normal(size=(count, 4)) + np.outer(np.arange(count) % 2, [9, 0, 0, 0])

    frame = pd.DataFrame(rows(3000), columns=list("abcd")).assign(label=np.tile(["off", "on"], 1500))
    frame["subject"] = np.arange(3000) // 250
    frame.loc[frame["subject"] == 0, "b"] += np.tile([3, -3, -3, 3, 0], 50)
    model = edge_ml.train(frame, model="lda", window=1, false_rejections=share)
    assert rejected(model, rows(5000)) == pytest.approx(share, rel=0.5)


@pytest.mark.slow
def test_kernels_tell_a_rhythm_that_training_never_saw():
    rng = np.random.default_rng(0)

    def waves(periods):
        phases = np.arange(64) / periods[:, None] + rng.random((len(periods), 1))
        return (np.sin(2 * np.pi * phases) + rng.normal(0, 0.2, phases.shape))[..., None]

    known = np.tile([6, 24], 100)
    model = edge_ml.train(waves(known), known, model="ridge", features="kernels", keep=128, false_rejections=0.05)
    assert rejected(model, waves(np.full(100, 11))) > 0.9
    assert rejected(model, waves(known)) < 0.12
