"""Windows that overlap in memory share the columns of a graph's sliding part, and get the reference's answers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.data import Reading
from edge_ml.data.loading import read_recordings
from edge_ml.data.windows import cut
from edge_ml.engines.runner import open_engine
from edge_ml.ir.overlap import overlap_in, sharing, windows_of
from tests.support.sliding_graphs import random_chain, word_spotter


def noise(samples, window):
    rng = np.random.default_rng(0)
    lo, hi = int(window.bounds.lo.min()), int(window.bounds.hi.max())
    return rng.integers(lo, hi + 1, (samples, window.shape[1])) >> rng.integers(7, size=(samples, 1))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        assert_array_equal(found[name], expected[name])


def test_random_layers_answer_overlapping_windows_as_the_reference():
    shared = 0
    for seed in range(40):
        graph, hop = random_chain(seed)
        window = graph.input.shape[0]
        windows = windows_of(noise(window * (5 + seed % 8), graph.input), window, hop)
        engine = sharing(graph)
        assert_same(engine(windows), graph.run(windows.copy()))
        shared += any(getattr(engine, "by_hop", {}).values())
    assert shared > 15


@pytest.mark.parametrize("name", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_real_values_of_a_recording_never_reach_the_engine_as_single_windows(name):
    model = word_spotter(2000, 6)
    contract = model.contract
    windows = windows_of(noise(contract.window + 30 * contract.hop, model.input) / 1.5, contract.window, contract.hop)
    _, engine = open_engine(model, name)
    engine.plain = None
    assert_same(model.outputs_of(engine, windows), model.outputs_of(model.graph.run, windows.copy()))


def test_only_windows_that_share_their_memory_count_as_overlapping():
    samples = np.arange(60).reshape(20, 3)
    windows = windows_of(samples[:, 1:], 8, 3)
    assert_array_equal(overlap_in(windows).samples, samples[:, 1:])
    assert overlap_in(windows[::2]).hop == 6
    others = [windows.copy(), np.asfortranarray(windows), windows[::-1], windows[::3], windows[:, ::2], windows[:1]]
    assert not any(map(overlap_in, [*others, np.broadcast_to(samples, (4, 20, 3)), windows.tolist()]))


def test_views_hold_the_same_windows_as_batches_in_the_same_order():
    values = np.random.default_rng(0).normal(size=(3, 200, 2))
    examples = cut(read_recordings(values, np.arange(3), Reading()), window=32, hop=2)
    chosen = examples[np.r_[0:5, 20:100, 3, 254:240:-1, 120:255]]
    views = list(chosen.views())
    assert_array_equal(np.concatenate(views), np.concatenate(list(chosen.batches())))
    assert [bool(overlap_in(view)) for view in views] == [False, True, True, False, True, True]


def test_a_model_with_a_sharing_engine_can_be_pickled():
    model = word_spotter(2000, 6)
    counts = noise(model.contract.window, model.input)[None]
    assert_same(pickle.loads(pickle.dumps(model.engine))(counts), model.graph.run(counts))
