"""A model's `predict` begins on NumPy, and goes over to the native engine without waiting for it."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest

from edge_ml.engines import fastest, native
from edge_ml.engines.fastest import FastestEngine
from edge_ml.engines.native import NativeEngine
from edge_ml.ir import Graph, build
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest, Sum
from tests.support.families import assert_same_outputs, fitted, real_and_extreme_counts

COUNTS = real_and_extreme_counts


@pytest.fixture
def model(monkeypatch):
    """One that has not been called yet, and whose first call is enough to start the compiler."""
    monkeypatch.setattr(fastest, "PATIENCE_SECONDS", 0)
    yield replace(fitted("linear-svm"))
    FastestEngine.builder.join()


def test_no_call_waits_for_the_compiler_and_later_ones_are_native(model, monkeypatch):
    may_finish, library = threading.Event(), native.cached_library
    monkeypatch.setattr(native, "cached_library", lambda graph: may_finish.wait() and library(graph))
    windows = model.contract.reals(COUNTS("linear-svm"))
    expected = model.graph.run(model.quantize(windows))
    for _ in range(2):
        assert_same_outputs(model.run(windows), expected)
    may_finish.set()
    FastestEngine.builder.join()
    monkeypatch.setattr(Graph, "run", None, raising=False)
    assert isinstance(model.engine.chosen, NativeEngine)
    assert_same_outputs(model.run(windows), expected)
    assert model.predict(windows[:0]).shape == (0,)


def test_a_long_call_changes_engines_on_its_way(model, monkeypatch):
    engine, counts = model.engine, COUNTS("linear-svm")
    engine.batch = 7
    on_numpy, sizes = engine.on_numpy, []

    def slowly(some, **state):
        sizes.append(len(some))
        outputs = on_numpy(some, **state)
        FastestEngine.builder.join()
        return outputs

    monkeypatch.setattr(engine, "on_numpy", slowly)
    assert_same_outputs(engine(counts), model.graph.run(counts))
    assert sizes == [7]


def test_without_a_working_compiler_it_stays_on_numpy(model, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    windows = model.contract.reals(COUNTS("linear-svm"))
    before = model.predict(windows)
    FastestEngine.builder.join()
    assert model.engine.chosen == model.graph.run and not caplog.messages
    assert np.array_equal(model.predict(windows), before)


def test_a_model_that_runs_natively_can_be_pickled(model):
    windows = model.contract.reals(COUNTS("linear-svm"))
    before = model.predict(windows)
    FastestEngine.builder.join()
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(windows), before)


def test_a_model_larger_than_the_stack_runs_natively():
    window = Input(2**13, 32, 16)()
    squares = build.mul(window, window).named("squares")
    graph = Graph(window, {"a": Greatest(0)(squares), "b": Sum(0)(build.shift(squares, 14))})
    counts = np.random.default_rng(0).integers(-999, 999, (2, *window.shape))
    engine, found = NativeEngine(graph), []
    usual = threading.stack_size(2**18)
    try:
        (caller := threading.Thread(target=lambda: found.append(engine(counts)))).start()
    finally:
        threading.stack_size(usual)
    caller.join()
    assert len(engine.work_type()) >= window.size
    assert_same_outputs(found[0], graph.run(counts))
