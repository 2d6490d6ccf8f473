"""The gateway's loop takes a batch, commits it, acknowledges it, and publishes from the outbox.

While the models do not keep up, messages are committed and acknowledged first, and taken from the journal later.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from paho.mqtt.client import MQTTMessage

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.inbox import Inbox
from gateway.mqtt import topics
from gateway.mqtt.broker_queue import BURST_SECONDS
from gateway.mqtt.session import REPORT_SECONDS, Session
from gateway.sender import Sender
from gateway.storage.intake import OUTBOX_IN_MEMORY, Intake
from gateway.storage.journal import Journal
from gateway.streams.routes import Route
from gateway.streams.window_queue import PART_SECONDS

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
MAX_OUTBOX = 200_000
"""With more unsent results than this, messages are left waiting."""
DRAIN_SECONDS = 5
HEARTBEAT_SECONDS = 60
"""The journal notes this often that the gateway is online."""
HEAVY_SECONDS = 0.00025
"""If a message takes more CPU time than this, it is far quicker to store it than to take it."""
LONG_BATCH_SECONDS = 0.25
"""The connection is served in the middle of a batch that lasts longer."""
SERVE_SECONDS = 0.1
"""The models wait at most this long while the connection is served."""
PATIENCE_SECONDS = 1
"""Once the gateway is to stop, a batch that has lasted this long is left for the next start."""
BEHIND_SECONDS = 3
"""A gateway is behind once messages wait this long."""
REMEDIES = "Use a longer hop, a smaller model, more samples in a message, or more gateways with split."


class Extension:
    """An extension adds a feature, such as updates or the status page. It runs on the gateway's thread."""

    filters: tuple[str, ...] = ()
    """The extension subscribes to these topics. Their messages are never samples."""
    changes_routes = False
    """If it is set, `tick` is called only between batches."""

    def start(self) -> None:
        """The gateway calls this once the journal has been replayed."""

    def online(self) -> None:
        """The gateway calls this after each connect."""

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """Takes each message on one of `filters`, between batches. The gateway does not keep it afterwards."""

    def tick(self) -> None:
        """The gateway calls this a few times a second, connected or not."""

    def close(self) -> None:
        """The gateway calls this when it stops."""


class Interruption(BaseException):
    """Leaves a batch unfinished, in order to stop or over its `__cause__`. A route would catch any Exception."""


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except Interruption as interruption:
        if error := interruption.__cause__:
            raise error from error.__cause__


