"""Builds the tab Check: training within a budget, and the takes that held-out models dispute."""

from collections.abc import Callable

from nicegui import run, ui

from edge_ml.errors import InputError
from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS
from studio.coverage import background_among
from studio.disputes import Disputed, disputed
from studio.labels import Take
from studio.page.plot import Plot, Span, colour_of
from studio.page.session import Session, Tab, button, explained, menu, text_field
from studio.training import Training, arguments, command_line

KINDS = ("linear", "tree", "forest", "boosting", "knn", "svm", "mlp", "cnn")


class CheckTab(Tab):
    def __init__(self, session: Session, visit: Callable[[Take], None]) -> None:
        self.session, self.project, self.visit = session, session.feed.project, visit
        self.background: str | None = None
        self.reviewed: Training | None = None
        """The list of disputes follows this training."""
        self.found: list[Disputed] = []
        self.verdicts: list[ui.label] = []
        with ui.column().classes("box"):
            with ui.row().classes("line"):
                self.chip = menu("Chip", [*CHIPS, *BOARDS], clearable=True)
                self.flash, self.ram = text_field("Flash, as in 16k"), text_field("RAM, as in 2k")
                self.kind = menu("Model (else searched)", KINDS, clearable=True)
                for each in (self.chip, self.flash, self.ram, self.kind):
                    each.style("flex: 1; min-width: 140px")
                self.events = ui.switch("Takes are single gestures or words")
                self.button = button("Train", self.toggle, is_main=True).style("width: 90px")
            self.command = ui.label().classes("terminal command")
            self.progress = ui.linear_progress(show_value=False).props("rounded")
            self.output = ui.label().classes("terminal output")
            self.outcome = ui.label().classes("outcome")
        with ui.column().classes("box"):
            with ui.row().classes("line"):
                ui.label("Disputed takes").classes("heading")
                self.note = ui.label("Held-out models name the takes whose labels they doubt.").classes("faint")
                ui.space()
                button("Look for them", self.review)
            self.list = ui.column().classes("line disputes")

    @property
    def words(self) -> list[str]:
        options = {"chip": self.chip, "flash": self.flash, "ram": self.ram, "model": self.kind, "events": self.events}
        values = {name: each.value for name, each in options.items()}
        return arguments(self.project, values | {"background": self.events.value and self.background})

    def toggle(self) -> None:
        with explained():
            if self.session.training and self.session.training.is_running:
                self.session.training.stop()
            else:
                self.session.feed.end_take()
                self.session.training = Training(self.project, self.words)

    def tick(self) -> None:
        training = self.session.training
        self.command.text = command_line(self.words)
        is_running = bool(training and training.is_running)
        self.button.text = "Stop" if is_running else "Train"
        self.progress.visible = is_running
        self.output.visible = bool(training)
        if not training:
            return
        self.output.text = "\n".join(list(training.lines))
        self.progress.value = training.progress
        self.progress.props["indeterminate"] = not 0 < training.progress < 1
        if is_running:
            self.outcome.text = "Stopping. Press again to end it at once." if training.was_stopped else ""
        elif training.process.returncode:
            self.outcome.text = f"The training {'was stopped' if training.was_stopped else 'failed'}."
        elif training is not self.reviewed:
            self.reviewed = training
            self.outcome.text = "The model is ready to try."
            ui.timer(0, self.review, once=True)

    async def review(self) -> None:
        self.note.text, self.found, self.verdicts = "Looking…", [], []
        self.list.clear()
        try:
            found = await run.io_bound(disputed, self.project) or []
        except (InputError, OSError) as error:
            self.note.text = str(error)
            return
        self.note.text = "The most confidently disputed come first." if found else "Held-out models dispute no take."
        self.found = found
        with self.list.clear():
            self.verdicts = [self.show(each) for each in found]
        self.refresh()

    def show(self, each: Disputed) -> ui.label:
        """Builds a dispute's row, and returns the place for what the user decides."""
        take = each.take
        with ui.row().classes("line dispute"):
            ui.separator()
            ui.label(f"{take.file} is labelled {take.label}, but looks like {each.preferred} ({each.confidence:.0%}).")
            verdict = ui.label().classes("text-positive")
            ui.space()
            button(f"Relabel as {each.preferred}", lambda: self.mark(take._replace(label=each.preferred)))
            button("Exclude", lambda: self.mark(take._replace(excluded=True)))
            button("Open", lambda: self.visit(take))
        shown = {"This take": take} | {f"A typical {other.label}": other for other in each.typical}
        ranges: dict[str, tuple[float, float]] = {}
        with ui.row(wrap=False).classes("line"):
            plots = [Plot(columns=200).classes("small") for _ in shown]
        for plot, (title, one) in 2 * list(zip(plots, shown.items(), strict=True)):  # twice, to share their ranges
            recording, plot.ranges = self.project.recordings[one.file], ranges
            samples = {name: cells[one.first : one.end] for name, cells in recording.channels.items()}
            plot.show(
                samples,
                0,
                recording.rate,
                [Span(0, one.end - one.first, title, colour_of(one.label, self.project.labels))],
            )
        return verdict

    def mark(self, take: Take) -> None:
        with explained():
            self.project.mark([take])

    def refresh(self) -> None:
        self.background = background_among(self.project.labels)
        now = {take[:3]: take for take in self.project.takes}
        for each, verdict in zip(self.found, self.verdicts, strict=True):
            take = now.get(each.take[:3], each.take)
            verdict.text = (
                "Excluded." if take.excluded else f"Now {take.label}." if take.label != each.take.label else ""
            )
