"""The front end for sound gives frames of mel bands or of MFCC. It also settles the window, and varies short clips."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from edge_ml.data import Recordings
from edge_ml.data.clips import (
    COPY,
    MOST_COPIES,
    clip_length,
    has_rate_of_sound,
    in_mono,
    in_silence,
    pieces_of,
    places_in,
)
from edge_ml.data.takes import Samples, takes_of
from edge_ml.features.series import TimeSeries, front_end_in
from edge_ml.features.sound import Spectrogram
from edge_ml.model import Contract, Model, Task
from edge_ml.model.contract import MAX_WINDOW
from edge_ml.model.names import listed
from edge_ml.stages.augmentation import Augmentation, Placed, Variation, at_any_loudness, clipping_at, with_hiss
from edge_ml.stages.chain import Chain, FrontEnd, Needs, Plan, Training

WORDS = "mfcc"
LASTING_SOUND = "mel,mean,std"
USUAL_SECONDS = 0.5
"""A window of lasting sound, such as a machine's, is about this long."""
STRIDES_IN_A_STEP = 8
"""A window is a multiple of this many strides, so its usual hop is whole frames, and `parts` are nearly equal."""
MOST_VALUES = 2**25
"""Clips get fewer copies where they would hold more values than this."""
FULL_SCALE = 2**15 - 1
SHIFT = 0.1
"""A copy lies up to this share of the window off its centre."""
STRETCH = 0.12
"""A copy's speed changes by up to this much either way, as a natural logarithm."""


def stretched(clip: Samples, rng: Generator) -> Samples:
    times = np.arange(0, len(clip), np.exp(rng.uniform(-STRETCH, STRETCH)))
    return np.column_stack([np.interp(times, np.arange(len(clip)), channel) for channel in clip.T])


def clips_and_copies(recordings: Recordings, window: int, rng: Generator) -> Iterator[Placed]:
    """Yields each clip in the middle of a window, and then at other speeds and places."""
    clips = [
        (take, clip) for take in takes_of(recordings) for clip in pieces_of(recordings.values[slice(*take)], window)
    ]
    copies = int(np.clip(MOST_VALUES // (window * len(recordings.channels) * len(clips)) - 1, 0, MOST_COPIES))
    labels = recordings.answers.iloc[:, 0].iloc[[take.first for take, _ in clips]].tolist()
    for (take, clip), label in zip(clips, labels, strict=True):
        yield Placed(take, in_silence(clip, places_in(clip, window)), label, is_original=True)
        for _ in range(copies):
            copy = stretched(clip, rng)
            shift = int(rng.uniform(-SHIFT, SHIFT) * window)
            yield Placed(take, in_silence(copy, places_in(copy, window, shift)), label)


def clipping_for(recordings: Recordings) -> Variation:
    """Loud copies clip as 16-bit samples do, so that they do not coarsen the counts."""
    return clipping_at(max(FULL_SCALE, recordings.values.max(), -recordings.values.min()))


def for_clips(recordings: Recordings) -> Augmentation:
    return Augmentation(clips_and_copies, (at_any_loudness, with_hiss, clipping_for(recordings)))


@dataclass(frozen=True, kw_only=True)
class Sound(FrontEnd):
    asked_by = ("features", "mel")
    needs = Needs(signals=True)

    def is_wanted(self, plan: Plan) -> bool:
        """WAV files of one channel are sound, unless other features are named. So is the first channel of stereo."""
        if plan.features:
            return bool(front_end_in(listed(plan.features)))
        recordings = plan.recordings
        most_channels = 1 if plan.reading.channels else 2
        return (
            recordings.are_sound_files and has_rate_of_sound(recordings) and len(recordings.channels) <= most_channels
        )

    def planned(self, plan: Plan) -> Plan:
        """A window holds a clip, or else half a second. Signals that are slower than sound keep the usual window."""
        recordings = plan.recordings if plan.reading.channels else in_mono(plan.recordings)
        if not has_rate_of_sound(recordings):
            return plan
        rate = recordings.rate_hz or 0
        longest = Contract(tuple(recordings.channels[:1]), MAX_WINDOW, rate_hz=rate)
        stride = Spectrogram.of(front_end_in(listed(plan.features)) or WORDS, longest).stride
        step = STRIDES_IN_A_STEP * stride
        clip = clip_length(recordings) if plan.task == Task.CLASSIFY else None
        wanted = clip or min(USUAL_SECONDS * rate, recordings.typical_length // step * step)
        return replace(
            plan,
            recordings=recordings,
            is_sound=True,
            usual_window=min(max(1, math.ceil(wanted / step)), MAX_WINDOW // step) * step,
            stride=stride,
            usual_features=WORDS if Task(str(plan.task)).traits.supervised else LASTING_SOUND,
            augmentation=for_clips(recordings) if clip else None,
        )

    def series(self, chain: Chain) -> TimeSeries:
        return TimeSeries.of_sound(chain.contract, front_end_in(chain.features))

    def finished(self, model: Model, training: Training) -> Model:
        """Marks a model that was trained on clips, since its later input must be placed in windows in the same way."""
        if COPY not in training.examples.recordings.origins:
            return model
        return replace(model, facts=model.facts | {"clips": True})
