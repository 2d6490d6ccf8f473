"""Runs a command for a person, with logs on stderr and one line for a fault in the input."""

import io
import logging
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor

from edge_ml.errors import InputError

EXTRAS = {
    "train": ("pandas", "sklearn", "scipy", "bs4", "threadpoolctl", "joblib", "cbor2", "openpyxl", "soundfile"),
    "parquet": ("pyarrow",),
    "firmware": ("unicorn", "elftools"),
    "onnx": ("onnx", "onnxruntime"),
    "tflite": ("ai_edge_litert", "flatbuffers"),
    "policy": ("gymnasium",),
    "cnn": ("jax", "optax", "tqdm"),
    "gateway": ("cryptography", "paho", "prometheus_client", "msgspec"),
}
OUT_OF_MEMORY = (
    "There is not enough memory. Give fewer recordings or --channels, or for train a larger --hop or fewer --features."
)


def run(command: Callable[[], object]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", force=True)
    for package in ("edge_ml", "firmware_export", "gateway", "sensors_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        command()
        return
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (MemoryError, BrokenExecutor):  # the second, where the system has ended a worker
        message = OUT_OF_MEMORY
    except ModuleNotFoundError as error:
        extras = [extra for extra, modules in EXTRAS.items() if str(error.name).partition(".")[0] in modules]
        if not extras:
            raise
        message = f"This needs {error.name}. Install edge-ml with its [{extras[0]}] extra."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
