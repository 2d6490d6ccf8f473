"""Fixtures for testing a deployment. pytest loads this in every run, so it imports nothing until one is used."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from sensors_sim.broker import Broker
    from sensors_sim.fleet.scoring import Score

Source = str | os.PathLike[str]


@pytest.fixture
def edge_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """An MQTT broker on a free loopback port, with an `address`, `stop()` and `start()`."""
    from sensors_sim.broker import Broker

    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def edge_gateway(edge_broker: Broker, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., None]]:
    """edge_gateway(MODEL or FILE.toml, *options) starts the real gateway, and returns once it is online."""
    from sensors_sim.broker import QUEUE_MESSAGES
    from sensors_sim.gateway_process import running_gateway, with_defaults

    with ExitStack() as running:

        def start(model: Source, *options: object) -> None:
            folder = tmp_path_factory.mktemp("gateway")
            words = with_defaults(options, {"--name": folder.name, "--broker-queue": QUEUE_MESSAGES})
            running.enter_context(running_gateway(model, edge_broker.address, folder, *words))

        yield start


@pytest.fixture
def edge_fleet(edge_broker: Broker) -> Callable[..., Score | None]:
    """edge_fleet(SOURCE, **keys) plays a fleet at full speed, and gives its score if it has a model."""
    from gateway.config import Access
    from sensors_sim.fleet.plan import planned
    from sensors_sim.fleet.simulation import Fleet

    def play(*sources: Source, **keys: Any) -> Score | None:
        keys = {"speed": 0, "score": True if keys.get("model") else None} | keys
        return Fleet(planned(list(map(str, sources)), **keys)).run(Access(broker=str(edge_broker.address))).score

    return play
