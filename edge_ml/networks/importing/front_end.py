"""`--features` puts a front end for sound before a network.

The network is imported as if its recordings held the frames. Its model's input is then replaced by the front end.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_ml.data import Examples, Reading, Recordings, cut
from edge_ml.data.clips import clip_length, placed
from edge_ml.data.origins import Origins
from edge_ml.errors import InputError
from edge_ml.features.micro import MICRO, USUAL_RATE, MicroSpectrogram
from edge_ml.features.sound import FRONT_ENDS, Spectrogram
from edge_ml.ir import Graph, Node, Update, build
from edge_ml.ir.graph import rewritten
from edge_ml.model import Channel, Contract, Model
from edge_ml.model.contract import MAX_WINDOW
from edge_ml.model.guard import OUT_OF_RANGE, Guard
from edge_ml.model.hosting import fastest
from edge_ml.model.names import listed
from edge_ml.networks.calibrated.quantized import rounded
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.importing.options import ImportOptions
from edge_ml.networks.network import refusing
from edge_ml.quantize.counts import counts_of, fit_contract
from edge_ml.quantize.value import Value
from edge_ml.stages.decisions.events.takes import HOPS_OF_FRAMES

log = logging.getLogger(__name__)

SPECTROGRAMS = dict.fromkeys(FRONT_ENDS, Spectrogram) | {MICRO: MicroSpectrogram}


def samples_for(kind: str, recordings: Recordings | None, reading: Reading) -> Contract:
    """Returns the contract of the samples, with the longest window. Sound is counted as it is, in 16 bits."""
    usual_rate = USUAL_RATE if kind == MICRO else None
    if recordings is None:
        channels = tuple(map(Channel, listed(reading.channels) or ["ch1"]))
        return Contract(channels, MAX_WINDOW, rate_hz=reading.rate or usual_rate)
    if kind == MICRO and 0 < np.abs(recordings.values).max() <= 1:
        raise InputError(
            f"--features {MICRO} takes samples of 16 bits. Multiply those of {recordings.source} by 32,768."
        )
    if kind == MICRO or recordings.are_sound_files:
        contract = Contract(tuple(recordings.channels), MAX_WINDOW)
    else:
        contract = fit_contract(recordings.channels, recordings.values, MAX_WINDOW)
    contract = recordings.timed(contract)
    if usual_rate and not reading.rate and contract.rate_hz not in (None, usual_rate):
        log.warning(
            "The model will take sound at %g Hz. If the network is for 16 kHz, pass --rate 16000.", contract.rate_hz
        )
    return replace(contract, rate_hz=contract.rate_hz or usual_rate)


def count_frames(file: NetworkFile, spectrogram: Spectrogram, width: int, window: int | None) -> int:
    """Returns how many frames of this width the network takes. Where its shape is free, the window tells."""
    shape = file.session.shape[1:] or file.session.shape
    if None in shape:
        if window is None:
            raise InputError(f"{file.path} takes any number of frames. Pass --window, in samples.")
        return max(1, (window - spectrogram.frame) // spectrogram.stride + 1)
    long_axes = [length for length in shape if length and length > 1]
    frames, left_over = divmod(math.prod(long_axes), width)
    if left_over or not frames or (len(long_axes) > 1 and width > 1 and width not in long_axes):
        setting = "coefficients" if spectrogram.kind == "mfcc" else "bands"
        raise InputError(
            f"{file.path} takes {' × '.join(map(str, shape))} values, which are not frames of {width}. Give the "
            f"settings of its training, as in --features {spectrogram.kind}:{setting}={(long_axes or [1])[-1]}."
        )
    return frames


@dataclass(frozen=True)
class FrontEnd:
    term: str
    spectrogram: Spectrogram
    contract: Contract
    is_streamed: bool
    """A network with state takes each frame once, and the front end keeps its own state between windows too."""

    @staticmethod
    def of(
        file: NetworkFile, recordings: Recordings | None, options: ImportOptions, reading: Reading, is_streamed: bool
    ) -> "FrontEnd":
        term = ",".join(listed(options.features)).casefold()
        if (kind := term.partition(":")[0]) not in SPECTROGRAMS or "," in term:
            raise InputError(f"A network's --features is one of {', '.join(SPECTROGRAMS)}, not {term}.")
        longest = samples_for(kind, recordings, reading)
        spectrogram = SPECTROGRAMS[kind].of(term, longest)
        stride = spectrogram.stride
        frames = count_frames(file, spectrogram, len(spectrogram.layout(longest).channels), options.window)
        window = (frames - 1) * stride + spectrogram.frame
        takes = f"{file.path} takes {frames:,} frames, which are {window:,} samples"
        if window > MAX_WINDOW:
            raise InputError(f"{takes}, and the limit is {MAX_WINDOW:,}. Check the stride in --features.")
        if options.window is not None and not window <= options.window < window + stride:
            raise InputError(f"{takes}. Leave --window out, or check the frame and the stride in --features.")
        hop = stride * max(1, frames // (1 if is_streamed else HOPS_OF_FRAMES if options.events else 2))
        if is_streamed and options.hop not in (None, hop):
            raise InputError(f"{file.path} keeps a state and takes each frame once, so its hop is {hop:,} samples.")
        contract = replace(longest, window=window, hop=hop if options.hop is None else options.hop)
        return FrontEnd(term, spectrogram, contract, is_streamed)

    @cached_property
    def layout(self) -> Contract:
        """Its window counts the frames, and its channels name their columns."""
        return self.spectrogram.layout(self.contract)

    @cached_property
    def lowered(self) -> tuple[Node, Value, Mapping[Node, Update]]:
        """Returns the window of samples, its frames, and the updates of the front end's states."""
        counts, rate = counts_of(self.contract), self.contract.rate_hz or 0
        if self.is_streamed:
            return counts.node, *self.spectrogram.streamed(counts, rate)
        return counts.node, self.spectrogram.frames(counts, rate), {}

    def examples(self, recordings: Recordings) -> Examples:
        """Cuts the windows whose frames the network is imported on. A clip is one, as in training."""
        window = self.contract.window
        if self.is_streamed:
            return cut(recordings, window, self.contract.hop)
        clips = placed(recordings, window) if clip_length(recordings) else recordings
        return cut(clips, window, max(self.contract.hop, window // 2))

    def heard(self, recordings: Recordings) -> Recordings:
        """Returns recordings of the frames. Each window is one of its own, unless they are streamed."""
        examples = self.examples(recordings)
        window, frames, updates = self.lowered
        graph = Graph(window, {"frames": frames.node}, updates)
        whole = examples.run(self.contract, fastest(graph), graph.layout)["frames"].reshape(-1, frames.width)
        ends = np.arange(self.layout.window) * self.spectrogram.stride + self.spectrogram.frame - 1
        rows = (examples.starts[:, None] + ends).ravel()
        takes = (examples.streams if self.is_streamed else np.arange(len(examples))).repeat(len(ends))
        recordings = examples.recordings
        return Recordings(
            recordings.source,
            list(self.layout.channels),
            (whole * frames.step + frames.zero).astype(np.float32),
            Origins(recordings.origins.at(rows).reset_index(drop=True).assign(take=takes, parted=False)),
            recordings.answers.iloc[rows].reset_index(drop=True),
            timing=None,
            stated_rate=None,
            gap_seconds=None,
            notes=examples.notes,
            files=recordings.files,
        )

    def before(self, model: Model) -> Model:
        """Turns a model of frames into one of samples. Sound of any loudness is in range, so it has no guard."""
        window, frames, own_updates = self.lowered
        taken, graph = model.contract, model.graph
        with refusing(self.term, "its frames"):
            in_steps = frames.scaled(1 / taken.steps.astype(np.float64), -taken.origins / taken.steps)
            replaced = {graph.input: rounded(in_steps, 0, *taken.limits).named("network_input")}
            replaced[graph.outputs[OUT_OF_RANGE]] = build.constant(0)
            states = {f"state {at}": update.value for at, update in enumerate(graph.updates.values())}
            nodes = rewritten({**graph.outputs, **states}, lambda old, new: replaced.get(old, new))
        updates = {held: Update(nodes.pop(name)) for held, name in zip(graph.updates, states, strict=True)}
        facts = model.facts | {"features": [self.term]}
        facts.pop("ranges", None)
        graph = Graph(window, nodes, {**own_updates, **updates})
        return replace(model, contract=self.contract, graph=graph, guard=Guard(), facts=facts)
