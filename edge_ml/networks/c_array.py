"""Firmware keeps a TFLite file as an array of bytes in C. Those bytes are read back here, with no compiler."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from edge_ml.errors import InputError

log = logging.getLogger(__name__)

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".ino")
SUFFIXES = (".h", ".hh", ".hpp", ".inc", *SOURCES)
MAX_BYTES = 2**26
MAX_MODELS = 8
"""The search stops at this many models, as two are already too many."""

STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|({STRING}|'(?:[^'\\\n]|\\.){{1,4}}')")
ARRAY = re.compile(
    rf'(?P<strings>(?:{STRING}\s*+)++)|(?:\A|\{{)(?P<numbers>(?P<head>(?:[^{{}}",;]*+,){{8}})[^{{}};]*+)(?P<end>\}})?'
)
"""An array is a run of strings, or a list of numbers. `xxd -i` writes a bare list when it reads from a pipe."""
PIECE = re.compile(r"(?s).{1,1000000}+[^,]*+,?")
NUMBER = re.compile(r"(?:\([\w ]{1,20}\) ?)?([-+]?) ?(0x[0-9a-f]{1,8}|0b[01]{1,8}|0[0-7]{0,8}|[1-9]\d{0,9})[ul]{0,3}")
ESCAPE = re.compile(r"\\(x[0-9a-fA-F]+|[0-7]{1,3}|.)")
LETTERS = dict(zip("abfnrtv\\'\"?", "\a\b\f\n\r\t\v\\'\"?", strict=True))
DECLARED = re.compile(r"\b(\w+) ?\[ ?(\w*) ?\]")

EDGE_IMPULSE = (
    'On the project\'s Dashboard in Edge Impulse, under "Download block output", download the "TensorFlow Lite '
    '(int8 quantized)" model, and import that file'
)
TRAIN = "Export the trained model to ONNX with skl2onnx, and import that"
OTHER_CODE = {
    r"_init\( ?void ?\* ?\( ?\* ?alloc_fnc": (
        f"is C++ from Edge Impulse's EON Compiler, which holds no model file. {EDGE_IMPULSE}"
    ),
    r"INCBIN\(|\.incbin|#embed": "takes its bytes from another file when it is compiled. Import that file",
    "EI_CLASSIFIER_|edge-impulse-sdk": f"is a part of an Edge Impulse library that holds no model. {EDGE_IMPULSE}",
    r"eml_\w|emlearn": f"is code from emlearn, and no model file. {TRAIN}",
    "namespace Port|namespace ML": f"is code from micromlgen, and no model file. {TRAIN}",
    r"ai_platform|_weights_array_u64|\bai_u8\b": (
        "is from X-CUBE-AI, which keeps the weights apart from the layers. Import the file that X-CUBE-AI was given"
    ),
    r"\{ ?0x08, ?0x0\w, ?0x12,": "holds an ONNX network, and only TFLite is read from C. Import the .onnx file",
}


class Array(NamedTuple):
    name: str
    content: bytes
    stated: int | None
    """This is the length that the file gives for the array, if it gives one."""


def code_of(path: Path) -> str:
    """Returns the text without its comments. PowerShell writes what `xxd` prints as UTF-16."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the most for C. Import the .tflite file itself.")
    text = content.decode(json.detect_encoding(content), "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", "")
    return COMMENT_OR_LITERAL.sub(r"\1 ", text)


def character(escape: re.Match[str]) -> str:
    code = escape[1]
    return LETTERS.get(code) or chr(min(int(code[1:], 16) if code[0] == "x" else int(code, 8), 256))


def unescaped(literal: str) -> bytes:
    return ESCAPE.sub(character, literal).encode("latin-1")


def number_of(text: str) -> int:
    if not (match := NUMBER.fullmatch(" ".join(text.lower().split()))):
        raise ValueError(f'"{" ".join(text.split())[:30]}" is no number')
    sign, digits = match.groups()
    return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)


def byte_of(text: str) -> int:
    value = ord(unescaped(quoted[1])) if (quoted := re.fullmatch(r"\s*'(\\.{1,3}|.)'\s*", text)) else number_of(text)
    if not -128 <= value < 256:
        raise ValueError(f"{value} is no byte")
    return value % 256


