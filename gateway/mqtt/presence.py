"""Lets gateways of one name find each other: one asks on their presence topic, and any that is online answers.

A retained status cannot tell, as it still says `online` after a power cut.
"""

import secrets
import socket
import time

import msgspec

from gateway.mqtt import topics


class PresenceCall(msgspec.Struct, frozen=True):
    """A call is a question or an answer on the presence topic."""

    sender: str
    """This names one process. The name of one that started earlier sorts first."""
    host: str
    online: bool
    answers: str | None = None
    """In an answer, this is the sender of the question."""


class Presence:
    def __init__(self, name: str) -> None:
        self.name = name
        self.topic = topics.PRESENCE.format(name)
        self.sender = f"{time.time_ns():020}-{secrets.token_hex(4)}"

    def call(self, online: bool, answers: str | None = None) -> bytes:
        return msgspec.json.encode(PresenceCall(self.sender, socket.gethostname(), online, answers))

    def other(self, payload: bytes) -> PresenceCall | None:
        """Returns the call, if it is one and comes from another process."""
        try:
            call = msgspec.json.decode(payload, type=PresenceCall)
        except (msgspec.DecodeError, UnicodeError):
            return None
        return None if call.sender == self.sender else call

    def rival(self, payload: bytes) -> PresenceCall | None:
        """Returns the call if it answers this process. No other proves a live gateway: it may have been queued."""
        call = self.other(payload)
        return call if call and call.answers == self.sender else None

    def reply(self, payload: bytes) -> bytes | None:
        """Returns what a gateway that is online says to a question.

        Of two that are online, the earlier one stays. So the later one asks back, and leaves once it has an answer.
        """
        call = self.other(payload)
        if not call or call.answers:
            return None
        if call.online and call.sender < self.sender:
            return self.call(online=True)
        return self.call(online=True, answers=call.sender)

    def refusal(self, rival: PresenceCall, broker: topics.BrokerAddress) -> str:
        return (
            f'A gateway named "{self.name}" is already online at {broker}, from the host {rival.host[:100]!r}. '
            "Stop it, or give this one its own --name."
        )
