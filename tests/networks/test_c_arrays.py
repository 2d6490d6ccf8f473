"""A C file gives the bytes that a compiler would make of it, or a message that says what it is."""

import subprocess

import numpy as np
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.networks import c_array
from edge_ml.networks.c_array import model_in
from tests.networks.test_int8_import import dense_network

MODEL = b"\x1c\0\0\0TFL3" + bytes(range(256))
OTHER = MODEL + b"\1"


def listed(content=MODEL, spell="0x{:02x}".format, between=""):
    lines = (", ".join(map(spell, content[at : at + 12])) for at in range(0, len(content), 12))
    return f",{between}\n  ".join(lines)


def quoted(spell):
    return "\n".join('"' + "".join(map(spell, MODEL[at : at + 16])) + '"' for at in range(0, len(MODEL), 16))


def as_text(byte):
    escapes = {10: r"\n", 9: r"\t", 34: r"\"", 63: r"\?", 92: r"\\"}
    return escapes.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


XXD = f"unsigned char model[] = {{\n  {listed()}\n}};\nunsigned int model_len = {len(MODEL)};\n"
SOURCES = {
    "xxd": XXD,
    "attributes": (
        "#define ALIGNED __attribute__((aligned(8)))\n#define PROGMEM\n#define MODEL_SIZE 264\n"
        f"_Alignas(8) const unsigned char model[MODEL_SIZE] ALIGNED PROGMEM =\n{{{listed(spell='0X{:X}U'.format)},}};"
    ),
    "decimal": f"const unsigned char model[264] = {{{listed(spell=str)}}};",
    "negative": f"const signed char model[] = {{{listed(spell=lambda byte: str((byte ^ 128) - 128))}}};",
    "octal": f"const unsigned char model[] = {{{listed(spell='0{:o}'.format)}}};",
    "casts": f"const char model[] = {{{listed(spell='(char) 0x{:x}'.format)}}};",
    "characters": "const char model[] = {" + listed(spell="'\\x{:02x}'".format) + "};",
    "hex strings": "const char model[264] =\n" + quoted("\\x{:02x}".format) + ";",
    "text strings": f"const char model[264] = {{\n{quoted(as_text)}}};",
    "comments": "const char model[] = { /* 1, \n 2, } */" + listed(between=" // it's 3, \"4 };") + "};",
    "an old model in a comment": f"/* char old[] = {{{listed(OTHER)}}}; */\n{XXD}",
    "other arrays": (
        'const char *url = "http://a/*", *note = "Not TFL3", quote = \'"\';\n'
        f"const float mean[] = {{{'0.5f, ' * 9}}};\nconst char image[] = {{{listed(MODEL[::-1])}}};\n{XXD}"
    ),
}


@pytest.mark.parametrize("style", SOURCES)
def test_an_array_gives_the_compilers_bytes(style, tmp_path):
    path = tmp_path / "model.c"
    path.write_text(
        "#include <stdio.h>\n" + SOURCES[style] + "\nint main(void) { fwrite(model, sizeof model, 1, stdout); }"
    )
    subprocess.run(["cc", "-w", path, "-o", tmp_path / "print"], check=True)
    assert model_in(path) == subprocess.run([tmp_path / "print"], capture_output=True, check=True).stdout == MODEL


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", [XXD, listed(), f"std::array<uint8_t, 264> model{{{{{listed()}}}}};"], ids=len)
def test_a_file_from_windows_is_read(text, encoding, tmp_path):
    (path := tmp_path / "model.h").write_text(f"// modèle\n{text}", encoding, newline="\r\n")
    assert model_in(path) == MODEL


def test_a_long_array_is_whole(tmp_path):
    content = MODEL + np.random.default_rng(0).bytes(400_000)
    (path := tmp_path / "model.h").write_text(f"char model[] = {{{listed(content)},\n}};")
    assert model_in(path) == content


def test_a_length_that_is_too_short_gets_a_warning(tmp_path, caplog):
    (path := tmp_path / "model.h").write_text(XXD.replace("= 264", "= 100"))
    assert model_in(path) == MODEL
    assert "as 100, but it has 264 bytes" in caplog.text


REFUSED = {
    "several models: model, other": f"{XXD}char other[] = {{{listed(OTHER)}}};",
    "has 264 bytes, but its length is given as 300": XXD.replace("= 264", "= 300"),
    "its length is given as 512": XXD.replace("[]", "[0x200]"),
    "its length is given as 400": "#define MODEL_LEN (400)\n" + XXD.partition(";")[0],
    "no closing brace": XXD[:500].rpartition(",")[0],
    r'"\.\.\." is no number': XXD.replace("0x40", "..."),
    '"0x40 0x41" is no number': XXD.replace("0x40,", "0x40"),
    "256 is no byte": XXD.replace("0x40", "0x100"),
    "a string holds something that is no byte": SOURCES["hex strings"].replace(r"\xf0", r"\xf00"),
    "EON Compiler.*Dashboard": "TfLiteStatus tflite_learn_5_init( void*(*alloc_fnc)(size_t,size_t) ) {}",
    "emlearn.*skl2onnx": "#include <eml_trees.h>",
    "micromlgen": "namespace Eloquent { namespace ML { namespace Port {} } }",
    "X-CUBE-AI": "const ai_u64 s_network_weights_array_u64[1] = {0x1U};",
    "holds an ONNX network": "char model[] = {\n  0x08, 0x07, 0x12, 0x07};",
    "holds no TFLite model": f"const float weights[] = {{{'0.5, ' * 20}}};",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_without_one_whole_model_is_refused_by_its_cause(message, tmp_path):
    (path := tmp_path / "model.cpp").write_text(REFUSED[message])
    with pytest.raises(InputError, match=message):
        edge_ml.from_network(path)


def test_a_header_that_only_declares_the_array_names_its_source(tmp_path):
    (tmp_path / "model.h").write_text("extern const unsigned char g_model[];\nextern const int g_model_len;")
    (tmp_path / "model.cc").write_text(XXD)
    with pytest.raises(InputError, match=r"only declares the array g_model\. Import .*model\.cc"):
        model_in(tmp_path / "model.h")


def test_too_large_a_file_is_refused(tmp_path):
    with (path := tmp_path / "model.h").open("wb") as file:
        file.truncate(c_array.MAX_BYTES + 1)
    with pytest.raises(InputError, match="over 64 MiB"):
        model_in(path)


def test_an_array_imports_as_its_file_does(tmp_path):
    binary = dense_network().save(tmp_path / "net.tflite")
    (source := tmp_path / "NET.H").write_text(f"const unsigned char net[] = {{{listed(binary.read_bytes())}}};")
    windows = np.random.default_rng(0).normal(size=(20, 16, 3))
    expected, actual = (edge_ml.from_network(path).scores(windows) for path in (binary, source))
    assert actual.tolist() == expected.tolist()
