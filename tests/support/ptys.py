"""Plays a board on a pseudo-terminal."""

import os
import tty
from pathlib import Path


class PlayedPort:
    """Its `device` is a link, which outlasts a replug as a board's name does."""

    def __init__(self, folder):
        self.device = str(folder / "ttyBOARD")
        self.plug_in()

    def plug_in(self):
        self.board, self.host = os.openpty()
        tty.setraw(self.host)
        Path(self.device).symlink_to(os.ttyname(self.host))

    def unplug(self):
        Path(self.device).unlink()
        os.close(self.board)
        os.close(self.host)

    def send(self, content):
        with open(self.board, "wb", closefd=False) as wire:
            wire.write(content.encode() if isinstance(content, str) else content)
