"""Decodes a file's text, and picks the lines from which its form is told."""

import codecs
import re
from contextlib import suppress

from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.errors import InputError

HEAD_LINES = 200
HEAD_CHARACTERS = 2**20
MAX_HEAD_CHARACTERS = 2**25
"""This is enough for one row that holds the largest window."""
MAX_SHARE_OF_NULS = 0.01
"""Text has at most this share of NUL bytes. A serial line gives a few at a reset, and a binary file far more."""
CACHED_CHARACTERS = 2**15
"""A block of this size stays in the processor's cache while it is searched."""
CONTROLS = [chr(code) for code in (*range(32), 127) if chr(code) not in "\t\n\r"]
CONTROL = re.compile(f"[{''.join(CONTROLS)}]")
COLOUR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
TYPESET_MINUS = re.compile(r"[\N{MINUS SIGN}\N{EN DASH}](?<!\w.)(?=[.,]?\d)")
CONTROL_IN_NUMBER = re.compile(rf"(?<=[\d.]){CONTROL.pattern}++(?=[\d.])")


def without_controls(text: str) -> str:
    """Removes control codes. Those inside a number leave a mark, since its two halves may not belong together."""
    blocks = (text[at : at + CACHED_CHARACTERS] for at in range(0, len(text), CACHED_CHARACTERS))
    if not any(control in block for block in blocks for control in CONTROLS):  # far faster than a search by pattern
        return text
    text = CONTROL_IN_NUMBER.sub("\N{REPLACEMENT CHARACTER}", COLOUR_CODE.sub("", text))
    return CONTROL.sub("", text)


def decoded(file: File) -> str | None:
    """Decodes UTF-8 block by block, so that a large file's bytes are not held beside its text."""
    with suppress(UnicodeDecodeError):
        text = ""
        for block in codecs.iterdecode(file.blocks(), "utf-8-sig"):
            text += block  # CPython grows it in place, whereas a join would hold it twice
        return text
    from bs4 import UnicodeDammit

    return UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup


def read_text(file: File) -> str:
    """Returns the text, decoded, with plain line ends and minus signs, and without a terminal's control codes."""
    text = decoded(file)
    if text is None or ("\0" in text and text.strip("\0").count("\0") > MAX_SHARE_OF_NULS * len(text)):
        raise InputError(f"{file.source} is not a text file. Save it as CSV.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = without_controls(text)
    if not text.isascii():
        text = TYPESET_MINUS.sub("-", text)
    if not re.search(r"\w", text[:100_000]):
        raise NoSamplesError(f"{file.source} is empty.")
    return text


def head_of(text: str) -> list[str]:
    """Returns the first lines, from which a file's form is told. They are fewer where they are long."""
    end = text.find("\n", HEAD_CHARACTERS, MAX_HEAD_CHARACTERS)
    return text[: MAX_HEAD_CHARACTERS if end < 0 else end].split("\n", HEAD_LINES)[:HEAD_LINES]


def sample_of(head: list[str], size: int = 16) -> list[str]:
    """Returns a few filled lines from both ends of the head's second half, which lies below any title."""
    filled = list(filter(str.strip, head))
    lower = filled[len(filled) // 2 :]
    return lower[: size // 2] + lower[size // 2 :][-size // 2 :]
