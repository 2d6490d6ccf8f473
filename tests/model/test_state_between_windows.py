from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from edge_ml import InputError
from edge_ml.data import examples_for
from edge_ml.data import windows as cutting
from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.ir import Graph, GraphError
from edge_ml.model import load
from edge_ml.model.events import EventRule
from tests.support.stateful import stateful_model, streaming_network

MODEL = stateful_model()
WINDOWS = np.random.default_rng(0).integers(-900, 900, (30, 4, 2))


def scores_of(*streams):
    return np.concatenate([MODEL.graph.run_anew(stream)["scores"] for stream in streams])


def test_an_array_is_one_stream_from_its_start_also_after_loading(tmp_path):
    MODEL.save(tmp_path / "m.edgeml")
    loaded = load(tmp_path / "m.edgeml")
    for _ in range(2):
        assert_array_equal(loaded.run(WINDOWS.astype(float))["scores"], scores_of(WINDOWS))
    assert not np.array_equal(scores_of(WINDOWS), scores_of(WINDOWS[:9], WINDOWS[9:]))


def test_a_graph_cannot_lose_its_updates():
    with pytest.raises(GraphError, match="does not update"):
        Graph(MODEL.input, MODEL.graph.outputs)


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("model", [MODEL, streaming_network(4, 4)], ids=["mixed", "int8"])
def test_an_engine_keeps_a_state_for_each_owner(name, model):
    engine, states, owners = open_engine(model, name)[1], model.layout.start(2), np.arange(15) % 2
    counts = WINDOWS.clip(*model.input.bounds)
    scores = np.concatenate([engine(part, states=states, owners=owners)["scores"] for part in np.split(counts, 2)])
    for owner in range(2):
        own = np.tile(owners, 2) == owner
        alone = model.check_results(counts[own])
        assert_array_equal(scores[own], alone["scores"])
        assert_array_equal(states[[owner]], alone["states"])


def test_state_lasts_across_batches_and_starts_anew_after_a_gap(monkeypatch):
    monkeypatch.setattr(cutting, "BATCH_VALUES", 7 * MODEL.layout.words)
    times = np.arange(120) / 100 + 5 * (np.arange(120) >= 40) + 5 * (np.arange(120) >= 56)
    frame = pd.DataFrame(WINDOWS.reshape(-1, 2), columns=["x", "y"]).assign(time=times)
    assert_array_equal(MODEL.run(frame)["scores"], scores_of(*np.split(WINDOWS, [10, 14])))


def test_rows_that_are_whole_windows_keep_the_state_within_each_recording():
    model, rows = stateful_model(1, 1), WINDOWS[:, :1]
    frame = pd.DataFrame(rows[:, 0], columns=["x", "y"]).assign(recording=np.arange(30) // 20)
    expected = [model.graph.run_anew(part)["scores"] for part in np.split(rows, [20])]
    assert_array_equal(model.run(frame)["scores"], np.concatenate(expected))


def test_what_would_leave_windows_out_is_refused():
    with pytest.raises(GraphError, match="no trigger"):
        replace(MODEL, events=EventRule(50, 1, background=0, trigger=(9, 9)))
    examples = examples_for(MODEL, pd.DataFrame(WINDOWS.reshape(-1, 2), columns=["x", "y"]))
    with pytest.raises(InputError, match="4 samples apart, and not 2"):
        cutting.cut(examples.recordings, 4, 2).outputs(MODEL)
