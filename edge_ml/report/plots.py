"""Draws plots as SVG paths in a square that the page stretches. Their text is HTML, so it keeps its size on a phone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Ints

SIDE = 600
"""Positions are rounded to this many steps, which bounds a path however many points it has."""
NARROW = 18
"""This many letters fit beside a plot on a phone."""
COLOURS = (
    *("#2a6fdb", "#e8830c", "#1a9e6c", "#c2418f", "#7a5bd0", "#12a5c2", "#8f6233", "#9aa313"),
    *("#f08ab0", "#1d3f78", "#e0bc00", "#66747f", "#0b5d40", "#8ab8f5", "#7b1f3a", "#7fd39a"),
)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def percent(share: float | None) -> str:
    """Formats a share. It never rounds to 100% or 0%, which are kept for all and none."""
    if share is None:
        return "n/a"
    if share in (0, 1):
        return f"{share:.0%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text := f"{share:.1%}", text)


class PlotAxis(NamedTuple):
    title: str
    lo: float
    hi: float
    marks: Sequence[tuple[float, str]] = ()

    def place(self, values: ArrayLike) -> Ints:
        """Maps values to positions from 0 to `SIDE`. What lies beyond the axis is drawn at its end."""
        shares = (np.ravel(values) - self.lo) / (self.hi - self.lo)
        return np.asarray(np.rint(SIDE * shares.clip(0, 1)), np.int64)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Returns each tick's position in percent, and its text."""
        return [(round(100 * (at - self.lo) / (self.hi - self.lo), 1), text) for at, text in self.marks]


def linear(title: str, values: ArrayLike, unit: str = "") -> PlotAxis:
    """Returns a linear axis that holds the values, with a margin and up to six ticks at round numbers."""
    least, greatest = float(np.nanmin(values)), float(np.nanmax(values))
    margin = 0.04 * (greatest - least) or 0.01 * abs(least) or 1
    lo, hi = least - margin, greatest + margin
    decade = 10 ** np.floor(np.log10((hi - lo) / 5))
    step = next(decade * times for times in (1, 2, 5, 10, 20) if (hi - lo) / (decade * times) <= 5.5)
    marks = step * np.arange(np.ceil(lo / step), hi / step) + 0  # adding 0 turns -0 into 0
    return PlotAxis(title, lo, hi, [(at, f"{at:,.8g}{unit}") for at in marks])


def from_zero(title: str, end: float) -> PlotAxis:
    """Returns a linear axis from 0 to `end`, with no margin."""
    return PlotAxis(title, 0, end, [mark for mark in linear("", [0, end]).marks if 0 <= mark[0] <= end])


def logarithmic(title: str, values: ArrayLike) -> PlotAxis:
    """Returns a logarithmic axis that holds the values. Points on it are given as their log10."""
    axis = linear(title, np.log10(values))
    lo, hi = axis.lo - 0.15, axis.hi + 0.15
    decades = hi - lo
    each_decade: tuple[float, ...]
    if decades < 0.8:
        each_decade = (1, 1.5, 2, 3, 5, 7)
    elif decades < 1.7:
        each_decade = (1, 2, 5)
    else:
        each_decade = (1,)
    marks = [round(times * 10**decade) for decade in range(12) for times in each_decade]
    return PlotAxis(title, lo, hi, [(np.log10(at), f"{at:,}") for at in marks if lo <= np.log10(at) <= hi])


