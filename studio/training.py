"""Runs `edge-ml train` on the folder, and follows its progress."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from threading import Thread

from edge_ml.errors import InputError
from studio.project import Project

MODEL = "model.edgeml"
STEP = re.compile(r"\s*(\d+) of ([1-9]\d*) ")
"""Matches the line that the search logs for each candidate."""


def model_file(project: Project) -> Path:
    if not (path := project.inside(MODEL)).exists():
        raise InputError("There is no model yet. Train one under Check.")
    return path


def arguments(project: Project, options: dict[str, str | bool | None]) -> list[str]:
    """Returns the words after `edge-ml`. An option that is empty is left out, and one that is True is a flag."""
    folder = project.folder if str(project.given).startswith("-") else project.given
    words = ["train", str(folder), "-o", str(Path(folder, MODEL))]
    for name, value in options.items():
        if value:
            words += [f"--{name}"] if value is True else [f"--{name}", value]
    return words


def command_line(words: list[str]) -> str:
    return shlex.join(["edge-ml", *words])


class Training:
    def __init__(self, project: Project, words: list[str]) -> None:
        project.check_links()
        self.lines: deque[str] = deque([f"$ {command_line(words)}"], maxlen=500)
        self.progress = 0.0
        self.was_stopped = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "edge_ml", *words],  # -P: a file of the project is no module
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self.thread = Thread(target=self.follow, daemon=True)
        self.thread.start()

    def follow(self) -> None:
        with self.process:
            for line in self.process.stdout or ():
                self.lines.append(line.rstrip())
                if step := STEP.match(line):
                    self.progress = int(step[1]) / int(step[2])

    @property
    def is_running(self) -> bool:
        return self.thread.is_alive()

    def stop(self, at_once: bool = False) -> None:
        """Acts as Ctrl-C does, with which a search keeps its best model so far. A second call ends it at once."""
        if self.is_running:
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    self.process.terminate()
                else:
                    os.killpg(self.process.pid, signal.SIGKILL if at_once or self.was_stopped else signal.SIGINT)
            self.was_stopped = True
