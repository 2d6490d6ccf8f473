"""Reads messages from the broker, and makes batches of them that know when they arrived and what may be missing."""

import time
from collections.abc import Container
from itertools import groupby

from gateway.decoding.payloads import MAX_PAYLOAD_BYTES
from gateway.mqtt.broker_queue import BURST_SECONDS, BrokerQueue
from gateway.mqtt.link import RECEIVE_MAXIMUM
from gateway.mqtt.losses import LossWatch
from gateway.mqtt.pacing import Pacing
from gateway.mqtt.packets import MessageFields
from gateway.mqtt.result_check import ResultCheck
from gateway.mqtt.session import Session
from gateway.storage.waiting import Arrival, Waiting

LINGER_SECONDS = 0.0003, 0.002, 0.005
"""The inbox waits this long, one wait after the other, for a batch to fill."""
MAX_BYTES = 2**24
"""Nothing holds QoS 0 back, so what comes of it beyond this is dropped."""
FLOODED_BYTES = MAX_BYTES + 2 * MAX_PAYLOAD_BYTES
MESSAGE_OVERHEAD_BYTES = 200
"""A message takes about this much memory in the inbox, beside its payload."""
FULL_READ_BYTES = 2**13
"""If one read gives this much, more may wait."""
DEAF_SECONDS = 5
"""If the gateway has taken no message for this long, the times of arrival say nothing of the devices."""


def in_batches(messages: list[MessageFields], alone: Container[str]) -> list[list[MessageFields]]:
    """Parts messages, in their order, so that each on one of the topics in `alone` is a batch by itself."""
    batches = []
    for is_alone, group in groupby(messages, lambda message: message[0] in alone):
        run = list(group)
        batches += [[message] for message in run] if is_alone else [run]
    return batches


