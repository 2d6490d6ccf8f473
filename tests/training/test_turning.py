"""--turn trains on turned copies of the windows, and validates on the recorded ones alone."""

import numpy as np
import pandas as pd

import edge_ml
from edge_ml.stages.turning import turned


def worn(tilt, seed):
    """A sensor swings gently or hard along one line, from which its z axis is tilted by so many degrees."""
    rng = np.random.default_rng(seed)
    recording = np.arange(1920) // 160
    swing = np.sin(np.arange(1920)) * (1 + recording % 2)
    line = [np.sin(np.radians(tilt)), 0, np.cos(np.radians(tilt))]
    frame = pd.DataFrame(np.outer(swing, line) + rng.normal(0, 0.02, (1920, 3)), columns=["ax", "ay", "az"])
    return frame.assign(label=np.where(recording % 2, "hard", "gentle"), recording=recording)


def test_the_sensors_of_a_window_turn_alike_within_the_angle_and_other_channels_stay():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 5, 3))
    windows = np.concatenate([vectors, np.ones((200, 5, 1)), 2 * vectors], axis=2)
    result = turned([[0, 1, 2], [4, 5, 6]], 30, windows, rng)
    first, other, second = np.split(result, [3, 4], axis=2)
    np.testing.assert_allclose(second, 2 * first)
    np.testing.assert_allclose(first @ first.transpose(0, 2, 1), vectors @ vectors.transpose(0, 2, 1), atol=1e-9)
    angles = np.degrees(np.arccos(((first * vectors).sum(2) / (vectors**2).sum(2)).clip(max=1)))
    assert (other == 1).all() and 25 < angles.max() <= 30


def test_a_tilted_sensor_is_known_after_training_on_turned_ones():
    options = {"model": "lda", "window": 16, "hop": 16, "features": "std"}
    plain, turning = (edge_ml.train(worn(0, 0), turn=turn, **options) for turn in (None, 60))
    assert plain.facts["validation"]["examples"] == turning.facts["validation"]["examples"] == 120
    assert edge_ml.evaluate(plain, worn(50, 1))["accuracy"] == 0.5
    assert edge_ml.evaluate(turning, worn(50, 1))["accuracy"] == 1
