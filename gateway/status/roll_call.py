"""Goes through the devices a few at a time: keeps the roster current, and tells the log and the broker."""

import logging

from gateway.service import Extension, Gateway
from gateway.status.state_topics import StateTopics
from gateway.streams.roster import DeviceState, Standing
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

DEVICES_PER_TICK = 200
ROUND_SECONDS = 1
"""A round begins at most this often."""
MAX_LOGGED = 100


def own_times(gateway: Gateway, route: Route, now: float) -> tuple[float, float]:
    """Returns the time up to which a route has taken its messages, and that since which it has missed none.

    So no device counts as silent because its messages wait, are still unread, or were dropped.
    """
    taken_until = min(now, gateway.intake.taken_until)
    return taken_until, max(gateway.listening, route.sequencer.lossy_until) if gateway.online else taken_until


def standing_of(route: Route, device: str, now: float, listening: float) -> Standing:
    """Returns a device's state, and the reason for it. The times are those that `own_times` gives."""
    stream = route.streams.get(device)
    standing = route.roster.standing(device, stream, route.cadence, now, listening)
    if route.learning:
        standing = route.learning.standing(device, standing)
    if stream and (alarm := stream.alarm):
        standing = standing._replace(levels=(alarm.level, alarm.worst))
    return standing


class RollCall(Extension):
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.topics = StateTopics(gateway)
        self.began = 0.0
        self.uncalled: dict[Route, list[str]] = {}
        """These devices have yet to be reviewed in this round."""
        self.logged: set[tuple[str, str]] = set()
        """These routes' devices have been logged as out of range."""

    def online(self) -> None:
        self.topics.send_again()

    def tick(self) -> None:
        if self.gateway.intake.replaying:
            return
        routes = self.gateway.routes
        now = routes[0].roster.clock()
        if not any(self.uncalled.values()) and abs(now - self.began) >= ROUND_SECONDS:
            self.began = now
            for route in routes:
                route.roster.prune(route.streams)
                self.uncalled[route] = route.roster.devices(route.streams)[::-1]
            self.topics.clear_forgotten()
        if not self.gateway.online:
            return
        room = DEVICES_PER_TICK
        for route, devices in self.uncalled.items():
            times = own_times(self.gateway, route, now)
            while devices and room:
                self.call(route, devices.pop(), *times)
                room -= 1
        if not self.gateway.findings.hangs_up:
            self.topics.send(now)

    def call(self, route: Route, device: str, now: float, listening: float) -> None:
        stream = route.streams.get(device)
        route.roster.review(device, stream, route.cadence, now, listening)
        if not stream and device not in route.roster.strangers:
            return
        standing = standing_of(route, device, now, listening)
        if standing.state is DeviceState.OUT_OF_RANGE:
            self.log_once(route, device, standing.reason)
        self.topics.update(route, device, standing, has_results=bool(stream and stream.answers.shown))

    def log_once(self, route: Route, device: str, reason: str) -> None:
        if (route.name, device) in self.logged or len(self.logged) >= MAX_LOGGED:
            return
        self.logged.add((route.name, device))
        log.warning("%s: device %r is out of range: %s.", route.name, device, reason)
        if len(self.logged) == MAX_LOGGED:
            log.warning("%d devices were out of range. No more of them are logged.", MAX_LOGGED)

    def close(self) -> None:
        self.topics.close()
