"""Puts a gateway together from its settings."""

import logging
from pathlib import Path
from threading import Event

from edge_ml.errors import InputError
from gateway import config as settings
from gateway.service import Gateway
from gateway.status.roll_call import RollCall
from gateway.storage.journal import Journal
from gateway.storage.model_store import Loaded, ModelStore
from gateway.storage.state_folder import state_folder
from gateway.storage.stored_memories import follow_renaming
from gateway.streams.routes import Route
from gateway.updates.swapping import Swapper, log_memories, resume

log = logging.getLogger(__name__)


def open_route(
    config: settings.Config, route: settings.RouteSettings, store: ModelStore
) -> tuple[Route, Loaded | None]:
    try:
        return resume(store, route, lambda runner: Route(route, runner, config.share, config.max_devices))
    except InputError as error:
        raise InputError(f'Route "{route.name}": {error}' if len(config.route) > 1 else str(error)) from None


def assemble(config: settings.Config, stop: Event | None = None) -> Gateway:
    """Builds a gateway and replays its journal.

    With `stop`, the gateway connects if the replay takes long, and gives it up once `stop` is set.
    """
    folder = state_folder(config)
    store = ModelStore(folder)
    follow_renaming(config.route, folder, store)
    opened = [open_route(config, route, store) for route in config.route]
    routes = [route for route, _ in opened]
    gateway = Gateway(config, routes, Journal(folder, config.sync))
    swapper = Swapper(gateway, store, [fresh for _, fresh in opened])
    gateway.extensions.append(swapper)
    gateway.extensions.append(RollCall(gateway))
    if config.update_key:
        from gateway.updates.orders import OrderHandler  # cryptography takes memory

        gateway.extensions.append(OrderHandler(swapper, Path(config.update_key)))
    if config.home_assistant:
        from gateway.status.home_assistant import HomeAssistant

        gateway.extensions.append(HomeAssistant(gateway))
    if config.status is not None:
        from gateway.status.server import StatusPage

        gateway.extensions.append(StatusPage(gateway, str(config.status)))
    if stop:
        gateway.serve_until(stop)
    gateway.resume()
    for route in routes:
        log.info("%s: model %s on the %s engine", route.name, route.runner.id[:12], route.runner.engine)
        log_memories(route)
    log.info("State in %s", gateway.folder)
    return gateway
