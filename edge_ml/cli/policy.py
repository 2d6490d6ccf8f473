"""Implements `edge-ml policy`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.summaries import describe_model
from edge_ml.files import check_writable


def policy(
    context: Context,
    source: Annotated[
        str,
        Argument(metavar="SOURCE", help="A node's .toml file, an .npz file of arrays, or gym:ID.", show_default=False),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    method: Annotated[
        str | None,
        Option(help="value-iteration, policy-iteration or q-learning. [default: the first that SOURCE allows]"),
    ] = None,
    discount: Annotated[
        float | None,
        Option(help="What a reward one step later is worth. [default: 0.99; two weeks for a node; 1 with --horizon]"),
    ] = None,
    horizon: Annotated[int | None, Option(help="Plan for this many steps; the model then also reads the step.")] = None,
    steps: Annotated[int | None, Option(help="How many actions Q-learning tries. [default: 300000]")] = None,
    seed: opt.Seed = 0,
    json: opt.Json = False,
) -> None:
    """Find the best action for each state, such as when a node on a battery should sleep, and write it as a model."""
    check_writable(output, keeping=[Path(source)])
    model = edge_ml.policy(source, **opt.given(context, "source"))
    model.save(output)
    if json:
        return show.as_json(describe_model(model))
    facts = model.facts
    print(f"{facts['states']:,} states, by {facts['method']} with a discount of {facts['discount']:.6g}.")
    if "visited_states" in facts:
        print(f"It saw {facts['visited_states']:,} of them in {facts['steps']:,} steps; the rest get the first action.")
    if "value" in facts:
        best = f", where the optimum is {facts['optimal_value']:.6g}" if "optimal_value" in facts else ""
        print(f"The expected sum of discounted rewards is {facts['value']:.6g}{best}.")
    print(f"Wrote {output}: it reads {show.names(model.contract.names)}, and answers {show.names(model.labels)}.")