def from_numbers(text: str) -> bytes:
    """Works piece by piece, so that only the bytes are held whole. Few of a piece's numbers differ."""
    content = bytearray()
    for piece in PIECE.finditer(text.rstrip()):
        numbers = piece[0].removesuffix(",").split(",")
        values = {number: byte_of(number) for number in dict.fromkeys(numbers)}
        content.extend(map(values.__getitem__, numbers))
    return bytes(content)


def from_strings(text: str) -> bytes:
    return b"".join(unescaped(literal[0][1:-1]) for literal in re.finditer(STRING, text))


def is_model(array: re.Match[str]) -> bool:
    try:
        head = from_numbers(array["head"]) if array["head"] else from_strings(array[0][:200].rpartition("\\")[0] + '"')
    except (ValueError, TypeError):
        return False
    return head[3:8] == b"\0TFL3"


def stated_length(code: str, name: str, declared: str) -> int | None:
    """Returns the length in the array's brackets, or in a constant such as `model_len`."""
    constant = declared or rf"{name}_?(?:len|length|size)"
    found = re.search(rf"(?i)\b{constant}[\s=(]{{1,40}}(\d\w{{0,12}})[ )]{{0,9}}[;\n]", code)
    text = declared if declared[:1].isdigit() else found[1] if found else ""
    return number_of(text) if NUMBER.fullmatch(text.lower()) else None


def models_in(path: Path, code: str) -> Iterator[Array]:
    for array in filter(is_model, ARRAY.finditer(code)):
        before = " ".join(code[max(0, array.start() - 400) : array.start()].rpartition(";")[2].split())
        name, declared = (DECLARED.findall(before) or [("model", "")])[-1]
        try:
            content = from_numbers(array["numbers"]) if array["head"] else from_strings(array[0])
        except (ValueError, TypeError) as error:
            cause = error if array["head"] else "a string holds something that is no byte"
            raise InputError(f"{path}: in the array {name}, {cause}. Copy the whole array again.") from None
        if array[0].startswith("{") and not array["end"]:
            raise InputError(f"{path} is cut off: the array {name} has no closing brace. Copy the whole file again.")
        stated = stated_length(code, name, declared)
        counts_its_nul = array["strings"] and stated == len(content) + 1
        yield Array(name, content, len(content) if counts_its_nul else stated)


def why_none(path: Path, code: str) -> str:
    """Ends a sentence that says what a file without a model is."""
    start = " ".join(code[:1_000_000].split())
    for mark, cause in OTHER_CODE.items():
        if re.search(mark, start):
            return cause
    if declared := re.search(r"extern [\w ]{0,60}?(?:char|int8_t|byte) (\w{1,80}) ?\[", start):
        beside = [path.with_suffix(suffix) for suffix in SOURCES if path.with_suffix(suffix).is_file()]
        source = next((str(each) for each in beside if each != path), "the .c, .cc or .cpp file that defines it")
        return f"only declares the array {declared[1]}. Import {source}"
    return "holds no TFLite model: none of its arrays has the bytes of TFL3 at its start. Give the file that has it"


def model_in(path: Path) -> bytes:
    """Returns the one TFLite model among a file's arrays."""
    code = code_of(path)
    models = {array.content: array for array in islice(models_in(path, code), MAX_MODELS)}
    if not models:
        raise InputError(f"{path} {why_none(path, code)}.")
    if len(models) > 1:
        names = ", ".join(array.name for array in models.values())
        raise InputError(f"{path} holds several models: {names}. Copy the one to import into a file of its own.")
    ((name, content, stated),) = models.values()
    if stated and stated > len(content):
        raise InputError(
            f"{path} is cut off: the array {name} has {len(content):,} bytes, but its length is given as {stated:,}. "
            "Copy the whole array again or, if that length is an older model's, correct it."
        )
    if stated and stated < len(content):
        log.warning(
            "%s gives the length of %s as %d, but it has %d bytes. All are read.", path, name, stated, len(content)
        )
    return content
