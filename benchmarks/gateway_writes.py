"""The bytes that the gateway writes for each message of one live device, which wear an SD card. Linux; mosquitto.

python -m benchmarks.gateway_writes [SECONDS]
"""

import logging
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gateway import ACK_BYTES, RATE, messages, receiver, results_of, write_models

LIMIT_BYTES = 800
SECONDS = 900
"""Long enough to include a checkpoint of SQLite's write-ahead log."""


def bytes_per_message(folder, seconds):
    count = seconds * RATE
    with receiver("windows.edgeml", folder, results_of(count, 1, 1)) as running:
        before = running.figure("io", "wchar")
        began = time.perf_counter()
        for n, each in enumerate(messages(0, count, 1)):
            time.sleep(max(0, began + n / RATE - time.perf_counter()))
            running.wire.sendall(each)
            running.answers.read(ACK_BYTES)
        time.sleep(1)
        return (running.figure("io", "wchar") - before) / count


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as models:
        write_models(Path(models))
        written = bytes_per_message(Path(models), int(sys.argv[1]) if sys.argv[1:] else SECONDS)
    print(f"One device at {RATE} Hz: {written:.0f} bytes a message, {written * RATE * 86400 / 1e9:.1f} GB a day.")
    raise SystemExit(f"Beyond the limit of {LIMIT_BYTES} bytes." if written > LIMIT_BYTES else 0)
