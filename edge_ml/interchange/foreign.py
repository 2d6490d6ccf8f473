"""Runs a network that was trained elsewhere, as it is. Its answers may differ from one runtime to the next."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.interchange.answers import Results
from edge_ml.interchange.runtimes import RuntimeSession
from edge_ml.model.contract import MAX_WINDOW_VALUES

LAYOUTS = ("channels-last", "channels-first")
BATCH = 256
MAX_BATCH_VALUES = 2**24
PROBES = 64
"""This many windows of noise show what a network's outputs mean. Their loudness runs from 0.01 to 10,000."""


def example_shape(source: object, session: RuntimeSession, channels: int, window: int | None) -> tuple[int, ...]:
    """Returns the input's shape without the batch. One free length follows from the window; several become 0."""
    if len(session.shapes) != 1:
        raise InputError(f"{source} has {len(session.shapes)} inputs, so it cannot run as it is. Import it first.")
    if not session.shape or 0 in session.shape:
        raise InputError(f"{source} takes a shape of {session.shape}, which holds no example.")
    lengths = session.shape[1:]
    if window is None and None in lengths:
        raise InputError(f"{source} takes windows of any length. Pass --window with the one that it was trained on.")
    free = 0
    if window and lengths.count(None) == 1:
        free = window * channels // math.prod(filter(None, lengths))
    shape = tuple(free if length is None else length for length in lengths)
    if math.prod(shape) > MAX_WINDOW_VALUES or math.prod(shape) * (session.shape[0] or 1) > MAX_BATCH_VALUES:
        raise InputError(
            f"{source} takes a shape of {session.shape}. The limits are {MAX_WINDOW_VALUES:,} values for one "
            f"example, and {MAX_BATCH_VALUES:,} for a fixed batch."
        )
    return shape


def hop_for(input_shape: tuple[int, ...], window: int) -> int:
    """Returns the default hop: half a window for a signal, and a whole one for an image, which fills two axes."""
    is_signal = window in input_shape or math.prod(input_shape) in input_shape
    return max(1, window // 2) if is_signal else window


@dataclass(frozen=True)
class Foreign:
    source: object
    session: RuntimeSession
    window: int
    shape: tuple[int, ...]
    """This is the shape of one example, as the network takes it."""
    channels_first: bool

    @classmethod
    def fitted(
        cls, source: object, session: RuntimeSession, channels: int, window: int | None, layout: str | None
    ) -> "Foreign":
        """Works out from the input's shape how windows of this many channels go into it."""
        shape = example_shape(source, session, channels, window)
        samples, left_over = divmod(math.prod(shape), channels)
        wide = [length for length in shape if length > 1]
        holds_whole_samples = bool(shape) and samples > 0 and not left_over
        is_image = len(shape) > 2 and channels in (shape[0], shape[-1])  # its pixels are the samples, row by row
        axes_fit = len(wide) < 2 or is_image or sorted(wide) == sorted([samples, channels])
        if not (holds_whole_samples and axes_fit and window in (None, samples)):
            given = f"{window} samples of {channels} channels" if window else f"{channels} channels"
            raise InputError(
                f"{source} takes a shape of {session.shape}, which does not fit {given}. Check --channels and --window."
            )
        if layout not in (None, *LAYOUTS):
            raise InputError(f"--layout is {' or '.join(LAYOUTS)}, not {layout}.")
        if not layout and min(samples, channels) > 1 and wide[0] == wide[-1]:
            raise InputError(
                f"The shape of {source} does not tell the order of its input. Pass --layout {' or '.join(LAYOUTS)}."
            )
        channels_first = layout == "channels-first" if layout else wide[:1] == [channels]
        return cls(source, session, samples, shape, channels_first)

    def arranged(self, windows: NDArray[Any]) -> NDArray[Any]:
        return (windows.transpose(0, 2, 1) if self.channels_first else windows).reshape(-1, *self.shape)

    def outputs(self, windows: NDArray[Any]) -> Results:
        """Runs the network. If its batch size is fixed, the last batch is filled up with repeats."""
        examples = self.arranged(windows)
        fixed = self.session.shape[0]
        parts = []
        for at in range(0, len(examples), fixed or BATCH):
            batch = examples[at : at + (fixed or BATCH)]
            full = np.resize(batch, (fixed or len(batch), *self.shape))
            results = self.session.run(full)
            parts.append([self.rows(result, len(full))[: len(batch)] for result in results.values()])
        return dict(zip(results, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def rows(self, result: Any, batch: int) -> NDArray[Any]:
        """Turns one output into a row for each example. skl2onnx gives probabilities as a list of dicts."""
        values = np.asarray([list(row.values()) for row in result] if isinstance(result, list) else result)
        if values.size % batch:
            raise InputError(f"{self.source} does not answer for each example of a batch. Export it for a batch of 1.")
        return (values.astype(np.int64) if values.dtype == bool else values).reshape(batch, -1)

    def probed(self) -> Results:
        """Returns the network's outputs for noise, from very quiet to very loud."""
        loudness = 10.0 ** np.linspace(-2, 4, PROBES)[:, None, None]
        noise = np.random.default_rng(0).normal(size=(PROBES, self.window + 1, math.prod(self.shape) // self.window))
        return self.outputs((noise[:, 1:] + noise[:, :1]) * loudness)
