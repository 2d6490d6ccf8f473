"""Data augmentation for events: each take at many shifts in the window, with made-up rest around it."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from edge_ml.data import Recordings
from edge_ml.data.heap import trim_heap
from edge_ml.data.labels import categorical, encode_runs
from edge_ml.data.takes import Rests, Samples, Take, made_up, takes_of
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Label
from edge_ml.model.contract import check_window
from edge_ml.model.names import identity
from edge_ml.training.untimed import Rows

log = logging.getLogger(__name__)

NOTHING = "none"
"""The background's label, where the user names none."""
EVENT_FEATURES = "mean,min,max,std,parts,haar,kurtosis"
"""For a named kind of model. `parts` tells where in the window something happened, and in which order."""
NAMES_OF_REST = frozenset({"background", "idle", "noise", "rest", "silence", "still"})
SHORTEST_TAKE = 4
WINDOW_TO_TAKE = 1.2
"""A window is so much longer than a take, so that several in a row hold all of it."""
HOPS_IN_A_WINDOW = 10
CHUNK = 8
"""NAME_feed is cheapest where the hop is a multiple of this."""
LONGEST_EVENT_SECONDS = 4
BOUT_WINDOW_SECONDS = 2
"""A longer take is a bout of repeated movements, and this much of it tells which."""
WHOLE = 0.8
"""A window with this share of a take has its label."""
PART = 0.5
"""A window with less than this share of a take's motion is background. Those in between are not trained on."""
FAINT = 0.25
"""Within a take that is longer than the window, this share of the liveliest window's motion is enough."""
WANTED_CLIPS = 3600
FEWEST_SHIFTS, MOST_SHIFTS = 2, 40
MOST_VALUES = 2**24
CLIPS_BETWEEN_TRIMS = 1000
PURE_REST = 0.25
"""The share of the made-up background that holds no part of a take."""


@dataclass(frozen=True)
class Takes:
    """The labelled takes of some recordings."""

    recordings: Recordings
    events: list[tuple[Take, Label]]
    quiet: list[Take]
    """Those of the background."""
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
        if not named and (likely := [label for label in labels if identity(label) in NAMES_OF_REST]):
            log.warning('"%s" will be an event. If it means that nothing happens, give it as --background.', likely[0])
        takes = [(take, labels[codes[take.first]]) for take in single_takes(recordings) if codes[take.first] >= 0]
        events = [(take, label) for take, label in takes if label not in named and take.length >= SHORTEST_TAKE]
        if not events:
            raise InputError(
                f"{recordings.source} has no take to learn an event from: "
                f"{SHORTEST_TAKE} or more samples in a row with one label that is not the background."
            )
        quiet = [take for take, label in takes if label in named]
        return Takes(recordings, events, quiet, named[0] if named else NOTHING)

    def framing(self, window: int | None, hop: int | None) -> tuple[int, int]:
        """Fills in a window that holds nearly every take, and a short hop that divides it."""
        check_window(SHORTEST_TAKE if window is None else window, 1 if hop is None else hop, 1)
        length = float(np.quantile([take.length for take, _ in self.events], 0.9))
        rate = self.recordings.rate_hz
        is_bout = rate and length > LONGEST_EVENT_SECONDS * rate
        wanted = BOUT_WINDOW_SECONDS * rate if rate and is_bout else WINDOW_TO_TAKE * length
        if window is None:
            hop = hop or hop_near(wanted / HOPS_IN_A_WINDOW)
            return max(2, math.ceil(wanted / hop)) * hop, hop
        if window < SHORTEST_TAKE:
            raise InputError(f"--events needs a window of {SHORTEST_TAKE} samples or more, not {window}.")
        ideal = window / HOPS_IN_A_WINDOW
        divisors = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if window % n == 0]
        best = min(divisors, key=lambda n: (n % CHUNK != 0, abs(n - ideal)), default=hop_near(ideal))
        return window, hop or best


def hop_near(samples: float) -> int:
    if samples >= CHUNK:
        return CHUNK * int(samples / CHUNK)
    return int(2 ** max(0, round(math.log2(samples))))