class Gateway(Session):
    """One thread runs both paho and the models, so an error can never leave a deaf client behind."""

    def __init__(self, config: Config, routes: list[Route], journal: Journal) -> None:
        """Add the extensions, and then call `resume` and `run`."""
        super().__init__(config, journal)
        self.routes = routes
        self.intake = Intake(routes, journal, resume=False)
        self.waiting = self.intake.waiting
        last_arrived = max((batch.arrived for batch in journal.since_snapshot()), default=0.0)
        if last_arrived > self.listened_until:
            self.note_listening(last_arrived)
        self.sender = Sender(self, self.intake)
        self.inbox = Inbox(self, self.waiting, self.sender.result_check)
        self.folder = Path(journal.path).parent
        self.extensions: list[Extension] = []
        self.stop = Event()
        self.was_behind = False
        self.judged_at = time.thread_time(), 0
        """Holds the CPU time and the number of messages at the last call of `messages_are_heavy`."""
        self.ticked_at = 0.0
        self.reported_at = self.served_at = time.monotonic()

    def wanted(self) -> Iterable[str]:
        yield from (route.settings.topic for route in self.routes)
        yield from self.readers

    @cached_property
    def readers(self) -> dict[str, Extension]:
        return {topic: extension for extension in self.extensions for topic in extension.filters}

    @property
    def totals(self) -> Counter[str]:
        return sum((route.counts for route in self.routes), self.counts.copy())

    @property
    def lag(self) -> float:
        """The messages in hand have waited this many seconds, here or at the broker. Any thread may read it."""
        if self.intake.replaying and (began := self.intake.began):
            return time.monotonic() - began
        oldest = self.waiting.oldest
        return max(self.inbox.queue.seconds, time.time() - oldest.arrived if oldest else 0.0)

    def attempt(self, call: Callable[..., None], *arguments: object) -> None:
        """Calls an extension. A bug in it does not stop the gateway, but an error of the disk does."""
        try:
            call(*arguments)
        except (InputError, OSError):
            raise
        except Exception as error:
            self.warn("error", f"{call.__qualname__} failed with {type(error).__name__}. The gateway goes on.")

    def came_online(self) -> None:
        self.inbox.listened_at = time.monotonic()
        self.sender.came_online()
        for extension in self.extensions:
            self.attempt(extension.online)

    def connection_ended(self) -> None:
        self.settle()
        self.sender.connection_ended()
        self.inbox.start_connection()

    def received(self, _link: Any, _data: Any, message: MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = topics.OURS  # acknowledged, and read by no route
            self.warn("bad_topic", "The broker passes on topics that are not UTF-8. Their messages are dropped.")
        self.inbox.put((topic, bytes(message.payload), message.mid, message.dup, message.retain))

    def take_first(self) -> None:
        """Gives the first batch that waits to the routes, or to its extension."""
        messages = self.waiting.first.messages
        if len(messages) == 1 and (reader := self.readers.get(messages[0][0])):
            topic, payload, _, _, retained = messages[0]
            self.attempt(reader.receive, topic, payload, retained)
            self.waiting.remove_first()
        else:
            self.intake.take_first()

    def take(self, now: float) -> None:
        """Gives the inbox to the routes and the extensions, or stores it behind the batches that wait."""
        self.inbox.admit(self.readers, now)
        if self.inbox.is_outpaced or self.waiting.oldest:
            self.intake.store_progress()
        while self.waiting.unstored:
            self.take_first()

    def commit(self, now: float) -> None:
        """Stores what was taken, and then acknowledges it."""
        self.intake.store([])
        self.inbox.acknowledge(now)

    def settle(self) -> None:
        """Takes and commits all that has come."""
        now = time.monotonic()
        if self.inbox.messages:
            self.take(now)
        self.commit(now)

    def patience(self, has_room: bool) -> float:
        """Returns how many seconds the loop may wait for input."""
        if self.online and self.intake.unsent and self.sender.can_send():
            return 0
        seconds = min(TICK_SECONDS, self.inbox.pacing.due - time.monotonic())
        if self.online and has_room:
            seconds = min(seconds, self.intake.due - time.time())
        return max(0, seconds)

    def step(self, taking: bool = True) -> bool:
        """Takes one batch, commits if that is due, and publishes. Returns whether the link is alive."""
        has_room = taking and self.intake.unsent < MAX_OUTBOX
        if has_room and self.waiting.oldest:
            self.take_first()
            if not self.waiting.oldest or time.monotonic() > self.served_at + PART_SECONDS:
                self.serve()
        else:
            self.take_from_broker(has_room)
        return bool(self.link.socket())

    def take_from_broker(self, has_room: bool) -> None:
        inbox = self.inbox
        if not self.link.socket():
            self.link.rest(min(TICK_SECONDS, max(0, self.retry_at - time.monotonic())))
        looked_at = time.time()
        alive = inbox.fill(self.patience(has_room))
        self.journal.delivered = self.sender.last_delivered_batch()
        now = self.served_at = time.monotonic()
        is_outpaced = False
        if has_room and (inbox.messages or (alive and self.online and self.intake.due <= time.time())):
            expects_more = inbox.suggests_more()
            light_until = now + len(inbox.messages) * HEAVY_SECONDS
            self.take(now)
            is_outpaced = expects_more and time.monotonic() > light_until and self.messages_are_heavy()
        elif has_room:
            inbox.listened_at = now
            self.intake.note_quiet(looked_at)
        if not self.intake.unstored or now >= inbox.pacing.due:
            self.commit(now)
        self.sender.send()
        if is_outpaced:
            self.serve(expects_more=True)
        self.tick_if_due()

    def messages_are_heavy(self) -> bool:
        """Judges the messages since the last call by CPU time, which is slow to read, but which no stall inflates."""
        seconds, messages = self.judged_at
        self.judged_at = time.thread_time(), self.inbox.queue.messages
        return self.judged_at[0] - seconds > (self.judged_at[1] - messages) * HEAVY_SECONDS

    def between_parts(self) -> None:
        """Serves the connection in the middle of a long batch. A route calls this after each run of its model."""
        now = time.monotonic()
        interval = PART_SECONDS if self.waiting.oldest else LONG_BATCH_SECONDS
        if self.intake.began is None or now < self.served_at + interval:
            return
        try:
            self.serve()
        except Exception as error:
            raise Interruption from error
        if self.stop.is_set() and now > self.intake.began + PATIENCE_SECONDS:
            raise Interruption

    @property
    def may_store(self) -> bool:
        return self.intake.unsent < MAX_OUTBOX and not self.waiting.is_full and not self.stop.is_set()

    def serve(self, expects_more: bool = False) -> None:
        """Does all but run the models: it stores and acknowledges what the broker has, and publishes.

        A broker sends only a few messages until they are acknowledged, so it may take many round trips to get them all.
        """
        inbox = self.inbox
        inbox.is_outpaced = True
        self.intake.store_progress()
        self.keep_connected()
        deadline = time.monotonic() + SERVE_SECONDS
        inbox.exchange(0)
        expects_more |= inbox.suggests_more()
        self.store_and_send()
        while self.online and self.link.socket() and (seconds := deadline - time.monotonic()) > 0:
            if expects_more and self.may_store:
                inbox.ping(time.monotonic())
            elif self.intake.unsent <= OUTBOX_IN_MEMORY or inbox.is_flooded():
                break
            inbox.exchange(seconds)
            expects_more &= bool(inbox.queue.ping) or inbox.queue.is_backed_up
            self.store_and_send()
        self.link.flush()
        self.tick_if_due()
        inbox.is_outpaced = False
        self.served_at = time.monotonic()

    def store_and_send(self) -> None:
        now = time.monotonic()
        self.journal.delivered = self.sender.last_delivered_batch()
        if self.may_store:
            if self.inbox.messages:
                self.take(now)
            self.inbox.listened_at = now
        self.commit(now)
        self.sender.send()

    def tick_if_due(self) -> None:
        if time.monotonic() > self.ticked_at + TICK_SECONDS:
            self.link.flush()
            self.tick()
            self.link.loop_misc()

    def tick(self) -> None:
        now = self.ticked_at = time.monotonic()
        is_between_batches = not self.intake.in_batch
        report_is_due = now > self.reported_at + REPORT_SECONDS
        if report_is_due:
            self.reported_at = now
            self.warned_at = {message: at for message, at in self.warned_at.items() if at + REPORT_SECONDS > now}
            log.info("So far: %s", json.dumps(self.totals))
        if is_between_batches and ((report_is_due and self.journal.logged_bytes) or self.intake.snapshot_is_due):
            self.intake.snapshot()
        if self.online and self.link.socket() and self.link.wire.heard > self.listened_until + HEARTBEAT_SECONDS:
            self.note_listening(self.link.wire.heard)
        self.warn_if_behind()
        self.sender.result_check.tick()
        for extension in self.extensions:
            if is_between_batches or not extension.changes_routes:
                self.attempt(extension.tick)

    def warn_if_behind(self) -> None:
        lag = 0.0 if self.intake.replaying or self.intake.unsent >= MAX_OUTBOX else self.lag
        if lag > BEHIND_SECONDS and not self.was_behind:
            self.warn("fell_behind", f"The gateway is {int(lag):,} s behind: it cannot keep up. {REMEDIES}", "behind")
        self.was_behind = lag > (BURST_SECONDS if self.was_behind else BEHIND_SECONDS)

    def serve_until(self, stop: Event) -> None:
        """From now on, the gateway connects and serves even in the middle of a long batch or replay."""
        self.stop = stop
        for route in self.routes:
            route.queue.between_parts = self.between_parts

    def resume(self) -> None:
        """Replays the journal, and starts the extensions."""
        self.served_at = time.monotonic()
        with interruptible():
            self.intake.resume()
            for extension in self.extensions:
                extension.start()

    def say_goodbye(self) -> None:
        """Delivers the results that are left. Messages that come now are left to the broker, for the next start."""
        deadline = time.monotonic() + DRAIN_SECONDS
        link = self.link
        with interruptible():
            self.step(taking=not self.intake.in_batch)
        alive = bool(link.socket())
        self.commit(time.monotonic())
        if self.online:
            self.note_listening(time.time())
        if not link.is_connected():
            return
        goodbye = link.publish(self.status_topic, "offline", link.limits.qos, link.limits.retain)
        while (
            alive
            and (self.intake.unsent or self.sender.in_flight or link.wire.outgoing or not goodbye.is_published())
            and time.monotonic() < deadline
        ):
            alive = self.step(taking=False)
        self.journal.delivered = self.sender.last_delivered_batch()
        link.disconnect()

    def run(self, stop: Event) -> Counter[str]:
        """Serves and reconnects until `stop` is set. Returns the counts."""
        self.serve_until(stop)
        try:
            with interruptible():
                while not stop.is_set():
                    self.keep_connected()
                    self.step()
            if self.link.is_connected():
                self.say_goodbye()
            if self.intake.in_batch:
                self.journal.remember("delivered", self.journal.delivered)
            else:
                self.intake.snapshot()
        finally:
            for extension in self.extensions:
                extension.close()
            self.journal.db.close()
        return self.totals
