"""Runs the gateway. `edge-ml gateway` execs this, which frees the memory of the command line's libraries."""

import gc
import json
import signal
import sys
from threading import Event

from edge_ml import console
from gateway.assembly import assemble
from gateway.config import configured


def serve(settings: str, as_json: bool) -> None:
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    service = assemble(configured(json.loads(settings), "The settings"), stop)
    gc.freeze()  # what is loaded by now stays, so the collector need not go through it again and again
    counts = service.run(stop)
    if as_json:
        print(json.dumps({"engine": service.routes[0].runner.engine, "counts": counts}))
        return
    for cause, count in ({"taken": 0, "results": 0} | counts).items():
        print(f"{count:12,}  {cause}")


if __name__ == "__main__":
    console.run(lambda: serve(sys.argv[1], "--json" in sys.argv[2:]))
