"""Sorts the takes of recordings into events and background, and finds a window for them."""

import logging
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edge_ml.data import Recordings
from edge_ml.data.labels import encode_runs
from edge_ml.data.sounds import loudness, sounding
from edge_ml.data.takes import TakeRows, takes_of
from edge_ml.data.untimed import Rows
from edge_ml.errors import InputError
from edge_ml.model import Label
from edge_ml.model.contract import MAX_WINDOW, check_window
from edge_ml.model.names import identity

log = logging.getLogger(__name__)

NOTHING = "none"
"""This is the background's label if the user names none."""
NAMES_OF_REST = frozenset({"background", "idle", "noise", "rest", "silence", "still"})
SHORTEST_TAKE = 4
WINDOW_TO_TAKE = 1.2
"""A window is this many times as long as a take, so that several windows in a row hold all of it."""
HOPS_IN_A_WINDOW = 10
HOPS_OF_FRAMES = 8
"""A window of frames has this many hops, each of which is whole frames."""
CHUNK = 8
"""NAME_feed is cheapest where the hop is a multiple of this."""
LONGEST_EVENT_SECONDS = 4
BOUT_WINDOW_SECONDS = 2
"""A take over `LONGEST_EVENT_SECONDS` is a bout of repeated movements, and gets a window of this length."""
SCENES = 24
"""Long recordings are cut into about this many scenes in all, so that the folds can share them."""
WINDOWS_IN_A_SCENE = 5
"""A scene is at least this many windows long."""


class Scene(NamedTuple):
    rows: TakeRows
    events: list[tuple[TakeRows, Label]]
    quiet: list[TakeRows]


