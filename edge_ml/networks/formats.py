"""A file's format is told by its name, or else by the mark that it starts with."""

import zipfile
from contextlib import suppress
from pathlib import Path

from edge_ml.errors import InputError
from edge_ml.networks import c_array
from edge_ml.networks.ends import with_one_input
from edge_ml.networks.file import NetworkFile

SUFFIXES = {
    ".tflite": "tflite",
    ".onnx": "onnx",
    **dict.fromkeys((".keras", ".h5", ".hdf5"), "keras"),
    **dict.fromkeys(c_array.SUFFIXES, "c"),
}
KERAS_MARKS = (b"\x89HDF", b"PK\3\4")


def format_of(path: Path) -> str:
    """A folder, a zip archive and a SavedModel go to the Keras reader, which reads them or says what they are."""
    if path.is_dir() or path.name == "saved_model.pb":
        return "keras"
    if (suffix := path.suffix.lower()) in SUFFIXES or not path.is_file():
        return SUFFIXES.get(suffix, "onnx")
    with path.open("rb") as file:
        start = file.read(8)
    return "tflite" if start[4:] == b"TFL3" else "keras" if start.startswith(KERAS_MARKS) else "onnx"


def refuse_edge_impulse(path: Path) -> None:
    """Refuses the library that Edge Impulse deploys, as a zip archive or unpacked."""
    names = [each.name for each in path.iterdir()] if path.is_dir() else []
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any("tflite-model" in name or "edge-impulse-sdk" in name for name in names):
        raise InputError(f"{path} is a library from Edge Impulse, and no model file. {c_array.EDGE_IMPULSE}.")


def as_written(path: Path) -> NetworkFile:
    """Each format needs packages of its own, so its reader is only imported when it is needed."""
    form = format_of(path)
    if form in ("tflite", "c"):
        from edge_ml.networks.tflite.file import read_tflite

        return read_tflite(path, c_array.model_in(path) if form == "c" else None)
    if form == "keras":
        refuse_edge_impulse(path)
        from edge_ml.networks.keras.file import read_keras

        return read_keras(path)
    from edge_ml.networks.onnx.file import read_onnx

    return read_onnx(path)


def read_file(path: Path, window: int | None = None) -> NetworkFile:
    """Reads a network of any format. `window` tells how to read several flat inputs."""
    return with_one_input(as_written(path), window)
