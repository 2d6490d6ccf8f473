"""Holds what all tabs of all browser windows share, and the parts that several tabs are built from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from nicegui import ui

from edge_ml.errors import InputError
from studio.feed import Feed
from studio.labels import typed
from studio.page.plot import Plot, Span, colour_of
from studio.sources import SimulatedSource
from studio.training import Training

MOST_BUTTONS = 24
BLUR = "(event) => event.target.blur()"


@dataclass
class Session:
    feed: Feed
    training: Training | None = None
    subject: str = ""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The live plots share these ranges of the channels."""

    def close(self) -> None:
        self.feed.end_take()
        if self.training:
            self.training.stop(at_once=True)


class Tab:
    """The frame calls these on the tab that is showing."""

    def tick(self) -> None:
        """Shows what has come since the last call, which was a tenth of a second ago."""

    def refresh(self) -> None:
        """Shows the project, which has changed."""

    def press(self, key: str) -> None:
        """Acts on a key, which is in lower case."""


@contextmanager
def explained() -> Iterator[None]:
    """Shows a fault in the input as a message on the page."""
    try:
        yield
    except (InputError, OSError) as error:
        ui.notify(str(error), type="negative", multi_line=True)


def text_field(title: str) -> ui.input:
    """Makes a text field that gives the keys back to the page on Enter."""
    return ui.input(title).props("dense outlined").on("keydown.enter", js_handler=BLUR)


def seconds_field(title: str, value: float | None = None) -> ui.number:
    return ui.number(title, value=value, min=0).props("dense outlined stack-label").on("keydown.enter", js_handler=BLUR)


def menu(title: str, options: Sequence[str], clearable: bool = False) -> ui.select:
    """Makes a list to choose from, which gives the keys back to the page as it closes."""
    made = ui.select(list(options), label=title, clearable=clearable).props("dense outlined options-dense")
    return made.on("popup-hide", js_handler="() => setTimeout(() => document.activeElement.blur())")


def button(text: str, action: Callable[[], object], is_main: bool = False) -> ui.button:
    return ui.button(text, on_click=action).props("unelevated no-wrap" if is_main else "outline no-wrap")


class LabelChoice:
    """A field for a label, and a button for each class. The keys 1 to 9 press those."""

    def __init__(self, title: str, chosen: Callable[[], object] = lambda: None) -> None:
        self.field, self.chosen = text_field(title), chosen
        self.labels: list[str] = []
        self.buttons = ui.row().classes("tight")

    @property
    def label(self) -> str:
        if not (label := typed(self.field.value)):
            raise InputError("Type a label first, or choose one.")
        return label

    def choose(self, label: str) -> None:
        self.field.value = label
        self.chosen()

    def offer(self, labels: list[str]) -> None:
        if labels != self.labels:
            self.labels = labels
            with self.buttons.clear():
                for number, label in enumerate(labels[:MOST_BUTTONS], 1):
                    with ui.chip(color=None, on_click=lambda label=label: self.choose(label)).props("outline"):
                        ui.element().classes("dot q-mr-sm").style(f"background: {colour_of(label, labels)}")
                        ui.label(label).classes("ellipsis").style("max-width: 200px")
                        ui.label(str(number) if number < 10 else "").classes("faint q-ml-sm")

    def press(self, key: str) -> None:
        if key in list("123456789")[: len(self.labels)]:
            self.choose(self.labels[int(key) - 1])


class LivePlot:
    """Plots the last seconds of the source, and says how that is doing."""

    def __init__(self, session: Session) -> None:
        self.feed, self.drawn = session.feed, -1
        with ui.row().classes("line"):
            self.state = ui.label().classes("faint source")
            ui.space()
            if isinstance(source := self.feed.source, SimulatedSource):
                menu("The simulator acts out", list(source.states)).bind_value(source, "state").style("width: 200px")
            ui.button("Rescale", on_click=session.ranges.clear).props("flat dense")
        self.problem = ui.label().classes("problem")
        self.plot = Plot()
        self.plot.ranges = session.ranges

    def show(self, spans: Sequence[Span]) -> None:
        """The spans count samples as the feed does."""
        feed = self.feed
        with feed.lock:
            names, recent, count, rate, shown = feed.channels, feed.recent, feed.count, feed.rate, feed.shown
        pace = f"{len(names)} {'channel' if len(names) == 1 else 'channels'} at {rate or 0:.5g} Hz"
        self.state.text = f"From {feed.title}: {pace}" if feed.is_live else f"Waiting for samples from {feed.title}"
        self.problem.text = feed.problem
        if names and count != self.drawn:
            self.drawn = count
            samples = np.full((len(names), shown), np.nan, np.float32)
            samples[:, -len(recent) :] = recent[-shown:].T
            moved = [span._replace(first=span.first - count, end=span.end - count) for span in spans]
            self.plot.show(dict(zip(names, samples, strict=True)), -shown, rate, moved)
