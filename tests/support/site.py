"""A gateway of one detector with no broker, which tests feed, kill and give orders."""

import json

from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt import topics
from gateway.status.monitor import Monitor
from gateway.storage.intake import Message
from gateway.updates import signing
from gateway.updates.signing import Order
from tests.support.adaptive_fleet import LEARN, detector, said
from tests.support.streams import outbox


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.gateway = None
        self.published = {}
        signing.make_keys(folder / "key")
        self.key = signing.private_key(folder / "key")
        self.serial = signing.next_serial()
        detector().save(folder / "m.edgeml")

    def start(self, max_devices=100, **route):
        """An earlier gateway ends as if it were killed."""
        self.kill()
        route = {"model": "m.edgeml", "engine": "numpy", "learn": LEARN} | route
        settings = {"name": "g", "state": "state", "update_key": "key.pub", "max_devices": max_devices}
        self.gateway = assemble(configured(settings | {"route": [route]}, "test", self.folder))
        self.gateway.publish = lambda topic, payload, **_: self.published.update({topic: payload})
        self.swapper, self.roll_call, _ = self.gateway.extensions
        self.route = self.gateway.routes[0]
        self.monitor = Monitor(self.gateway)
        return self

    def kill(self):
        if self.gateway:
            self.swapper.close()
            self.gateway.journal.db.close()

    def receive(self, *messages):
        self.gateway.inbox.messages.extend(messages)
        self.gateway.settle()
        self.monitor.tick()

    def signed(self, **fields):
        self.serial += 1
        return Message(topics.UPDATE.format("g"), signing.sign(Order(self.serial, ["g"], **fields), self.key))

    def settle(self):
        for _ in range(6):
            self.gateway.tick()
            if self.swapper.job:
                self.swapper.job.future.exception()

    def order(self, **fields):
        self.receive(self.signed(**fields))
        self.settle()
        return json.loads(self.published[topics.ANSWER.format("g")])

    def said(self, device):
        return said(outbox(self.gateway.intake), device)

    def results(self, device):
        return [result for result in outbox(self.gateway.intake) if result["device"] == device]

    def report(self):
        return self.monitor.report()["routes"][0]

    def row(self, device):
        return next(row for row in self.report()["devices"] if row["name"] == device)

    def retained(self, device):
        self.gateway.online = True
        self.roll_call.began = 0
        self.roll_call.tick()
        self.gateway.online = False
        return json.loads(self.published[f"edge-ml/{device}/state"])
