"""Lets a new model take over between two batches. It loads on a thread, as an engine takes seconds."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_ml.engines.runner import Runner
from edge_ml.errors import InputError
from gateway import config
from gateway.service import Extension, Gateway
from gateway.storage.model_store import Loaded, ModelStore, RouteModels, load, stamp
from gateway.streams.memories import Phase
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
"""A file is read once it has stayed the same from one look to the next."""
OnLoaded = Callable[[Future[Loaded]], None]


class ModelLoad(NamedTuple):
    future: Future[Loaded]
    on_loaded: OnLoaded


def reason(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}."


def log_memories(route: Route) -> None:
    """Says what becomes of the devices' memories under the model that has just taken over."""
    if route.learning:
        memories = route.learning.memories
        level = logging.WARNING if memories.census()[Phase.OTHER_MODEL] else logging.INFO
        log.log(level, "%s: a new device learns %d windows. %s", route.name, route.learning.needed, memories.summary())


def resume(
    store: ModelStore, settings: config.RouteSettings, make: Callable[[Runner], Route]
) -> tuple[Route, Loaded | None]:
    """Returns a route on the model that it last ran, and its file's model if that is to take over after the replay.

    A file that changed while the gateway was stopped takes over, even with other channels.
    """
    path = Path(settings.model)
    place = str(path.absolute())
    now = stamp(settings.model)
    entry = store.record.routes.get(settings.name)
    route = None
    new = None
    if entry and (entry.path, entry.stamp) != (place, now):
        try:
            new = load(settings, path)
        except (InputError, OSError) as error:
            if entry.path != place:
                raise
            log.warning("%s: refused %s, and the last model runs on. %s", settings.name, path, reason(error))
        entry.path = place
        entry.stamp = now
    if entry:
        try:
            route = make(load(settings, store.folder / entry.models[-1]).runner)
        except (InputError, OSError) as error:
            if entry.models[-1] != entry.file:
                log.warning(
                    "%s: going back to %s, as the last model cannot run. %s", settings.name, path, reason(error)
                )
    if entry and route:
        if not new or new.name == entry.file:
            return route, None
        with suppress(InputError):
            route.check(new.runner)
            return route, new
    new = new or load(settings, path)
    store.record.routes[settings.name] = RouteModels(place, now, new.name, [])
    return make(new.runner), new


class Swapper(Extension):
    """Watches the routes' files, and loads one model at a time."""

    changes_routes = True

    def __init__(self, gateway: Gateway, store: ModelStore, fresh: list[Loaded | None]) -> None:
        """`fresh` is what `resume` gave for each route."""
        self.gateway = gateway
        self.store = store
        self.loader = ThreadPoolExecutor(1)
        self.job: ModelLoad | None = None
        self.looked_at = 0.0
        self.stamps: dict[str, str] = {}
        """Each route's file had this stamp at the last look."""
        self.fresh = fresh

    def start(self) -> None:
        for route, loaded in zip(self.gateway.routes, self.fresh, strict=True):
            if loaded:
                self.take_over(route, self.store.keep(loaded))
                self.entry(route).file = loaded.name
        self.fresh = []
        self.store.save()

    def entry(self, route: Route) -> RouteModels:
        return self.store.record.routes[route.name]

    def begin(self, work: Callable[[], Loaded], on_loaded: OnLoaded) -> None:
        """Runs `work` on the loader's thread, and later `on_loaded` on the gateway's."""
        self.job = ModelLoad(self.loader.submit(lambda: self.store.keep(work())), on_loaded)

    def take_over(self, route: Route, loaded: Loaded) -> None:
        """Puts a model on a route. The caller must save the store before the next batch.

        A kill before that save leaves the old model, with no message to replay; a kill after it leaves the new one.
        """
        models = self.entry(route).models
        already_runs = bool(models) and models[-1] == loaded.name
        if not already_runs:
            self.gateway.intake.swap(route, loaded.runner)
            models.append(loaded.name)

    def tick(self) -> None:
        job = self.job
        if job and job.future.done():
            self.job = None
            job.on_loaded(job.future)
            self.store.save()
        elif not job and time.monotonic() > self.looked_at + LOOK_SECONDS:
            self.look_at_files()

    def look_at_files(self) -> None:
        """Begins to load the first model file that has changed, and is no longer being written."""
        self.looked_at = time.monotonic()
        before = self.stamps
        self.stamps = {route.name: stamp(route.settings.model) for route in self.gateway.routes}
        for route in self.gateway.routes:
            now = self.stamps[route.name]
            has_settled = now and now == before.get(route.name)
            if has_settled and now != self.entry(route).stamp:
                work = partial(load, route.settings, Path(route.settings.model))
                self.begin(work, partial(self.file_loaded, route, now))
                return

    def file_loaded(self, route: Route, read_at: str, future: Future[Loaded]) -> None:
        entry = self.entry(route)
        path = route.settings.model
        if stamp(path) != read_at:
            return
        entry.stamp = read_at
        try:
            loaded = future.result()
            route.check(loaded.runner)
        except Exception as error:  # whatever is wrong with a new model, the old one runs on
            self.gateway.counts["model_refused"] += 1
            log.warning("%s: refused %s, and %s runs on. %s", route.name, path, route.runner.id[:12], reason(error))
            return
        if loaded.name != entry.file:
            self.take_over(route, loaded)
            entry.file = loaded.name
            self.announce(route, path)

    def announce(self, route: Route, source: str) -> None:
        self.gateway.counts["model_swapped"] += 1
        log.info(
            "%s: model %s on the %s engine, from %s", route.name, route.runner.id[:12], route.runner.engine, source
        )
        log_memories(route)

    def close(self) -> None:
        self.loader.shutdown()
