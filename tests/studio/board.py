"""A played board on a serial port, and a studio that listens to it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from threading import Event, Thread

import numpy as np
import pytest

RATE = 100
GESTURES = {"wave": 0, "punch": 1, "twist": 2}


def until(found, seconds=240):
    """Returns what `found` gives, as soon as that is something."""
    end = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < end, "It never came."
        time.sleep(0.05)
    return result


class Board:
    """Prints its clock and three axes, of which a gesture swings one."""

    def __init__(self):
        self.ours, self.theirs = pytest.importorskip("pty").openpty()
        pytest.importorskip("tty").setraw(self.theirs)
        os.set_blocking(self.ours, False)
        self.device = os.ttyname(self.theirs)
        self.gesture, self.sent = "wave", 0
        self.stopped = Event()
        self.thread = Thread(target=self.play)

    def play(self):
        rng = np.random.default_rng(0)
        while not self.stopped.wait(5 / RATE):
            rows = self.sent + np.arange(5)
            values = rng.normal(0, 0.05, (5, 3))
            values[:, GESTURES[self.gesture]] += np.sin(2 * np.pi * 4 * rows / RATE)
            lines = [
                f"millis:{10 * n} ax:{x:.3f} ay:{y:.3f} az:{z:.3f}\r\n"
                for n, (x, y, z) in zip(rows, values, strict=True)
            ]
            try:
                os.write(self.ours, "".join(lines).encode())
            except BlockingIOError:  # nobody listens yet
                continue
            self.sent += 5

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.thread.join()
        os.close(self.ours)
        os.close(self.theirs)


@contextmanager
def running(home, *arguments):
    """Yields the process of a studio on `home`/project, and its address."""
    words = [sys.executable, "-m", "edge_ml", "studio", "project", "--listen", "0", "--json", *arguments]
    with (
        (home / "stderr.txt").open("w") as errors,
        subprocess.Popen(words, cwd=home, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, (home / "stderr.txt").read_text()
            yield process, json.loads(line)["address"]
        finally:
            process.terminate()
    assert "Traceback" not in (home / "stderr.txt").read_text()
