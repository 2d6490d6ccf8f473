"""`--model causal` is a network with no padding, so that a stream computes only each layer's new column.

For events in sound, it reads each mel band less its moving mean, and is trained on takes that are mixed with noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from edge_ml.data import Recordings
from edge_ml.data.clips import has_rate_of_sound
from edge_ml.errors import InputError
from edge_ml.features.series import front_end_in
from edge_ml.features.sound import Spectrogram
from edge_ml.model import Contract, Model
from edge_ml.model.contract import MAX_WINDOW
from edge_ml.model.guard import WIDEST_SWING, Guard
from edge_ml.model.names import identity, listed
from edge_ml.quantize.formats import INT8
from edge_ml.quantize.value import Value
from edge_ml.stages.chain import Chain, Plan, Training
from edge_ml.stages.decisions.events.takes import NOTHING
from edge_ml.stages.encoders.convolutional import Architecture, Convolution, Convolutional
from edge_ml.stages.encoders.mixing import Mixer
from edge_ml.stages.encoders.network import NetworkEncoder
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.options import CausalOptions

USUAL_FILTERS = 48
SIZES = (7, 7, 9, 9)
"""Each block has a depthwise convolution of this size, and then a pointwise one."""
POOLED = 5
"""At least this many columns are averaged, where the window has room for them."""
COLUMNS = sum(SIZES) - len(SIZES) + POOLED
"""The first convolution's stride is chosen so that it gives about this many columns."""
FRAME_SECONDS = 0.02
FRAMES_IN_A_COLUMN = 2
BANDS = 32
MOVING_MEAN = 32
"""A band's mean is taken over this many frames. Without it, the threshold would depend on the level."""
WINDOW_SECONDS = 2
"""The moving mean takes 0.64 s of this, and the network hears the rest."""
SHORTEST_MIXED_SECONDS = 1.5
"""A shorter window that the user gives is trained on fixed windows, with no moving mean."""
FITTED_ON_EXAMPLES = frozenset({"unknown", "false_rejections", "adaptive"})
"""So is a model with these options, whose limits and prototypes are set on examples that must hold the noise."""
MIXED_EPOCHS = 250
"""Every mixture is new, so a few takes gain from long training as much as many do."""


def first_stride(steps: int, hop: int) -> int:
    """Returns the longest stride that divides the hop and leaves enough columns."""
    return max(stride for stride in range(1, max(1, (steps - 1) // COLUMNS) + 1) if hop % stride == 0)


def is_from_a_microphone(recordings: Recordings) -> bool:
    """Says whether the recordings are files of sound whose samples fit 16 bits."""
    values = recordings.values
    return recordings.are_sound_files and has_rate_of_sound(recordings) and max(values.max(), -values.min()) <= 2**15


@dataclass(frozen=True, kw_only=True)
class CausalEncoder(CausalOptions, NetworkEncoder):
    asked_by = ("model", "causal")
    formats = (INT8,)

    def planned(self, plan: Plan) -> Plan:
        plan = super().planned(plan)
        if not plan.is_sound:
            return plan
        rate = plan.recordings.rate_hz or 0
        term = front_end_in(listed(plan.features))
        if term in ("", "mel"):
            term = f"mel:stride={round(FRAME_SECONDS * rate)}/bands={BANDS}"
        longest = Contract(tuple(plan.recordings.channels[:1]), MAX_WINDOW, rate_hz=rate)
        spectrogram = Spectrogram.of(term, longest)
        hop = FRAMES_IN_A_COLUMN * spectrogram.stride
        plan = replace(plan, features=term, stride=hop)
        if spectrogram.kind != "mel" or "events" not in plan.others or plan.others & FITTED_ON_EXAMPLES:
            return plan
        window = plan.window or int(WINDOW_SECONDS * rate / hop) * hop
        if window > MAX_WINDOW and not plan.window:
            raise InputError(
                f"{self.name} hears {WINDOW_SECONDS} s at a time, which at {rate:g} Hz is over {MAX_WINDOW:,} samples. "
                "Give --rate 16000, and sample at that rate on the device."
            )
        if window < SHORTEST_MIXED_SECONDS * rate:
            return plan
        return replace(plan, window=window, hop=plan.hop or hop, mixes=True)

    def widened(self, contract: Contract, recordings: Recordings) -> Contract:
        """Sound of 16 bits is counted as it is. A coarser step would bury a soft word, and a finer clip a loud one."""
        if not is_from_a_microphone(recordings):
            return contract
        return replace(contract, channels=tuple(replace(each, step=1.0, offset=0.0) for each in contract.channels))

    def relaxed(self, guard: Guard, recordings: Recordings) -> Guard:
        """A word that is loud enough to clip is still a word."""
        if not is_from_a_microphone(recordings):
            return guard
        return replace(guard, greatest_swings=(WIDEST_SWING,) * len(guard.greatest_swings))

    def architecture(self, steps: int, chain: Chain) -> Architecture:
        filters = self.filters or USUAL_FILTERS
        empty = Architecture(steps, (), min(MOVING_MEAN, 1 << (steps // 3).bit_length() >> 1) * chain.mixes)
        term = front_end_in(chain.features)
        hop = chain.contract.hop // (Spectrogram.of(term, chain.contract).stride if term else 1)
        stride = first_stride(empty.steps_read, max(1, hop))
        layers = [Convolution(min(empty.steps_read, max(3, 2 * stride - 1)), stride, filters)]
        room = max(0, layers[0].along(empty.steps_read).outputs - POOLED)
        for size in SIZES:
            layers += [Convolution(1 + (size - 1) * min(room, COLUMNS - POOLED) // (COLUMNS - POOLED))]
            layers += [Convolution(1, filters=filters)]
        return empty._replace(layers=tuple(layers))

    def prepared(self, x: Value, chain: Chain) -> Value:
        return x if chain.mixes else super().prepared(x, chain)

    def finished(self, model: Model, training: Training) -> Model:
        model = super().finished(model, training)
        return replace(model, facts=model.facts | {"placed_by_end": True}) if training.chain.mixes else model

    def trained(self, job: Job) -> Convolutional:
        chain = job.chain
        if not chain.mixes:
            return super().trained(job)
        assert job.examples
        nothing = identity(chain.keywords.get("background", NOTHING))
        labels = job.examples.answers.iloc[job.examples.starts, 0]
        background = next(int(y) for y, label in zip(job.y, labels, strict=True) if identity(label) == nothing)
        rng = np.random.default_rng(job.seed)
        architecture = self.architecture(job.X.shape[1], chain)
        spectrogram = Spectrogram.of(front_end_in(chain.features), chain.contract)
        frame_rate = (chain.contract.rate_hz or 0) / spectrogram.stride
        mixer = Mixer(job.X, job.y, background, architecture.stride, spectrogram, frame_rate, rng)
        updates = self.updates(0, MIXED_EPOCHS)
        return Convolutional.trained(architecture, mixer.draw, int(job.y.max()) + 1, updates, background, rng)
