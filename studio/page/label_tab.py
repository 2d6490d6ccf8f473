"""Builds the tab Label: a recording to zoom in, with its takes to mark, relabel and exclude."""

import math
from typing import Any

from nicegui import run, ui

from edge_ml.errors import InputError
from studio.labels import Take
from studio.page.plot import GREY, Plot, Span, colour_of
from studio.page.session import LabelChoice, Session, Tab, button, explained, menu, text_field
from studio.proposals import proposed
from studio.recordings import Recording

FEWEST_SHOWN = 10
HINT = "Drag to choose a range, or click a take. The wheel zooms, and with Shift it pans."


class LabelTab(Tab):
    def __init__(self, session: Session) -> None:
        self.project = session.feed.project
        self.recording: Recording | None = None
        self.view = (0.0, 0.0)
        """These rows are showing."""
        self.chosen: Take | None = None
        self.proposals: list[Take] = []
        self.takes: list[Take] = []
        with ui.element().classes("sides"):
            with ui.column().classes("box"):
                self.build_viewer()
            with ui.column():
                with ui.column().classes("box"):
                    self.build_editor()
                with ui.column().classes("box"):
                    self.build_list()

    def build_viewer(self) -> None:
        with ui.row().classes("line"):
            self.files = menu("Recording", []).on_value_change(lambda event: self.open(event.value))
            self.files.style("flex: 1; min-width: 200px")
            button("Show all", lambda: self.look(0, math.inf))
            button("Propose takes", self.propose)
            button("Read the folder again", self.read_again)
        self.plot = Plot(takes_mouse=True)
        self.plot.on("turned", lambda event: self.turn(**event.args["detail"]), ["detail"])
        self.plot.on("dragged", lambda event: self.drag(*event.args["detail"]), ["detail"])
        self.plot.on("pointed", lambda event: self.point(event.args["detail"]), ["detail"])
        self.hint = ui.label().classes("faint")

    def build_editor(self) -> None:
        self.title = ui.label().classes("heading chosen")
        self.choice = LabelChoice("Label", self.apply)
        self.choice.field.on("keydown.enter", self.apply)
        self.subject = text_field("Subject of the recording").on("keydown.enter", self.apply)
        with ui.row(wrap=False).classes("line"):
            button("Apply", self.apply, is_main=True)
            self.exclusion = button("Exclude (X)", self.exclude)
            button("Unlabel", self.unlabel)

    def build_list(self) -> None:
        columns = [
            {"name": name, "field": name, "label": name.title(), "align": "left"} for name in ("label", "file", "at")
        ]
        self.table = ui.table(columns=columns, rows=[], selection="single", pagination=0).classes("takes")
        self.table.props("dense flat virtual-scroll hide-bottom")
        self.table.on("rowClick", lambda event: self.visit(self.takes[event.args[1]["id"]]), [[], ["id"], []])

    @property
    def scale(self) -> float:
        return (self.recording and self.recording.rate) or 1

    @property
    def own(self) -> list[Take]:
        return [take for take in self.takes if self.recording and take.file == self.recording.name]

    def open(self, name: str | None) -> None:
        recording = self.project.recordings.get(name or "")
        if recording and recording is not self.recording:
            self.recording, self.proposals, self.chosen = recording, [], None
            self.files.value = name
            self.subject.value = self.project.subject_of(recording.name)
            self.plot.ranges.clear()
            self.view = (0, len(recording))
            self.choose(self.own[0] if len(self.own) == 1 else None)

    def visit(self, take: Take) -> None:
        """Opens a take, with its surroundings."""
        self.open(take.file)
        self.choose(take)
        self.look(take.first - 2 * (take.end - take.first), 5 * (take.end - take.first))

    def look(self, first: float, rows: float) -> None:
        if self.recording:
            rows = min(max(rows, FEWEST_SHOWN), len(self.recording))
            first = min(max(first, 0), len(self.recording) - rows)
            self.view = (first, first + rows)
            self.draw()

    def turn(self, at: float, zoom: float, pan: float) -> None:
        first, end = self.view
        rows = max(FEWEST_SHOWN, (end - first) * math.exp(min(zoom, 20)))
        row = at * self.scale
        self.look(row - (row - first) * rows / max(1, end - first) + pan * rows, rows)

    def drag(self, start: float, stop: float) -> None:
        if self.recording:
            first, end = max(0, round(start * self.scale)), min(len(self.recording), round(stop * self.scale) + 1)
            self.proposals = []
            self.choose(Take(self.recording.name, first, end) if first < end else None)

    def point(self, at: float) -> None:
        """Chooses the take at that time, or drops the proposal there."""
        row = at * self.scale
        self.proposals = [take for take in self.proposals if not take.first <= row < take.end]
        self.choose(None if self.proposals else next((take for take in self.own if take.first <= row < take.end), None))

    def choose(self, take: Take | None) -> None:
        self.chosen = take
        if take and take.label:
            self.choice.field.value = take.label
        if self.proposals:
            self.title.text = f"{len(self.proposals)} proposed. Drop one by a click, and label the rest."
        elif take:
            unit = "s" if self.recording and self.recording.rate else "rows"
            kind = "Excluded take" if take.excluded else "Take" if take.label else "Range"
            self.title.text = f"{kind} from {take.first / self.scale:,.2f} to {take.end / self.scale:,.2f} {unit}"
        else:
            self.title.text = "No take is chosen"
        self.exclusion.text = "Include (X)" if take and take.excluded else "Exclude (X)"
        self.table.selected = [{"id": self.takes.index(take)}] if take in self.takes else []
        self.draw()

    def draw(self) -> None:
        if recording := self.recording:
            first, end = round(self.view[0]), round(self.view[1])
            spans = [self.span_of(take) for take in self.own + self.proposals]
            spans += [self.span_of(self.chosen)] if self.chosen and not self.chosen.label else []
            self.plot.show(
                {name: each[first:end] for name, each in recording.channels.items()}, first, recording.rate, spans
            )

    def span_of(self, take: Take) -> Span:
        colour = GREY if take.excluded else colour_of(take.label, self.choice.labels)
        text = f"{take.label} (excluded)" if take.excluded else take.label
        return Span(take.first, take.end, text, colour, take == self.chosen or not take.label)

    def propose(self) -> None:
        """Proposes what is not marked yet. A take that is the whole recording does not count as a mark."""
        if recording := self.recording:
            marks = [take for take in self.own if take.end - take.first < len(recording)]
            self.proposals = [
                Take(recording.name, first, end)
                for first, end in proposed(recording)
                if not any(take.first < end and first < take.end for take in marks)
            ]
            if not self.proposals:
                ui.notify("Nothing more stands out from the rest of this recording.")
            self.choose(None)

    def edit(self, **changes: Any) -> None:
        """Changes the chosen take, or turns the proposals into takes in place of one that is the whole recording."""
        if not self.recording or not (takes := self.proposals or ([self.chosen] if self.chosen else [])):
            raise InputError("Choose a take or a range first.")
        whole = [take for take in self.own if self.proposals and take.end - take.first == len(self.recording)]
        changed = [take._replace(subject=self.subject.value or "", **changes) for take in takes]
        self.project.mark([take._replace(label="") for take in whole] + changed)
        self.proposals = []
        self.refresh()

    def apply(self) -> None:
        with explained():
            self.edit(label=self.choice.label)

    def exclude(self) -> None:
        with explained():
            take = self.chosen
            self.edit(label=(take and take.label) or "unlabelled", excluded=not (take and take.excluded))

    def unlabel(self) -> None:
        with explained():
            self.edit(label="")

    async def read_again(self) -> None:
        with explained():
            await run.io_bound(self.project.read)

    def press(self, key: str) -> None:
        self.choice.press(key)
        if key == "x":
            self.exclude()
        elif (step := {"arrowleft": -1, "arrowright": 1}.get(key)) and self.takes:
            at = self.takes.index(self.chosen) + step if self.chosen in self.takes else 0
            self.visit(self.takes[at % len(self.takes)])

    def row_of(self, number: int, take: Take) -> dict[str, Any]:
        rate = self.project.recordings[take.file].rate
        return {
            "id": number,
            "label": f"({take.label})" if take.excluded else take.label,
            "file": take.file.removeprefix("recordings/").removesuffix(".csv"),
            "at": f"{take.first / rate:,.1f} s" if rate else str(take.first),
        }

    def refresh(self) -> None:
        self.takes, names = self.project.takes, sorted(self.project.recordings)
        self.choice.offer(self.project.labels)
        self.table.rows = [self.row_of(*each) for each in enumerate(self.takes)]
        self.files.set_options(names)
        self.hint.text = HINT if names else "There are no recordings yet. Record some, or copy some into the folder."
        self.open(self.files.value or next(iter(names), None))
        if chosen := self.chosen:
            self.choose(next((take for take in self.takes if take[:3] == chosen[:3]), None if chosen.label else chosen))
        else:
            self.choose(None)
