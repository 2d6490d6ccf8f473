"""A broker of our own on a free loopback port: mosquitto if it is installed, else amqtt."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from edge_ml.errors import InputError
from gateway.mqtt.topics import BrokerAddress

HOST = "127.0.0.1"
START_SECONDS = 30
QUEUE_MESSAGES = 1_000_000
"""How many it queues for a client, so that a fleet can be played at full speed."""


def find_mosquitto() -> str | None:
    """Also looks in the sbin beside each folder on PATH: packages put it there, and a user's PATH often lacks it."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    sbins = [str(Path(folder).parent / "sbin") for folder in folders if folder]
    return shutil.which("mosquitto", path=os.pathsep.join(folders + sbins))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class Broker:
    """It can be stopped and started again at the same address; mosquitto then keeps its sessions, in `folder`."""

    def __init__(self, folder: Path, embedded: bool = False, extra: Sequence[str] = ()) -> None:
        self.address = BrokerAddress(HOST, free_port())
        self.log = folder / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        if not embedded and (mosquitto := find_mosquitto()):
            settings = [
                f"listener {self.address.port} {HOST}",
                "allow_anonymous true",
                f"max_queued_messages {QUEUE_MESSAGES}",
                "set_tcp_nodelay true",
                "persistence true",
                f"persistence_location {folder.absolute()}/",
                "user root",  # only heeded when started as root, where it would otherwise lose access to the folder
                *extra,
            ]
            (folder / "mosquitto.conf").write_text("\n".join(settings) + "\n")
            self.name = "mosquitto"
            self.command = [mosquitto, "-c", str(folder / "mosquitto.conf")]
        elif find_spec("amqtt"):
            self.name = "amqtt"
            self.command = [sys.executable, "-m", __name__, str(self.address.port)]
        else:
            raise InputError("There is no broker to start. Install mosquitto, or edge-ml's [all] extra.")

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return socket.create_connection(self.address[:2]).close()
            except OSError:
                time.sleep(0.02)
        self.stop()
        raise InputError(f"{self.name} did not start: {self.log.read_text(errors='replace')[-300:].strip()}")

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


async def serve(port: int) -> None:
    from amqtt.broker import Broker as Embedded

    listeners = {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Embedded({"listeners": listeners, "plugins": plugins}).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
