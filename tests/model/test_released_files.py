"""Files that the release bbab3a6 wrote, beside the integers that it gave for them."""

import hashlib

import numpy as np
import pytest

import edge_ml
from edge_ml.engines.runner import Declaration, open_engine, open_runner
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support.environment import FIXTURES
from tests.support.families import assert_same_outputs

RELEASED = sorted((FIXTURES / "v1").glob("*.edgeml"))
each_model = pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)


def recorded(path):
    outputs = dict(np.load(path.with_suffix(".npz")))
    return outputs.pop("counts"), outputs


def test_every_task_has_a_released_file():
    assert {edge_ml.load(path).task for path in RELEASED} == {"classify", "regress", "multilabel", "cluster", "anomaly"}


@each_model
def test_a_released_model_keeps_its_id_and_its_integers(path):
    model = edge_ml.load(path)
    counts, outputs = recorded(path)
    assert model.id == hashlib.sha256(path.read_bytes()).hexdigest()
    for engine in ("numpy", "native"):
        assert_same_outputs(open_engine(model, engine)[1](counts), outputs)


@each_model
@pytest.mark.slow
def test_a_released_model_is_inspected_and_runs_on_a_chip(path, command):
    model = edge_ml.load(path)
    assert model.id in command("inspect", path).stdout
    assert verify(model, CHIPS["cortex-m4"], [recorded(path)[0]]).mismatches == 0


@pytest.mark.parametrize("form", ["onnx", "tflite"])
def test_a_released_export_keeps_its_integers(form):
    path = FIXTURES / "v1" / f"voting-knn.{form}"
    runner = open_runner(path, "auto", Declaration())
    counts, outputs = recorded(path)
    contract = runner.interface.contract
    assert_same_outputs(runner.run(counts * contract.steps + contract.offsets), outputs)
