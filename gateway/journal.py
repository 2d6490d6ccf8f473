"""What a gateway keeps on disk: unfinished windows, and results that the broker has not yet acknowledged."""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge_ml.errors import InputError
from gateway.classifier import Result
from gateway.streams import Stream

FORMAT_VERSION = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE streams (device TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / "journal.sqlite"
        with self.explaining():
            self.db = sqlite3.connect(self.path, timeout=0)
            self.db.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = self.db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, newer than this edge-ml reads. Upgrade it."
                )
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + SCHEMA * (not version))
        self.client_id = self.setting("client_id") or f"edgeml{secrets.token_hex(8)}"
        self.remember("client_id", self.client_id)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"Another gateway is using {self.path.parent}. Give this one its own --state."
                ) from None
            raise InputError(f"Cannot use {self.path}: {error}. Mend that, or give another --state.") from None

    def setting(self, key: str) -> str | None:
        with self.explaining():
            return dict(self.db.execute("SELECT key, value FROM settings")).get(key)

    def remember(self, key: str, value: str) -> None:
        with self.explaining(), self.db:
            self.db.execute("REPLACE INTO settings VALUES (?, ?)", (key, value))

    def streams(self, channels: str) -> dict[str, Stream]:
        """The stored streams, unless they hold other channels than these."""
        with self.explaining():
            if self.setting("channels") != channels:
                self.db.execute("DELETE FROM streams")
                self.remember("channels", channels)
            rows = self.db.execute("SELECT device, state FROM streams ORDER BY rowid")
            return {device: msgspec.msgpack.decode(state, type=Stream) for device, state in rows}

    def commit(self, results: Iterable[Result], streams: Mapping[str, Stream | None], delivered: Iterable[int]) -> None:
        """All or nothing. A stream of None is forgotten."""
        kept = [(device, msgspec.msgpack.encode(stream)) for device, stream in streams.items() if stream]
        with self.explaining(), self.db:
            self.db.executemany("INSERT INTO outbox (topic, payload) VALUES (?, ?)", results)
            self.db.executemany("REPLACE INTO streams VALUES (?, ?)", kept)
            self.db.executemany("DELETE FROM streams WHERE device = ?", [(d,) for d in streams if not streams[d]])
            self.db.executemany("DELETE FROM outbox WHERE number = ?", [(number,) for number in delivered])

    def outbox(self, after: int, limit: int) -> list[tuple[int, str, bytes]]:
        with self.explaining():
            return self.db.execute(
                "SELECT * FROM outbox WHERE number > ? ORDER BY number LIMIT ?", (after, limit)
            ).fetchall()
