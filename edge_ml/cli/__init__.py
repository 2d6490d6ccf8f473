"""Defines the `edge-ml` command. Each subcommand imports what it needs when it runs, so the help is instant."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from edge_ml import console
from edge_ml.cli.repeats import Command

COMMANDS = (
    "demo",
    "studio",
    "train",
    "learn",
    "evaluate",
    "tune",
    "predict",
    "inspect",
    "policy",
    "export",
    "verify",
    "report",
    "robustness",
    "gateway",
    "deploy",
    "simulate",
    "record",
    "import",
)
"""Each is the function of that name in the module of that name."""


def print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"edge-ml {version('edge-ml')}")
        raise typer.Exit


def common(
    _version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """One integer model, from raw sensor samples to label, with the same answer on a chip and a gateway."""


def app_of(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(common)
    for name in names:
        identifier = "import_" if name == "import" else name
        command = getattr(import_module(f"{__name__}.{identifier}"), identifier)
        first_sentence = command.__doc__.split(". ")[0].rstrip(".") + "."  # Typer's own summary would cut it short
        app.command(name, short_help=first_sentence, cls=Command)(command)
    return app


def main() -> None:
    """Builds only the subcommand that is asked for, which saves time at every start, and RAM in a gateway."""
    app = app_of([name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS)
    console.run(lambda: app(prog_name="edge-ml"))
