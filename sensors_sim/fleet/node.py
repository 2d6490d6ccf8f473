"""Runs a model's exported C on an emulated chip, and feeds it one sample at a time as firmware would."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Model
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.chips import Chip
from firmware_export.verify.checks import outputs_in
from firmware_export.verify.stream import StreamBuild
from gateway.mqtt import topics
from sensors_sim.fleet.timeline import Emission, Timeline

TURN_SAMPLES = 512
"""A device feeds this many samples before the next device gets the chip."""


class VirtualNode:
    """Lets many devices take turns on one emulated chip, and keeps each one's state between its turns."""

    def __init__(self, model: Model, chip: Chip) -> None:
        with TemporaryDirectory() as scratch:
            self.model = model
            self.build = StreamBuild(model, chip, Path(scratch), None, None)
            self.chip = self.build.full_runner()
        result = bytes(4 * sum(node.size for node in model.graph.outputs.values()))
        self.answer = ChipCall(f"{self.build.name}_answer_result", b"", result)

    def quantized(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turns real values into counts on the chip, with NAME_quantize."""
        build = self.build
        room = bytes(values.shape[1] * build.dtype.itemsize)
        results = self.chip.run(ChipCall(f"{build.name}_quantize", row.tobytes(), room) for row in values.astype("<f4"))
        return np.array([np.frombuffer(result.second, build.dtype) for result in results])

    def results(self, timeline: Timeline) -> Iterator[dict[int, bytes]]:
        """Yields, for each turn, what NAME_answer_result gave, by the index of each window's last sample."""
        for first, end in timeline.runs:
            stream = self.build.stream(self.chip)
            for start, stop in pairwise([*range(first, end, TURN_SAMPLES), end]):
                calls = list(stream.calls(self.quantized(timeline.values[start:stop]), self.answer))
                made = zip(calls, stream.run([call for call, _ in calls]), strict=True)
                yield {first + fed - 1: result.second for (call, fed), result in made if call is self.answer}

    def reports(self, results: Iterable[bytes]) -> list[dict[str, Any]]:
        """Returns the results as a gateway reports them."""
        rows = np.array([np.frombuffer(result, "<i4") for result in results])
        return self.model.reports(outputs_in(rows, self.model.graph))

    def emissions(self, timeline: Timeline) -> Iterator[Emission]:
        """Yields the device's results, as a gateway would publish them."""
        device = timeline.device
        model = self.model.id
        for turn in filter(None, self.results(timeline.as_taken_by(self.model.contract))):
            for at, report in zip(turn, self.reports(turn.values()), strict=True):
                t = round(timeline.t.item(at) + timeline.origin, 9)
                identity = hashlib.blake2s(f"{model} {device} {t} {at}".encode(), digest_size=12).hexdigest()
                result = {"id": identity, "device": device, "t": t, **report, "model": model}
                yield Emission(timeline.due.item(at), topics.RESULTS.format(device), msgspec.json.encode(result))
