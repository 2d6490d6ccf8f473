"""A file's text."""

import re

from bs4 import UnicodeDammit

from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.errors import InputError


def read_text(file: File) -> str:
    """Returns the text, decoded, with every line end as a line feed."""
    text = UnicodeDammit(file.read() or b" ", user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{file.source} is not a text file. Save it as CSV.")
    if not re.search(r"\w", text[:100_000]):
        raise NoSamplesError(f"{file.source} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
