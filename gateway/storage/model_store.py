"""Keeps copies of the models that a gateway runs and has run, and the record of which is which.

They lie beside the journal and not in it, so that moving a damaged journal aside downgrades nothing.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from edge_ml.engines.runner import Runner
from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.interchange.runtimes import format_of, read_network
from gateway import config
from gateway.streams.inference import runner_for

KEPT_MODELS = 5
"""This many models are kept for each route, the running one included."""


class Loaded(NamedTuple):
    runner: Runner
    name: str
    """The model's copy in the store has this file name."""
    content: bytes


class RouteModels(msgspec.Struct):
    """Lists one route's models. The field names are keys of models.json."""

    path: str
    stamp: str
    """The model's file had this stamp when it was last taken or refused."""
    file: str
    """This names the copy of the model that was last taken from that file."""
    models: list[str]
    """These name the copies, oldest first. The last one runs."""


class StoreRecord(msgspec.Struct):
    """Holds the content of models.json."""

    routes: dict[str, RouteModels] = {}
    serial: int | None = None
    """No order up to this one is carried out."""
    answer: str = "{}"
    """The last order got this answer, in JSON."""


def stamp(path: str) -> str:
    """Returns a text that changes whenever the file is written or replaced."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def copy_name(content: bytes, form: str | None) -> str:
    return f"{hashlib.sha256(content).hexdigest()}.{form or 'edgeml'}"


def load(settings: config.RouteSettings, path: Path) -> Loaded:
    """Reads a model, checks it and builds its engine."""
    before = stamp(str(path))
    runner = runner_for(settings, path)
    content = read_network(path)
    if stamp(str(path)) != before:
        raise InputError(f"{path} changed while it was read.")
    return Loaded(runner, copy_name(content, format_of(path)), content)


def write(path: Path, content: bytes) -> None:
    """Writes a file atomically. It is on the disk when this returns."""
    with replacing(path) as draft:
        draft.write_bytes(content)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class ModelStore:
    def __init__(self, state: Path) -> None:
        self.folder = state / "models"
        self.path = state / "models.json"
        try:
            self.record = (
                msgspec.json.decode(self.path.read_bytes(), type=StoreRecord) if self.path.exists() else StoreRecord()
            )
        except msgspec.DecodeError as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Move it aside to start from the models' own files."
            ) from None

    def keep(self, loaded: Loaded) -> Loaded:
        path = self.folder / loaded.name
        if not path.exists() or path.read_bytes() != loaded.content:
            write(path, loaded.content)
        return loaded

    def save(self) -> None:
        """Stores the record, and drops the copies that it does not name."""
        for entry in self.record.routes.values():
            del entry.models[:-KEPT_MODELS]
        write(self.path, msgspec.json.encode(self.record))
        named = {name for entry in self.record.routes.values() for name in entry.models}
        for path in self.folder.iterdir():
            if path.name not in named:
                path.unlink()
