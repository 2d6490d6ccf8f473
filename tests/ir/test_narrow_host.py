"""On 32-bit Arm, the integers that NumPy makes by default have 32 bits. Here its functions are made to give those."""

from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml.interchange.exported import export
from edge_ml.ir import Program
from edge_ml.ir.extremes import extreme_counts
from firmware_export.codegen.source import batch_source, model_sources
from tests.learning.test_memory import memory_of
from tests.support.environment import FIXTURES
from tests.support.random_graphs import random_graph

GIVE_PLACES = ("arange", "indices", "argsort", "argmax", "argmin", "searchsorted", "flatnonzero", "bincount")
TAKE_NUMBERS = ("array", "asarray", "full", "where", "append", "cumsum", "clip")
"""These give the host's own integers for Python's, but keep the type of an array."""


def holds_wide_array(value):
    if isinstance(value, list | tuple):
        return any(map(holds_wide_array, value))
    return hasattr(value, "__array_interface__") and value.__array_interface__["typestr"].endswith("i8")


def narrowed(function, keeps_types):
    def call(*arguments, **options):
        result = function(*arguments, **options)
        states_type = "dtype" in options or any(isinstance(each, type | np.dtype) for each in arguments)
        if states_type or getattr(result, "dtype", "bool") != np.int64 or (keeps_types and holds_wide_array(arguments)):
            return result
        return result.astype(np.int32) if (result.astype(np.int32) == result).all() else result

    return call


@pytest.fixture
def on_both_hosts(monkeypatch):
    def results(work):
        wide = work()
        for name in (*GIVE_PLACES, *TAKE_NUMBERS):
            monkeypatch.setattr(np, name, narrowed(getattr(np, name), name in TAKE_NUMBERS))
        assert np.arange(3).dtype == np.int32
        return wide, work()

    return results


@pytest.mark.parametrize("name", ["sound-v2", "model-v2", "v2/events", "v2/kernels"])
def test_a_model_is_loaded_saved_and_exported_alike(on_both_hosts, name):
    def work():
        model = edge_ml.load(FIXTURES / f"{name}.edgeml")
        return replace(model).content, model_sources(model, "m", self_test=True), export(model, "tflite")

    wide, narrow = on_both_hosts(work)
    assert narrow == wide


@pytest.mark.parametrize("name", ["baseline-v2", "prototypes-v2"])
def test_a_model_learns_alike(on_both_hosts, name):
    def work():
        model = edge_ml.load(FIXTURES / f"{name}.edgeml")
        recorded = np.load(FIXTURES / f"{name}.npz")
        return memory_of(model, recorded["counts"], recorded["labels"]).tolist(), model_sources(model, "m")

    wide, narrow = on_both_hosts(work)
    assert narrow == wide


def test_every_op_is_proved_run_and_written_alike(on_both_hosts):
    described = [Program({"run": random_graph(seed)}).description() for seed in range(12)]

    def work():
        found = []
        for graph in (Program.described(each).functions["run"] for each in described):
            outputs = graph.run(extreme_counts(graph.input, random=4)).values()
            bounds = [bound for node in graph.nodes for bound in node.bounds]
            found.append(([each.tolist() for each in (*outputs, *bounds)], batch_source(graph, speed=True)))
        return found

    wide, narrow = on_both_hosts(work)
    assert narrow == wide
