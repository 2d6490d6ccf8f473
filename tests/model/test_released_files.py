"""Files that the releases bbab3a6 (v1) and 53d299f (v2) wrote, beside the integers that they gave for them."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.engines.runner import Declaration, open_engine, open_runner
from edge_ml.model.model import from_bytes
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support import knocks
from tests.support.environment import FIXTURES
from tests.support.families import assert_same_outputs, motors

RELEASED = sorted(FIXTURES.glob("v[12]/*.edgeml"))
each_model = pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}-{path.stem}")


def recorded(path):
    outputs = dict(np.load(path.with_suffix(".npz")))
    return outputs.pop("counts"), outputs


def assert_as_released(outputs, released):
    assert set(np.unique(outputs.pop("out_of_range"))) <= {0, 1}
    assert_same_outputs(outputs, released)


def test_every_task_has_a_released_file():
    assert {edge_ml.load(path).task for path in RELEASED} == {"classify", "regress", "multilabel", "cluster", "anomaly"}


@each_model
def test_a_released_model_keeps_its_id_and_its_integers(path):
    model = edge_ml.load(path)
    counts, outputs = recorded(path)
    assert model.id == hashlib.sha256(path.read_bytes()).hexdigest()
    for engine in ("numpy", "native"):
        assert_as_released(open_engine(model, engine)[1](counts), outputs)


@each_model
def test_a_released_model_that_is_saved_anew_keeps_all_its_outputs(path):
    model = edge_ml.load(path)
    counts = recorded(path)[0]
    assert_same_outputs(from_bytes(replace(model).content, "it").graph.run(counts), model.graph.run(counts))


@each_model
@pytest.mark.slow
def test_a_released_model_is_inspected_and_runs_on_a_chip(path, command):
    model = edge_ml.load(path)
    assert model.id in command("inspect", path).stdout
    assert verify(model, CHIPS["cortex-m4"], [recorded(path)[0]]).mismatches == 0


@pytest.mark.parametrize("form", ["onnx", "tflite"])
@pytest.mark.parametrize("stem", ["v1/voting-knn", "v2/lda-with-unknown"])
def test_a_released_export_keeps_its_integers(stem, form):
    path = FIXTURES / f"{stem}.{form}"
    runner = open_runner(path, "auto", Declaration())
    counts, outputs = recorded(path)
    assert_as_released(runner.run(runner.interface.contract.reals(counts)), outputs)


def test_a_released_model_of_events_keeps_its_events():
    model = edge_ml.load(FIXTURES / "v2" / "events.edgeml")
    examples = examples_for(model, knocks.stream(seed=2, count=40, rests=(5, 160))[0], pads=False)
    events = events_in(answers_over_time(model, examples, model.run), model.decision)
    assert [[event.row, event.label] for event in events] == json.loads((FIXTURES / "v2" / "events.json").read_text())


@pytest.mark.parametrize(
    "name",
    [
        "v1/linear-svm.edgeml",
        "v1/boosting-regression.edgeml",
        "v1/mahalanobis-anomaly.edgeml",
        "v2/lda-with-unknown.edgeml",
        "v2/linear-regression.edgeml",
        "v2/kmeans.edgeml",
    ],
)
def test_a_released_model_tells_a_wrong_unit_by_the_ranges_that_it_holds(name):
    model = edge_ml.load(FIXTURES / name)
    windows = next(examples_for(model, motors()).batches())
    assert [model.out_of_range(windows * factor).mean() for factor in (1, 9.81, 1 / 9.81)] == [0, 1, 1]


def test_a_released_export_tells_it_by_its_guard():
    runner = open_runner(FIXTURES / "v2" / "lda-with-unknown.onnx", "auto", Declaration())
    windows = next(examples_for(runner.interface, motors()).batches())
    assert [runner.run(windows * factor)["out_of_range"].mean() for factor in (1, 9.81)] == [0, 1]


def test_a_released_policy_is_out_of_range_where_it_has_no_confidence():
    counts, outputs = recorded(FIXTURES / "v1" / "policy.edgeml")
    flags = edge_ml.load(FIXTURES / "v1" / "policy.edgeml").graph.run(counts)["out_of_range"]
    assert 0 < flags.mean() < 1 and np.array_equal(flags == 1, outputs["confidence"] == 0)


def test_a_released_int8_network_keeps_its_confidence_out_of_range():
    model = edge_ml.load(FIXTURES / "model-v2.edgeml")
    values = np.load(FIXTURES / "model-v2.npz")["values"] * 100
    outputs = model.run(values)
    assert outputs["out_of_range"].any()
    assert np.array_equal(outputs["confidence"], model.graph.run(model.quantize(values))["confidence"])
