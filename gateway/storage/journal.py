"""The journal keeps on disk a row for each commit of messages and results, and now and then the streams.

A commit appends one row, however many devices it touches. The streams as they were at the last snapshot, and the
messages since, give the streams as they are. The same holds for the devices' memories. Messages that the routes have
not taken yet wait in a table of their own.
"""

import secrets
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from edge_ml.errors import InputError
from edge_ml.files import replacing
from gateway.storage.stream_rows import row_of, stream_of
from gateway.streams.memories import MemoryRecord
from gateway.streams.results import ResultMessage
from gateway.streams.stream import DeviceStream
from gateway.streams.takeover import signatures_agree

FILE_NAME = "journal.sqlite"
FORMAT_VERSION = 4
"""Version 3 has no messages that wait, version 2 also no memories, and version 1 also no rows of several batches.

Each has fewer fields in a stream. Their rows are read as they are, so SCHEMA migrates all.
"""
ROUTE_KEYS = ("channels", "reading", "sensitivity", "settings", "suspects")
"""Each route has a setting under each of these words, followed by its name."""
SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS streams (route TEXT, device TEXT, state BLOB NOT NULL, PRIMARY KEY (route, device));
CREATE TABLE IF NOT EXISTS batches (
    number INTEGER PRIMARY KEY, delivered INTEGER NOT NULL, messages BLOB, results BLOB
);
CREATE TABLE IF NOT EXISTS memories (route TEXT, device TEXT, record BLOB NOT NULL, PRIMARY KEY (route, device));
CREATE TABLE IF NOT EXISTS waiting (number INTEGER PRIMARY KEY, arrival BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
WAL_PAGES = 4000
"""Rows reuse their pages several times within so many, and a checkpoint copies each page only once."""
ROW_OVERHEAD_BYTES = 50
"""SQLite adds about this much to a row."""
ZLIB_HEADER = b"\x78"
"""A row of several batches begins with this byte. That of a single batch begins a MessagePack array."""
MAX_COMPRESSED_BYTES = 2**13
"""Compressing a larger row would take time, and save few pages for each message."""
PRIMARY_CODE_MASK = 0xFF
"""This mask takes SQLite's primary result code from an extended one."""
RETAINED = 2**16
"""This stands in a batch for the packet id of a retained message."""
encode = msgspec.msgpack.Encoder().encode


class Batch(msgspec.Struct, array_like=True, omit_defaults=True):
    """The journal stores this as an array, so the order of its fields is part of its format."""

    arrived: float
    listening: float
    """The gateway had been connected since this Unix time."""
    messages: list[tuple[str, bytes, int]]
    """Each message has its topic, payload and MQTT packet id, which is negative for a redelivery, or RETAINED."""
    lossy_until: float = 0.0
    """Messages may last have been dropped at this Unix time, as the gateway was behind. 0 means never."""
    lag: float = 0.0
    """Messages that have not come yet may have waited at the broker for this many seconds."""
    lost_until: float = 0.0
    """At this Unix time, the broker was last seen to have lost messages of QoS 1. 0 means never."""
    stalled_until: float = 0.0
    """At this Unix time, the gateway last began to read again after it was held up. 0 means never."""


def pack(batches: list[Batch]) -> tuple[bytes, int]:
    """Returns a row's messages, and their size before compression.

    SQLite writes three pages for a row that needs a new one, and one for a row that fits. So the small batches of live
    traffic are compressed. A backlog comes in single batches, which are not.
    """
    if len(batches) == 1:
        packed = encode(batches[0])
        return packed, len(packed)
    packed = encode(batches)
    level = zlib.Z_BEST_SPEED if len(packed) <= MAX_COMPRESSED_BYTES else zlib.Z_NO_COMPRESSION
    return zlib.compress(packed, level), len(packed)


def unpack(row: bytes) -> list[Batch]:
    if row.startswith(ZLIB_HEADER):
        return msgspec.msgpack.decode(zlib.decompress(row), type=list[Batch])
    return [msgspec.msgpack.decode(row, type=Batch)]


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & PRIMARY_CODE_MASK


def is_busy(error: Exception) -> bool:
    return primary_code(error) == sqlite3.SQLITE_BUSY


def in_use_error(folder: Path) -> InputError:
    return InputError(
        f"Another gateway is using {folder}. Stop it, or give this one its own --name (and --state, if you set that)."
    )


def make_private(path: Path) -> None:
    """Lets only the owner read a journal and its side files. SQLite gives new side files the journal's mode."""
    with suppress(OSError):  # it exists, or SQLite will say what is wrong
        path.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm", "-journal"):
        with suppress(OSError):  # it is not there, or the file system has no modes
            path.with_name(path.name + suffix).chmod(0o600)


class Journal:
    def __init__(self, folder: Path, sync: bool = False) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / FILE_NAME
        make_private(self.path)
        with self.explaining():
            self.db = sqlite3.connect(self.path, timeout=0, isolation_level=None)
            self.db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = 4096; PRAGMA cache_size = -512")
            (version,) = self.db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, newer than this edge-ml reads. Upgrade it."
                )
            if (verdict := self.db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            waits = "FULL" if sync else "NORMAL"
            self.db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {waits};")
            self.db.execute(f"PRAGMA wal_autocheckpoint = {WAL_PAGES}")
            self.db.execute("PRAGMA secure_delete = OFF")  # Debian's SQLite would overwrite each deleted row
            if version < FORMAT_VERSION:  # a new file has 0
                self.db.executescript(SCHEMA)
            last = self.db.execute("SELECT number, delivered FROM batches ORDER BY number DESC").fetchone() or (0, 0)
        number, delivered = last
        self.number: int = max(number, self.setting("snapshot") or 0)
        """The last row has this number."""
        self.delivered: int = max(delivered, self.setting("delivered") or 0)
        """The broker has the results of all rows up to this one."""
        self.logged_bytes = 0
        """The batches since the last snapshot take this many bytes."""
        # The id has its own file, so that the messages queued for it at the broker outlive a damaged journal.
        if not (identity := folder / "client-id").exists():
            with replacing(identity) as draft:
                draft.write_text(f"edgeml{secrets.token_hex(8)}")
        with suppress(OSError):
            identity.chmod(0o600)
        self.client_id = identity.read_text().strip()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, zlib.error) as error:
            raise self.explained(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.explaining(), self.db:
            self.db.execute("BEGIN")
            yield

    def explained(self, error: Exception) -> InputError:
        if is_busy(error):
            return in_use_error(self.path.parent)
        if primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return InputError(
                f"{self.path} is damaged ({error}), and is left as it is. Move it and its -wal file aside to go on "
                "without its unfinished windows, unsent results and memories: on a route that learns, all learn anew."
            )
        return InputError(
            f"Cannot write to {self.path}: {error}. Check that the disk has room and may be written to, and start "
            "again. What was not stored was not acknowledged, so the broker still has it."
        )

    def setting(self, key: str) -> Any:
        with self.explaining():
            return next(self.db.execute("SELECT value FROM settings WHERE key = ?", (key,)), [None])[0]

    def remember(self, key: str, value: str | float | bytes | memoryview) -> None:
        """Stores a setting. An update in place writes only the pages that change, few of the 64 that `seen` fills."""
        with self.explaining():
            if not self.db.execute("UPDATE settings SET value = ? WHERE key = ?", (value, key)).rowcount:
                self.db.execute("INSERT INTO settings VALUES (?, ?)", (key, value))

    def streams(self, route: str, signature: str) -> dict[str, DeviceStream]:
        """Returns a route's streams at the last snapshot. Streams that hold other channels are deleted."""
        with self.explaining():
            if not signatures_agree(self.setting(f"channels {route}") or "[]", signature):
                self.db.execute("DELETE FROM streams WHERE route = ?", (route,))
                self.remember(f"channels {route}", signature)
            rows = self.db.execute("SELECT device, state FROM streams WHERE route = ?", (route,))
            return {device: stream_of(msgspec.msgpack.decode(state, type=list)) for device, state in rows}

    def memories(self, route: str) -> dict[str, MemoryRecord]:
        """Returns the records of a route's devices at the last snapshot."""
        with self.explaining():
            rows = self.db.execute("SELECT device, record FROM memories WHERE route = ?", (route,))
            return {device: msgspec.msgpack.decode(record, type=MemoryRecord) for device, record in rows}

    def routes_with_memories(self) -> set[str]:
        with self.explaining():
            return {route for (route,) in self.db.execute("SELECT DISTINCT route FROM memories")}

    def rename_route(self, old: str, new: str, settings: Mapping[str, bytes]) -> None:
        """Moves a route's state to a new name, in place of what that had. `settings` go in the same transaction."""
        with self.transaction():
            self.db.execute("DELETE FROM streams WHERE route = ?", (new,))
            self.db.execute("UPDATE streams SET route = ? WHERE route = ?", (new, old))
            self.db.execute("UPDATE OR REPLACE memories SET route = ? WHERE route = ?", (new, old))
            for key in ROUTE_KEYS:
                self.db.execute(
                    "UPDATE OR REPLACE settings SET key = ? WHERE key = ?", (f"{key} {new}", f"{key} {old}")
                )
            for key, value in settings.items():
                self.remember(key, value)

    def flush(self) -> None:
        """Returns once all that was committed is on the disk."""
        with self.explaining():
            self.db.execute("PRAGMA wal_checkpoint").fetchall()

    def since_snapshot(self) -> Iterator[Batch]:
        """Yields the batches to replay. It holds no statement open between two, so the caller may commit meanwhile."""
        with self.explaining():
            for number in range((self.setting("snapshot") or 0) + 1, self.number + 1):
                for (row,) in self.db.execute("SELECT messages FROM batches WHERE number = ?", (number,)).fetchall():
                    yield from unpack(row)

    def waiting_sizes(self) -> list[int]:
        with self.explaining():
            return [size for (size,) in self.db.execute("SELECT length(arrival) FROM waiting ORDER BY number")]

    def oldest_waiting(self) -> bytes:
        with self.explaining():
            return bytes(self.db.execute("SELECT arrival FROM waiting ORDER BY number LIMIT 1").fetchall()[0][0])

    def add_waiting(self, arrival: bytes) -> None:
        with self.explaining():
            self.db.execute("INSERT INTO waiting (arrival) VALUES (?)", (arrival,))

    def drop_oldest_waiting(self) -> None:
        with self.explaining():
            self.db.execute("DELETE FROM waiting WHERE number = (SELECT min(number) FROM waiting)")

    def results_after(self, number: int) -> Iterator[tuple[int, list[ResultMessage]]]:
        with self.explaining():
            rows = self.db.execute("SELECT number, results FROM batches WHERE number > ?", (number,))
            yield from ((number, msgspec.msgpack.decode(results, type=list[ResultMessage])) for number, results in rows)

    def append(self, batches: list[Batch], results: list[ResultMessage]) -> int:
        """Stores batches and their results in one row, and returns its number."""
        packed_batches, size = pack(batches)
        packed_results = encode(results)
        row = self.number + 1, self.delivered, packed_batches, packed_results
        try:
            self.db.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", row)
        except sqlite3.Error as error:
            raise self.explained(error) from error
        self.number += 1
        self.logged_bytes += size + len(packed_results) + ROW_OVERHEAD_BYTES
        return self.number

    def snapshot(
        self,
        changed: Iterable[tuple[str, str, DeviceStream | None]],
        records: Iterable[tuple[str, str, MemoryRecord]],
        settings: Mapping[str, bytes | memoryview],
    ) -> None:
        """Stores the streams and records that changed, and drops the batches that are done with.

        A stream that is None is forgotten.
        """
        with self.transaction():
            self.db.execute("DELETE FROM batches WHERE number <= ?", (self.delivered,))
            for route, device, stream in changed:
                if stream:
                    self.db.execute("REPLACE INTO streams VALUES (?, ?, ?)", (route, device, encode(row_of(stream))))
                else:
                    self.db.execute("DELETE FROM streams WHERE route = ? AND device = ?", (route, device))
            for route, device, record in records:
                self.db.execute("REPLACE INTO memories VALUES (?, ?, ?)", (route, device, encode(record)))
            self.remember("snapshot", self.number)
            self.remember("delivered", self.delivered)
            for key, value in settings.items():
                self.remember(key, value)
        self.logged_bytes = 0
