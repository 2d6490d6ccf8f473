"""Treats a folder as a project: recordings that are never changed, and a table of labels whose edits can be undone."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from threading import RLock
from typing import TextIO

from edge_ml.data.readers.paths import find_files
from edge_ml.errors import InputError
from edge_ml.files import replacing
from studio.labels import Take, is_ours, marked, table_text, takes_in, typed
from studio.recordings import Recording, read_folder, read_found


def text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""


class Project:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.given = folder
        """Commands name the folder as the user did."""
        self.folder = folder.resolve()
        usual = text_of(self.inside("labels.csv"))
        self.table_name = "labels.csv" if not usual or is_ours(usual) else "studio-labels.csv"
        self.recordings: dict[str, Recording] = {}
        self.rows: list[Take] = []
        """These are the table's rows, also for files that are missing."""
        self.saved = ""
        """The table had this text when it was last read or written."""
        self.history: list[list[Take]] = []
        self.problem = ""
        """Says why `train` cannot read the folder."""
        self.version = 0
        """This rises with each change."""
        self.lock = RLock()
        self.read()

    def inside(self, name: str | Path) -> Path:
        path = self.folder / name
        if not Path(os.path.realpath(path)).is_relative_to(self.folder):
            raise InputError(f"{path} leads out of {self.folder}, and the studio stays inside. Put a copy there.")
        return path

    def check_links(self) -> None:
        """Refuses a folder in which the readers would follow a link to the outside. They skip hidden names."""
        for parent, folders, files in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for path in (Path(parent, name) for name in folders + files if not name.startswith(".")):
                if path.is_symlink() and self.inside(path).is_dir():
                    raise InputError(f"{path} is a link to a folder, which the studio does not follow. Remove it.")

    def read(self) -> None:
        """Reads the folder anew."""
        self.check_links()
        recordings, problem = read_folder(self.folder, self.inside(self.table_name))
        with self.lock:
            self.recordings = {recording.name: recording for recording in recordings}
            self.problem = problem
            self.follow_table()
            listed = {take.file for take in self.rows}
            unlisted = [each for each in recordings if each.name not in listed and each.needs_rows]
            found = [take for each in unlisted for take in each.takes]
            self.rows, self.history = self.rows + found, [rows + found for rows in self.history]
            self.version += 1

    def follow_table(self) -> None:
        """Takes over what an editor or git did to the table, so that the next edit does not overwrite it."""
        path = self.inside(self.table_name)
        if (text := text_of(path)) != self.saved:
            if text and not is_ours(text):
                raise InputError(f"{path} no longer has the studio's header. Restore it, or rename the file.")
            self.rows, self.saved, self.history = takes_in(text, path), text, []
            self.version += 1

    @property
    def takes(self) -> list[Take]:
        """Returns the labelled takes of the recordings that are open, each with its true end."""
        with self.lock:
            listed = {take.file for take in self.rows}
            apart = [
                each
                for name, each in self.recordings.items()
                if each.labelled_by or (each.has_column and name not in listed)
            ]
            fixed = [take for each in apart for take in each.takes]
            lengths = {name: len(each) for name, each in self.recordings.items() if not each.labelled_by}
            own = [take._replace(end=min(take.end, lengths.get(take.file, 0))) for take in self.rows]
        return sorted(take for take in own + fixed if take.label and take.first < take.end)

    @property
    def labels(self) -> list[str]:
        """Returns the classes in the order of their first takes, so that a new one moves no other's key or colour."""
        return list(dict.fromkeys(take.label for take in self.takes))

    def subject_of(self, name: str) -> str:
        return next((take.subject for take in [*self.rows, *self.recordings[name].takes] if take.file == name), "")

    def save(self, rows: list[Take]) -> None:
        """Writes the table. Each recording gets a row, or `train` might take a label from its path."""
        listed = {take.file for take in rows}
        bare = [Take(name) for name, each in self.recordings.items() if name not in listed and each.needs_rows]
        text = table_text(rows + bare)
        with replacing(self.inside(self.table_name)) as draft:
            draft.write_text(text, "utf-8", newline="")
        self.rows, self.saved = rows + bare, text
        self.version += 1

    def mark(self, takes: Sequence[Take]) -> None:
        """Labels, relabels, excludes or unlabels these ranges, as one edit."""
        with self.lock:
            self.follow_table()
            before = rows = self.rows
            for take in takes:
                self.inside(take.file)
                recording = self.recordings.get(take.file)
                if recording and recording.labelled_by:
                    raise InputError(f"{take.file} is labelled by {recording.labelled_by}. Change its labels there.")
                if recording and recording.has_column and all(row.file != take.file for row in rows):
                    rows = [*rows, *recording.takes]
                take = take._replace(label=typed(take.label), subject=typed(take.subject))
                rows = marked(rows, take, len(recording) if recording else take.end)
            self.save(rows)
            self.history.append(before)

    def undo(self) -> None:
        """Takes back the last edit. A take that was recorded loses its label, and keeps its file."""
        with self.lock:
            self.follow_table()
            if self.history:
                self.save(self.history[-1])
                self.history.pop()

    def new_file(self) -> tuple[str, TextIO]:
        """Creates the next recording's file. Its name tells no label, as that may be corrected."""
        self.inside("recordings").mkdir(exist_ok=True)
        listed = {take.file for take in self.rows}
        names = (f"recordings/take-{number:04}.csv" for number in count(1))
        name = next(name for name in names if name not in listed and not os.path.lexists(self.folder / name))
        return name, self.inside(name).open("x", encoding="utf-8", newline="")

    def add(self, name: str) -> None:
        """Opens a file that has just been recorded."""
        found = read_found(find_files([self.inside(name)]), self.folder, self.folder / self.table_name)
        with self.lock:
            self.recordings = self.recordings | {recording.name: recording for recording in found}
            self.version += 1
