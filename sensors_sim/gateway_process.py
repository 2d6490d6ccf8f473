"""Runs the real gateway as a child process, for demos, tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edge_ml.errors import InputError
from gateway.mqtt import topics

START_SECONDS = 120
"""A gateway compiles its models before it connects, which is slow on a busy machine."""


def with_defaults(options: Sequence[object], defaults: Mapping[str, object]) -> list[str]:
    """Adds each default that the options lack. The command line refuses an option that is given with two values."""
    words = list(map(str, options))
    given = {word.partition("=")[0] for word in words}
    for option, value in defaults.items():
        if option not in given:
            words += [option, str(value)]
    return words


@contextmanager
def running_gateway(
    model: str | os.PathLike[str], broker: topics.BrokerAddress, folder: Path, *options: str
) -> Iterator[dict[str, Any]]:
    """Starts the `gateway` command for a model or a TOML file, and yields once it is online.

    After the block, the yielded dict holds the gateway's closing report.
    """
    report: dict[str, Any] = {}
    what = ["--config", str(model)] if Path(model).suffix.lower() == ".toml" else [str(model)]
    words = with_defaults(options, {"--broker": broker, "--state": folder})
    command = [sys.executable, "-m", "edge_ml", "gateway", *what, "--json", *words]
    folder.mkdir(exist_ok=True)
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while "Online at" not in (said := (folder / "log").read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise InputError(f"The gateway did not come online: {said.strip()}")
                time.sleep(0.02)
            yield report
        finally:
            process.terminate()
            report.update(json.loads(process.communicate()[0] or "{}"))
