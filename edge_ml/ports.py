"""Opens the serial port of a board."""

import errno
import os

import serial
from serial.tools.list_ports import comports

from edge_ml.errors import InputError

USUAL_BAUD = 115_200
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
