"""Gives the routes that learn their devices' memories from the journal."""

import logging

from gateway.storage.journal import Journal
from gateway.streams.routes import Route

log = logging.getLogger(__name__)


def follow_renaming(routes: list[Route], journal: Journal) -> None:
    """A route's name follows its model's file by default. Its devices must not count as new when that changes."""
    stored = journal.routes_with_memories()
    gone = stored - {route.name for route in routes}
    new = {route.name for route in routes if route.learning} - stored
    if len(gone) == len(new) == 1:
        old_name, new_name = gone.pop(), new.pop()
        journal.move_memories(old_name, new_name)
        log.warning("%s: takes over the memories of the route %s, which is gone.", new_name, old_name)


def restore_memories(routes: list[Route], journal: Journal) -> None:
    follow_renaming(routes, journal)
    unused = journal.routes_with_memories()
    for route in routes:
        if route.learning:
            route.learning.restore(journal.memories(route.name))
            unused.discard(route.name)
    for name in sorted(unused):
        log.warning("The memories of the route %s are kept but not used, as no route of that name learns.", name)
