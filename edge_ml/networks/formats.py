"""A file's format is told by its name, or else by the mark that it starts with."""

from pathlib import Path

from edge_ml.networks.ends import with_one_input
from edge_ml.networks.file import NetworkFile


def is_tflite(path: Path) -> bool:
    if path.suffix.lower() in (".tflite", ".onnx") or not path.is_file():
        return path.suffix.lower() == ".tflite"
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def as_written(path: Path) -> NetworkFile:
    """Each format needs packages of its own, so its reader is only imported when it is needed."""
    if is_tflite(path):
        from edge_ml.networks.tflite.file import read_tflite

        return read_tflite(path)
    from edge_ml.networks.onnx.file import read_onnx

    return read_onnx(path)


def read_file(path: Path, window: int | None = None) -> NetworkFile:
    """Reads a network of any format. `window` tells how to read several flat inputs."""
    return with_one_input(as_written(path), window)
