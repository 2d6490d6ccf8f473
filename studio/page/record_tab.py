"""Builds the tab Record: the live signal, a key that records a take, and what each class has."""

from nicegui import ui

from studio.coverage import missing, shares
from studio.page.plot import Span, colour_of
from studio.page.session import LabelChoice, LivePlot, Session, Tab, button, explained, seconds_field, text_field
from studio.taking import Taking


class RecordTab(Tab):
    def __init__(self, session: Session) -> None:
        self.session, self.feed, self.project = session, session.feed, session.feed.project
        self.own: Taking | None = None
        with ui.element().classes("sides"):
            with ui.column().classes("box"):
                self.live = LivePlot(session)
            with ui.column():
                with ui.column().classes("box"):
                    self.choice = LabelChoice("Label")
                    with ui.row(wrap=False).classes("line"):
                        text_field("Subject").bind_value(session, "subject")
                        self.seconds = seconds_field("Seconds").props('placeholder="until R"')
                    self.button = button("Record (R)", self.toggle, is_main=True)
                self.classes = ui.column().classes("box classes")
        ui.context.client.on_delete(self.leave)

    def toggle(self) -> None:
        with explained():
            if self.feed.taking:
                self.feed.end_take()
            else:
                self.feed.begin_take(self.choice.label, self.session.subject, max(0, self.seconds.value or 0))
                self.own = self.feed.taking

    def leave(self) -> None:
        """Ends the take of a window that was closed."""
        if self.own and self.own is self.feed.taking:
            self.feed.end_take()

    def press(self, key: str) -> None:
        self.choice.press(key)
        if key == "r":
            self.toggle()

    def tick(self) -> None:
        taking, labels = self.feed.taking, self.choice.labels
        self.button.text = f"Stop (R) · {taking.rows / taking.rate:.1f} s" if taking else "Record (R)"
        self.button.props["color"] = "negative" if taking else "primary"
        self.live.show(
            [
                Span(first, first + each.rows, each.label, colour_of(each.label, labels), each is taking)
                for first, each in list(self.feed.taken)
            ]
        )

    def refresh(self) -> None:
        labels, classes = self.project.labels, shares(self.project)
        self.choice.offer(labels)
        most = max((each.takes for each in classes), default=1)
        with self.classes.clear():
            if classes:
                ui.label("Classes").classes("heading")
            for each in classes[:50]:
                with ui.column().classes("tight"):
                    with ui.row(wrap=False).classes("line"):
                        ui.label(each.label)
                        ui.space()
                        amounts = [f"{each.takes} {'take' if each.takes == 1 else 'takes'}"]
                        amounts += [f"{each.seconds:,.0f} s"] if each.seconds else []
                        amounts += [f"{len(each.subjects)} subjects"] if len(each.subjects) > 1 else []
                        ui.label(" · ".join(amounts)).classes("faint text-no-wrap")
                    bar = f"height: 5px; width: {each.takes / most:.0%}; background: {colour_of(each.label, labels)}"
                    ui.element().classes("dot").style(bar)
            if notes := missing(classes):
                ui.label("Missing").classes("heading")
            for note in notes:
                ui.label(note).classes("faint")