def shared_letters(a: str, b: str) -> int:
    """Returns the length of the two texts' common prefix."""
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def shortened(names: Sequence[str]) -> list[str]:
    """Shortens names for a narrow place. Each keeps the part where it begins to differ from the most similar other."""

    def shorten(name: str) -> str:
        shared = max((shared_letters(name, other) for other in names if other != name), default=0)
        if len(name) <= NARROW:
            return name
        if shared < NARROW - 1:
            return name[: NARROW - 1] + "…"
        head = name[: NARROW // 4] + "…"
        room = NARROW - len(head)
        start = min(shared - room // 3, len(name) - room)
        return head + (name[start:] if start + room == len(name) else name[start : start + room - 1] + "…")

    short = list(map(shorten, names))
    if len(set(short)) < len(set(names)):
        return [f"{number} {name}" for number, name in enumerate(short, 1)]
    return short


def lanes(names: Sequence[str]) -> PlotAxis:
    """Returns an axis with a lane for each name, the first at the top. Points on it are given as the names' indices."""
    return PlotAxis("", len(names) - 0.5, -0.5, list(enumerate(shortened(names))))


class Mark(NamedTuple):
    style: str
    path: str
    group: int | None


@dataclass
class Plot:
    x: PlotAxis
    y: PlotAxis
    title: str = ""
    marks: list[Mark] = field(default_factory=list)

    def placed(self, x: ArrayLike, y: ArrayLike) -> Ints:
        points = np.stack(np.broadcast_arrays(np.ravel(x), np.ravel(y)), axis=1).astype(np.float64)
        points = points[np.isfinite(points).all(axis=1)]
        return np.stack([self.x.place(points[:, 0]), SIDE - self.y.place(points[:, 1])], axis=1)

    def add(self, style: str, steps: Any, group: int | None) -> "Plot":
        self.marks.append(Mark(style, "".join(steps), group))
        return self

    def dots(self, x: ArrayLike, y: ArrayLike, style: str = "dot", group: int | None = None) -> "Plot":
        return self.add(style, (f"M{a} {b}h.01" for a, b in np.unique(self.placed(x, y), axis=0)), group)

    def line(self, x: ArrayLike, y: ArrayLike, style: str = "line", group: int | None = None) -> "Plot":
        """Draws a line over rising x. Of the points at one step of x it keeps the extremes, so no peak is lost."""
        across, up = self.placed(x, y).T
        places, starts = np.unique(across, return_index=True)
        extremes = np.stack([np.minimum.reduceat(up, starts), np.maximum.reduceat(up, starts)])
        first, last = np.where(up[starts] <= up[np.roll(starts, -1) - 1], extremes, extremes[::-1])
        steps: list[str] = []
        for place, start, end in zip(places, first, last, strict=True):
            steps.append(f"{'L' if steps else 'M'}{place} {start}")
            if end != start:
                steps.append(f"V{end}")
        return self.add(style, steps, group)

    def borders(self, x: ArrayLike, style: str = "border") -> "Plot":
        """Draws vertical lines across the plot."""
        return self.add(style, (f"M{a} 0V{SIDE}" for a in self.x.place(x)), None)

    def spans(self, starts: ArrayLike, ends: ArrayLike, y: float, style: str, group: int | None = None) -> "Plot":
        """Draws horizontal strokes, each at least a step long, and joined where they touch."""
        first, last = self.x.place(starts), self.x.place(ends)
        depth = np.bincount(first, minlength=SIDE + 2) - np.bincount(np.maximum(last, first + 1), minlength=SIDE + 2)
        edges = np.flatnonzero(np.diff(depth.cumsum() > 0, prepend=False)).reshape(-1, 2)
        return self.add(style, (f"M{a} {SIDE - self.y.place(y)[0]}H{b}" for a, b in edges), group)

    def cells(self, x: ArrayLike, y: ArrayLike, filled: ArrayLike, style: str) -> "Plot":
        """Fills cells of the grid whose edges are x and y. `filled` has a row for each step of x."""
        across, up = self.x.place(x), SIDE - self.y.place(y)
        steps = []
        for at, row in enumerate(np.transpose(filled)):
            runs = across[np.flatnonzero(np.diff(row, prepend=False, append=False))].reshape(-1, 2)
            steps += [f"M{a} {up[at]}H{b}V{up[at + 1]}H{a}z" for a, b in runs]
        return self.add(style, steps, None)
