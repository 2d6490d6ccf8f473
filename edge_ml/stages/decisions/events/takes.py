"""Augments takes of events: it places each take at many shifts in the window, with synthetic rest around it."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from edge_ml.data import Recordings
from edge_ml.data.labels import encode_runs
from edge_ml.data.takes import Rests, Samples, TakeRows, takes_of
from edge_ml.data.untimed import Rows
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Label
from edge_ml.model.contract import check_window
from edge_ml.model.names import identity
from edge_ml.stages.augmentation import Placed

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
WHOLE = 0.8
"""A window that holds this share of a take gets the take's label."""
PART = 0.5
"""A window with less than this share of a take's motion is background. Those in between are not trained on."""
FAINT = 0.25
"""Within a take that is longer than the window, this share of the liveliest window's motion is enough."""
WANTED_WINDOWS = 3600
FEWEST_SHIFTS, MOST_SHIFTS = 2, 40
MOST_VALUES = 2**24
PURE_REST = 0.25
"""This share of the synthetic background windows holds no part of a take."""


@dataclass(frozen=True)
class Takes:
    """Holds the labelled takes of some recordings, split into events and background."""

    recordings: Recordings
    events: list[tuple[TakeRows, Label]]
    quiet: list[TakeRows]
    """These takes have the background's label."""
    background: Label

    @staticmethod
    def of(recordings: Recordings, background: Label | None) -> "Takes":
        if recordings.answers.shape[1] != 1:
            raise InputError(f"--events needs one label for each take of {recordings.source}. See --label.")
        if states := [channel.name for channel in recordings.channels if channel.states]:
            raise InputError(f'--events reads signals, and "{states[0]}" holds states. Leave it out with --channels.')
        codes, labels = encode_runs(recordings.answers.iloc[:, 0], (), recordings.from_files)
        named = [
            label for label in labels if identity(label) == identity(NOTHING if background is None else background)
        ]
        if background is not None and not named:
            raise InputError(f'--background is "{background}", but the labels are {", ".join(map(str, labels))}.')
        takes = [(take, labels[codes[take.first]]) for take in single_takes(recordings) if codes[take.first] >= 0]
        events = [(take, label) for take, label in takes if label not in named and take.length >= SHORTEST_TAKE]
        if not events:
            raise InputError(
                f"{recordings.source} has no take to learn an event from: "
                f"{SHORTEST_TAKE} or more samples in a row with one label that is not the background."
            )
        quiet = [take for take, label in takes if label in named]
        return Takes(recordings, events, quiet, named[0] if named else NOTHING)

    def warn_of_rest(self) -> None:
        """Warns if a label sounds like the background, such as "idle", and no take is marked as background."""
        likely = [label for _, label in self.events if identity(label) in NAMES_OF_REST]
        if likely and not self.quiet:
            log.warning('"%s" will be an event. If it means that nothing happens, give it as --background.', likely[0])

    def framing(self, window: int | None, hop: int | None, stride: int) -> tuple[int, int]:
        """Fills in a window that holds nearly every take, and a short hop that divides it."""
        check_window(SHORTEST_TAKE if window is None else window, 1 if hop is None else hop, 1)
        length = float(np.quantile([take.length for take, _ in self.events], 0.9))
        rate = self.recordings.rate_hz
        is_bout = rate and length > LONGEST_EVENT_SECONDS * rate
        wanted = BOUT_WINDOW_SECONDS * rate if rate and is_bout else WINDOW_TO_TAKE * length
        if window is None and is_bout and wanted <= SHORTEST_TAKE - 1:
            raise InputError(
                f"--events finds brief movements, and samples at {rate:g} Hz show only lasting states. Train without "
                "it, and `predict --events` gives their changes. Or give --window."
            )
        if window is None:
            hop = hop or hop_near(wanted / HOPS_IN_A_WINDOW)
            return max(2, math.ceil(wanted / hop)) * hop, hop
        if stride > 1:
            return window, hop or max(1, window // stride // HOPS_OF_FRAMES) * stride
        ideal = window / HOPS_IN_A_WINDOW
        divisors = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if window % n == 0]
        best = min(divisors, key=lambda n: (n % CHUNK != 0, abs(n - ideal)), default=hop_near(ideal))
        return window, hop or best

    def shifted(self, recordings: Recordings, window: int, rng: Generator) -> Iterator[Placed]:
        """Yields each take at many shifts in the window, with made-up rest around it, and then the background."""
        rests = Rests(recordings.values, [take for take, _ in self.events], rng)
        room = min(WANTED_WINDOWS, MOST_VALUES // (window * len(recordings.channels)))
        count = int(np.clip(room // (2 * len(self.events)), FEWEST_SHIFTS, MOST_SHIFTS))
        for take, label in self.events:
            for samples, shows_event in windows_of(recordings.values[slice(*take)], rests, window, count):
                yield Placed(take, samples, label if shows_event else self.background)
        quiet_samples = sum(take.length for take in self.quiet)
        for take in self.quiet:
            values = recordings.values[slice(*take)]
            missing = max(0, window - take.length)
            stream = np.concatenate(
                [rests.before(values, missing), values, rests.after(values, missing)], dtype=np.float32
            )
            share = math.ceil(count * len(self.events) / 2 * take.length / quiet_samples)
            for start in np.unique(spread_over(np.arange(len(stream) - window + 1), share, rng)):
                yield Placed(take, stream[start : start + window], self.background)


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


def shifts_of(take: Samples, spread: Samples, window: int) -> tuple[Ints, Ints]:
    """Returns the starts of the windows that show the event, and of those that show too little of it.

    The starts count from the take's first sample.
    """
    motion = (((take - np.median(take, axis=0)) / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1)
    total = np.append(0, np.cumsum(motion + 1e-9))
    starts = np.arange(-window + 1, len(take))
    first, end = starts.clip(0), (starts + window).clip(max=len(take))
    moved = total[end] - total[first]
    overlap = (end - first) / min(window, len(take))
    holds_the_take = (overlap >= WHOLE) & (moved >= WHOLE * moved.max())
    lies_in_a_bout = (end - first == window) & (moved >= FAINT * moved.max())
    whole = holds_the_take | lies_in_a_bout
    if not whole.any():
        whole = moved == moved.max()
    return starts[whole], starts[(moved < PART * moved.max()) & ~whole & (overlap < WHOLE)]


def spread_over(starts: Ints, count: int, rng: Generator) -> Ints:
    """Draws one start at random from each of `count` equal parts of `starts`."""
    return starts[((np.arange(count) + rng.random(count)) / count * len(starts)).astype(int)] if len(starts) else starts


def windows_of(take: Samples, rests: Rests, window: int, count: int) -> Iterator[tuple[Samples, bool]]:
    """Yields windows, each with whether it shows the event."""
    whole, part = shifts_of(take, rests.spread, window)
    pure = rests.rng.binomial(count, PURE_REST)
    chosen = [(start, True) for start in spread_over(whole, count, rests.rng)]
    chosen += [(start, False) for start in spread_over(part, count - pure, rests.rng)]
    chosen += [(len(take), False)] * pure
    for start, shows_event in chosen:
        stream = np.concatenate([rests.before(take, window), take, rests.after(take, window)])
        yield stream[window + start :][:window], shows_event