class Inbox:
    def __init__(self, session: Session, waiting: Waiting, result_check: ResultCheck) -> None:
        self.session = session
        self.link = session.link
        self.waiting = waiting
        self.result_check = result_check
        self.messages: list[MessageFields] = []
        self.bytes = 0
        self.is_lossy = False
        """Says whether messages may have been dropped among or after these."""
        self.lossy_until = 0.0
        """Messages may last have been dropped at this Unix time, as the gateway was behind."""
        self.lost_until: float = session.journal.setting("lost") or 0.0
        """At this Unix time, the broker was last seen to have lost messages of QoS 1."""
        self.stalled_until = 0.0
        """At this Unix time, the gateway last began to read again after it was held up."""
        self.is_outpaced = False
        """Says whether the models are known not to keep up just now."""
        self.listened_at = time.monotonic()
        """At this time the gateway last took all that had come, even if that was nothing."""
        self.start_connection()
        self.link.on_sample = self.put
        self.link.on_pong = self.ponged

    def start_connection(self) -> None:
        self.pacing = Pacing()
        self.queue = BrokerQueue(self.session.config.broker_queue)
        self.loss_watch = LossWatch(self.queue)

    def put(self, message: MessageFields) -> None:
        _, payload, mid, _, _ = message
        if mid or not self.is_full():
            self.messages.append(message)
            self.bytes += len(payload) + MESSAGE_OVERHEAD_BYTES
        else:
            self.is_lossy = True
            why = "The gateway is behind" if self.waiting.is_full else "The broker is not taking results"
            self.session.warn("overflow", f"{why}, so messages of QoS 0 are being dropped.")

    def is_full(self) -> bool:
        """While the journal takes no more, the inbox holds as many messages as the broker would."""
        return self.bytes >= MAX_BYTES or (self.waiting.is_full and len(self.messages) >= self.queue.capacity)

    def is_flooded(self) -> bool:
        """Returns whether the broker sends QoS 1 without awaiting acknowledgements, as mosquitto 2.0.11 may."""
        return self.waiting.is_full and self.bytes > FLOODED_BYTES and len(self.messages) > RECEIVE_MAXIMUM

    def exchange(self, seconds: float) -> None:
        """Sends and reads, but leaves a flood in the socket."""
        if self.is_flooded():
            self.link.flush()
        else:
            self.link.exchange(seconds)

    def fill(self, patience: float) -> bool:
        """Waits up to `patience` seconds for a message, and briefly for more. Returns whether the link is alive."""
        alive = self.link.exchange(patience)
        full = self.pacing.full_batch(time.monotonic())
        for seconds in LINGER_SECONDS:
            count = len(self.messages)
            if not (alive and 0 < count < full):
                return alive
            self.link.rest(seconds)
            alive = self.link.exchange(0)
        if len(self.messages) == count:
            self.pacing.waited_in_vain(count, time.monotonic())
        return alive

    def suggests_more(self) -> bool:
        """Returns whether more messages may wait at the broker, behind those that have come."""
        return len(self.messages) >= self.pacing.window or self.bytes > FULL_READ_BYTES or self.queue.is_backed_up

    def has_overflowed(self, unnoted: int = 0) -> bool:
        """Returns whether the broker's queue may have overflowed because of the gateway, and not just in a burst."""
        is_behind = self.is_outpaced or self.waiting.oldest is not None or self.queue.seconds > BURST_SECONDS
        return is_behind and self.queue.may_have_overflowed(unnoted)

    def ping(self, now: float) -> None:
        """Asks whether the broker's queue is empty. Call it right after `acknowledge`."""
        if self.session.online and not self.messages and not self.queue.ping:
            self.queue.pinged(now)
            self.link.ping()

    def ponged(self) -> None:
        """Takes the answer to a ping. The broker's queue may be empty now, and have been full before."""
        if self.messages and self.has_overflowed(len(self.messages)):
            self.is_lossy = True
        self.queue.answered(len(self.messages), sum(mid > 0 for _, _, mid, _, _ in self.messages))

    def note_losses(self, ids: list[int], arrived: float) -> None:
        """Notes if the broker has lost the gateway's session, or has dropped messages before this batch's last."""
        session = self.session
        lost_until = session.listening if session.session_lost else 0.0
        if self.loss_watch.shows_loss(ids, arrived, session.listening, session.was_resumed):
            lost_until = arrived
        if lost_until > self.lost_until:
            self.lost_until = lost_until
            session.journal.remember("lost", lost_until)

    def admit(self, alone: Container[str], now: float) -> None:
        """Adds what has come to the batches that wait. With no message, it adds an empty one, as time has passed."""
        session = self.session
        messages = self.messages
        arrived = time.time()
        mids = [mid for _, _, mid, _, _ in messages if mid]
        self.pacing.hold(mids, self.bytes, now)
        if session.online and now > self.listened_at + BURST_SECONDS:
            self.stalled_until = arrived
        if messages:
            self.queue.note(len(messages), len(mids), len(self.pacing.mids), self.listened_at, now)
            was_deaf = session.online and now > self.listened_at + DEAF_SECONDS
            if self.is_lossy or was_deaf or self.has_overflowed():
                self.lossy_until = arrived
        self.note_losses(mids, arrived)
        self.messages = []
        self.bytes = 0
        self.is_lossy = False
        self.listened_at = now
        if session.copies.may_come:
            is_copy = session.copies.is_copy
            messages = [
                (topic, payload, mid, dup, retained)
                for topic, payload, mid, dup, retained in messages
                if retained or not is_copy(topic, payload, now)
            ]
        if self.result_check.awaited:
            for topic, payload, _, _, _ in messages:
                self.result_check.heard(topic, payload)
        listening = session.listening or arrived
        delays = self.queue.seconds, self.lost_until, self.stalled_until
        for batch in in_batches(messages, alone) if messages and alone else [messages]:
            self.waiting.unstored.append(Arrival(arrived, listening, self.lossy_until, batch, *delays))

    def acknowledge(self, now: float) -> None:
        """Acknowledges all that was admitted, which must have been committed. Packet ids end with their connection."""
        mids = self.pacing.release(now)
        if self.link.socket():
            self.link.acknowledge(mids)
            if self.queue.ping_is_due(now):
                self.ping(now)
