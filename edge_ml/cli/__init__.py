"""Defines the `edge-ml` command. Each subcommand imports what it needs when it runs, so the help is instant."""

from typing import Annotated

import typer

from edge_ml import console
from edge_ml.cli import (
    demo,
    deploy,
    evaluate,
    export,
    gateway,
    import_,
    inspect,
    learn,
    policy,
    predict,
    record,
    report,
    robustness,
    simulate,
    train,
    verify,
)
from edge_ml.cli.repeats import Command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    train.train,
    learn.learn,
    evaluate.evaluate,
    predict.predict,
    inspect.inspect,
    policy.policy,
    export.export,
    verify.verify,
    report.report,
    robustness.robustness,
    gateway.gateway,
    deploy.deploy,
    simulate.simulate,
    record.record,
    import_.import_network,
):
    name = command.__name__.removesuffix("_network")  # `import` is a keyword
    first_sentence = (command.__doc__ or "").split(". ")[0].rstrip(".") + "."  # Typer's own summary would cut it short
    app.command(name, short_help=first_sentence, cls=Command)(command)


def print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"edge-ml {version('edge-ml')}")
        raise typer.Exit


@app.callback()
def common(
    _version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """One integer model, from raw sensor samples to label, with the same answer on a chip and a gateway."""


def main() -> None:
    console.run(lambda: app(prog_name="edge-ml"))
