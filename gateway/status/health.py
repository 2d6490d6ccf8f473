"""Health means results: a gateway is unhealthy if messages keep coming and no result reaches the broker."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from gateway.service import BEHIND_SECONDS, MAX_OUTBOX, REMEDIES, Gateway
from gateway.streams.faults import NOT_FAULTS, advice_on
from gateway.streams.routes import Route

STUCK_SECONDS = 30
RECOVERY_SECONDS = 10
"""A gateway that was behind stays unhealthy this long, as an overloaded one catches up whenever it loses messages."""
FRUITLESS_SECONDS = 30
FRUITLESS_WINDOWS = 3
LEAST_ARRIVALS = 3
"""One pause between messages counts for at most the patience over this, so a few stray messages are no drought."""


@dataclass
class Drought:
    """Follows a route's traffic since the last result."""

    before: Counter[str]
    """The route had these counts when the drought began."""
    messages: int
    """The route has had this many messages and faults so far."""
    seconds: float = 0.0
    """Messages have been coming for this long."""
    last_at: float | None = None
    pause: float = 0.0
    """The last two arrivals were this many seconds apart."""


def traffic(route: Route) -> int:
    counts = route.counts
    return counts["taken"] + sum(n for cause, n in counts.items() if cause not in NOT_FAULTS and cause != "retained")


def patience(route: Route) -> float:
    cadence = route.cadence
    return max(FRUITLESS_SECONDS, FRUITLESS_WINDOWS * max(cadence.window, cadence.hop) * cadence.period)


class Health:
    """The gateway's thread calls `tick`. Any thread may call `trouble`."""

    def __init__(self, gateway: Gateway, clock: Callable[[], float] = time.monotonic) -> None:
        self.gateway = gateway
        self.clock = clock
        self.ticked = clock()
        self.delivered_at = gateway.delivered_at
        self.unchanged = 0
        self.was_dropping = False
        self.droughts = self.fresh_droughts()
        self.fruitless: str | None = None
        self.losses = 0
        self.behind_at = -math.inf

    def fresh_droughts(self) -> dict[Route, Drought]:
        return {route: Drought(route.counts.copy(), traffic(route)) for route in self.gateway.routes}

    def made_progress(self) -> bool:
        """Returns whether anything shows, since the last call, that results get through.

        The broker may have taken one or ceased to drop them, or on_change may have had no news.
        """
        gateway = self.gateway
        unchanged = sum(route.counts["unchanged"] for route in gateway.routes)
        delivered = gateway.delivered_at != self.delivered_at
        up_to_date = unchanged != self.unchanged and not gateway.intake.unsent and not gateway.sender.in_flight
        was_dropping = self.was_dropping
        self.was_dropping = bool(gateway.results_dropped)
        self.delivered_at = gateway.delivered_at
        self.unchanged = unchanged
        return (delivered or up_to_date or was_dropping) and not gateway.results_dropped

    def tick(self) -> None:
        now = self.ticked = self.clock()
        gateway = self.gateway
        losses = gateway.counts["overflow"] + sum(route.counts["behind"] for route in gateway.routes)
        is_behind = gateway.lag > BEHIND_SECONDS or losses > self.losses
        self.losses = losses
        if is_behind and not gateway.intake.replaying:
            self.behind_at = now
        if self.made_progress() or is_behind:
            self.droughts = self.fresh_droughts()
        found = [self.follow(route, drought, now) for route, drought in self.droughts.items()]
        self.fruitless = next(filter(None, found), None)

    def follow(self, route: Route, drought: Drought, now: float) -> str | None:
        """Adds a route's new messages to its drought. Returns the trouble, if it has lasted too long."""
        limit = patience(route)
        if (messages := traffic(route)) != drought.messages:
            drought.messages = messages
            drought.pause = 0.0 if drought.last_at is None else now - drought.last_at
            drought.seconds += min(drought.pause, limit / LEAST_ARRIVALS)
            drought.last_at = now
        if drought.last_at is None or drought.seconds < limit:
            return None
        if now - drought.last_at > max(limit, LEAST_ARRIVALS * drought.pause):  # the broker has gone quiet
            self.droughts[route] = Drought(route.counts.copy(), messages)
            return None
        cause = self.cause(route, route.counts - drought.before)
        return cause and f"Messages keep coming, but no result reaches the broker. {cause}"

    def cause(self, route: Route, counts: Counter[str]) -> str | None:
        """Explains a drought in which the route counted this. Returns None if it is too early to tell."""
        gateway, cadence = self.gateway, route.cadence
        if counts["results"] or counts["unchanged"]:
            return gateway.results_dropped or "The broker does not acknowledge them."
        faults = [cause for cause, _ in counts.most_common() if cause not in NOT_FAULTS and cause != "retained"]
        # Without a rate, only the number of messages tells how long a window takes.
        windows_of_each = FRUITLESS_WINDOWS * max(cadence.window, cadence.hop) * len(route.streams)
        mostly_taken = not faults or counts[faults[0]] * cadence.window < counts["taken"]
        if not cadence.period and mostly_taken and counts["taken"] < windows_of_each:
            return None
        if not faults:
            return f"On {route.name}, no device sends enough samples to fill a window."
        cause = "model_error" if "model_error" in faults else faults[0]
        detail = route.roster.details.get(cause) or advice_on(cause)
        return f"On {route.name}, the cause is {cause}: {detail}."

    def trouble(self) -> str | None:
        """Returns why the gateway is unhealthy, or None."""
        gateway = self.gateway
        if (idle := self.clock() - self.ticked) > STUCK_SECONDS:
            return f"The gateway has been stuck for {idle:.0f} seconds."
        if not gateway.online:
            return gateway.refusal or "The gateway has no connection to its broker."
        if gateway.intake.unsent >= MAX_OUTBOX:
            return "The broker is not taking results."
        if (lag := gateway.lag) > BEHIND_SECONDS:
            doing = "it is replaying its journal." if gateway.intake.replaying else f"it cannot keep up. {REMEDIES}"
            return f"The gateway is {int(lag):,} seconds behind: {doing}"
        if self.clock() < self.behind_at + RECOVERY_SECONDS:
            return f"The gateway has just been behind, and may have missed messages. {REMEDIES}"
        return self.fruitless
