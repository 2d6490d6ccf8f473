"""Keeps what each device of a route has learned, and which devices are learning.

A device's record outlives its stream, its silences and the route's model. Only an order makes it learn a second time,
since a machine that learns while it has a fault takes that fault for normal.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

import msgspec

from edge_ml.errors import InputError
from edge_ml.model.learning.memory import MemoryFormat

log = logging.getLogger(__name__)

KEPT_MEMORIES = 2
"""Each device keeps the memory of the model that runs, and one for a rollback."""
DAMAGED = "damaged"
"""This replaces a model's id where the only memory was dropped, so that the device does not seem to have forgotten."""


class DeviceLesson(msgspec.Struct, array_like=True, gc=False):
    """Holds a memory that is being learned. The journal stores it as an array, so the order of its fields is fixed."""

    model: str = ""
    memory: bytes = b""
    windows: int = 0


class MemoryRecord(msgspec.Struct, array_like=True, gc=False):
    """Holds one device's memories, as `MemoryFormat.pack` gives them. The journal stores it as an array too."""

    learned: dict[str, bytes] = {}
    """The memories are kept by the id that they carry. The one that was used last comes last."""
    lesson: DeviceLesson | None = None
    poor: list[str] = []
    """The memories with these ids come from a poor lesson."""


class Phase(StrEnum):
    """Says how far a device is with learning. In the last two phases, the trained model answers for the device."""

    LEARNING = "learning"
    LEARNED = "learned"
    OTHER_MODEL = "other_model"
    NO_MEMORY = "no_memory"


class Memories:
    """The gateway's thread writes. Any thread may call `phase`, `lesson`, `is_poor`, `census` and `summary`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.model = ""
        """The memories of the model that runs carry this id."""
        self.records: dict[str, MemoryRecord] = {}
        self.emptied: set[str] = set()
        """These devices were told to forget. Their records do not count towards the limit."""
        self.changed: set[str] = set()
        """These devices' records have changed since the last snapshot."""

    def use_model(self, memory_format: MemoryFormat) -> None:
        """From here on this model's memories count. Those that are damaged are dropped.

        A lesson under another model ends if the device has a memory of this one, as after a rollback.
        """
        self.model = model = memory_format.owner
        self.emptied = {device for device in self.records if self.phase(device) is Phase.NO_MEMORY}

        def is_sound(device: str, memory: bytes) -> bool:
            try:
                memory_format.unpack(memory)
            except InputError as error:
                log.warning("Dropped the memory of the device %.200r. %s", device, error)
                self.changed.add(device)
                return False
            return True

        for device, record in self.records.items():
            lesson = record.lesson
            if lesson and lesson.model == model and lesson.memory and not is_sound(device, lesson.memory):
                record.lesson = DeviceLesson(model)
            if model in record.learned and not is_sound(device, record.learned[model]):
                del record.learned[model]
                record.learned = record.learned or {DAMAGED: b""}
            if lesson and lesson.model != model and model in record.learned:
                self.set_lesson(device, None)
            if model in record.learned and model != next(reversed(record.learned)):
                self.keep(device, record.learned[model])

    def phase(self, device: str) -> Phase | None:
        """Returns a device's phase, or None if it has no record."""
        record = self.records.get(device)
        if record is None:
            return None
        if record.lesson:
            return Phase.LEARNING
        if self.model in record.learned:
            return Phase.LEARNED
        return Phase.OTHER_MODEL if record.learned else Phase.NO_MEMORY

    @property
    def is_full(self) -> bool:
        return len(self.records) - len(self.emptied) >= self.limit

    def is_poor(self, device: str) -> bool:
        return self.phase(device) is Phase.LEARNED and self.model in self.records[device].poor

    def lesson(self, device: str) -> DeviceLesson:
        """Returns how far a learning device is. What it began under another model does not count."""
        lesson = self.records[device].lesson
        return lesson if lesson and lesson.model == self.model else DeviceLesson()

    def learned(self, device: str) -> bytes:
        return self.records[device].learned[self.model]

    def set_lesson(self, device: str, lesson: DeviceLesson | None) -> None:
        self.records.setdefault(device, MemoryRecord()).lesson = lesson
        self.emptied.discard(device)
        self.changed.add(device)

    def keep(self, device: str, memory: bytes) -> None:
        """Makes this the device's memory of the model that runs."""
        record = self.records[device]
        others = [(model, kept) for model, kept in record.learned.items() if model != self.model]
        record.learned = dict([*others, (self.model, memory)][-KEPT_MEMORIES:])
        self.changed.add(device)

    def rate_lesson(self, device: str, is_poor: bool) -> None:
        """Notes whether the memory that was just kept comes from a poor lesson."""
        record = self.records[device]
        record.poor = [model for model in record.learned if (is_poor if model == self.model else model in record.poor)]

    def relearn(self, devices: Iterable[str]) -> None:
        for device in devices:
            self.set_lesson(device, DeviceLesson(self.model))

    def forget(self, devices: Iterable[str]) -> None:
        """Drops these devices' memories. An empty record stays, so that the device is not taken for a new one."""
        for device in devices:
            self.records[device] = MemoryRecord()
            self.emptied.add(device)
            self.changed.add(device)

    def census(self) -> dict[str, int]:
        counts = Counter(map(self.phase, self.records.copy()))
        return {phase.value: counts[phase] for phase in Phase}

    def summary(self) -> str:
        """Says what the memories mean for the model that runs."""
        census = self.census()
        said = f"Devices with a memory of this model: {census[Phase.LEARNED]:,}; learning: {census[Phase.LEARNING]:,}."
        if stranded := census[Phase.OTHER_MODEL]:
            said += (
                f" With only another model's: {stranded:,}. Their memories are kept for a rollback, and the trained "
                "model answers for them until `edge-ml deploy --relearn-missing`."
            )
        return said
