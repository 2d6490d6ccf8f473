"""The `edge-ml` command. Each subcommand imports what it needs when it runs, so that the help is instant."""

import io
import logging
import sys
from typing import Annotated

import typer

from edge_ml.cli import demo, deploying, firmware, learning, reporting, serving, streaming, training, verifying
from edge_ml.errors import InputError

EXTRAS = {
    "train": ("pandas", "sklearn", "scipy", "bs4", "threadpoolctl", "joblib"),
    "firmware": ("unicorn", "elftools"),
    "onnx": ("onnx", "onnxruntime"),
    "tflite": ("ai_edge_litert", "flatbuffers"),
    "cnn": ("torch", "tqdm"),
    "gateway": ("cryptography", "paho", "prometheus_client", "msgspec"),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    training.train,
    learning.evaluate,
    learning.predict,
    learning.inspect,
    firmware.export,
    verifying.verify,
    reporting.report,
    serving.gateway,
    deploying.deploy,
    streaming.simulate,
):
    app.command()(command)
app.command("import")(firmware.import_network)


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", force=True)
    for package in ("edge_ml", "firmware_export", "gateway", "sensors_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="edge-ml")
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except ModuleNotFoundError as error:
        extras = [extra for extra, modules in EXTRAS.items() if str(error.name).partition(".")[0] in modules]
        if not extras:
            raise
        message = f"This needs {error.name}. Install edge-ml with its [{extras[0]}] extra."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
