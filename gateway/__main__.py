"""The process that `edge-ml gateway` turns into, which leaves the command line's libraries and their memory behind."""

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
    service = assemble(configured(json.loads(settings), "The settings"))
    counts = service.run(stop)
    if as_json:
        return print(json.dumps({"engine": service.routes[0].runner.engine, "counts": counts}))
    for cause, count in ({"taken": 0, "results": 0} | counts).items():
        print(f"{count:12,}  {cause}")


if __name__ == "__main__":
    console.run(lambda: serve(sys.argv[1], "--json" in sys.argv[2:]))
