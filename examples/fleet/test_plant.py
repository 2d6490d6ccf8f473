"""A deployment under test. Run it with `pytest examples/fleet`; the edge_ fixtures come with edge-ml."""

import shutil
from pathlib import Path

import pytest

import edge_ml
from sensors_sim.signals import scenario


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """This folder's TOML files, with a model beside them."""
    folder = shutil.copytree(Path(__file__).parent, tmp_path_factory.mktemp("example") / "plant")
    edge_ml.train(scenario("motor", seconds=0.5), model="lda", window=256).save(folder / "motor.edgeml")
    return folder


def test_the_plant_keeps_its_limits(plant, edge_gateway, edge_fleet):
    edge_gateway(plant / "gateway.toml")
    assert edge_fleet(plant / "plant.toml", wait=10).failures == []


def test_repeated_messages_cost_no_result(plant, edge_gateway, edge_fleet):
    edge_gateway(plant / "motor.edgeml")
    score = edge_fleet("motor", model=plant / "motor.edgeml", devices=10, seconds=3, faults="duplicates=0.2", wait=60)
    assert score.missing == 0
    assert score.detect_seconds < 0.5
