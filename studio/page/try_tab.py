"""Builds the tab Try: the model's answers over the live signal, and a key that keeps a mistake as a take."""

from itertools import groupby

from nicegui import ui

from edge_ml.errors import InputError
from edge_ml.model import load
from studio.feed import Answer
from studio.page.plot import Span, colour_of
from studio.page.session import LabelChoice, LivePlot, Session, Tab, button, explained, seconds_field, text_field
from studio.training import model_file

KEPT_SECONDS = 3
LISTED_EVENTS = 8


def text_of(answer: Answer) -> str:
    prediction = answer.result.get("prediction")
    return f"{prediction:.4g}" if isinstance(prediction, float) else "" if prediction is None else str(prediction)


class TryTab(Tab):
    def __init__(self, session: Session) -> None:
        self.session, self.feed, self.project = session, session.feed, session.feed.project
        self.loaded: int | None = None
        """The model's file had this time when it was loaded."""
        with ui.element().classes("sides"):
            with ui.column().classes("box"):
                self.live = LivePlot(session)
            with ui.column():
                with ui.column().classes("box"):
                    ui.label("Answer").classes("heading")
                    self.answer = ui.label().classes("answer")
                    self.detail = ui.label().classes("faint")
                    self.problem = ui.label().classes("problem")
                with ui.column().classes("box"):
                    ui.label("A mistake?").classes("heading")
                    self.choice = LabelChoice("It really was")
                    with ui.row(wrap=False).classes("line"):
                        text_field("Subject").bind_value(session, "subject")
                        self.seconds = seconds_field("Last seconds", KEPT_SECONDS)
                    button("Keep as a take (K)", self.keep, is_main=True)
                with ui.column().classes("box"):
                    ui.label("Events").classes("heading")
                    self.events = ui.label().classes("events").style("white-space: pre-line")

    def keep(self) -> None:
        with explained():
            rows = max(2, round((self.seconds.value or KEPT_SECONDS) * (self.feed.rate or 0)))
            name = self.feed.keep(self.choice.label, self.session.subject, rows)
            ui.notify(f"Kept {name} as {self.choice.label}. Train again to learn from it.")

    def press(self, key: str) -> None:
        self.choice.press(key)
        if key == "k":
            self.keep()

    def follow_model(self) -> None:
        """Loads the folder's model whenever it is new, also if the command line trained it."""
        try:
            path = model_file(self.project)
            if (written := path.stat().st_mtime_ns) != self.loaded:
                self.loaded = written
                self.feed.use(load(path))
        except (InputError, OSError) as error:
            self.feed.answering, self.feed.model_problem = None, str(error)

    def tick(self) -> None:
        self.follow_model()
        feed, labels = self.feed, self.choice.labels
        with feed.lock:
            answers = list(feed.answers) if feed.answering else []
        self.problem.text = feed.model_problem
        last = answers[-1].result if answers and feed.is_live else {}
        self.answer.text = text_of(answers[-1]) if last else ""
        details = [f"{last['confidence']:.0%} confident"] if last.get("confidence") is not None else []
        details += [f"level: {last['level']}"] if last.get("level") else []
        details += ["outside the range of the training data"] if last.get("out_of_range") else []
        self.detail.text = ", ".join(details)
        events = [(answer.end, str(event)) for answer in answers if (event := answer.result.get("event")) is not None]
        lines = [f"{name}, {(feed.count - end) / (feed.rate or 1):.0f} s ago" for end, name in events[::-1]]
        self.events.text = "\n".join(lines[:LISTED_EVENTS]) or "None yet."
        spans = []
        if feed.model:
            hop = feed.model.contract.hop
            for text, group in groupby(answers, text_of):
                ends = [answer.end for answer in group]
                spans.append(Span(ends[0] - hop, ends[-1], text, colour_of(text, labels)))
        self.live.show(spans + [Span(end - 1, end, "", colour_of(name, labels), True) for end, name in events])

    def refresh(self) -> None:
        self.choice.offer(self.project.labels)
