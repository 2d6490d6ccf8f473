"""Repairs a WAV file's header. A logger writes its sizes last, so after a power cut they are stale or empty."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from edge_ml.errors import InputError

BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
FIRST_CHUNK = 12
CHUNK_HEADER = 8
MAX_CHUNKS = 1000
COMPANDED = {6: "ALAW", 7: "MULAW"}
UNCOMPRESSED = (1, 3, 0xFFFE, *COMPANDED)
"""These are the codes of PCM, float, extensible, and the other encodings whose samples all have one size."""
UNFILLED_SIZE = 2**31 - 2**16
"""A recorder that cannot go back to write a size leaves one above this."""
CHUNK_NAME = re.compile(rb"[\w ]{4}")
TAG = re.compile(rb"LIST|id3 |ID3[ \x02-\x04]|cue |smpl|bext|iXML|guan|JUNK")
"""Matches the tags that editors and recorders put after the samples."""
MAX_TAG_BYTES = 2**20
ID3_V1_BYTES = 128


class Chunk(NamedTuple):
    name: bytes
    start: int
    size: int
    """This is the size of the chunk's body, as the file states it."""


class WavFormat(NamedTuple):
    encoding: int
    channels: int
    rate: int
    bytes_per_second: int
    block_align: int
    bits: int


def chunks(content: bytes, at: int, order: str) -> Iterator[Chunk]:
    for _ in range(MAX_CHUNKS):
        if at + CHUNK_HEADER > len(content):
            return
        name, size = struct.unpack_from(f"{order}4sI", content, at)
        yield Chunk(name, at + CHUNK_HEADER, size)
        at += CHUNK_HEADER + size + size % 2


def only_chunks_follow(content: bytes, at: int, order: str) -> bool:
    """Says whether whole chunks lead from `at` to the file's end, which samples never do by chance."""
    for name, start, size in chunks(content, at, order):
        if not CHUNK_NAME.fullmatch(name) or start + size > len(content):
            return False
    return True


def samples_end_at(content: bytes, end: int, order: str) -> bool:
    """Says whether only tags follow `end`, or the blank rest of a file whose room was reserved."""
    rest = len(content) - end
    is_outside = struct.unpack_from(f"{order}I", content, 4)[0] + CHUNK_HEADER <= end + 1
    if is_outside and any(content.count(blank, end) == rest for blank in (b"\0", b"\xff")):
        return True
    if rest == ID3_V1_BYTES and content.startswith(b"TAG", end):
        return True
    return any(TAG.match(content, at) or only_chunks_follow(content, at, order) for at in (end, end + end % 2))


def size_of_samples(content: bytes, data: Chunk, order: str) -> int:
    """Returns the samples' size: as stated if what follows bears that out, or else up to the tags or the file's end."""
    if 0 < data.size <= len(content) - data.start and samples_end_at(content, data.start + data.size, order):
        return data.size
    for tag in TAG.finditer(content, max(data.start, len(content) - MAX_TAG_BYTES)):
        if tag.start() + CHUNK_HEADER <= len(content) and only_chunks_follow(content, tag.start(), order):
            return tag.start() - data.start
    return len(content) - data.start


def check_format(source: str, stated: WavFormat) -> None:
    if not (stated.channels and stated.rate and stated.bits):
        raise InputError(f"{source}: its header gives 0 as the rate, the channels or the bits. Mend the recorder.")
    if (name := COMPANDED.get(stated.encoding)) and stated.bits != 8:
        raise InputError(f"{source}: its header gives {stated.bits} bits, but {name} has 8. Mend the recorder.")
    packed = stated.channels * -(-stated.bits // 8)
    in_words = stated.channels * 4 if 16 < stated.bits < 32 else packed
    if stated.block_align not in (packed, in_words):
        raise InputError(
            f"{source}: its header contradicts itself. A sample of {stated.channels} × {stated.bits} bits takes "
            f"{packed} bytes, but the block align is {stated.block_align}. "
            "Import it as raw data in a sound editor, with the right channels and bits, and save it again."
        )


def note_on_size(source: str, content: bytes, data: Chunk, block_align: int, size: int) -> str:
    if len(content) - data.start < data.size < UNFILLED_SIZE:
        return f"{source} is cut off after {len(content):,} of its {data.start + data.size:,} bytes. That part is read."
    told = f"{data.size // block_align:,} samples" if 0 < data.size < UNFILLED_SIZE else "no length"
    return f"The header of {source} gives {told}, but it holds {size // block_align:,} samples. All are read."


def repaired(source: str, content: bytes) -> tuple[bytes, list[str]]:
    """Returns the file with true sizes and whole samples, and notes on what was wrong.

    Whatever is no uncompressed WAV stays as it is, for the decoder.
    """
    if not any(content[:FIRST_CHUNK]):
        raise InputError(
            f"{source} has a blank header, so its rate is unknown. Import it as raw data in a sound editor."
        )
    order = BYTE_ORDERS.get(content[:4])
    if not order or content[8:FIRST_CHUNK] != b"WAVE":
        return content, []
    starts = {}
    for data in chunks(content, FIRST_CHUNK, order):
        starts[data.name] = data.start
        if data.name == b"data":
            break
    layout = struct.Struct(f"{order}HHIIHH")
    if b"data" not in starts or starts.get(b"fmt ", len(content)) + layout.size > data.start:
        raise InputError(f"{source} is cut off or damaged in its header, before any samples.")
    stated = WavFormat(*layout.unpack_from(content, starts[b"fmt "]))
    if stated.encoding not in UNCOMPRESSED:
        if size_of_samples(content, data, order) > data.size:
            raise InputError(f"{source} is compressed, and holds more sound than its header states. Save it as PCM.")
        return content, []
    check_format(source, stated)
    if b"ds64" in starts:  # RF64 keeps the size there
        data = data._replace(size=int.from_bytes(content[starts[b"ds64"] + 8 : starts[b"ds64"] + 16], "little"))

    notes = []
    size = size_of_samples(content, data, order) // stated.block_align * stated.block_align
    if size // stated.block_align != data.size // stated.block_align:
        notes.append(note_on_size(source, content, data, stated.block_align, size))
    right = stated._replace(bytes_per_second=stated.rate * stated.block_align % 2**32)
    if right != stated:
        notes.append(f"The header of {source} has a wrong byte rate. It is read at its sample rate, {right.rate} Hz.")
    right = right._replace(bits=8 * stated.block_align // stated.channels)  # 24 bits may lie in a word of 32
    header = bytearray(content[: data.start])
    struct.pack_into(f"{order}4sI", header, 0, b"RIFF" if order == "<" else b"RIFX", data.start + size - CHUNK_HEADER)
    layout.pack_into(header, starts[b"fmt "], *right)
    struct.pack_into(f"{order}I", header, data.start - 4, size)
    return b"".join([header, memoryview(content)[data.start : data.start + size]]), notes
