"""Takes signed orders over MQTT. Each is verified, stored before it is acknowledged, done once, and answered."""

import logging
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import msgspec

from edge_ml.errors import InputError
from gateway.mqtt import topics
from gateway.service import Extension
from gateway.storage.model_store import Loaded, copy_name, load, write
from gateway.streams.routes import Route
from gateway.updates import route_orders, signing
from gateway.updates.signing import Answer, Order
from gateway.updates.swapping import Swapper, reason

log = logging.getLogger(__name__)

CLOCK_SLACK_MS = 5 * 60 * 1000
"""A new gateway takes orders signed up to this long before its start, as the signer's clock may be behind."""
MAX_WAITING = 100


class OrderHandler(Extension):
    changes_routes = True

    def __init__(self, swapper: Swapper, key_file: Path) -> None:
        self.swapper = swapper
        self.gateway = swapper.gateway
        self.store = swapper.store
        self.key = signing.public_key(key_file)
        self.name = self.gateway.config.name
        self.record = self.store.record
        self.inbox = self.gateway.folder / "orders"
        """This folder holds a file for each order that waits, named by its serial."""
        self.filters = (topics.UPDATE.format(self.name),)
        self.inbox.mkdir(exist_ok=True)
        self.waiting = {int(path.name) for path in self.inbox.glob("[0-9]*")}

    def start(self) -> None:
        if self.record.serial is None:  # a new or wiped state must not be open to every order there ever was
            self.record.serial = signing.next_serial() - CLOCK_SLACK_MS
            self.store.save()

    def tell(self, answer: str | bytes) -> None:
        self.gateway.publish(topics.ANSWER.format(self.name), answer)

    def admitted(self, message: bytes) -> Order:
        order = signing.verified(message, self.key)
        if self.name not in order.gateways:
            raise InputError("It was signed for other gateways.")
        if order.serial <= (self.record.serial or 0):
            raise InputError(
                f"It is old: its serial must be above {self.record.serial}. If you have just signed it, check the "
                "clocks or give --serial."
            )
        return order

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # someone cleared the retained order
            return
        if signing.fingerprint(payload) in self.record.answer:
            return self.tell(self.record.answer)
        try:
            order = self.admitted(payload)
            # At its place among the samples, so that the windows that are learned do not depend on the gateway's pace.
            is_due_now = order.keeps_the_model and not self.waiting and not self.swapper.job
            if not is_due_now:
                self.put_in_inbox(order.serial, payload)
        except (InputError, OSError) as error:
            self.gateway.warn("update_refused", f"Refused an update. {reason(error)}")
            self.tell(msgspec.json.encode(Answer(signing.fingerprint(payload), False, reason=reason(error))))
            return None
        if is_due_now:
            self.change_route(order, signing.fingerprint(payload))
        return None

    def put_in_inbox(self, serial: int, message: bytes) -> None:
        if serial not in self.waiting:
            if len(self.waiting) >= MAX_WAITING:
                raise InputError(f"{MAX_WAITING} orders are waiting already.")
            write(self.inbox / str(serial), message)
            self.waiting.add(serial)

    def route_for(self, order: Order) -> Route:
        routes = [route for route in self.gateway.routes if order.route in (None, route.name)]
        if len(routes) != 1:
            raise InputError(f"Give as --route one of: {', '.join(route.name for route in self.gateway.routes)}.")
        return routes[0]

    def prepare(self, order: Order) -> Loaded:
        """Loads the model that an order asks for. This runs on the loader's thread."""
        route = self.route_for(order)
        models = self.swapper.entry(route).models
        if not order.withdraw:
            path = self.store.folder / copy_name(order.model, order.format)
            write(path, order.model)
        elif not any(name.startswith(order.withdraw) for name in (route.runner.id, models[-1])):
            raise InputError(f"It does not run {order.withdraw[:12]}, so there is nothing to roll back.")
        elif len(models) < 2:
            raise InputError("It has no earlier model.")
        else:
            path = self.store.folder / models[-2]
        try:
            return load(route.settings, path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "The model")) from None

    def tick(self) -> None:
        if not self.waiting or self.swapper.job:
            return
        path = self.inbox / str(min(self.waiting))
        try:
            message = path.read_bytes()
            order = self.admitted(message)
        except (InputError, OSError):  # it was carried out just before a kill, or the key has changed
            self.drop(path)
            return
        fingerprint = signing.fingerprint(message)
        if order.keeps_the_model:
            self.change_route(order, fingerprint)
        else:
            self.swapper.begin(partial(self.prepare, order), partial(self.finish, order, fingerprint))

    def drop(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self.waiting.discard(int(path.name))

    def change_route(self, order: Order, fingerprint: str) -> None:
        route = None
        try:
            route = self.route_for(order)
            change = route_orders.change_for(order, route)
        except InputError as error:
            self.conclude(order, Answer(fingerprint, False, route.runner.id if route else None, str(error)))
            return
        route_orders.carry_out(order, change, self.gateway.intake)
        log.info("%s: order %d. %s", route.name, order.serial, change.outcome)
        memories, alarms = (change.outcome, None) if order.memory else (None, change.outcome)
        self.conclude(order, Answer(fingerprint, True, route.runner.id, None, memories, alarms))

    def finish(self, order: Order, fingerprint: str, future: Future[Loaded]) -> None:
        """Takes or refuses the loaded model, and answers."""
        route = None
        refusal = None
        memories = None
        try:
            route = self.route_for(order)
            loaded = future.result()
            route.check(loaded.runner)
        except Exception as error:  # whatever is wrong with a new model, the old one runs on
            refusal = reason(error)
        if route and not refusal:
            self.swapper.take_over(route, loaded)
            if order.withdraw:
                models = self.swapper.entry(route).models
                del models[-2:]  # the withdrawn one, and the second mention of the one before
            self.swapper.announce(route, f"{'rollback' if order.withdraw else 'update'} {order.serial}")
            memories = route.learning.memories.summary() if route.learning else None
        self.conclude(order, Answer(fingerprint, not refusal, route.runner.id if route else None, refusal, memories))

    def conclude(self, order: Order, answer: Answer) -> None:
        """One write stores the route's model, the serial and the answer."""
        if not answer.took:
            self.gateway.counts["update_refused"] += 1
            log.warning("Refused update %d. %s", order.serial, answer.reason)
        self.record.serial = order.serial
        self.record.answer = msgspec.json.encode(answer).decode()
        self.store.save()
        self.drop(self.inbox / str(order.serial))
        self.tell(self.record.answer)
