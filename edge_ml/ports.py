"""Opens the serial port of a board, and listens to it."""

import errno
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue
from threading import Event, Thread
from typing import NamedTuple

import serial
from serial.tools.list_ports import comports

from edge_ml.errors import InputError

log = logging.getLogger(__name__)

USUAL_BAUD = 115_200
CHUNK_BYTES = 4096
MOST_CHUNKS = 2**13
"""This many chunks can wait for their reader, which is 40 seconds of them at least at any board's speed."""
READ_SECONDS = 0.005
REOPEN_SECONDS = 0.2
ADVICE = {
    errno.EACCES: "Close any serial monitor that holds it. On Linux, join its group, which is mostly dialout.",
    errno.EBUSY: "Close the serial monitor or other program that holds it.",
    errno.EAGAIN: "Close the serial monitor or other program that holds it.",
}


def ports_found() -> str:
    """Returns a sentence that lists this computer's serial ports, less the built-in ones with nothing behind them."""
    found = [f"{port.device} ({port.description})" for port in sorted(comports()) if port.description != "n/a"]
    return f"These serial ports exist: {', '.join(found)}." if found else "No board is plugged in on a serial port."


def open_port(device: str, baud: int | None = None, timeout: float = 0.1) -> serial.Serial:
    """Opens a port for this process alone. A read waits for `timeout` seconds at most."""
    if baud is not None and baud <= 0:
        raise InputError(f"--baud is a speed such as {USUAL_BAUD}, not {baud}.")
    try:
        return serial.Serial(device, baud or USUAL_BAUD, timeout=timeout, exclusive=True)
    except (OSError, ValueError, OverflowError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error).rstrip(".")
        advice = ADVICE.get(number or 0) or ports_found()
        raise InputError(f"Cannot open the port {device}: {cause}. {advice}") from None


class Chunk(NamedTuple):
    """Holds the bytes of one read. The last chunk before a port is lost, or bytes are, has none."""

    content: bytes
    arrived: float
    """This is by `time.monotonic`."""
    silence: float = 0
    """Nothing came for so many seconds before. Time for which this process was held up does not count."""


def chunks_of(port: serial.Serial, done: Event) -> Iterator[Chunk]:
    """Yields what comes until `done` is set. A port that is lost is opened again as soon as it is back."""
    while not done.is_set():
        silence = 0.0
        with suppress(OSError), port:
            while not done.wait(READ_SECONDS):
                if content := port.read(1):
                    yield Chunk(content + port.read(min(port.in_waiting, CHUNK_BYTES)), time.monotonic(), silence)
                silence = 0 if content else silence + port.timeout
            return
        log.warning("%s is lost. What has come is kept, and more is taken when it is back.", port.port)
        yield Chunk(b"", time.monotonic())
        while not port.is_open and not done.wait(REOPEN_SECONDS):
            with suppress(InputError):
                port = open_port(port.port, port.baudrate)
                log.info("%s is back.", port.port)
    port.close()


@contextmanager
def listening(device: str, baud: int | None = None) -> Iterator[Queue[Chunk]]:
    """Reads a port on a thread of its own, so that a busy reader loses no bytes, and their times stay true."""
    port, done = open_port(device, baud), Event()
    chunks: Queue[Chunk] = Queue(MOST_CHUNKS)

    def listen() -> None:
        has_lost = False
        for chunk in chunks_of(port, done):
            try:
                if has_lost:
                    chunks.put_nowait(Chunk(b"", chunk.arrived))
                chunks.put_nowait(chunk)
                has_lost = False
            except Full:
                has_lost = True

    thread = Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield chunks
    finally:
        done.set()
        thread.join()
