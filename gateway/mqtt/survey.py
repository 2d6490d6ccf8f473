"""Finds out, before each connection, the broker's limits and whether the gateway's name is taken.

It asks on a visit, which has no will and its own client id. So it can neither mark a live gateway offline, nor take
over that gateway's session.
"""

from dataclasses import dataclass, replace

from gateway.mqtt import topics
from gateway.mqtt.link import BrokerLimits
from gateway.mqtt.presence import Presence, PresenceCall
from gateway.mqtt.visit import Visit

KEEPALIVES = 60, 30, 10, 5
"""Under MQTT 3.1.1, mosquitto refuses a keep-alive above its max_keepalive as if the client id were wrong."""
WILLS = (1, True), (1, False), (0, True), (0, False)
"""A will is tried with each of these pairs of QoS and retain flag, best first."""
ECHO_SECONDS = 0.5
RIVAL_SECONDS = 1.0
"""A gateway that may be online has this long to answer."""
END_MARK = b"{}"
"""This is sent after the question, so that all copies of the question have come back once this has."""


@dataclass(frozen=True)
class Findings:
    limits: BrokerLimits
    has_presence: bool | None = None
    """Says whether this user may read and write the presence topic. Here and below, None means not known."""
    sends_copies: bool | None = None
    """Says whether the broker sends a message once for each filter that it matches."""
    rival: PresenceCall | None = None
    hangs_up: bool = False
    """Says whether the broker ended the visit over the presence topic, as it would over any that it forbids."""


def log_in(visit: Visit) -> bool:
    """Logs in with the longest keep-alive that the broker takes."""
    for keepalive in KEEPALIVES:
        visit.limits = BrokerLimits(keepalive=keepalive)
        if visit.log_in():
            return True
        if visit.reason is None or visit.reason != "Client identifier not valid":
            break
    return False


def tried_limits(visit: Visit, status_topic: str) -> BrokerLimits:
    """Finds the best will that the broker takes. Under MQTT 3.1.1 it states no limits, and hangs up on any excess."""
    try:
        for qos, retain in WILLS:
            visit.will_set(status_topic, "offline", qos, retain)
            if visit.log_in():
                return replace(visit.limits, qos=qos, retain=retain)
        return visit.limits
    finally:
        visit.leave()
        visit.will_clear()


def ask(visit: Visit, presence: Presence, limits: BrokerLimits) -> Findings:
    """Asks whether a gateway of this name is online. Two filters match the question, which shows any copies."""
    status_topic = topics.STATUS.format(presence.name)
    question = presence.call(online=False)

    def heard(topic: str) -> list[bytes]:
        return [bytes(message.payload) for message in visit.messages if message.topic == topic]

    def rival() -> PresenceCall | None:
        return next(filter(None, map(presence.rival, heard(presence.topic))), None)

    visit.subscribe([(presence.topic, 0), (f"{presence.topic}/#", 0), (status_topic, 0)])
    if not visit.wait(lambda: visit.granted):
        return Findings(limits, has_presence=False, hangs_up=not visit.socket())
    visit.publish(presence.topic, question)
    visit.publish(presence.topic, END_MARK)
    visit.wait(lambda: END_MARK in heard(presence.topic), ECHO_SECONDS)
    if not visit.socket() or visit.granted[0].is_failure:
        return Findings(limits, has_presence=False, hangs_up=not visit.socket())
    if not limits.retain or b"online" in heard(status_topic):
        visit.wait(rival, RIVAL_SECONDS)
    echoes = heard(presence.topic).count(question)
    both_granted = not any(reason.is_failure for reason in visit.granted[:2])
    return Findings(limits, echoes > 0, echoes > 1 if echoes and both_granted else None, rival())


def survey(visit: Visit, presence: Presence, try_wills: bool) -> Findings:
    """Visits the broker, or raises OSError if it cannot be reached. If it refuses, the gateway's login tells why."""
    try:
        if not log_in(visit):
            return Findings(BrokerLimits())
        limits = visit.limits
        if visit.mqtt5:
            qos = min(1, getattr(visit.properties, "MaximumQoS", 1))
            limits = replace(limits, qos=qos, retain=bool(getattr(visit.properties, "RetainAvailable", True)))
        elif try_wills:
            limits = tried_limits(visit, topics.STATUS.format(presence.name))
            if not visit.log_in():
                return Findings(limits)
        return ask(visit, presence, limits)
    finally:
        visit.leave()
