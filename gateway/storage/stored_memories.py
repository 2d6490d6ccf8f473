"""Gives the routes that learn their devices' memories from the journal, also when a route's name has changed."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from gateway.config import RouteSettings
from gateway.storage.journal import Journal
from gateway.storage.model_store import ModelStore
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

TOPICS = "topics that learn"
"""Under this key the journal has the topic of each route that has ever learned."""


def learning_topics(journal: Journal) -> dict[str, str]:
    with journal.explaining():
        return msgspec.msgpack.decode(stored, type=dict[str, str]) if (stored := journal.setting(TOPICS)) else {}


def follow_renaming(routes: Sequence[RouteSettings], folder: Path, store: ModelStore) -> None:
    """Gives a new route that learns all the state of a route that is gone, if they read the same topic.

    A route's name follows its model's file by default, and its devices must not count as new when that changes. The
    last model comes along, so that the log is replayed under it.
    """
    if not any(route.learn for route in routes):
        return
    journal = Journal(folder)
    with closing(journal.db):
        topics = learning_topics(journal)
        names = {route.name for route in routes}
        for route in routes:
            gone = [name for name, topic in topics.items() if topic == route.topic and name not in names]
            if route.learn and gone and route.name not in topics:
                old_name = gone[0]
                if old_name in store.record.routes:
                    store.record.routes[route.name] = store.record.routes[old_name]
                    store.save()
                topics[route.name] = topics.pop(old_name)
                journal.rename_route(old_name, route.name, {TOPICS: msgspec.msgpack.encode(topics)})
                store.record.routes.pop(old_name, None)
                log.warning("%s: takes over the memories of the route %s, which had its topic.", route.name, old_name)


def restore_memories(routes: list[Route], journal: Journal) -> None:
    unused = journal.routes_with_memories()
    for route in routes:
        if route.learning:
            route.learning.restore(journal.memories(route.name))
            unused.discard(route.name)
            journal.remember(
                TOPICS, msgspec.msgpack.encode(learning_topics(journal) | {route.name: route.settings.topic})
            )
    for name in sorted(unused):
        log.warning("The memories of the route %s are kept but not used, as no route of that name learns.", name)
