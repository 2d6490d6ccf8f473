"""Packs and unpacks a `.edgeml` file: a versioned JSON document, its integer arrays and a checksum, but never code."""

import json
import math
import struct
import zlib
from typing import Any

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir.node import narrowest, require

FORMAT_VERSION = 3
MAGIC = b"EDGEML"
PREFIX = struct.Struct("<6sHI")  # magic, format version, the document's length
CHECKSUM_BYTES = 4
MAX_BYTES = 2**26
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("int8", "uint8", "int16", "uint16", "int32")}


def checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(CHECKSUM_BYTES, "little")


def pack(document: dict[str, Any]) -> bytes:
    arrays = bytearray()

    def place(array: Any) -> Any:
        if isinstance(array, np.generic):  # such as an option that the user took from np.arange
            return array.item()
        dtype = narrowest(array)
        arrays.extend(array.astype(DTYPES[dtype]).tobytes())
        return {"$array": dtype, "shape": array.shape}

    text = json.dumps(document, default=place, separators=(",", ":"), allow_nan=False).encode()
    body = PREFIX.pack(MAGIC, FORMAT_VERSION, len(text)) + text + arrays
    if len(body) + CHECKSUM_BYTES > MAX_BYTES:
        raise InputError(f"The model would take {len(body):,} bytes; a model file holds at most {MAX_BYTES:,}.")
    return body + checksum(body)


def unpack(content: bytes, source: str) -> tuple[int, Any]:
    """Returns the format version and the document."""
    if not content.startswith(MAGIC):
        raise InputError(f"{source} is not an edge-ml model. Make one with `edge-ml train`.")
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than a model file can be ({MAX_BYTES:,} bytes).")
    _, version, length = PREFIX.unpack_from(content.ljust(PREFIX.size, b"\0"))
    if version > FORMAT_VERSION:
        raise InputError(f"{source} has format version {version}, newer than this edge-ml reads. Upgrade edge-ml.")
    require(checksum(content[:-CHECKSUM_BYTES]) == content[-CHECKSUM_BYTES:], "it is cut off or was changed")
    position = PREFIX.size + length

    def fetch(item: dict[str, Any]) -> Any:
        nonlocal position
        if "$array" not in item:
            return item
        require(min(item["shape"]) >= 0, "an array has a negative size")
        array = np.frombuffer(content, DTYPES[item["$array"]], math.prod(item["shape"]), position)
        position += array.nbytes
        return array.reshape(item["shape"]).astype(np.int64)

    return version, json.loads(content[PREFIX.size : position], object_hook=fetch)
