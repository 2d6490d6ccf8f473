"""This module carries frames to a board and back, over a line that may lose or garble bytes."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from edge_ml.errors import InputError
from firmware_export.probe.protocol import (
    FLAG,
    FRAME_BYTES,
    VERSION,
    Frame,
    Hello,
    Kind,
    decoded,
    encoded,
    hello_in,
    printable,
)

if TYPE_CHECKING:
    from serial import Serial

FIRST_WAIT, LONGEST_WAIT = 0.25, 4.0
"""The seconds before the host asks again double between these. A boot loader may need such a silence to give way."""
BOOT_SECONDS, ANSWER_SECONDS = 10.0, 30.0
"""The host gives up after this long without a HELLO, or without any other reply."""
READ_SECONDS = 0.05
BITS_IN_A_BYTE = 10
SHOWN_BYTES = 60
WAY_OUT = "Export the model with --probe, and build and upload that."


class BoardWasResetError(Exception):
    """The board has started anew, and so has lost the recording."""


@dataclass
class Link:
    """This class sends one frame at a time, and waits for its reply."""

    port: "Serial"
    reply_bytes: int
    """No reply takes more than this on the wire."""
    sequence: int = 0
    retries: int = 0
    """It counts the frames of counts that were sent again."""
    unfinished: bytes = b""
    """These bytes came after the last FLAG."""
    heard: bytes = b""
    """These are the last bytes that came since the last reply."""

    def __post_init__(self) -> None:
        self.port.timeout, self.port.write_timeout = READ_SECONDS, LONGEST_WAIT

    def begin(self) -> Hello:
        """Starts a recording, and returns what the board says of itself."""
        content = self.ask(Frame(Kind.BEGIN, self.following()), BOOT_SECONDS).content
        if not (hello := hello_in(content)):
            speaks = f"speaks version {int.from_bytes(content[:1], 'little')} of the protocol"
            raise InputError(f"{self.port.name}: the board {speaks}, and this edge-ml version {VERSION}. {WAY_OUT}")
        return hello

    def send(self, counts: NDArray[Any]) -> list[bytes | None]:
        """Sends a row of little-endian counts, and returns each frame's answer, or None where it had none."""
        answers = []
        while len(counts):
            size = FRAME_BYTES // counts.itemsize
            while len(encoded(frame := Frame(Kind.COUNTS, self.following(), counts[:size].tobytes()))) > FRAME_BYTES:
                size -= 1
            reply = self.ask(frame, ANSWER_SECONDS)
            answers.append(reply.content if reply.kind == Kind.ANSWER else None)
            counts = counts[size:]
        return answers

    def following(self) -> int:
        return (self.sequence + 1) % 256

    def ask(self, frame: Frame, patience: float) -> Frame:
        """Returns the frame's reply.

        A silent board may be computing, with its receive buffer unread. So it gets only a FLAG, and counts are sent
        again only after it has sent a FLAG of its own.
        """
        begins = frame.kind == Kind.BEGIN
        on_the_wire = (FRAME_BYTES + self.reply_bytes) * BITS_IN_A_BYTE / self.port.baudrate
        end, wait, sent = time.monotonic() + patience + 4 * on_the_wire, FIRST_WAIT, encoded(frame)
        self.heard = b""
        while (left := end - time.monotonic()) > 0:
            is_listening = False
            for reply in self.exchange(sent, min(wait + on_the_wire, left)):
                is_listening = True
                if reply == frame:
                    raise InputError(
                        f"{self.port.name} echoes what it is sent, as a console or a loopback does. "
                        f"Check the port. {WAY_OUT}"
                    )
                if reply and reply.kind == Kind.RESET and not begins:
                    raise BoardWasResetError
                fitting = (Kind.HELLO,) if begins else (Kind.TAKEN, Kind.ANSWER)
                if reply and reply.sequence == frame.sequence and reply.kind in fitting:
                    self.sequence = frame.sequence
                    return reply
            self.retries += is_listening and not begins
            sent, wait = encoded(frame) if begins or is_listening else FLAG, min(2 * wait, LONGEST_WAIT)
        raise InputError(self.no_probe() if begins else self.no_reply())

    def exchange(self, sent: bytes, seconds: float) -> Iterator[Frame | None]:
        """Sends the bytes, and then yields what stands before each FLAG that comes in that time."""
        end = time.monotonic() + seconds
        try:
            self.port.write(sent)
            while time.monotonic() < end:
                came = self.port.read(self.port.in_waiting or 1)
                self.heard = (self.heard + came)[-SHOWN_BYTES:]
                *whole, rest = (self.unfinished + came).split(FLAG)
                self.unfinished = rest[-self.reply_bytes :]
                yield from map(decoded, whole)
        except OSError as error:
            raise InputError(
                f"{self.port.name} was lost ({error}). Plug the board in again, and close any serial monitor."
            ) from error

    def no_probe(self) -> str:
        said = f'It sent "{printable(self.heard)}".' if self.heard else "It sent nothing."
        return (
            f"{self.port.name}: no probe answers at {self.port.baudrate} baud. {said} Check --port and --baud. "
            f"If the board runs other firmware: export the model with --probe, and build and upload that."
        )

    def no_reply(self) -> str:
        if self.heard:
            return (
                f'{self.port.name}: no whole reply came in {ANSWER_SECONDS:g} s, only "{printable(self.heard)}". '
                "Check the cable, try a lower baud rate on both sides, and let no other code print to this port."
            )
        return (
            f"{self.port.name}: the board has been silent for {ANSWER_SECONDS:g} s. Check its cable and power. "
            "If it crashed, give it more stack: verify with --chip and without --port says how much the model needs."
        )
