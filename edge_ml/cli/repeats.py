"""Adds to Typer's commands what they lack: groups in the help, and options that are given more than once."""

from copy import copy
from typing import Any

from typer.core import TyperCommand

from edge_ml.errors import InputError

LISTS = (
    "background",
    "channels",
    "faults",
    "features",
    "hidden",
    "input_mean",
    "input_std",
    "label",
    "labels",
    "missing_value",
    "normal",
    "states",
)
"""These options take several values with commas. Repeating one adds to its values."""
NUMBERS = ("hidden", "input_mean", "input_std")
"""In these lists a value may appear twice."""
SINGLE = {"record": ("label",), "train": ("background",)}
"""Lists, for each command, the options that are named like a list but take one value."""


def takes_one_value(parameter: Any) -> bool:
    return parameter.param_type_name == "option" and not parameter.multiple


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Shows each group of options under its heading, which Typer does only with Rich."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Options" if parameter.param_type_name == "option" else "Arguments"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def all_values(self, context: Any, arguments: list[str]) -> dict[str, Any]:
        """Maps each option to every value that it was given."""
        lenient = copy(self)
        lenient.params = [copy(parameter) for parameter in self.params]
        for parameter in filter(takes_one_value, lenient.params):
            parameter.multiple = True
        return dict(lenient.make_parser(context).parse_args(list(arguments))[0])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Joins or refuses a repeated option, of which the parser would keep only the last value."""
        given = self.all_values(ctx, args)
        rest = super().parse_args(ctx, args)
        for parameter in filter(takes_one_value, self.params):
            name = str(parameter.name)
            values = given.get(name)
            if not isinstance(values, list) or len(values) < 2:
                continue
            if name in LISTS and name not in SINGLE.get(str(self.name), ()):
                ctx.params[name] = ",".join(values if name in NUMBERS else dict.fromkeys(values))
            elif len(set(values)) > 1:
                raise InputError(f"{parameter.opts[0]} takes one value, but is given as {values[0]} and {values[-1]}.")
        return rest
