"""Reads a file's bytes, wherever it lies: on disk, in a zip, or as a sheet of a workbook."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

from edge_ml.data.options import MAX_VALUES
from edge_ml.errors import InputError

MAX_FILE_BYTES = 2**30
BLOCK_BYTES = 2**20
SOUND_FORMS = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
UNREAD_SOUND_FORMS = (".m4a", ".aac", ".wma", ".3gp", ".amr", ".webm")


class NoSamplesError(InputError):
    """The file is not a recording. It is skipped if it was only found in a folder."""


def too_large(source: object) -> InputError:
    return InputError(f"{source} holds over {MAX_FILE_BYTES:,} bytes. Split it into several files.")


def too_many_values(source: object) -> InputError:
    return InputError(f"{source} holds over {MAX_VALUES:,} values. Split it into several files.")


@dataclass(frozen=True)
class File:
    source: str
    """Messages call the file by this name, such as calm.zip/acc.csv."""
    path: Path
    """The file would lie here if its container were a folder, as in calm/acc.csv. The ending tells its form."""
    open: Callable[[], IO[bytes]] = field(compare=False, repr=False)

    @classmethod
    def on_disk(cls, path: Path) -> "File":
        return cls(str(path), path, partial(open_within_limit, path))

    @cached_property
    def form(self) -> str:
        """Returns the file's ending in lower case, without a .gz."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def blocks(self) -> Iterator[bytes]:
        """Yields the file's bytes piece by piece, unpacked if it is a .gz."""
        size = 0
        try:
            with self.open() as stream:
                unpacked = gzip.GzipFile(fileobj=stream) if self.path.suffix.lower() == ".gz" else stream
                while block := unpacked.read(BLOCK_BYTES):
                    size += len(block)
                    if size > MAX_FILE_BYTES:
                        raise too_large(self.source)
                    yield block
        # RuntimeError is for a zip's password.
        except (OSError, EOFError, zlib.error, BadZipFile, RuntimeError) as error:
            raise InputError(f"Cannot read {self.source}: {getattr(error, 'strerror', None) or error}.") from None

    def read(self) -> bytes:
        content = io.BytesIO()
        content.writelines(self.blocks())
        return content.getvalue()


def open_within_limit(path: Path) -> IO[bytes]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large(path)
    return path.open("rb")