def single_takes(recordings: Recordings) -> list[Take]:
    """A file with no times may hold take after take, with only a jump of the values between them."""
    takes = takes_of(recordings)
    length = Rows(recordings).take_length() if recordings.from_files and not recordings.rate_hz else None
    if not length or np.median([take.length for take in takes]) < 3 * length:
        return takes
    return [Take(at, at + length) for first, end in takes for at in range(first, end - length + 1, length)]


def shifts_of(take: Samples, spread: Samples, window: int) -> tuple[Ints, Ints]:
    """The windows that show the event, and those that show too little of it, by their start within the take."""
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


def spread_over(starts: Ints, count: int, rng: np.random.Generator) -> Ints:
    """One from each of `count` equal parts."""
    return starts[((np.arange(count) + rng.random(count)) / count * len(starts)).astype(int)] if len(starts) else starts


def clips_of(take: Samples, rests: Rests, window: int, count: int) -> Iterator[tuple[Samples, bool]]:
    """Yields windows, each with whether it shows the event."""
    whole, part = shifts_of(take, rests.spread, window)
    pure = rests.rng.binomial(count, PURE_REST)
    chosen = [(start, True) for start in spread_over(whole, count, rests.rng)]
    chosen += [(start, False) for start in spread_over(part, count - pure, rests.rng)]
    chosen += [(len(take), False)] * pure
    for start, shows_event in chosen:
        stream = np.concatenate([rests.before(take, window), take, rests.after(take, window)])
        yield stream[window + start :][:window].astype(np.float32), shows_event


def emptied(clips: list[tuple[Take, Samples, Label]]) -> Samples:
    """Their samples, end to end. Each leaves the list as it is copied, so that they are never held twice."""
    values = np.empty((len(clips), *clips[0][1].shape), np.float32)
    for at in reversed(range(len(clips))):
        values[at] = clips.pop()[1]
        if at % CLIPS_BETWEEN_TRIMS == 0:
            trim_heap()
    return values.reshape(-1, values.shape[2])


def shifted_clips(takes: Takes, window: int, seed: int) -> Recordings:
    """Recordings of one window each. The clips of a take share its number, so no fold parts them."""
    recordings = takes.recordings
    rng = np.random.default_rng(seed)
    rests = Rests(recordings.values, [take for take, _ in takes.events], rng)
    room = min(WANTED_CLIPS, MOST_VALUES // (window * len(recordings.channels)))
    count = int(np.clip(room // (2 * len(takes.events)), FEWEST_SHIFTS, MOST_SHIFTS))
    clips: list[tuple[Take, Samples, Label]] = []
    for take, label in takes.events:
        for clip, shows_event in clips_of(recordings.values[slice(*take)], rests, window, count):
            clips.append((take, clip, label if shows_event else takes.background))
    quiet_samples = sum(take.length for take in takes.quiet)
    for take in takes.quiet:
        values = recordings.values[slice(*take)]
        missing = max(0, window - take.length)
        stream = np.concatenate([rests.before(values, missing), values, rests.after(values, missing)], dtype=np.float32)
        share = math.ceil(count * len(takes.events) / 2 * take.length / quiet_samples)
        for start in np.unique(spread_over(np.arange(len(stream) - window + 1), share, rng)):
            clips.append((take, stream[start : start + window].copy(), takes.background))
    clips.sort(key=lambda clip: clip[0])
    rows = np.array([take.first for take, _, _ in clips], np.int64)
    cells = categorical(np.array([label for _, _, label in clips], object)).repeat(window)
    labels = pd.DataFrame({recordings.answers.columns[0]: cells})
    values = emptied(clips)
    numbers = np.unique(rows, return_inverse=True)[1]
    made = made_up(recordings, rows, np.full(len(rows), window), values, labels, take=numbers, parted=True)
    log.info("Made %s shifted windows of %d samples from %d takes", f"{len(rows):,}", window, len(takes.events))
    return made
