"""Holds what the commands that listen to a board's serial port share."""

import signal
from collections.abc import Callable
from threading import Event, Timer
from typing import Annotated

from typer import Option

Port = Annotated[str | None, Option(metavar="DEVICE", help="A board's serial port, such as /dev/ttyACM0 or COM3.")]
Baud = Annotated[int | None, Option(help="The speed in the sketch's Serial.begin. [default: 115200]")]
Seconds = Annotated[float | None, Option(min=0.001, max=1e9, help="End after so long.")]


def on_ending_signals(end: Callable[[], object]) -> None:
    signals = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signals.append(signal.SIGHUP)
    for number in signals:
        signal.signal(number, lambda *_: end())


def ending(seconds: float | None) -> Event:
    """Returns an event that Ctrl-C, SIGTERM or the end of this time sets."""
    stop = Event()

    def set_after(delay: float) -> None:
        timer = Timer(delay, stop.set)  # a handler must not take the event's lock, which its own thread may hold
        timer.daemon = True
        timer.start()

    on_ending_signals(lambda: set_after(0))
    if seconds:
        set_after(seconds)
    return stop
