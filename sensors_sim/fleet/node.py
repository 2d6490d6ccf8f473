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
from firmware_export.codegen.json_parts import json_parts
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.chips import Chip
from firmware_export.verify.build import runner
from firmware_export.verify.stream import StreamBuild
from gateway.mqtt import topics
from sensors_sim.fleet.timeline import Emission, Timeline

TURN_SAMPLES = 512
"""A device feeds this many samples before the next device gets the chip."""


def with_prediction(result: bytes, label: int) -> bytes:
    """Returns a NAME_result_t with another first field."""
    return label.to_bytes(4, "little") + result[4:]


class VirtualNode:
    """Lets many devices take turns on one emulated chip, and keeps each one's state between its turns."""

    def __init__(self, model: Model, chip: Chip) -> None:
        with TemporaryDirectory() as scratch:
            self.model = model
            self.build = StreamBuild(model, chip, Path(scratch), None, None)
            self.chip = self.build.full_runner()
            self.writer = runner(chip, self.build.link_only("json"))
        self.text_bytes = json_parts(model).most_bytes
        result = bytes(4 * sum(node.size for node in model.graph.outputs.values()))
        self.answer = ChipCall(f"{self.build.name}_answer_result", b"", result)

    def quantized(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turns real values into counts on the chip, with NAME_quantize."""
        build = self.build
        room = bytes(values.shape[1] * build.dtype.itemsize)
        results = self.chip.run(ChipCall(f"{build.name}_quantize", row.tobytes(), room) for row in values.astype("<f4"))
        return np.array([np.frombuffer(result.second, build.dtype) for result in results])

    def results(self, timeline: Timeline) -> Iterator[dict[int, bytes]]:
        """Yields, for each turn, what NAME_answer_result gave, by the index of each window's last sample.

        A model with an event rule has a result only where NAME_event gives an event, whose label it then takes. A wake
        word fires on a mean, so its last window may answer otherwise.
        """
        event = self.build.answer if self.model.events else None
        for first, end in timeline.runs:
            stream = self.build.stream(self.chip)
            for start, stop in pairwise([*range(first, end, TURN_SAMPLES), end]):
                calls = []
                for call, fed in stream.calls(self.quantized(timeline.values[start:stop]), self.answer):
                    if event and call is self.answer:
                        calls.append((event, fed))
                    calls.append((call, fed))
                made = list(zip(calls, stream.run([call for call, _ in calls]), strict=True))
                found = {fed: result.second for (call, fed), result in made if call is self.answer}
                if event:
                    labels = {fed: result.returned for (call, fed), result in made if call is event}
                    found = {fed: with_prediction(found[fed], label) for fed, label in labels.items() if label >= 0}
                yield {first + fed - 1: result for fed, result in found.items()}

    def texts(self, results: Iterable[bytes]) -> list[bytes]:
        """Returns what NAME_json writes for the results."""
        size = self.text_bytes
        calls = (ChipCall(f"{self.build.name}_json", result, bytes(size), third=size) for result in results)
        return [written.second[: self.build.as_int(written)] for written in self.writer.run(calls)]

    def emissions(self, timeline: Timeline) -> Iterator[Emission]:
        """Yields the device's results as a gateway would publish them: the chip's JSON, after an id and a time."""
        device = timeline.device
        for turn in filter(None, self.results(timeline.as_taken_by(self.model.contract))):
            for at, text in zip(turn, self.texts(turn.values()), strict=True):
                t = round(timeline.t.item(at) + timeline.origin, 9)
                identity = hashlib.blake2s(f"{self.model.id} {device} {t} {at}".encode(), digest_size=12).hexdigest()
                start = msgspec.json.encode({"id": identity, "device": device, "t": t})
                yield Emission(timeline.due.item(at), topics.RESULTS.format(device), start[:-1] + b"," + text[1:])
