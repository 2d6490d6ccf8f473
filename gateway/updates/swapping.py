"""New models take over between two batches. They are loaded on a thread, as building an engine takes seconds."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from edge_ml.engines.runner import Runner
from edge_ml.errors import InputError
from gateway import config
from gateway.service import Extension, Gateway
from gateway.storage.model_store import Entry, Loaded, ModelStore, load, stamp
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
"""A file is read once it has stayed the same from one look to the next."""
Then = Callable[[Future[Loaded]], None]


def reason(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}."


def resume(
    store: ModelStore, settings: config.RouteSettings, make: Callable[[Runner], Route]
) -> tuple[Route, Loaded | None]:
    """A route on the model that it last ran, and its file's model if that is to take over after the replay.

    A file that changed while the gateway was stopped takes over, even with other channels.
    """
    path, entry = Path(settings.model), store.record.routes.get(settings.name)
    place, now, route, new = str(path.absolute()), stamp(settings.model), None, None
    if entry and (entry.path, entry.stamp) != (place, now):
        try:
            new = load(settings, path)
        except (InputError, OSError) as error:
            if entry.path != place:
                raise
            log.warning("%s: refused %s, and the last model runs on. %s", settings.name, path, reason(error))
        entry.path, entry.stamp = place, now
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
    store.record.routes[settings.name] = Entry(place, now, new.name, [])
    return make(new.runner), new


class Swapper(Extension):
    """Watches the routes' files, and loads one model at a time."""

    def __init__(self, gateway: Gateway, store: ModelStore, fresh: list[Loaded | None]) -> None:
        """`fresh` is what `resume` gave for each route."""
        self.gateway, self.store, self.loader = gateway, store, ThreadPoolExecutor(1)
        self.job: tuple[Future[Loaded], Then] | None = None
        self.looked, self.stamps = 0.0, dict[str, str]()
        for route, loaded in zip(gateway.routes, fresh, strict=True):
            if loaded:
                self.take_over(route, store.keep(loaded))
                self.entry(route).file = loaded.name
        store.save()

    def entry(self, route: Route) -> Entry:
        return self.store.record.routes[route.name]

    def begin(self, work: Callable[[], Loaded], then: Then) -> None:
        """`work` runs on the loader's thread, and `then` on the gateway's."""
        self.job = self.loader.submit(lambda: self.store.keep(work())), then

    def take_over(self, route: Route, loaded: Loaded) -> None:
        """The store is to be saved before the next batch. A kill until then leaves the old model, with no message
        to replay; a kill after it, the new one."""
        if (models := self.entry(route).models)[-1:] != [loaded.name]:
            self.gateway.intake.swap(route, loaded.runner)
            models.append(loaded.name)

    def tick(self) -> None:
        if self.job and self.job[0].done():
            (future, then), self.job = self.job, None
            then(future)
            self.store.save()
        elif not self.job and time.monotonic() > self.looked + LOOK_SECONDS:
            self.looked, before = time.monotonic(), self.stamps
            self.stamps = {route.name: stamp(route.settings.model) for route in self.gateway.routes}
            for route in self.gateway.routes:
                if (now := self.stamps[route.name]) and now == before.get(route.name) != self.entry(route).stamp:
                    work = partial(load, route.settings, Path(route.settings.model))
                    return self.begin(work, partial(self.file_loaded, route, now))
        return None

    def file_loaded(self, route: Route, read_at: str, future: Future[Loaded]) -> None:
        entry, path = self.entry(route), route.settings.model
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

    def close(self) -> None:
        self.loader.shutdown()
