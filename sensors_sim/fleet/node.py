"""A virtual node: a model's exported C on an emulated chip, fed one sample at a time as firmware would feed it."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from edge_ml.errors import InputError
from edge_ml.model import Model
from firmware_export.emulators import simavr
from firmware_export.emulators.calls import Call
from firmware_export.targets.chips import Chip
from firmware_export.verify.build import Build
from gateway.mqtt import topics
from sensors_sim.fleet.timeline import Emission, Timeline

TURN_SAMPLES = 512
"""A device pushes about this many samples before the next device gets the chip."""
STREAM_COUNTER_BYTES = 8
"""Room for what a stream's struct holds after its window."""


class VirtualNode:
    """Many devices take turns on one chip. Between its turns, a device's stream is kept here."""

    def __init__(self, model: Model, chip: Chip) -> None:
        with TemporaryDirectory() as scratch:
            self.model = model
            self.build = Build(model, chip, Path(scratch), None, None)
            self.chip = self.build.full_runner()
        contract = model.contract
        self.stream_bytes = self.build.window_bytes + STREAM_COUNTER_BYTES
        self.sample_bytes = self.build.window_bytes // contract.window
        # simavr starts anew for each script, so a whole turn has to fit in one.
        room = (simavr.SCRIPT_BYTES - 2 * simavr.RAM_ROOM) // (simavr.STEP.size + self.sample_bytes)
        if chip.architecture == "avr" and max(contract.hop, contract.window) > room:
            raise InputError(f"A virtual {chip.name} takes a window and a hop of up to {room:,} samples.")
        self.turn = contract.hop * max(1, min(TURN_SAMPLES, room) // contract.hop)

    def call(self, entry: str, first: bytes, second: bytes, pointed: int = 0) -> Call:
        return Call(f"{self.build.name}_{entry}", first, second, pointed)

    def windows(self, timeline: Timeline) -> Iterator[list[tuple[int, bytes]]]:
        """Yields, for each turn, the windows that NAME_stream_push returned, each with its last sample's index."""
        for first, end in timeline.runs:
            stream = bytes(self.stream_bytes)
            for start, stop in pairwise([first, *range(first + self.model.contract.window, end, self.turn), end]):
                samples = timeline.values[start:stop].astype("<f4")
                counts = self.chip.run(self.call("quantize", s.tobytes(), bytes(self.sample_bytes)) for s in samples)
                pushes = [self.call("stream_push", b"", answer.second, self.stream_bytes) for answer in counts]
                answers = list(self.chip.run([pushes[0]._replace(first=stream), *pushes[1:]]))
                stream = answers[-1].pointed  # a turn ends with a window, which is where the stream's struct begins
                yield [(at, a.pointed[: self.build.window_bytes]) for at, a in enumerate(answers, start) if a.pointed]

    def reports(self, windows: list[bytes]) -> list[dict[str, Any]]:
        """Runs NAME_run on each window, and returns the answers as a gateway reports them."""
        leading = [key for key in ("prediction", "confidence") if key in self.model.graph.outputs]
        result = bytes(4 * (len(leading) + len(self.model.labels)))
        answers = self.chip.run(self.call("run", window, result) for window in windows)
        rows = np.array([np.frombuffer(answer.second, "<i4") for answer in answers], np.int64)
        outputs = {key: rows[:, [at]] for at, key in enumerate(leading)} | {"scores": rows[:, len(leading) :]}
        return self.model.reports(outputs)

    def emissions(self, timeline: Timeline) -> Iterator[Emission]:
        """Yields the device's results, as a gateway would publish them."""
        device = timeline.device
        model = self.model.id
        for turn in filter(None, self.windows(timeline.as_taken_by(self.model.contract))):
            for (at, _), report in zip(turn, self.reports([window for _, window in turn]), strict=True):
                t = round(timeline.t.item(at) + timeline.origin, 9)
                identity = hashlib.blake2s(f"{model} {device} {t} {at}".encode(), digest_size=12).hexdigest()
                result = {"id": identity, "device": device, "t": t, **report, "model": model}
                yield Emission(timeline.due.item(at), topics.RESULTS.format(device), msgspec.json.encode(result))
