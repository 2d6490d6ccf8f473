"""A file's text."""

import gzip
import re
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from edge_ml.errors import InputError

MAX_FILE_BYTES = 2**30
BLOCK_BYTES = 2**20


class NoSamplesError(InputError):
    """The file is not a recording. It is skipped if it was only found in a folder."""


def read_text(path: Path) -> str:
    """Returns the text, unzipped and decoded, with every line end as a line feed."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            too_large = path.stat().st_size > MAX_FILE_BYTES
            content = bytearray()
            while not too_large and (block := file.read(BLOCK_BYTES)):
                content += block
                too_large = len(content) > MAX_FILE_BYTES
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if too_large:
        raise InputError(f"{path} holds over {MAX_FILE_BYTES:,} bytes. Split it into several files.")
    text = UnicodeDammit(bytes(content or b" "), user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    if not re.search(r"\w", text[:100_000]):
        raise NoSamplesError(f"{path} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
