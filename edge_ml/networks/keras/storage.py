"""A model is kept as one HDF5 file, or as JSON and an HDF5 file of weights in a zip archive or a folder."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import MAX_FILE_BYTES
from edge_ml.ir.node import require
from edge_ml.networks.keras.hdf5 import Entries, entries_of, text_of
from edge_ml.networks.keras.parts import Part, Version, parsed, shown

MAX_JSON_BYTES = 2**23
MEMBERS = {"metadata.json": MAX_JSON_BYTES, "config.json": MAX_JSON_BYTES, "model.weights.h5": MAX_FILE_BYTES}
"""A .keras file holds these files, of at most these sizes."""
WEIGHTS_ONLY = (
    "holds no model, at most its weights. In Keras, build the model, call load_weights, and then "
    'model.save("model.keras")'
)
SAVED_MODEL = (
    "is a TensorFlow SavedModel, which is a program. Convert it with tf.lite.TFLiteConverter.from_saved_model, or "
    'save the model with model.save("model.keras")'
)


def version_of(text: str) -> Version:
    version = tuple(map(int, re.findall(r"\d+", text)[:2]))
    require((2,) <= version < (4,), f"it is from Keras {shown(text)}. Load it in Keras 2 or 3, and save it again")
    return version


def members_of(path: Path, folder: Path | zipfile.Path) -> list[bytes]:
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{path} {SAVED_MODEL}.")
    contents = []
    for name, most in MEMBERS.items():
        if not (member := folder / name).is_file():
            raise InputError(f"{path} is no Keras model: it has no {name}. Give the network's own file.")
        size = member.stat().st_size if isinstance(member, Path) else member.root.getinfo(name).file_size
        require(size <= most, f"its {name} has over {most:,} bytes")
        with member.open("rb") as file:
            contents.append(file.read(size))
    return contents


def unpacked(path: Path) -> list[bytes]:
    if path.is_dir():
        return members_of(path, path)
    with zipfile.ZipFile(path) as archive:
        methods = {member.compress_type for member in archive.infolist()}
        require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is compressed in a way that Keras never is")
        if any(name.endswith("saved_model.pb") for name in archive.namelist()):
            raise InputError(f"{path} {SAVED_MODEL}.")
        return members_of(path, zipfile.Path(archive))


@contextmanager
def opened(path: Path) -> Iterator[tuple[Part, Entries]]:
    """Gives the model without its weights, and the entries that hold those. Keras 2 may call an HDF5 file .keras."""
    if path.name == "saved_model.pb":
        raise InputError(f"{path} {SAVED_MODEL}.")
    if path.is_dir() or not h5py.is_hdf5(path):
        metadata, config, weights = unpacked(path)
        with h5py.File(io.BytesIO(weights)) as file:
            yield parsed(config, version_of(json.loads(metadata)["keras_version"])), entries_of(file)
        return
    require(path.stat().st_size <= MAX_FILE_BYTES, f"it has over {MAX_FILE_BYTES:,} bytes")
    with path.open("rb") as stream, h5py.File(stream) as file:
        if "model_config" not in file.attrs:
            raise InputError(f"{path} {WEIGHTS_ONLY}.")
        entries = entries_of(file)
        facts = {**entries["model_weights"].attrs, **file.attrs}
        require(len(config := facts["model_config"]) <= MAX_JSON_BYTES, f"its JSON has over {MAX_JSON_BYTES:,} bytes")
        model = parsed(text_of(config), version_of(text_of(facts["keras_version"])))
        is_flipped = text_of(facts.get("backend", "")) == "theano" and any("Conv" in x.kind for x in model.walk())
        require(not is_flipped, "Theano mirrors the kernels of convolutions. Save it from TensorFlow")
        yield model, entries
