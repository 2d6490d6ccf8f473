"""Shows what a model with a front end for sound hears: its spectrograms, and the frames that its features read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.features.sound import DECIBELS_IN_AN_OCTAVE, FRONT_ENDS
from edge_ml.ir import Floats, Ints, Node, evaluate
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.mel import LogMel, LogMelPower
from edge_ml.model import Model
from edge_ml.report.plots import Plot, PlotAxis, from_zero

SHADES = 10
DECIBELS_IN_A_SHADE = 5
MOST_CELLS = 64
"""A spectrogram has at most this many cells a side. Beyond that, a cell shows the loudest of its frames or bands."""
MARKED_HERTZ = (200, 500, 1000, 2000, 4000, 8000, 16000)


class Hearing(NamedTuple):
    model: Model
    op: LogMel
    log_mel: Node
    frames: Node
    """The rest of the model reads these bands or cepstral coefficients."""

    @property
    def rate(self) -> float:
        return self.model.contract.rate_hz or 1

    @property
    def corners(self) -> Floats:
        """Returns the mel bands' corners in Hz.

        Band b begins at corner b, peaks at the next, and ends at the one after.
        """
        return np.asarray(self.op.corners * self.rate / self.op.size)

    @property
    def has_coefficients(self) -> bool:
        return self.frames.name == "mfcc"

    @property
    def names(self) -> list[str]:
        """Names each column of the frames."""
        channels, corners = self.model.contract.names, self.corners
        columns = range(self.frames.shape[1] // len(channels))
        if self.has_coefficients:
            names = [f"c{at}" for at in columns]
        else:
            names = [f"band{at + 1}, {corners[at]:,.0f} to {corners[at + 2]:,.0f} Hz" for at in columns]
        return [f"{channel}_{name}" for channel in channels for name in names] if len(channels) > 1 else names

    @property
    def bands(self) -> int:
        """Returns how many mel bands each channel has."""
        return len(self.op.corners) - 2

    def values(self, node: Node, counts: NDArray[Any]) -> Ints:
        return evaluate([node], {self.model.graph.input: counts})[0]

    def spectrogram(self, counts: NDArray[Any], channel: int = 0) -> Plot:
        """Plots the spectrogram of a window, or of several in a row, shaded down from its loudest cell."""
        windows = counts.reshape(-1, *self.model.graph.input.shape)
        logs = np.concatenate(self.values(self.log_mel, windows))[:, channel * self.bands :][:, : self.bands]
        frames, bands = logs.shape
        in_time, in_bands = cell_edges(frames), cell_edges(bands)
        cells = np.maximum.reduceat(np.maximum.reduceat(logs, in_time[:-1], axis=0), in_bands[:-1], axis=1)
        decibels = (cells - cells.max()) * DECIBELS_IN_AN_OCTAVE / LOG_ONE
        decibels /= 2 if isinstance(self.op, LogMelPower) else 1
        first = (len(self.op.taper) - self.op.stride) / 2  # a frame's cell lies around its middle
        seconds = np.interp(in_time, [0, frames], [first, len(counts) - first]) / self.rate
        plot = Plot(from_zero("seconds", len(counts) / self.rate), self.frequency_axis)
        for shade in range(1, SHADES + 1):
            plot.cells(seconds, in_bands, decibels > -shade * DECIBELS_IN_A_SHADE, "shade")
        return plot

    @property
    def frequency_axis(self) -> PlotAxis:
        """Returns the axis of frequency. Each band is one unit high, so it has the mel scale."""
        peaks = self.corners[1:-1]
        middles = np.arange(len(peaks)) + 0.5
        marked = [hertz for hertz in MARKED_HERTZ if peaks[0] <= hertz <= peaks[-1]] or [peaks[0]]
        return PlotAxis("Hz", 0, len(peaks), [(float(np.interp(at, peaks, middles)), f"{at:,.0f}") for at in marked])


def cell_edges(count: int) -> Ints:
    return np.linspace(0, count, min(count, MOST_CELLS) + 1).round().astype(np.int64)


def hearing_of(model: Model) -> Hearing | None:
    """Finds the model's frames of sound, as far as they follow from one window alone."""
    nodes = [node for node in model.graph.nodes if node not in model.graph.stateful]
    for node in nodes:
        if isinstance(node.op, LogMel):
            frames = next((each for each in nodes if each.name in FRONT_ENDS), node)
            return Hearing(model, node.op, node, frames)
    return None