@dataclass(frozen=True)
class Takes:
    """Holds the labelled takes of some recordings, split into events and background."""

    recordings: Recordings
    events: list[tuple[TakeRows, Label]]
    quiet: list[TakeRows]
    """These takes have the background's label, or lie unlabelled between the events of a recording."""
    background: Label
    is_sound: bool = False

    @staticmethod
    def of(recordings: Recordings, background: Label | None, is_sound: bool = False) -> "Takes":
        if not recordings.answers.shape[1]:
            raise InputError(
                f"--events finds no labels in {recordings.source}. Give a folder for each kind of event and one for "
                "the background, or pass --label or --label-from folder."
            )
        if recordings.answers.shape[1] > 1:
            raise InputError(f"--events needs one label for each take of {recordings.source}. See --label.")
        if states := [channel.name for channel in recordings.channels if channel.states]:
            raise InputError(f'--events reads signals, and "{states[0]}" holds states. Leave it out with --channels.')
        codes, labels = encode_runs(recordings.answers.iloc[:, 0], (), recordings.from_files)
        named = [
            label for label in labels if identity(label) == identity(NOTHING if background is None else background)
        ]
        if background is not None and not named:
            raise InputError(f'--background is "{background}", but the labels are {", ".join(map(str, labels))}.')
        all_takes = single_takes(recordings)
        takes = [(take, labels[codes[take.first]]) for take in all_takes if codes[take.first] >= 0]
        events = [(take, label) for take, label in takes if label not in named and take.length >= SHORTEST_TAKE]
        if not events:
            raise InputError(
                f"{recordings.source} has no take to learn an event from: "
                f"{SHORTEST_TAKE} or more samples in a row with one label that is not the background."
            )
        with_events = set(np.searchsorted(recordings.stretches, [take.first for take, _ in events], "right").tolist())
        quiet = [take for take, label in takes if label in named] + [
            take
            for take in all_takes
            if codes[take.first] < 0 and np.searchsorted(recordings.stretches, take.first, "right") in with_events
        ]
        return Takes(recordings, events, sorted(quiet), named[0] if named else NOTHING, is_sound)

    @cached_property
    def cores(self) -> dict[TakeRows, TakeRows]:
        """Maps each take of an event to the part of it that holds the event. A clip may have silence around that."""
        values, rate = self.recordings.values, self.recordings.rate_hz or 0
        return {take: sounding(values, take, rate) if self.is_sound else take for take, _ in self.events}

    @cached_property
    def loudness(self) -> float:
        """Returns how loud a usual take of sound is."""
        values, rate = self.recordings.values, self.recordings.rate_hz or 0
        return float(np.median([loudness(values[slice(*core)], rate) for core in self.cores.values()]))

    def scenes(self, window: int) -> list[Scene]:
        """Returns the pieces that a fold holds out whole. A stream is cut into them within its background."""
        edges = self.recordings.stretches
        shortest = max(WINDOWS_IN_A_SCENE * window, len(self.recordings.values) // SCENES)
        cuts = {row for take, _ in self.events for row in take if not self.has_background_in(take)}
        cuts |= set(edges.tolist())
        last = 0
        for take in self.quiet:
            first, end = edges[np.searchsorted(edges, take.first, "right") - 1 :][:2].tolist()
            for row in np.linspace(*take, 2 + max(1, take.length // window), dtype=int)[1:-1].tolist():
                if row - max(last, first) >= shortest and end - row >= shortest // 2:
                    cuts.add(last := row)
        scenes = [Scene(TakeRows(*pair), [], []) for pair in pairwise(sorted(cuts))]
        firsts = [scene.rows.first for scene in scenes]
        for take, label in self.events:
            scenes[bisect_right(firsts, take.first) - 1].events.append((take, label))
        for take in self.quiet:
            for scene in scenes[bisect_right(firsts, take.first) - 1 : bisect_left(firsts, take.end)]:
                scene.quiet.append(TakeRows(max(take.first, scene.rows.first), min(take.end, scene.rows.end)))
        return [scene for scene in scenes if scene.events or scene.quiet]

    @cached_property
    def stretches_with_background(self) -> set[int]:
        return set(np.searchsorted(self.recordings.stretches, [take.first for take in self.quiet], "right").tolist())

    def has_background_in(self, take: TakeRows) -> bool:
        """Says whether the stretch in which a take lies also has background, and so is a recorded stream."""
        return int(np.searchsorted(self.recordings.stretches, take.first, "right")) in self.stretches_with_background

    def warn_of_rest(self) -> None:
        """Warns if a label sounds like the background, such as "idle", and no take is marked as background."""
        likely = [label for _, label in self.events if identity(label) in NAMES_OF_REST]
        if likely and not self.quiet:
            log.warning('"%s" will be an event. If it means that nothing happens, give it as --background.', likely[0])

    def framing(self, window: int | None, hop: int | None, stride: int) -> tuple[int, int]:
        """Fills in a window that holds nearly every take, and a short hop that divides it."""
        check_window(SHORTEST_TAKE if window is None else window, 1 if hop is None else hop, 1)
        length = float(np.quantile([core.length for core in self.cores.values()], 0.9))
        rate = self.recordings.rate_hz
        is_bout = rate and length > LONGEST_EVENT_SECONDS * rate
        wanted = BOUT_WINDOW_SECONDS * rate if rate and is_bout else WINDOW_TO_TAKE * length
        if window is None and is_bout and wanted <= SHORTEST_TAKE - 1:
            raise InputError(
                f"--events finds brief movements, and samples at {rate:g} Hz show only lasting states. Train without "
                "it, and `predict --events` gives their changes. Or give --window."
            )
        if window is None and stride > 1:
            step = HOPS_OF_FRAMES * stride
            window = min(math.ceil(wanted / step), MAX_WINDOW // step) * step
        if window is None:
            hop = hop or hop_near(wanted / HOPS_IN_A_WINDOW)
            return max(2, math.ceil(wanted / hop)) * hop, hop
        if stride > 1:
            return window, hop or max(1, window // stride // HOPS_OF_FRAMES) * stride
        ideal = window / HOPS_IN_A_WINDOW
        divisors = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if window % n == 0]
        best = min(divisors, key=lambda n: (n % CHUNK != 0, abs(n - ideal)), default=hop_near(ideal))
        return window, hop or best


def hop_near(samples: float) -> int:
    if samples >= CHUNK:
        return CHUNK * int(samples / CHUNK)
    return int(2 ** max(0, round(math.log2(samples))))


def single_takes(recordings: Recordings) -> list[TakeRows]:
    """Returns the takes. In a file with no times, where only a jump of the values parts them, it splits them there."""
    takes = takes_of(recordings)
    length = Rows(recordings).take_length() if recordings.from_files and not recordings.rate_hz else None
    if not length or np.median([take.length for take in takes]) < 3 * length:
        return takes
    return [TakeRows(at, at + length) for first, end in takes for at in range(first, end - length + 1, length)]
