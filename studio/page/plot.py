"""Plots signals, each channel in a lane of its own, under the spans of takes or answers."""

import base64
import json
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from nicegui import ui
from numpy.typing import NDArray

from studio.decimation import envelope, spectrogram
from studio.recordings import Channels

COLOURS = ("#3b82f6", "#e8890c", "#16a37a", "#d6549b", "#8b6cf0", "#0ea5c4", "#a3932a", "#e5484d")
GREY = "#8a929e"
MOST_LANES = 12
MOST_SPANS = 1000
SOUND_HZ = 4000
"""One or two channels at this rate or more are sound, and get a spectrogram."""
PICTURE_LANES = 3
PICTURE_COLUMNS = 400


class Span(NamedTuple):
    first: int
    end: int
    text: str
    colour: str
    is_chosen: bool = False


def colour_of(label: str, labels: Sequence[str]) -> str:
    return COLOURS[labels.index(label) % len(COLOURS)] if label in labels else GREY


def chart_options(lanes: int, height: int, takes_mouse: bool) -> dict[str, Any]:
    hooks = ("ready", "drawClear", "draw", "setSelect", "destroy")
    lines = [{"stroke": COLOURS[at % len(COLOURS)], "points": {"show": False}} for at in range(lanes)]
    return {
        "series": [{}, *lines],
        "scales": {"x": {"time": False}, "y": {"range": [-height, 0]}},
        "axes": [{"size": 30}, {"show": False}],
        "padding": [24, 14, 0, 84],
        "legend": {"show": False},
        "cursor": {"show": takes_mouse, "y": False, "points": {"show": False}, "drag": {"setScale": False, "dist": 4}},
        ":hooks": "({" + ", ".join(f"{name}: [studioPlot.{name}]" for name in hooks) + "})",
    }


def brief(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def extremes(values: NDArray[Any]) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0, 0)


class Plot(ui.uplot):
    """A lane's range only grows, until `ranges` is cleared, so that rest looks like rest beside a movement."""

    def __init__(self, columns: int = 900, takes_mouse: bool = False) -> None:
        super().__init__(chart_options(0, 1, takes_mouse), [[0, 1]], keep_zoom=False)
        self.columns, self.takes_mouse = columns, takes_mouse
        self.ranges: dict[str, tuple[float, float]] = {}
        self.classes("plot")
        self.props["data-marks"] = json.dumps({"lanes": [], "spans": [], "height": 1})

    def widen(self, name: str, values: NDArray[Any]) -> tuple[float, float]:
        low, high = extremes(values)
        known = self.ranges.get(name, (low, high))
        self.ranges[name] = min(low, known[0]), max(high, known[1])
        return self.ranges[name]

    def show(self, channels: Channels, first: int, rate: float | None, spans: Sequence[Span] = ()) -> None:
        """Draws samples that start at the row `first`. The axis counts seconds or, with no rate, rows."""
        scale = rate or 1
        lines, lanes = [], []
        for lane, (name, samples) in enumerate(islice(channels.items(), MOST_LANES)):
            rows, values = envelope(samples, self.columns)
            low, high = self.widen(name, values)
            heights = (values.astype(np.float64) - (low + high) / 2) / (high - low or 1)
            lines.append((0.9 * heights - lane - 0.5).round(3))
            lanes.append([name, f"{brief(low)} to {brief(high)}"])
        end = first + len(samples)
        seen = sorted(span for span in spans if span.end > first and span.first < end)[:MOST_SPANS]
        marks: dict[str, Any] = {"lanes": lanes, "height": len(lanes)}
        marks["spans"] = [(span.first / scale, span.end / scale, *span[2:]) for span in seen]
        if scale >= SOUND_HZ and len(lanes) <= 2:
            levels = base64.b64encode(spectrogram(next(iter(channels.values())), PICTURE_COLUMNS).tobytes()).decode()
            picture = {"start": first / scale, "end": end / scale, "top": f"{scale / 2000:.3g} kHz"}
            marks["picture"] = picture | {"levels": levels, "columns": PICTURE_COLUMNS}
            marks["height"] += PICTURE_LANES
        self.options = chart_options(len(lanes), marks["height"], self.takes_mouse)
        self.data = np.array([(first + rows) / scale, *lines])
        self.props["data-marks"] = json.dumps(marks)
