"""Signs and verifies orders to gateways. Each is an Ed25519 signature, then the order in MessagePack."""

import hashlib
import os
import time
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from edge_ml.errors import InputError
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY

PURPOSE = b"edge-ml update 1\n"
"""This is signed with each order, so that nothing else that the key has signed can pass for one."""
SIGNATURE_BYTES = 64
MAX_ORDER_BYTES = 2**24
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)
Format = Literal["edgeml", "onnx", "tflite"]
MemoryAction = Literal["relearn", "forget"]


class Order(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A field at its default is not sent, so a gateway that knows nothing of memories still reads other orders."""

    serial: Annotated[int, msgspec.Meta(ge=0)]
    gateways: list[str]
    route: str | None = None
    """The route may be None for a gateway with one route."""
    model: bytes = b""
    format: Format = "edgeml"
    withdraw: str = ""
    """A rollback has no `model`, and gives here the start of the id of the model to withdraw."""
    memory: MemoryAction | None = None
    """An order about memories has no model, and says here what `device` is to do."""
    device: str | None = None
    """None stands for every device whose memory is of no use to the model that runs."""
    sensitivity: Annotated[int, msgspec.Meta(ge=LEAST_SENSITIVITY, le=MOST_SENSITIVITY)] | None = None
    """The route's alarm is to go by this, in percent."""
    reset: str | None = None
    """This device's alarm is to start anew."""

    @property
    def keeps_the_model(self) -> bool:
        return bool(self.memory or self.sensitivity or self.reset is not None)


class Answer(msgspec.Struct):
    order: str
    """The message with this fingerprint is the one that is answered."""
    took: bool
    model: str | None = None
    """The route now runs the model with this id."""
    reason: str | None = None
    memories: str | None = None
    """A route that learns says here what the order means for its devices' memories."""
    alarms: str | None = None
    """This says what an order about the sensitivity or a reset has done."""


def fingerprint(message: bytes) -> str:
    return hashlib.sha256(message).hexdigest()


def next_serial() -> int:
    """Returns the Unix time in milliseconds."""
    return time.time_ns() // 10**6


def sign(order: Order, key: Ed25519PrivateKey) -> bytes:
    body = msgspec.msgpack.encode(order)
    if SIGNATURE_BYTES + len(body) > MAX_ORDER_BYTES:
        raise InputError(f"An update has at most {MAX_ORDER_BYTES:,} bytes. Copy a larger model to the gateway's file.")
    return key.sign(PURPOSE + body) + body


def verified(message: bytes, key: Ed25519PublicKey) -> Order:
    """Returns the order in a message. Nothing is parsed until the signature has been checked."""
    if len(message) > MAX_ORDER_BYTES:
        raise InputError(f"It has over {MAX_ORDER_BYTES:,} bytes.")
    try:
        key.verify(message[:SIGNATURE_BYTES], PURPOSE + message[SIGNATURE_BYTES:])
        return msgspec.msgpack.decode(message[SIGNATURE_BYTES:], type=Order)
    except InvalidSignature:
        raise InputError("It is not signed with this gateway's update key, or was changed on the way.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"It is no order that this edge-ml knows: {error}.") from None


def make_keys(path: Path) -> Path:
    """Writes a private key that only its owner may read. Returns the path of the public one."""
    key = Ed25519PrivateKey.generate()
    public = Path(f"{path}.pub")
    for each in (path, public):
        if os.path.lexists(each):
            raise InputError(f"{each} is there already, and a key is never overwritten. Give another name.")
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    with public.open("xb") as file:
        file.write(key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
    return public


def private_key(path: Path) -> Ed25519PrivateKey:
    try:
        if isinstance(key := pem.load_pem_private_key(path.read_bytes(), None), Ed25519PrivateKey):
            return key
    except UNREADABLE:
        pass
    raise InputError(f"{path} is no private Ed25519 key in PEM, without a passphrase. --new-key makes one.")


def public_key(path: Path) -> Ed25519PublicKey:
    try:
        if isinstance(key := pem.load_pem_public_key(path.read_bytes()), Ed25519PublicKey):
            return key
    except UNREADABLE:
        pass
    raise InputError(f"{path} is no public Ed25519 key in PEM. Give the .pub file from `edge-ml deploy --new-key`.")
