"""Builds the page around its four tabs, and hands the keys and the clock to the one that is showing."""

from importlib.resources import files

from nicegui import ui
from nicegui.events import KeyEventArguments

from studio.labels import Take
from studio.page.check_tab import CheckTab
from studio.page.label_tab import LabelTab
from studio.page.record_tab import RecordTab
from studio.page.session import Session, Tab, explained
from studio.page.try_tab import TryTab

NAMES = ("Record", "Label", "Check", "Try")
TICK_SECONDS = 0.1


class Frame:
    def __init__(self, session: Session) -> None:
        self.project = session.feed.project
        self.shown: dict[str, int] = {}
        """Each tab shows this version of the project."""
        here = files("studio.page")
        ui.add_head_html(f"<style>{(here / 'style.css').read_text('utf-8')}</style>")
        ui.add_head_html(f"<script>{(here / 'plot.js').read_text('utf-8')}</script>")
        ui.colors(primary="#3574e0", negative="#d93d42", positive="#16a37a")
        with ui.row(wrap=False).classes("bar"):
            ui.label("edge-ml studio").classes("heading text-no-wrap")
            with ui.tabs().props("no-caps active-color=primary") as self.bar:
                for name in NAMES:
                    ui.tab(name)
            ui.space()
            ui.label(str(self.project.given)).classes("faint ellipsis")
            self.undoing = ui.button("Undo (U)", on_click=self.undo).props("flat no-wrap")
        self.problem = ui.label().classes("problem q-px-md q-pt-md")
        with ui.tab_panels(self.bar, value=NAMES[0], animated=False, keep_alive=False):
            with ui.tab_panel("Record"):
                record = RecordTab(session)
            with ui.tab_panel("Label"):
                self.label = LabelTab(session)
            with ui.tab_panel("Check"):
                check = CheckTab(session, self.visit)
            with ui.tab_panel("Try"):
                trial = TryTab(session)
        self.tabs: dict[str, Tab] = dict(zip(NAMES, (record, self.label, check, trial), strict=True))
        self.bar.value = NAMES[0]
        ui.keyboard(self.press, repeating=False, ignore=["input", "textarea"])
        ui.timer(TICK_SECONDS, self.tick)

    def visit(self, take: Take) -> None:
        self.bar.value = "Label"
        self.tick()
        self.label.visit(take)

    def undo(self) -> None:
        with explained():
            self.project.undo()

    def press(self, event: KeyEventArguments) -> None:
        key, held = event.key.name.lower(), event.modifiers
        is_plain = not (held.ctrl or held.meta or held.alt)
        if event.action.keydown and key == ("u" if is_plain else "z"):
            self.undo()
        elif event.action.keydown and is_plain:
            self.tabs[str(self.bar.value)].press(key)

    def tick(self) -> None:
        name = str(self.bar.value)
        if self.shown.get(name) != self.project.version:
            self.shown[name] = self.project.version
            self.undoing.enabled = bool(self.project.history)
            self.problem.text = self.project.problem
            self.tabs[name].refresh()
        self.tabs[name].tick()


def build(session: Session) -> None:
    Frame(session)
