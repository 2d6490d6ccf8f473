"""Finds a gateway's state folder, which follows its name.

Older gateways named the folder by a hash of their name, broker and first topic. Such a folder is carried over.
"""

import hashlib
import json
import logging
import re
import socket
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_state_path

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.mqtt import topics
from gateway.storage.journal import FILE_NAME, in_use_error, is_busy

log = logging.getLogger(__name__)

LOOPBACK = ("localhost", "127.0.0.1", "::1")
MAX_GUESSED_PARTS = 16
"""The default names of a split are recognised for up to this many parts."""


@dataclass(frozen=True)
class OldFolder:
    path: Path
    in_use: bool = False
    filters: tuple[str, ...] = ()
    """The folder's gateway subscribed to these."""
    name: str | None = None
    """This is that gateway's name, if the journal tells it."""


def default_folder(name: str) -> Path:
    """Returns a gateway's folder. Its hash parts names that differ only in case, or in what a path cannot hold."""
    readable = re.sub(r"[^A-Za-z0-9-]", "_", name)[:40]
    return user_state_path("edge-ml") / "gateways" / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def old_key(name: str, broker: topics.BrokerAddress, topic: str) -> str:
    return hashlib.sha256(f"{name} {broker} {topic}".encode()).hexdigest()[:16]


def spellings(broker: topics.BrokerAddress) -> list[topics.BrokerAddress]:
    host = socket.gethostname().lower()
    local = (*LOOPBACK, host, f"{host}.local")
    return [broker._replace(host=each) for each in local] if broker.host in local else [broker]


def read_old(path: Path) -> OldFolder:
    if not (path / FILE_NAME).exists():
        return OldFolder(path)
    try:
        with closing(sqlite3.connect(path / FILE_NAME, timeout=0)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            settings = dict(db.execute("SELECT key, value FROM settings WHERE key IN ('name', 'filters')"))
    except sqlite3.Error as error:
        return OldFolder(path, in_use=is_busy(error))
    filters = tuple(json.loads(settings.get("filters", "[]")))
    updated = [match[1] for each in filters if (match := re.fullmatch(topics.UPDATE.format("([^/+#]+)"), each))]
    return OldFolder(path, filters=filters, name=settings.get("name") or next(iter(updated), None))


def owner(folder: OldFolder, config: Config) -> str | None:
    """Returns the name of the folder's gateway, if its journal tells it or a likely name gives the folder's hash."""
    if folder.name:
        return folder.name
    host = socket.gethostname()
    of_splits = [f"{host}-{part}of{n}" for n in range(2, MAX_GUESSED_PARTS + 1) for part in range(1, n + 1)]
    brokers = {*spellings(topics.parse_broker(config.broker)), *spellings(topics.parse_broker(topics.LOCAL_BROKER))}
    filters = {config.route[0].topic, topics.SAMPLES.format("+"), *folder.filters}
    for name in (config.name, host, *of_splits):
        if any(old_key(name, broker, topic) == folder.path.name for broker in brokers for topic in filters):
            return name
    return None


def described(folder: OldFolder) -> str:
    changed = max(path.stat().st_mtime for path in folder.path.iterdir())
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(changed))
    return f"  {folder.path}: last used {when}, for {', '.join(folder.filters) or 'unknown topics'}"


def old_folder(config: Config) -> Path | None:
    """Returns the folder that an older edge-ml kept for this gateway, if there is one."""
    paths = sorted(user_state_path("edge-ml").glob("[0-9a-f]" * 16))
    host = socket.gethostname()
    candidates = []
    unnamed = []
    for folder in (read_old(path) for path in paths if (path / "client-id").exists()):
        name = owner(folder, config)
        if folder.in_use and name == config.name:
            raise in_use_error(folder.path)
        if not folder.in_use and name in (None, config.name):
            candidates.append(folder)
        elif not folder.in_use and name == host:
            unnamed.append(folder)
    broker = topics.parse_broker(config.broker)
    for brokers in ([broker], spellings(broker)):
        keys = {old_key(config.name, each, config.route[0].topic) for each in brokers}
        matching = [folder for folder in candidates if folder.path.name in keys]
        if len(matching) == 1:
            return matching[0].path
    # A gateway that ran under the host's name may just have been given its own, or may be another one.
    keys = {old_key(host, each, config.route[0].topic) for each in spellings(broker)}
    renamed = [folder for folder in unnamed if folder.path.name in keys]
    if renamed or len(candidates) > 1:
        listed = "\n".join(map(described, renamed + candidates))
        raise InputError(
            f'An older edge-ml left state that may be that of "{config.name}":\n{listed}\n'
            f"Move the right folder to {default_folder(config.name)}, or make that folder to start with no state."
        )
    return candidates[0].path if candidates else None


def state_folder(config: Config) -> Path:
    """Returns the configured folder, or else the one for the gateway's name."""
    if config.state:
        return Path(config.state)
    folder = default_folder(config.name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.exists() and (old := old_folder(config)):
        old.rename(folder)
        log.info("Moved the state from %s to %s", old, folder)
    return folder
